"""What can go wrong in a build."""

from pathlib import Path


class BuildError(Exception):
    """The work cannot go on. The message says why, and what to do."""


class TooManyBad(BuildError):
    def __init__(self, problem: str, bad: list[tuple[str, str]], listing: Path) -> None:
        super().__init__(problem)
        self.bad = bad  # path and reason
        self.listing = listing


class BadFile(Exception):
    """One item is no usable image. The message is the reason; the build skips the item."""


class Unsupported(Exception):
    """An item may be fine, but needs something that is not installed. The build stops."""
