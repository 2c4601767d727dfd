"""What `packer tune` asks `trials.py` to time. It imports no torch, so both sides can use it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

# The loader's options whose values are the names of functions in `readers`
FUNCTION_OPTIONS = ("worker_init_fn", "collate_fn")


class Step(NamedTuple):
    """One of torchvision's v2 transforms."""

    name: str
    arguments: tuple[float, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Setup:
    root: str
    split: str | None
    device: str
    steps: list[Step]
    is_stock: bool  # whether the loader is torch's DataLoader
    options: dict[str, Any]  # the loader's
    uses_normalizer: bool  # on each batch
