"""Instance masks, as `masks`: a uint8 [N, H, W] `tv_tensors.Mask` with a plane for each box."""

from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors

from readers.adapters.albumentations import is_albumentations
from readers.augment.spatial import transform_mask, without_mask_fill
from readers.compiled.jit import kernel
from readers.compiled.memory import start_of
from readers.format.index import Array
from readers.targets.target import Batch, Target
from readers.transforms import Transform

_BLOCK = 32


class InstancesTarget(Target):
    needs = "boxes"
    is_spread = True
    traits = frozenset({"masks", "instances"})

    def read(self, batch: Batch) -> list[Any]:
        count, moves = len(batch.samples), without_mask_fill(batch.moves)
        kept = batch.objects.by_sample(np.concatenate(super().read(batch)), count)
        bounds = np.cumsum(
            [
                0,
                *(
                    len(sample_instances) * size
                    for sample_instances, size in zip(kept, batch.shapes.prod(1), strict=True)
                ),
            ]
        )
        memory = batch.workers.memory(bounds.item(-1))

        def masks_of(i: int) -> dict[str, Any]:
            regions, members = batch.pack.load(self.number, batch.samples[i])
            regions = np.ascontiguousarray(transform_mask(moves, regions, i))
            masks = memory[bounds[i] : bounds[i + 1]].reshape(len(kept[i]), *regions.shape)
            masks.fill(0)
            _paint(regions, members, kept[i], masks)
            return {"masks": torch.from_numpy(masks).as_subclass(tv_tensors.Mask)}

        return batch.workers.each(masks_of, count)

    def check(self, step: Transform) -> None:
        if is_albumentations(step):
            raise ValueError("Albumentations is not given instance masks. Use torchvision.transforms.v2.")

    def around(self, step: Transform, call: Transform) -> Transform:
        """torchvision pads every mask with the step's fill, which is meant for the image or for a semantic mask."""

        def without_fill(image: Any, target: Any) -> Any:
            image, target = call(image, target)
            if isinstance(target, dict) and isinstance(masks := target.get("masks"), tv_tensors.Mask):
                masks.masked_fill_(masks > 1, 0)
            return image, target

        return without_fill if type(step).__module__.startswith("torchvision") and getattr(step, "fill", None) else call


@kernel
def _paint(regions: Array, members: Array, instances: Array, masks: Array) -> None:
    """Sets the pixels of each of the `instances` in its plane of `masks`, a run of one region at a time."""
    if not len(members):
        return
    planes = np.full(np.int64(members[:, 1].max()) + 1, -1, np.int64)
    for i in range(len(instances)):
        if instances[i] < len(planes):
            planes[np.int64(instances[i])] = i
    bounds = np.searchsorted(members[:, 0].astype(np.int64), np.arange(np.int64(regions.max()) + 2))
    for y in range(regions.shape[0]):
        row, start = regions[y], 0
        while start < len(row):
            region, end = np.int64(row[start]), _end_of_run(row, start)
            for member in range(bounds[region], bounds[region + 1]):
                plane = planes[members[member, 1]]
                if plane >= 0:
                    masks[plane, y, start:end] = 1
            start = end


@kernel
def _end_of_run(row: Array, start: int) -> int:
    """Runs are long, so it first skips whole blocks, whose comparisons compile to vector instructions."""
    values, value, end = start_of(row), row[start], start + 1
    while end + _BLOCK <= len(row):
        differences = value ^ value
        for offset in range(_BLOCK):
            differences |= values[end + offset] ^ value
        if differences:
            break
        end += _BLOCK
    while end < len(row) and values[end] == value:
        end += 1
    return end
