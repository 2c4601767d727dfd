"""What can go wrong in a build."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple


class BuildError(Exception):
    """The work cannot go on. The message says why, and what to do."""


class OptionError(BuildError, ValueError):
    """An option is wrong in itself, or does not go with another."""


class NoImageColumn(BuildError):
    """A table does not seem to list images."""


class Meaning(NamedTuple):
    """One way to read a source, and the keywords of `build` that say so."""

    description: str
    changes: dict[str, Any]


class AmbiguousSource(BuildError):
    """Something in the source speaks against the guess at its layout. `commands` has one for each likely meaning."""

    def __init__(self, seen: str, meanings: Sequence[Meaning] = ()) -> None:
        super().__init__(seen)
        self.meanings = meanings
        self.commands: list[str] = []

    @property
    def lines(self) -> list[str]:
        lines = [self.args[0]]
        for meaning, command in zip(self.meanings, self.commands, strict=False):
            lines += [f"{meaning.description}:", f"  {command}"]
        return lines

    def __str__(self) -> str:
        return "\n".join(self.lines)


class TooManyBad(BuildError):
    def __init__(self, problem: str, bad: list[tuple[str, str]], listing: Path) -> None:
        super().__init__(problem)
        self.bad = bad  # path and reason
        self.listing = listing

    def __str__(self) -> str:
        path, reason = self.bad[0]
        return f"{self.args[0]} The first is {path}: {reason}."


class BadFile(Exception):
    """One item is no usable image. The message is the reason; the build skips the item."""


class Unsupported(Exception):
    """An item may be fine, but needs something that is not installed. The build stops."""
