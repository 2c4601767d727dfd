"""Tells the caller how far a listing has got."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Entry = TypeVar("Entry")

_ENTRIES_PER_CALL = 256


def counted(entries: Iterable[Entry], on_listed: Callable[[int], None]) -> Iterator[Entry]:
    """Yields `entries`, and now and then calls `on_listed` with the number yielded since its last call."""
    count = 0
    for entry in entries:
        yield entry
        count += 1
        if count == _ENTRIES_PER_CALL:
            on_listed(count)
            count = 0
    if count:
        on_listed(count)
