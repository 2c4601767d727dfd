"""This process's share of the machine: containers and torchrun both make it smaller than the whole."""

import math
import os
from pathlib import Path

import psutil


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = _cgroup("cpu.max") or _cgroup("cpu/cpu.cfs_quota_us") + _cgroup("cpu/cpu.cfs_period_us")
    if len(limit) == 2 and limit[0].isdigit():
        cores = min(cores, math.ceil(int(limit[0]) / int(limit[1])))
    return max(1, cores // _local_ranks())


def usable_memory_bytes() -> int:
    available = psutil.virtual_memory().available
    limit = _cgroup("memory.max") or _cgroup("memory/memory.limit_in_bytes")
    if limit and limit[0].isdigit():
        available = min(available, int(limit[0]) - psutil.Process().memory_info().rss)
    return max(0, available) // _local_ranks()


def _local_ranks() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _cgroup(name: str) -> list[str]:
    path = Path("/sys/fs/cgroup", name)
    return path.read_text().split() if path.exists() else []
