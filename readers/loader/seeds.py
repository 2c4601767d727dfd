"""How the ranks of `torch.distributed` come to use rank 0's seed, and its choice of shuffle."""

import json
from collections import Counter

import torch
import torch.distributed as dist

_early_loaders: Counter[str] = Counter()


def by_broadcast(numbers: list[int], device: torch.device) -> list[int]:
    """Returns rank 0's numbers. This is a collective call, so it suits only a loader that every rank is making."""
    shared = [numbers]
    dist.broadcast_object_list(
        shared, device=device if dist.get_backend() == "nccl" and device.type == "cuda" else None
    )
    return shared[0]


def seed_key(samples: int, batch_size: int) -> str:
    """Returns a name for a loader that is made before the process group. Every rank arrives at the same one."""
    kind = f"readers.Loader/{samples}/{batch_size}"
    _early_loaders[kind] += 1
    return f"{kind}/{_early_loaders[kind]}"


def through_store(key: str, numbers: list[int]) -> list[int]:
    """Returns rank 0's numbers, through the process group's store. Rank 0 never waits, so it may peek on its own."""
    store = dist.distributed_c10d._get_default_store()
    if dist.get_rank() == 0:
        # After an elastic restart the store may hold some already, which other ranks may have read.
        return json.loads(store.compare_set(key, "", json.dumps(numbers)))
    return json.loads(store.get(key))
