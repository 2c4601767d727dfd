"""Tries a dataset on a few samples, to find what the steps that run on each sample cost."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import tree_leaves

from readers.format.index import Array
from readers.loader.flat import FlatDataset, has_plan
from readers.loader.generators import seeded
from readers.transforms import Transform

_SAMPLES, _MAX_SECONDS = 8, 0.5


@dataclass(frozen=True, kw_only=True)
class Costs:
    """For one sample."""

    seconds: float
    step_seconds: dict[int, float]  # by the `id` of each called step, or of a dataset with its own `__getitem__`
    size_bytes: int
    is_repeatable: bool  # whether the global generators decide it. Copies of any other state would repeat one another.

    @property
    def called_share(self) -> float:
        return sum(self.step_seconds.values()) / self.seconds


def measure(flat: FlatDataset, number: int) -> Costs | None:
    """Returns None if a sample of that dataset fails, which its own batch will report."""
    dataset, indices = flat.datasets[number], flat.index[flat.owner == number]
    indices = indices[:: max(1, len(indices) // _SAMPLES)][:_SAMPLES]
    if number not in flat.packed():
        return _measure(dataset, indices)
    with dataset.pack.preloaded(flat.pack_samples(number, indices)):  # so that no time is a server's
        return _measure(dataset, indices)


def _measure(dataset: Any, indices: Array) -> Costs | None:
    timings: list[tuple[float, Counter[int]]] = []
    size_bytes, is_repeatable = 0, True
    for index in indices.tolist():
        try:
            # The first run also compiles and loads whatever is needed.
            (first, _), (second, timing) = (_timed(dataset, index) for _ in range(2))
        except Exception:
            return None
        timings.append(timing)
        contents = _contents(first)
        size_bytes = max(size_bytes, sum(map(len, contents)))
        is_repeatable &= contents == _contents(second)
        if sum(seconds for seconds, _ in timings) > _MAX_SECONDS:
            break
    if not timings:
        return None
    steps = {step for _, by_step in timings for step in by_step}
    return Costs(
        seconds=float(np.mean([seconds for seconds, _ in timings])),
        step_seconds={step: float(np.mean([by_step[step] for _, by_step in timings])) for step in steps},
        size_bytes=size_bytes,
        is_repeatable=is_repeatable,
    )


def _timed(dataset: Any, index: int) -> tuple[Any, tuple[float, Any]]:
    step_seconds: Any = Counter()

    def call(steps: Sequence[Transform], image: Any, target: Any) -> tuple[Any, Any]:
        for step in steps:
            began = time.perf_counter()
            image, target = dataset.run([step], image, target)
            step_seconds[id(step)] += time.perf_counter() - began
        return image, target

    with seeded(index):
        started = time.perf_counter()
        sample = dataset.read_sample(index, call) if has_plan(dataset) else dataset[index]
        seconds = time.perf_counter() - started
    return sample, (seconds, step_seconds if has_plan(dataset) else {id(dataset): seconds})


def _contents(sample: Any) -> list[bytes]:
    contents = []
    for leaf in tree_leaves(sample):
        if isinstance(leaf, torch.Tensor):
            flat = leaf.detach().cpu().reshape(-1).clone(memory_format=torch.contiguous_format)
            contents.append(flat.view(torch.uint8).numpy().tobytes())
        else:
            contents.append(leaf.tobytes() if isinstance(leaf, np.ndarray | Image.Image) else ascii(leaf).encode())
    return contents
