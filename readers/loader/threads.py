"""The threads of one pass: a few that each assemble a batch, and a pool that shares out their per-sample work."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from typing import TypeVar

import torch

from readers.loader.buffers import Buffers
from readers.loader.generators import drawing

Job = TypeVar("Job")
Result = TypeVar("Result")

# Several, so that the pool and nvJPEG both have work while a batch is planned or handed over.
_BATCH_THREADS = 4


class Threads:
    """The `Workers` of one pass. It is a context manager: on leaving it, every thread has ended."""

    def __init__(self, count: int, buffers: Buffers, *, calls_in_turn: bool = False) -> None:
        self._turn = threading.Lock() if calls_in_turn else None
        self._count, self.memory, self.empty = count, buffers.memory, buffers.empty
        self._sizes = (min(count, _BATCH_THREADS), count) if count > 1 else (1,)
        self._pools = [ThreadPoolExecutor(size, "readers.Loader") for size in self._sizes]
        self._stopped = self._is_stuck = False

    def __enter__(self) -> "Threads":
        # Left alone, each thread's torch calls would start a team of their own. The setting is per thread, but
        # also becomes the default for new threads, so it is put back afterwards.
        default = torch.get_num_threads()
        everyone = threading.Barrier(sum(self._sizes))

        def work_alone() -> None:
            torch.get_num_threads()  # applies the default now, rather than over our setting later
            torch.set_num_threads(1)
            everyone.wait()

        try:
            wait(
                [
                    pool.submit(work_alone)
                    for pool, size in zip(self._pools, self._sizes, strict=True)
                    for _ in range(size)
                ]
            )
        except BaseException:
            everyone.abort()
            self.__exit__()
            raise
        finally:
            torch.set_num_threads(default)
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        # The garbage collector may end an abandoned pass from one of its own threads, which cannot wait for itself.
        may_wait = not self._is_stuck and not threading.current_thread().name.startswith("readers.Loader")
        for pool in self._pools:
            pool.shutdown(wait=may_wait, cancel_futures=True)

    def ahead(
        self, make: Callable[[Job], Result], jobs: Iterable[Job], factor: int | None, timeout: float
    ) -> Iterator[Result]:
        """Yields the results in order. Each batch thread makes `factor` of them ahead, or else about one."""
        pending: deque[Future[Result]] = deque()
        most_ahead = self._sizes[0] * factor if factor else self._sizes[0] + 1

        def oldest() -> Result:
            if not wait([pending[0]], timeout or None).done:
                self._is_stuck = True
                raise RuntimeError(f"Loader timed out after {timeout} seconds.")
            return pending.popleft().result()

        for job in jobs:
            pending.append(self._pools[0].submit(make, job))
            if len(pending) > most_ahead:
                yield oldest()
        while pending:
            yield oldest()

    def share(self, work: Callable[[slice], Result], count: int, least: int = 1) -> list[Result]:
        """Calls `work` on consecutive parts of range(count), each of at least `least` entries."""
        size = max(least, -(-count // self._count))
        parts = [slice(start, min(start + size, count)) for start in range(0, count, size)]
        return list(self._pools[1].map(work, parts)) if len(parts) > 1 else [work(part) for part in parts]

    def each(self, work: Callable[[int], Result], count: int) -> list[Result]:
        """Calls `work` for each sample. It stops between two samples when the pass ends, since the work may be slow."""

        def unless_stopped(i: int) -> Result:
            if self._stopped:
                raise CancelledError
            return work(i)

        parts = self.share(lambda part: [unless_stopped(i) for i in range(count)[part]], count)
        return [result for part in parts for result in part]

    def each_call(self, work: Callable[[int], Result], count: int) -> list[Result]:
        """Does as `each`, for users' code, which may draw from the global generators."""

        def call(i: int) -> Result:
            with self._turn or nullcontext(), drawing():
                return work(i)

        return self.each(call, count)

    def call(self, work: Callable[[], Result]) -> Result:
        """Calls users' code that works on a whole batch."""
        return self.each_call(lambda _: work(), 1)[0]
