"""One pass over a loader, which can go on after a batch has failed, as `DataLoader`'s can."""

import atexit
import weakref
from collections.abc import Generator, Sized
from contextlib import suppress
from typing import Any

from readers.loader.jobs import Failure


class LoaderIterator:
    def __init__(self, results: Generator[Any], loader: Sized) -> None:
        self._results, self._loader = results, loader
        _open_iterators.add(self)

    def __iter__(self) -> "LoaderIterator":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        result = next(self._results)
        if isinstance(result, Failure):
            # The error's traceback holds this frame, which must not keep the pass's threads alive.
            del self
            raise result.take()
        return result

    def close(self) -> None:
        """Ends the pass, and its threads or processes."""
        self._results.close()


_open_iterators = weakref.WeakSet[LoaderIterator]()


@atexit.register
def _close_all() -> None:
    """Ends the passes that a program leaves open, while the modules that they need are still there."""
    for iterator in list(_open_iterators):
        with suppress(ValueError):  # another thread is inside it
            iterator.close()
