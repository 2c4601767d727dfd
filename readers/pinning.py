"""Gives each of a `DataLoader`'s workers its own cores."""

import os
from collections.abc import Sequence

from torch.utils.data import get_worker_info

from readers.launchers import local_rank
from readers.machine import allowed_cores_by_node, ranks_on_allowed_cores


def pin_worker(worker_id: int) -> None:
    """Pins a worker to its share of the cores, as a `worker_init_fn`. It does nothing on macOS and Windows."""
    info = get_worker_info()
    if info is None:
        raise RuntimeError("pin_worker runs in a DataLoader's workers. Pass it as worker_init_fn=readers.pin_worker.")
    if hasattr(os, "sched_setaffinity"):
        nodes, ranks = allowed_cores_by_node(), ranks_on_allowed_cores()
        os.sched_setaffinity(0, cores_for(nodes, local_rank() % ranks, ranks, worker_id, info.num_workers))


def cores_for(nodes: Sequence[Sequence[int]], rank: int, ranks: int, worker: int, workers: int) -> list[int]:
    """Ranks split the cores in node order, and a rank's workers split its share. No worker spans two nodes."""
    cores = _share(_share([core for node in nodes for core in node], rank, ranks), worker, workers)
    return max(([core for core in cores if core in node] for node in nodes), key=len)


def _share(cores: list[int], number: int, count: int) -> list[int]:
    """Returns one of the equal shares. If there are too few entries to go round, neighbours share one."""
    start, end = (i * len(cores) // count for i in (number, number + 1))
    return cores[start : max(end, start + 1)]
