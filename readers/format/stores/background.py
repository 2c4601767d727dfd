"""Threads that wait for a disk or a network. Unlike an executor's, they never hold up the end of a program."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")

_PARALLEL_CALLS = 16


class Background:
    """Runs calls in the order given. Leaving its context drops those that have not begun, and waits for none."""

    def __init__(self, most_threads: int) -> None:
        self._most_threads, self._threads = most_threads, 0
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._is_closed = False

    def __enter__(self) -> "Background":
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        for _thread in range(self._threads):
            self._calls.put(None)

    def submit(self, call: Callable[[], Result]) -> Future[Result]:
        future = Future[Result]()
        self._calls.put((future, call))
        if self._threads < self._most_threads:
            self._threads += 1
            threading.Thread(target=self._work, name="readers.fetch", daemon=True).start()
        return future

    def _work(self) -> None:
        while (item := self._calls.get()) and not self._is_closed:
            future, call = item
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)


def in_parallel(calls: Sequence[Callable[[], Any]]) -> list[Any]:
    """Returns the calls' results, or raises the error of the first that fails."""
    with Background(_PARALLEL_CALLS) as background:
        return [future.result() for future in list(map(background.submit, calls))]
