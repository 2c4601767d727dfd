"""What the commands that are also Python functions share: their result, and the calls that they suggest."""

import gc
import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from packer import console
from packer.errors import AmbiguousSource

PathLike = str | os.PathLike[str]

_REPEATED = ("label", "pattern", "split", "pair")
_GC_THRESHOLD = 200_000


class Result:
    """Has an attribute for each key that the command's --json prints. It prints as the command's summary."""

    def __init__(self, data: dict[str, Any], lines: list[str]) -> None:
        self.data, self.lines = data, lines

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("data", ()):
            raise AttributeError(name)
        return self.data[name]

    def __dir__(self) -> list[str]:
        return [*self.data, "data", "lines"]

    def __bool__(self) -> bool:
        return self.data["ok"]

    def __repr__(self) -> str:
        return "\n".join(map(console.printable, self.lines))


@contextmanager
def listing_work(command_for: Callable[[Mapping[str, Any]], str]) -> Iterator[None]:
    """Completes the commands that a doubt about the source offers, and keeps the garbage collector out of the way."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD)  # a listing is millions of objects and no cycles
    try:
        yield
    except AmbiguousSource as doubt:
        doubt.commands = [command_for(meaning.changes) for meaning in doubt.meanings]
        raise
    finally:
        gc.set_threshold(*thresholds)


def as_call(function: str, keywords: Mapping[str, Any]) -> str:
    """Returns the Python call that a user would write."""
    return f"packer.{function}(..., {', '.join(f'{name}={value!r}' for name, value in keywords.items())})"


def as_command(name: str, paths: list[Any], keywords: Mapping[str, Any]) -> str:
    """Returns the command line that a user would type."""
    return shlex.join(["packer", name, *map(_as_argument, paths), *_words(keywords)])


def _as_argument(path: Any) -> str:
    text = os.fspath(path)
    return os.path.join(".", text) if text.startswith("-") else text


def _words(keywords: Mapping[str, Any]) -> Iterator[str]:
    """Yields the keywords as the options of a command."""
    from packer.parsing import as_list, as_text, flag

    for name, value in keywords.items():
        if name == "restart_markers" and value is False:
            yield "--no-restart-markers"
        elif value is True:
            yield flag(name)
        elif name == "range" and value is not None and len(value):
            yield from (flag(name), *map(str, value))
        elif value is not None and value is not False:
            for each in as_list(value) if name in _REPEATED else [value]:
                yield from (flag(name), as_text(each))
