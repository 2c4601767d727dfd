"""What is known about the other ranks of this job."""

import os
import sys

import torch.distributed as dist


def distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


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
