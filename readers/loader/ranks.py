"""What is known about the other ranks of this job."""

import os
import sys

import torch.distributed as dist


def distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def own_ranks(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Returns a sampler's rank and world size: those that it was given, or else `torch.distributed`'s."""
    world_size = world_size or (dist.get_world_size() if distributed() else 1)
    if rank is None and (world_size == 1 or distributed()):
        rank = dist.get_rank() if world_size > 1 else 0
    if rank is None or not 0 <= rank < world_size:
        raise ValueError(f"world_size={world_size} needs a rank= from 0 to {world_size - 1}.")
    return rank, world_size


def expected_world_size() -> int:
    """Under a launcher, that is known before the process group starts."""
    return dist.get_world_size() if distributed() else int(os.environ.get("WORLD_SIZE") or 1)


def group_is_coming() -> bool:
    return not distributed() and expected_world_size() > 1


def accelerate_shards() -> bool:
    """Whether an `Accelerator` runs this job on several ranks. It expects to shard the loaders itself."""
    state = sys.modules.get("accelerate.state")
    return state is not None and state.is_initialized() and distributed() and dist.get_world_size() > 1


def places_on(rank: int, world_size: int, count: int, *, pad: bool) -> range:
    """Returns a rank's places in an order. Those past its end are padding, and stand for its first entries."""
    return range(rank, -(-count // world_size) * world_size if pad else count, world_size)


def run_on(rank: int, world_size: int, count: int, *, pad: bool) -> range:
    """Returns as many places as `places_on`, but consecutive ones."""
    counts = [len(places_on(each, world_size, count, pad=pad)) for each in range(rank + 1)]
    return range(sum(counts[:-1]), sum(counts))
