"""Makes and inspects packs. Nothing here imports torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from packer.errors import BuildError

if TYPE_CHECKING:
    from packer.commands.build import build
    from packer.commands.update import update
    from packer.commands.verify import verify
    from packer.inference import prepare

__all__ = ["BuildError", "build", "prepare", "update", "verify"]

# Loaded on first use, so that `packer --help` needs no numpy.
_HOMES = {
    "build": "packer.commands.build",
    "update": "packer.commands.update",
    "verify": "packer.commands.verify",
    "prepare": "packer.inference",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'packer' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
