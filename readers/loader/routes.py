"""Which way each dataset's samples go in one pass, and how `repr(loader)` tells it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from readers.loader.collate import needs_floats
from readers.loader.feed import SMALL_PIXELS
from readers.loader.parts import Parts, is_fusable
from readers.loader.plan import plan_for
from readers.loader.records import shapes_in
from readers.transforms import as_pil

_MERGED_SAMPLES = 2048


class Routes:
    """Made afresh for each pass, since users change transforms between epochs."""

    def __init__(self, parts: Parts, *, dtype: torch.dtype | None, cache: str | None, has_collate_fn: bool) -> None:
        self._parts, self._cache = parts, cache
        self.plans = {n: plan_for(dataset, dtype) for n, dataset in enumerate(parts.datasets) if is_fusable(dataset)}
        for plan in self.plans.values():
            if cache == "device" and (plan.per_sample or has_collate_fn):
                culprit = _name(plan.middle[-1]) if plan.middle else "collate_fn" if has_collate_fn else "normalize"
                raise ValueError(
                    f"cache='device' keeps pixels on the GPU, but {culprit} runs on the CPU. Use cache='ram'."
                )
            if dtype and not (plan.middle or has_collate_fn) and plan.finish and plan.finish.dtype == torch.uint8:
                raise needs_floats(dtype)
        several = len(parts.datasets) > 1
        mixed = len(self.plans) < len(parts.datasets) or (several and any(p.per_sample for p in self.plans.values()))
        # Whether whole samples must be made one by one, and then collated
        self.unbatched = mixed or has_collate_fn

    def merged_samples(self, padded_pixels: int) -> int:
        """Where a batch costs less than the Python that steers it, this many samples are made at once."""
        dataset = self._parts.datasets[0]
        if len(self._parts.datasets) > 1 or self.unbatched or self.plans[0].per_sample or dataset.target_transform:
            return 0
        plan, recipe, fields = self.plans[0], dataset.pack.header.recipe, dataset.pack.header.fields
        if len(fields) > 1 or (fields and fields[0].kind in ("text", "boxes")):  # such targets are no tensor to split
            return 0
        shapes = shapes_in(dataset.pack, self._parts.index[:_MERGED_SAMPLES])
        if not len(shapes) or not (plan.fixes_size or (recipe.size and recipe.fit != "short")):
            return 0
        area = max(shapes.prod(1).mean(), plan.draw(shapes, np.zeros(len(shapes), np.uint64)).shapes[0].prod())
        if self._cache == "device" and not dataset.is_spatial:
            return min(_MERGED_SAMPLES, int(padded_pixels / area / 2))
        return _MERGED_SAMPLES // 4 if area <= SMALL_PIXELS else 0

    def describe(self, device: torch.device, gpu_decoders: str | None) -> Iterator[str]:
        for number, dataset in enumerate(self._parts.datasets):
            if (plan := self.plans.get(number)) is None:
                yield f"{type(dataset).__name__}.__getitem__: per sample, on CPU threads"
                continue
            early = "cpu" if self.unbatched or plan.per_sample else device
            decoders = (early != "cpu" and self._cache != "ram" and gpu_decoders) or "CPU threads"
            reading = f"decode: {decoders}" if dataset.pack.header.recipe.codec == "jpeg" else "read: CPU threads"
            yield repr(dataset)
            yield f"  {reading}" + (f", once (cache={self._cache!r})" if self._cache else "")
            yield from (f"  {_name(step)}: fused, on {early}" for step in plan.leading)
            yield from (f"  {_name(step)}: per sample, on CPU threads" for step in plan.middle if step is not as_pil)
            late = "per sample, on CPU threads" if self.unbatched or not plan.finish else f"fused, on {device}"
            yield from (f"  {_name(step)}: {late}" for step in plan.trailing)
            if dataset.normalize and not dataset.stored_normalized:
                yield f"  normalize: {late}"
            if dataset.is_spatial:
                yield "  masks and boxes: follow each sample, on CPU threads"


def _name(step: Any) -> str:
    return getattr(step, "__name__", type(step).__name__)
