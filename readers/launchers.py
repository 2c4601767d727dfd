"""What a job's launcher says about the ranks on this machine: torchrun, Lightning's own, MPI or SLURM."""

import multiprocessing
import os
import re
import sys

import psutil

_MPI_SIZES = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_LOCAL_RANKS = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def local_ranks() -> int:
    stated, tasks = _first_number("LOCAL_WORLD_SIZE", *_MPI_SIZES), _slurm_tasks()
    return max(stated or 1, tasks) if stated or tasks > 1 else _unstated_local_ranks()


def local_rank() -> int:
    return (_first_number(*_LOCAL_RANKS) or 0) % local_ranks()


def cores_of_all_local_ranks() -> int | None:
    """Returns None unless the launcher is one that may have bound each rank to its own part of them."""
    if (tasks := _slurm_tasks()) > 1:
        per_task = _first_number("SLURM_CPUS_PER_TASK")
        return per_task * tasks if per_task else _first_number("SLURM_CPUS_ON_NODE")
    if not (hasattr(os, "sched_getaffinity") and os.environ.keys() & {"TORCHELASTIC_RUN_ID", *_MPI_SIZES}):
        return None
    rank = multiprocessing.parent_process() or multiprocessing.current_process()  # this may be one of its workers
    launcher = psutil.Process(rank.pid).ppid()
    return len(os.sched_getaffinity(launcher))


def _slurm_tasks() -> int:
    """Returns the tasks that `srun` started on this node. It lists each node's as in "4(x2),3"."""
    listed = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    by_node = [int(tasks) for tasks, nodes in listed for _ in range(int(nodes or 1))]
    node = _first_number("SLURM_NODEID") or 0
    return by_node[node] if node < len(by_node) else 1


def _unstated_local_ranks() -> int:
    """Lightning's launcher and `torch.multiprocessing.spawn` give only the size of the whole job."""
    world_size, torch = _first_number("WORLD_SIZE") or 1, sys.modules.get("torch")
    if torch and torch.distributed.is_available() and torch.distributed.is_initialized():
        world_size = torch.distributed.get_world_size()
    if world_size == 1 or os.environ.get("MASTER_ADDR") in _LOOPBACK:
        return world_size
    if torch and (gpus := torch.cuda.device_count()):
        return min(world_size, gpus)
    return world_size if "LOCAL_RANK" in os.environ else 1


def _first_number(*names: str) -> int | None:
    return next((int(value) for name in names if (value := os.environ.get(name, "")).isdigit()), None)
