"""What a batch thread does in one go: one batch, or several small ones merged."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np

from readers.augment.plan import Plan
from readers.augment.primitives import Layout
from readers.format.index import Array
from readers.format.read_ahead import Fetched
from readers.loader.flat import FlatDataset
from readers.loader.order import Batch
from readers.loader.tensors import split

_MERGED_SAMPLES = 2048
_SMALL_PIXELS = 64 * 64


@dataclass(frozen=True)
class Job:
    batches: list[Batch]
    coming: Array  # the indices to ask the disk for meanwhile

    @property
    def merged(self) -> Batch:
        indices = _indices(self.batches)
        return Batch(indices, np.concatenate([batch.keys for batch in self.batches]), indices)

    @property
    def records(self) -> Fetched:
        records: Fetched = {}
        for batch in self.batches:
            records |= batch.records
        return records

    def singles(self) -> list["Job"]:
        return [Job([batch], self.coming[:0]) for batch in self.batches]

    def split(self, made: Any) -> Iterator[tuple[Batch, Any]]:
        """Yields each batch and its part of `made`."""
        sizes = [len(batch.indices) for batch in self.batches]
        return zip(self.batches, split(made, sizes) if len(sizes) > 1 else [made], strict=True)


class Failure:
    """Takes the place of a batch that could not be made."""

    def __init__(self, error: BaseException) -> None:
        # A StopIteration from the user's code would pass for the end of the epoch.
        if isinstance(error, StopIteration):
            error, cause = RuntimeError("A step or a collate_fn raised StopIteration."), error
            error.__cause__ = cause
        self._errors = [error]

    def take(self) -> BaseException:
        """Returns the error, and forgets it, so that the two do not keep each other alive through its traceback."""
        return self._errors.pop()


def samples_to_merge(flat: FlatDataset, plans: dict[int, Plan], cache: str | None, max_pixels: int) -> int:
    """Where a batch costs less than the Python that steers it, this many samples are made at once."""
    dataset = flat.datasets[0]
    if len(flat.datasets) > 1 or not (plans and plans[0].is_fused) or dataset.target_transform or not len(flat.index):
        return 0
    recipe, segment = dataset.pack.header.recipe, plans[0].first
    last_segments = [view.first for view in plans[0].view_plans(segment.after)]
    has_one_shape = segment.gives_one_shape(has_one_shape=recipe.gives_one_shape)
    if last_segments:
        has_one_shape = all(last.gives_one_shape(has_one_shape=has_one_shape) for last in last_segments)
    if not has_one_shape or "boxes" in dataset.target_reader.traits:
        return 0
    shapes = dataset.pack.shapes(flat.index[:_MERGED_SAMPLES])
    first = Layout(shapes[:1], dataset.stored_dtype, recipe.channels)
    keys = partial(np.zeros, 1, np.int64)
    shared = segment.draw(first, keys).layout
    views_area = sum(last.draw(shared, keys).shapes.prod() for last in last_segments)
    area = max(shapes.prod(1).mean(), shared.shapes.prod(), views_area)
    if cache == "device" and not dataset.is_spatial:
        return min(_MERGED_SAMPLES, int(max_pixels / area / 2))
    return _MERGED_SAMPLES // 4 if area <= _SMALL_PIXELS else 0


def jobs_of(batches: Iterable[Batch], merged_samples: int) -> Iterator[Job]:
    """Groups the batches into jobs. Each job prefetches for the next, and the first also for itself."""
    for number, (current, following) in enumerate(pairwise(chain(_groups(batches, merged_samples), [[]]))):
        yield Job(current, _indices(following if number else current + following))


def _groups(batches: Iterable[Batch], samples: int) -> Iterator[list[Batch]]:
    group = []
    for batch in batches:
        group.append(batch)
        if (len(group) + 1) * len(batch.indices) > samples:
            yield group
            group = []
    if group:
        yield group


def _indices(batches: list[Batch]) -> Array:
    return np.concatenate([np.empty(0, np.int64), *(batch.indices for batch in batches)])
