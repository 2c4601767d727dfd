"""The workers, on this machine or on a Dask cluster, and what to do when one dies."""

import math
import os
import signal
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

import joblib
from joblib.externals.loky import process_executor

from packer.building.guard import take_crash_markers
from packer.building.task import Task, measure_task
from packer.errors import BuildError

Result = TypeVar("Result")

_MAX_FAILED_ROUNDS = 4
_CONNECT_SECONDS = 15
# Left alone, glibc hands each large image's memory back, and the next image pays a page fault for every 4 kB.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": 32 << 20, "MALLOC_TRIM_THRESHOLD_": 128 << 20}
# A cluster may grow while it works, so keep it supplied with more tasks than it had workers at the start.
_CLUSTER_TASKS_AHEAD = 1024


@dataclass(frozen=True)
class Workers:
    count: int
    on_cluster: bool = False
    deaths: tuple[type[Exception], ...] = (BrokenExecutor,)

    def run_all(
        self, function: Callable[[Task], Result], task_for: Callable[[int], Task], numbers: Collection[int]
    ) -> Iterator[tuple[int, Result]]:
        """Yields each task's number and result, as they finish.

        An item that kills a worker twice is marked as crashing.
        """
        left, count, failed_rounds = dict.fromkeys(numbers), self.count, 0
        crashing: defaultdict[int, frozenset[int]] = defaultdict(frozenset)
        while left:
            try:
                tasks = (replace(task_for(number), crashing=crashing[number]) for number in list(left))
                for number, result in self._run(function, tasks, min(count, len(left))):
                    del left[number]
                    failed_rounds = 0
                    yield number, result
            except self.deaths as error:
                suspects = {pair for pair in take_crash_markers(task_for(min(left)).unfinished) if pair[0] in left}
                confirmed = [pair for pair in sorted(suspects) if self._dies_alone(task_for(pair[0]), pair[1])]
                for number, position in confirmed:
                    crashing[number] |= {position}
                if confirmed:
                    continue
                # No image's fault, so most likely a lack of memory.
                count, failed_rounds = max(1, count // 2) if failed_rounds else count, failed_rounds + 1
                if failed_rounds == _MAX_FAILED_ROUNDS:
                    raise BuildError(
                        "Workers keep dying, and no image is to blame. Check that the source is whole and that memory "
                        "is free, then run the command again; finished work is kept."
                    ) from error

    def _dies_alone(self, task: Task, position: int) -> bool:
        """Whether that item kills a worker by itself.

        All workers were killed along with the culprit's, so each suspect gets a trial of its own.
        """
        try:
            list(self._run(measure_task, [replace(task, items=[task.items[position]])], 1))
        except self.deaths:
            return any(number == task.number for number, _ in list(take_crash_markers(task.unfinished)))
        return False

    def _run(
        self, function: Callable[[Task], Result], tasks: Iterable[Task], count: int
    ) -> Iterator[tuple[int, Result]]:
        """Results are small, since the pixels stay on disk, so they need no back-pressure."""
        # With n_jobs=1 joblib would work in this process, where a crash ends the build. So start two, and feed one.
        local = {
            "n_jobs": max(2, count),
            "pre_dispatch": 1 if count == 1 else 2 * count,
            "initializer": _follow_parent,
            "initargs": (os.getpid(),),
        }
        options = {"n_jobs": max(2, count), "pre_dispatch": _CLUSTER_TASKS_AHEAD} if self.on_cluster else local
        warnings.filterwarnings("ignore", ".*adjusting the input task iterator")  # joblib's advice on an interruption
        parallel = joblib.Parallel(return_as="generator_unordered", batch_size=1, max_nbytes=None, **options)
        with _ignoring_ctrl_c():  # which the workers inherit, so that they are quiet even while they start
            return parallel(joblib.delayed(_numbered)(function, task) for task in tasks)


@contextmanager
def start_workers(count: int | None, scheduler: str | None) -> Iterator[Workers]:
    if not scheduler:
        for name, value in _ALLOCATOR.items():  # for the workers, which read it as they start
            os.environ.setdefault(name, str(value))
        yield Workers(count or joblib.cpu_count())
        return
    try:
        from distributed import Client, KilledWorker
    except ModuleNotFoundError:
        raise BuildError("--scheduler needs the `dask` extra: in the clone, pip install '.[dask]'") from None
    try:
        client = Client(scheduler, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise BuildError(f"No Dask scheduler answers at {scheduler} ({error}). Check the address.") from None
    with client, joblib.parallel_config("dask", wait_for_workers_timeout=0):
        client.wait_for_workers(1)
        yield Workers(_CLUSTER_TASKS_AHEAD, on_cluster=True, deaths=(KilledWorker,))


def _numbered(function: Callable[[Task], Result], task: Task) -> tuple[int, Result]:
    return task.number, function(task)


@contextmanager
def _ignoring_ctrl_c() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # which alone may set a handler
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _follow_parent(parent: int) -> None:
    """Ctrl-C is the parent's to handle, and a worker ends when its parent does."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    # loky would take a mapped dataset's pages for a leak, and start the worker again and again.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
