"""All that a training job needs to read a pack."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from readers.collation import collate, collate_dict
    from readers.dataset import LMDBDataset
    from readers.format.errors import PackError
    from readers.frameworks.accelerate import prepare
    from readers.frameworks.trainer import Trainer as Trainer
    from readers.loader.block_samplers import BlockSampler
    from readers.loader.buckets import BucketSampler
    from readers.loader.loader import Loader
    from readers.pinning import pin_worker
    from readers.views import Views
    from readers.watching import watch

# Without `Trainer`, which needs transformers
__all__ = [
    "BlockSampler",
    "BucketSampler",
    "LMDBDataset",
    "Loader",
    "PackError",
    "Views",
    "collate",
    "collate_dict",
    "pin_worker",
    "prepare",
    "watch",
]

# Loaded on first use, so that build workers can import readers.format without torch.
_HOMES = {
    "BlockSampler": "readers.loader.block_samplers",
    "BucketSampler": "readers.loader.buckets",
    "LMDBDataset": "readers.dataset",
    "Loader": "readers.loader.loader",
    "PackError": "readers.format.errors",
    "Trainer": "readers.frameworks.trainer",
    "Views": "readers.views",
    "collate": "readers.collation",
    "collate_dict": "readers.collation",
    "pin_worker": "readers.pinning",
    "prepare": "readers.frameworks.accelerate",
    "watch": "readers.watching",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'readers' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
