"""The options that say who makes a loader's batches, and the checks of its other options."""

from collections.abc import Callable, Sized
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch

from readers.machine import usable_cores

# More threads mostly wait for the GIL, and keep it from those that launch a GPU's kernels.
_MAX_THREADS, _MAX_THREADS_BESIDE_GPU = 16, 10


@dataclass(frozen=True, kw_only=True)
class WorkerOptions:
    """As the user gave them. All but the first three are `DataLoader`'s."""

    device: torch.device
    cache: str | None = None
    threads: int | None = None
    num_workers: int | None = None
    prefetch_factor: int | None = None
    persistent_workers: bool = False
    worker_init_fn: Callable[[int], object] | None = None
    multiprocessing_context: Any = None
    timeout: float = 0
    pin_memory: bool = False

    def __post_init__(self) -> None:
        check_counts(threads=self.threads, prefetch_factor=self.prefetch_factor)
        if self.num_workers is not None and not (isinstance(self.num_workers, Integral) and self.num_workers >= 0):
            raise ValueError(f"num_workers must be 0 or a positive integer, not {self.num_workers!r}.")
        if self.timeout < 0:
            raise ValueError(f"timeout must be 0 or a number of seconds, not {self.timeout!r}.")
        if self.cache not in (None, "ram", "device"):
            raise ValueError(f"cache must be None, 'ram' or 'device', not {self.cache!r}.")
        if self.cache and self.worker_init_fn and self.num_workers:
            raise ValueError("With cache= there are no worker processes, so worker_init_fn would not run. Remove one.")

    @property
    def thread_count(self) -> int:
        """It is looked up on each use, since a launcher may start the other ranks after the loader is made."""
        if given := self.threads or self.num_workers:
            return given
        if self.device.type == "cpu":
            return min(usable_cores(), _MAX_THREADS)
        return max(1, min(usable_cores() - 1, _MAX_THREADS_BESIDE_GPU))  # the training loop needs a core

    @property
    def calls_in_turn(self) -> bool:
        """With `num_workers=0`, `DataLoader` makes one call to the user's code at a time."""
        return self.num_workers == 0 and self.threads is None

    @property
    def pins(self) -> bool:
        """Whether batches that stay on the CPU are pinned. As in `DataLoader`, that takes a GPU."""
        return self.pin_memory and self.device.type == "cpu" and torch.cuda.is_available()


def check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and not (isinstance(count, Integral) and int(count) > 0):
            raise ValueError(f"{name} must be a positive integer, not {count!r}.")


def check_options(dataset: Any, dtype: torch.dtype | None, batch_transform: Any) -> None:
    if not (hasattr(dataset, "__getitem__") and isinstance(dataset, Sized)) or isinstance(dataset, str):
        raise TypeError(f"Loader needs a dataset such as LMDBDataset(path), but got {type(dataset).__name__}.")
    if dtype not in (None, torch.float32, torch.float16, torch.bfloat16):
        raise ValueError(f"dtype must be torch.float32, torch.float16 or torch.bfloat16, not {dtype!r}.")
    if not (batch_transform is None or callable(batch_transform)):
        raise TypeError("batch_transform must be a function of (images, targets), such as v2.MixUp(num_classes=...).")


def resolved(device: torch.device | str | int | None) -> torch.device:
    """Returns the device with its index, since other threads have another current device."""
    device = torch.device("cpu" if device is None else device)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"device='{device}' was given, but torch finds no GPU. Pass device='cpu'.")
    return torch.empty(0, device=device).device
