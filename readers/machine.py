"""This process's share of the machine: containers and torchrun both make it smaller than the whole."""

import math
import os
from collections import defaultdict
from pathlib import Path

import psutil


def usable_cores() -> int:
    cores = len(_allowed_cores())
    limit = _cgroup("cpu.max") or _cgroup("cpu/cpu.cfs_quota_us") + _cgroup("cpu/cpu.cfs_period_us")
    if len(limit) == 2 and limit[0].isdigit():
        cores = min(cores, math.ceil(int(limit[0]) / int(limit[1])))
    return max(1, cores // local_ranks())


def usable_memory_bytes() -> int:
    available = psutil.virtual_memory().available
    limit = _cgroup("memory.max") or _cgroup("memory/memory.limit_in_bytes")
    if limit and limit[0].isdigit():
        available = min(available, int(limit[0]) - psutil.Process().memory_info().rss)
    return max(0, available) // local_ranks()


def allowed_cores_by_node(cpus: Path = Path("/sys/devices/system/cpu")) -> list[list[int]]:
    """For each NUMA node, the cores that this process may run on, with hyperthreads beside their siblings."""
    nodes = defaultdict(list)
    for core in _allowed_cores():
        node = next((int(path.name[4:]) for path in cpus.glob(f"cpu{core}/node[0-9]*")), 0)
        siblings = "".join(_words(cpus / f"cpu{core}/topology/thread_siblings_list")) or str(core)
        nodes[node].append((int(siblings.replace("-", ",").partition(",")[0]), core))
    return [[core for _, core in sorted(nodes[node])] for node in sorted(nodes)]


def local_ranks() -> int:
    return max(1, int(os.environ.get("LOCAL_WORLD_SIZE") or 1))


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK") or 0) % local_ranks()


def _allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _cgroup(name: str) -> list[str]:
    return _words(Path("/sys/fs/cgroup", name))


def _words(path: Path) -> list[str]:
    return path.read_text().split() if path.exists() else []
