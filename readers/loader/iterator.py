"""One pass over a loader, which can go on after a batch has failed, as `DataLoader`'s can."""

from collections.abc import Generator, Sized
from typing import Any

from readers.loader.jobs import Failure


class LoaderIterator:
    def __init__(self, results: Generator[Any], loader: Sized) -> None:
        self._results, self._loader = results, loader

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
