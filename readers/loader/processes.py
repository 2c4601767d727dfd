"""Worker processes, for steps that would keep threads waiting for the GIL. torch's `DataLoader` runs them."""

import io
import pickle
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from readers.loader.generators import private_generators, seed_generators, states_of
from readers.loader.jobs import Job

PREFETCH_FACTOR = 2
_SHARED_BYTES = 1 << 20


def in_processes(
    make: Callable[[Job], Any], jobs: Iterable[Job], workers: int, *, unasked: bool, pin: bool
) -> Iterator[tuple[Job, Any]]:
    """Yields each job and what `make` made of it, in order. An error in `make` comes as a `WorkerError`.

    If the user did not ask for processes, so does a draw from a generator of which each worker has the same copy.
    """
    pending: deque[Job] = deque()
    sampler_errors: list[Exception] = []

    def noted() -> Iterator[Job]:
        try:
            for job in jobs:
                pending.append(job)
                yield job
        except Exception as error:
            sampler_errors.append(error)

    loader = partial(
        DataLoader,
        _Jobs(make, private_generators() if unasked else []),
        batch_size=None,
        sampler=noted(),
        num_workers=workers,
        collate_fn=_pack,
        pin_memory=pin,
        prefetch_factor=PREFETCH_FACTOR,
        multiprocessing_context="fork" if unasked else None,
        generator=torch.Generator(),  # so that it draws nothing from the user's
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # its advice on the number of workers
        results = iter(loader())
    try:
        for pickled, tensors in results:
            made = _Unpickler(pickled, tensors).load()
            yield pending.popleft(), made
    except Exception as error:
        if sampler_errors:
            raise sampler_errors[0] from None
        raise WorkerError(error, list(pending)) from None
    finally:
        results._shutdown_workers()  # type: ignore[attr-defined]
    if sampler_errors:
        raise sampler_errors[0]


class WorkerError(Exception):
    def __init__(self, error: Exception, unanswered: list[Job]) -> None:
        self.error, self.unanswered = error, unanswered


class _Jobs(Dataset[Any]):
    def __init__(self, make: Callable[[Job], Any], copied_generators: list[Any]) -> None:
        self._make, self._copied_generators = make, copied_generators

    def __getitem__(self, job: Job) -> Any:
        seed_generators(job.merged.seed)
        before = states_of(self._copied_generators)
        made = self._make(job)
        if states_of(self._copied_generators) != before:
            raise RuntimeError("A step drew from a generator of its own, which the other workers would repeat.")
        return made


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
