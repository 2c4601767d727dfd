"""`watch`: how much of a training loop's time goes to waiting for its loader."""

import shlex
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader

from readers.dataset import LMDBDataset
from readers.loader.loader import Loader
from readers.machine import usable_cores

_FINE, _STARVED = 0.05, 0.25
_UNREAD_EVENTS = 64


@dataclass(frozen=True, kw_only=True)
class Waiting:
    """One pass. `seconds` and `waiting_seconds` leave out `startup_seconds`, the wait for the first batch."""

    batches: int
    seconds: float
    waiting_seconds: float
    startup_seconds: float
    advice: str

    @property
    def share(self) -> float:
        return min(1, self.waiting_seconds / self.seconds) if self.seconds else 0

    def __str__(self) -> str:
        if self.batches == 1:
            return f"readers.watch: waited {self.startup_seconds:.2f} s for the only batch. A verdict takes more."
        verdict = (
            "keeps up" if self.share < _FINE else "costs some time" if self.share < _STARVED else "is the bottleneck"
        )
        return (
            f"readers.watch: waited for data {self.share:.0%} of the time ({self.waiting_seconds:.2f} of "
            f"{self.seconds:.2f} s, {self.batches:,} batches), after {self.startup_seconds:.2f} s for the first batch. "
            f"The loader {verdict}. {self.advice}"
        )


def _print(waiting: Waiting) -> None:
    print(waiting, file=sys.stderr)


class watch:
    """Yields `loader`'s batches. After each pass, also one left by `break`, it calls `report` and sets `last`.

    Other attributes, such as `sampler` or `set_epoch`, are the loader's.
    """

    def __init__(self, loader: Iterable[Any], report: Callable[[Waiting], object] | None = _print) -> None:
        if not (report is None or callable(report)):
            raise TypeError("report must be a function that takes the result, or None. Leave it out to print.")
        self.loader, self._report = loader, report
        self.last: Waiting | None = None

    def __len__(self) -> int:
        return len(self.loader)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("loader"), name)

    def __iter__(self) -> Iterator[Any]:
        asked = started = time.perf_counter()
        clock, count = _Clock(), 0
        try:
            for batch in self.loader:
                if count:
                    clock.stop()
                else:
                    started = time.perf_counter()
                count += 1
                yield batch
                del batch  # so that its memory is free for the next
                clock.start()
        finally:
            if count:
                waited = clock.total()
                seconds, startup = time.perf_counter() - started, started - asked
                advice = _advice(self.loader, waited > _FINE * seconds, startup > _FINE * seconds)
                self.last = Waiting(
                    batches=count, seconds=seconds, waiting_seconds=waited, startup_seconds=startup, advice=advice
                )
                if self._report:
                    self._report(self.last)


class _Clock:
    """Adds up waits. The host runs ahead of a GPU, so its waits cost nothing while the GPU still has work queued.

    With a GPU in use, a wait is therefore the time between two events on its stream, which are read once they are done.
    """

    def __init__(self) -> None:
        self._seconds = 0.0
        self._device: int | None = None
        self._unread: deque[tuple[torch.cuda.Event, torch.cuda.Event]] = deque()

    def start(self) -> None:
        if self._device is None and torch.cuda.is_initialized():
            self._device = _training_device()
        self._start: Any = time.perf_counter() if self._device is None else self._event()

    def stop(self) -> None:
        if self._device is None:
            self._seconds += time.perf_counter() - self._start
            return
        self._unread.append((self._start, self._event()))
        while len(self._unread) > _UNREAD_EVENTS and self._unread[0][1].query():
            self._read()

    def total(self) -> float:
        if self._device is not None:
            self._event().synchronize()
        while self._unread:
            self._read()
        return self._seconds

    def _event(self) -> torch.cuda.Event:
        return torch.cuda.current_stream(self._device).record_event(torch.cuda.Event(enable_timing=True))

    def _read(self) -> None:
        start, end = self._unread.popleft()
        end.synchronize()
        self._seconds += start.elapsed_time(end) / 1000


def _training_device() -> int | None:
    """Returns the GPU that holds the most tensors, since a script need not make it the current one."""
    device = max(range(torch.cuda.device_count()), key=torch.cuda.memory_allocated)
    return device if torch.cuda.memory_allocated(device) else None


def _advice(loader: Any, waits: bool, starts_slowly: bool) -> str:
    dataset = getattr(loader, "dataset", None)
    while hasattr(dataset, "dataset") or getattr(dataset, "datasets", None):
        dataset = dataset.dataset if hasattr(dataset, "dataset") else dataset.datasets[0]  # type: ignore[union-attr]
    is_local_pack = isinstance(dataset, LMDBDataset) and not dataset.pack.store.is_remote
    tune = f"`packer tune {shlex.quote(str(dataset.root))}`" if is_local_pack else None  # type: ignore[union-attr]
    is_stock = isinstance(loader, DataLoader)
    if not waits:
        if is_stock and starts_slowly and loader.num_workers and not loader.persistent_workers:
            return "Each epoch starts slowly: pass persistent_workers=True."
        if starts_slowly:
            return "But the first batch is slow to come: if that recurs in later epochs, make them longer."
        return "A faster one would gain little."
    if isinstance(loader, Loader):
        described = loader.describe()
        if not all(dataset.is_fused for dataset in described):
            costliest = next((f"{dataset.costliest}. " for dataset in described if dataset.costliest), "")
            return costliest + "Next: print(loader), and replace the steps that run per sample, or set num_workers=."
        if not any(dataset.cache for dataset in described):
            return f"Next: pass cache='ram' or cache='device' if the pixels fit, or run {tune}."
        return "Next: watch a later epoch, once the cache is full; then try a larger batch or a smaller --size."
    if is_stock and (not loader.num_workers or loader.num_workers < usable_cores() - 1):
        return f"Next: raise num_workers from {loader.num_workers} to {usable_cores()}" + (
            f", or run {tune}." if tune else "."
        )
    if tune:
        return f"Next: swap in readers.Loader, or run {tune}."
    return "Next: prepare the images once with `packer build`, and read them with readers.Loader."
