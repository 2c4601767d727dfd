"""The worker processes."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from typing import TypeVar

import joblib

from packer.build.task import Task
from packer.errors import BuildError

Result = TypeVar("Result")


def run_all(function: Callable[[Task], Result], tasks: Iterable[Task], workers: int) -> Iterator[Result]:
    """The results, as they finish. They are small (the pixels stay on disk), so they need no back-pressure."""
    parallel = joblib.Parallel(
        workers,
        return_as="generator_unordered",
        batch_size=1,
        max_nbytes=None,
        initializer=_follow_parent,
        initargs=(os.getpid(),),
    )
    try:
        with _ignoring_ctrl_c():  # which the workers inherit, so that they are quiet even while they start
            results = parallel(joblib.delayed(function)(task) for task in tasks)
        yield from results
    except BrokenExecutor as error:
        raise BuildError(
            "A worker died, most likely for lack of memory. Run the command again, with fewer --workers, to resume."
        ) from error


@contextmanager
def _ignoring_ctrl_c() -> Iterator[None]:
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

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
