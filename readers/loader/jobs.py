"""What a batch thread does in one go: one batch, or several small ones merged."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np

from readers.augment.plan import Plan
from readers.augment.primitives import Layout
from readers.format.index import Array
from readers.loader.flat import FlatDataset
from readers.loader.order import Batch

_MERGED_SAMPLES = 2048
_SMALL_PIXELS = 64 * 64


@dataclass(frozen=True)
class Job:
    batches: list[Batch]
    coming: Array  # the indices to ask the disk for meanwhile

    @property
    def merged(self) -> Batch:
        return Batch(_indices(self.batches), np.concatenate([batch.keys for batch in self.batches]))

    def split(self, made: Any) -> Iterator[tuple[Batch, Any]]:
        """Each batch and its part of `made`, which is a list of tensors if several were merged."""
        sizes = [len(batch.indices) for batch in self.batches]
        parts = map(list, zip(*(tensor.split(sizes) for tensor in made), strict=True)) if len(sizes) > 1 else [made]
        return zip(self.batches, parts, strict=True)


def samples_to_merge(flat: FlatDataset, plans: dict[int, Plan], cache: str | None, max_pixels: int) -> int:
    """Where a batch costs less than the Python that steers it, this many samples are made at once."""
    dataset = flat.datasets[0]
    if (
        len(flat.datasets) > 1
        or not (plans and plans[0].is_fused)
        or plans[0].views
        or dataset.target_transform
        or not len(flat.index)
    ):
        return 0
    recipe, fields, segment = dataset.pack.header.recipe, dataset.pack.header.fields, plans[0].first
    if len(fields) > 1 or (fields and fields[0].kind in ("text", "boxes")):  # such targets are no tensor to split
        return 0
    if not segment.gives_one_shape(has_one_shape=bool(recipe.size) and recipe.fit != "short"):
        return 0
    shapes = dataset.pack.shapes(flat.index[:_MERGED_SAMPLES])
    first = Layout(shapes[:1], dataset.stored_dtype, recipe.channels)
    area = max(shapes.prod(1).mean(), segment.draw(first, lambda: np.zeros(1, np.int64)).shapes.prod())
    if cache == "device" and not dataset.is_spatial:
        return min(_MERGED_SAMPLES, int(max_pixels / area / 2))
    return _MERGED_SAMPLES // 4 if area <= _SMALL_PIXELS else 0


def jobs_of(batches: Iterable[Batch], merged_samples: int) -> Iterator[Job]:
    """Each job prefetches for the next, and the first also for itself."""
    for number, (own, following) in enumerate(pairwise(chain(_groups(batches, merged_samples), [[]]))):
        yield Job(own, _indices(following if number else own + following))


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
