"""This process's share of the machine: containers, schedulers and other ranks all make it smaller than the whole."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import psutil

from readers.launchers import cores_of_all_local_ranks, local_ranks

_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    cores = len(_allowed_cores()) // ranks_on_allowed_cores()
    for group in _cgroups("cpu"):
        limit = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(limit) == 2 and limit[0].isdigit():
            cores = min(cores, math.ceil(int(limit[0]) / int(limit[1])) // local_ranks())
    return max(1, cores)


def usable_memory_bytes() -> int:
    available = psutil.virtual_memory().available
    for group, limit in _memory_limits():
        available = min(available, limit - _held_bytes(group))
    return max(0, available) // local_ranks()


def memory_limit_bytes() -> int:
    """Returns what the machine or the container has for all its ranks, in use or not."""
    return min([psutil.virtual_memory().total, *(limit for _, limit in _memory_limits())])


def ranks_on_allowed_cores() -> int:
    """Returns how many ranks run on this process's cores. A launcher may have given each rank its own."""
    ranks, allowed = local_ranks(), len(_allowed_cores())
    return math.ceil(ranks * allowed / max(allowed, cores_of_all_local_ranks() or 0))


def allowed_cores_by_node(cpus: Path = Path("/sys/devices/system/cpu")) -> list[list[int]]:
    """Returns each NUMA node's cores that this process may run on, with hyperthreads next to their siblings."""
    nodes = defaultdict(list)
    for core in _allowed_cores():
        node = next((int(path.name[4:]) for path in cpus.glob(f"cpu{core}/node[0-9]*")), 0)
        siblings = "".join(_words(cpus / f"cpu{core}/topology/thread_siblings_list")) or str(core)
        nodes[node].append((int(siblings.replace("-", ",").partition(",")[0]), core))
    return [[core for _, core in sorted(nodes[node])] for node in sorted(nodes)]


def _allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _cgroups(controller: str) -> Iterator[Path]:
    """Yields this process's cgroup and those above it, of version 1 or 2. The limits of each apply."""
    for line in _text(_OWN_CGROUPS).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            cgroup = Path(name.lstrip("/"))
            yield from (_CGROUPS / (controller if controllers else "") / group for group in (cgroup, *cgroup.parents))


def _memory_limits() -> Iterator[tuple[Path, int]]:
    for group in _cgroups("memory"):
        limit = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            yield group, int(limit[0])


def _held_bytes(group: Path) -> int:
    """Returns a cgroup's memory apart from cached files, which the kernel takes back when it needs to."""
    words = _words(group / "memory.stat")
    counts = dict(zip(words[::2], map(int, words[1::2]), strict=True))
    names = ("total_rss", "total_shmem") if "total_rss" in counts else ("anon", "shmem")
    return sum(counts.get(name, 0) for name in names)


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _text(path: Path) -> str:
    return path.read_text() if os.access(path, os.R_OK) else ""
