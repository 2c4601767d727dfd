"""Worker processes, for steps that would keep threads waiting for the GIL. torch's `DataLoader` runs them."""

import io
import pickle
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from itertools import chain
from typing import Any, Protocol

import torch
from torch._utils import ExceptionWrapper
from torch.utils.data import DataLoader, Dataset, get_worker_info

from readers.loader.generators import private_generators, seed_generators, states_of
from readers.loader.jobs import Failure, Job
from readers.loader.options import WorkerOptions

PREFETCH_FACTOR = 2
_SHARED_BYTES = 1 << 20


class Worker(Protocol):
    dataset: Any

    def __call__(self, job: Job) -> Any: ...


class Processes:
    """Runs one pass at a time. Persistent workers end when this is dropped, and others with their pass."""

    def __init__(self, worker: Worker, count: int, options: WorkerOptions) -> None:
        is_unasked = options.num_workers is None
        jobs = _Jobs(worker, options.worker_init_fn, private_generators() if is_unasked else [])
        self._feed, self._generator = _Feed(), torch.Generator()  # so that it draws nothing from the user's
        self.are_sound = True
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # its advice on the number of workers
            self._loader = DataLoader(
                jobs,
                batch_size=None,
                sampler=self._feed,
                num_workers=count,
                collate_fn=_pack,
                pin_memory=options.device.type == "cuda" or options.pins,
                timeout=options.timeout,
                worker_init_fn=jobs.start_worker,
                multiprocessing_context=options.multiprocessing_context or ("fork" if is_unasked else None),
                generator=self._generator,
                prefetch_factor=options.prefetch_factor or PREFETCH_FACTOR,
                persistent_workers=options.persistent_workers,
            )

    @property
    def unanswered(self) -> list[Job]:
        return list(self._feed.sent)

    def run(self, jobs: Iterator[Job]) -> Generator[tuple[Job, Any]]:
        """Yields each job in order, and what was made of it or a `Failure`."""
        first = next(jobs, None)
        if first is None:
            return
        self._generator.manual_seed(first.merged.seed)
        self._feed.start(chain([first], jobs))
        self.are_sound = False
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            results = iter(self._loader)
        try:
            for pickled, tensors in results:
                made, job = _Unpickler(pickled, tensors).load(), self._feed.sent.popleft()
                self.are_sound = True
                yield job, _failure_of(made) if isinstance(made, ExceptionWrapper) else made
        except Exception as error:  # a worker has died or timed out, or could not start or send its batch
            self.are_sound = False
            yield self._feed.sent.popleft(), Failure(error)
            raise
        finally:
            if not (self._loader.persistent_workers and self.are_sound):
                results._shutdown_workers()  # type: ignore[attr-defined]
        if self._feed.error:
            raise self._feed.error


class _Feed:
    """The `DataLoader`'s sampler. It notes the jobs that are on their way, and holds back a sampler's error."""

    def start(self, jobs: Iterator[Job]) -> None:
        self._jobs, self.sent = jobs, deque[Job]()
        self.error: Exception | None = None

    def __iter__(self) -> "_Feed":
        return self

    def __next__(self) -> Job:
        try:
            self.sent.append(next(self._jobs))
        except StopIteration:
            raise
        except Exception as error:
            self.error = error
            raise StopIteration from None
        return self.sent[-1]


class _Jobs(Dataset[Any]):
    """Each worker has the same copy of `copied_generators`, so a draw from one of them is a failure."""

    def __init__(self, worker: Worker, init: Callable[[int], object] | None, copied_generators: list[Any]) -> None:
        self._worker, self._init, self._copied_generators = worker, init, copied_generators

    def start_worker(self, worker_id: int) -> None:
        object.__setattr__(get_worker_info(), "dataset", self._worker.dataset)  # where users look for theirs
        if self._init:
            self._init(worker_id)

    def __getitem__(self, job: Job) -> Any:
        if not self._init:  # which may have seeded them
            seed_generators(job.merged.seed)
        try:
            before = states_of(self._copied_generators)
            made = self._worker(job)
            if states_of(self._copied_generators) != before:
                raise RuntimeError("A step drew from a generator of its own, which the other workers would repeat.")
        except Exception:
            return ExceptionWrapper(where="in a Loader's worker process")
        return made


def _failure_of(wrapper: ExceptionWrapper) -> Failure:
    try:
        wrapper.reraise()
    except Exception as error:
        return Failure(error)
    raise AssertionError


def _pack(batch: Any) -> tuple[bytes, list[torch.Tensor]]:
    """Only large tensors go by shared memory, since each holds a file open for as long as it is kept."""
    stream, shared = io.BytesIO(), []

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if type(value) is not torch.Tensor or value.nbytes < _SHARED_BYTES:
                return None
            shared.append(value)
            return len(shared) - 1

    Pickler(stream).dump(batch)
    return stream.getvalue(), shared


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, shared: list[torch.Tensor]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._shared = shared

    def persistent_load(self, position: int) -> torch.Tensor:
        return self._shared[position]
