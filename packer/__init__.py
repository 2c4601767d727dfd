"""Makes and inspects packs. Nothing here imports torch."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from packer.inference import prepare

__all__ = ["prepare"]


def __getattr__(name: str) -> Any:
    if name != "prepare":
        raise AttributeError(f"module 'packer' has no attribute {name!r}")
    from packer.inference import prepare  # on first use, so that `packer --help` needs no numpy

    return prepare
