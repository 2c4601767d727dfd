"""torchvision's crops, resizes and flips as moves on `Stages`, with its distributions and its rounding."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from readers.format.header import Header
from readers.format.recipe import FILTERS
from readers.loader.dice import Dice
from readers.loader.stages import Padding, Stages
from readers.transforms import for_type

Move = Callable[[Stages, Dice], None]

_CROP_ATTEMPTS = 10


def as_move(step: Any, header: Header) -> Move | None:
    """None unless `step` can be fused with the same result. A subclass may do anything, so types must match exactly."""
    kind, channels = type(step), header.recipe.channels
    if kind in (v1.RandomHorizontalFlip, v2.RandomHorizontalFlip):
        return partial(_flip, step.p, np.array([False, True]))
    if kind in (v1.RandomVerticalFlip, v2.RandomVerticalFlip):
        return partial(_flip, step.p, np.array([True, False]))
    if kind in (v1.CenterCrop, v2.CenterCrop):
        return partial(_centre_crop, step)
    if kind in (v1.RandomCrop, v2.RandomCrop):
        fills = (for_type(step.fill, kind) for kind in (tv_tensors.Image, tv_tensors.Mask))
        fill, mask_fill = (0 if value is None else value for value in fills)
        if (np.size(mask_fill) > 1) if header.is_spatial else isinstance(step.fill, dict):
            return None
        if step.padding_mode != "constant" and header.field_of_kind("boxes") is not None:  # which torchvision refuses
            return None
        # v1 pads twice when given both, which differs from padding once unless the padding is constant.
        pads_twice = kind is v1.RandomCrop and step.padding and step.pad_if_needed and step.padding_mode != "constant"
        if np.size(fill) not in (1, channels) or pads_twice:
            return None
        padding = Padding(step.padding_mode, tuple(np.ravel(fill).tolist()), int(np.ravel(mask_fill)[0]))
        return partial(_random_crop, step, padding)
    if kind in (v1.RandomResizedCrop, v2.RandomResizedCrop, v1.Resize, v2.Resize):
        filter = getattr(step.interpolation, "value", step.interpolation)
        filter = {1: "lanczos", 2: "bilinear", 3: "bicubic"}.get(filter, filter)  # Pillow's constants
        if filter in FILTERS and step.antialias:
            return partial(_resize if kind in (v1.Resize, v2.Resize) else _random_resized_crop, step, filter)
    return None


def _flip(chance: float, axes: Any, stages: Stages, dice: Dice) -> None:
    stages.flip((dice.uniform(1) < chance) & axes)


def _resize(step: Any, filter: str, stages: Stages, dice: Dice) -> None:
    size, shapes = np.ravel(step.size), stages.shapes
    if step.size is None:
        size = step.max_size * shapes // shapes.max(1, keepdims=True)
    elif len(size) == 1:
        size = size * shapes // shapes.min(1, keepdims=True)
        longest = size.max(1, keepdims=True)
        size = np.minimum(longest, step.max_size or longest) * size // longest
    stages.resize(size, filter)


def _centre_crop(step: Any, stages: Stages, dice: Dice) -> None:
    spare = stages.shapes - step.size
    stages.crop(np.where(spare < 0, -(-spare // 2), np.rint(spare / 2).astype(np.int64)), np.array(step.size))


def _random_crop(step: Any, padding: Padding, stages: Stages, dice: Dice) -> None:
    left, top, right, bottom = np.resize(step.padding or 0, 4)
    if isinstance(step, v2.RandomCrop):  # which keeps them as left, right, top, bottom
        top, right = right, top
    spare = stages.shapes + np.array([top + bottom, left + right]) - step.size
    lacking = np.maximum(-spare, 0)
    if lacking.any() and not step.pad_if_needed:
        shape = "x".join(map(str, stages.shapes[lacking.any(1)][0]))
        raise ValueError(f"{step} is larger than a sample of {shape}. Resize first, or pass pad_if_needed=True.")
    stages.crop(dice.up_to(np.abs(spare)) - lacking - (top, left), np.array(step.size), padding)


def _random_resized_crop(step: Any, filter: str, stages: Stages, dice: Dice) -> None:
    shapes = stages.shapes
    heights, widths = shapes[:, :1], shapes[:, 1:]
    (least, most), (narrowest, widest) = step.scale, step.ratio
    areas = heights * widths * (least + (most - least) * dice.uniform(_CROP_ATTEMPTS))
    ratios = narrowest * np.exp(np.log(widest / narrowest) * dice.uniform(_CROP_ATTEMPTS))
    rows, columns = np.rint(np.sqrt(areas / ratios)), np.rint(np.sqrt(areas * ratios))
    fits = (rows > 0) & (rows <= heights) & (columns > 0) & (columns <= widths)
    first = np.arange(len(shapes)), fits.argmax(1)
    found = fits[first][:, None]
    # Where no attempt fits: the largest centred window of an allowed ratio.
    largest = np.minimum(shapes, np.rint(np.hstack([widths / min(step.ratio), heights * max(step.ratio)])).clip(1))
    size = np.where(found, np.stack([rows[first], columns[first]], 1), largest).astype(np.int64)
    stages.crop(np.where(found, dice.up_to(shapes - size), (shapes - size) // 2), size)
    stages.resize(np.array(step.size), filter)
