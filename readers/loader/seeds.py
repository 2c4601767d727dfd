"""How the ranks of `torch.distributed` come to use rank 0's seed."""

from collections import Counter

import torch
import torch.distributed as dist

_early_loaders: Counter[str] = Counter()


def broadcast_seed(seed: int, device: torch.device) -> int:
    """Returns rank 0's seed. This is a collective call, so it suits only a loader that every rank is making."""
    seeds = [seed]
    dist.broadcast_object_list(seeds, device=device if dist.get_backend() == "nccl" and device.type == "cuda" else None)
    return seeds[0]


def seed_key(samples: int, batch_size: int) -> str:
    """Returns a name for a loader that is made before the process group. Every rank arrives at the same one."""
    kind = f"readers.Loader/{samples}/{batch_size}"
    _early_loaders[kind] += 1
    return f"{kind}/{_early_loaders[kind]}"


def seed_from_store(key: str, seed: int) -> int:
    """Returns rank 0's seed, through the process group's store. Rank 0 never waits, so it may peek on its own."""
    store = dist.distributed_c10d._get_default_store()
    if dist.get_rank() == 0:
        # After an elastic restart the store may hold a seed already, which other ranks may have read.
        return int(store.compare_set(key, "", str(seed)))
    return int(store.get(key))
