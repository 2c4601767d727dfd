"""torchvision's crops, resizes and flips, with its distributions and its rounding."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from readers.augment.ops.op import Draw, ImageState, Op, OpMaker, Targets, as_returned_by
from readers.augment.primitives import Padding
from readers.augment.program import Program
from readers.augment.rng import SampleRng
from readers.compiled.jit import kernel
from readers.format.index import Array
from readers.format.recipe import FILTERS
from readers.transforms import for_type, is_v1

_CROP_ATTEMPTS = 10
_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_VERTICAL, _HORIZONTAL = np.array([True, False]), np.array([False, True])


def geometric_op(step: Any, state: ImageState, draw: Draw, fixes_shape: bool | None = None) -> Op | None:
    """Masks and boxes can follow only until they are the user's objects."""
    if state.targets is Targets.MADE:
        return None
    return Op(as_returned_by(step, state), draw, fixes_shape=fixes_shape)


def filter_name(interpolation: Any) -> str:
    """Takes an `InterpolationMode`, its name, or one of Pillow's constants."""
    name = getattr(interpolation, "value", interpolation)
    return _PILLOW_FILTERS.get(name, name)


def padding_of(fill: Any, mode: str, state: ImageState) -> Padding | None:
    """Returns None where torchvision refuses the fill or the mode."""
    if isinstance(fill, dict) and not {state.dispatch_type, "others"} & fill.keys():
        return None
    image_fill, mask_fill = (np.ravel(for_type(fill, kind) or 0) for kind in (state.dispatch_type, tv_tensors.Mask))
    if len(image_fill) not in (1, state.channels) or (mode != "constant" and "boxes" in state.traits):
        return None
    if (len(mask_fill) > 1 and "masks" in state.traits) or not state.holds(image_fill):
        return None
    if state.dtype == torch.uint16:
        image_fill = np.rint(image_fill.clip(0, 1) * state.value_scale)
    return Padding(mode, tuple(image_fill.tolist()), int(mask_fill[0]))


def _flip(axes: Array, step: Any, state: ImageState) -> Op | None:
    return geometric_op(step, state, lambda program, rng: program.flip((rng.uniform(1) < step.p) & axes))


def _center_crop(step: Any, state: ImageState) -> Op | None:
    def draw(program: Program, rng: SampleRng) -> None:
        spare = program.shapes - step.size
        program.crop(np.where(spare < 0, -(-spare // 2), np.rint(spare / 2).astype(np.int64)), np.array(step.size))

    return geometric_op(step, state, draw, fixes_shape=True)


def _random_crop(step: Any, state: ImageState) -> Op | None:
    padding = padding_of(step.fill, step.padding_mode, state)
    # v1 pads twice when given both, which differs from padding once unless the padding is constant.
    pads_twice = is_v1(step) and step.padding and step.pad_if_needed and step.padding_mode != "constant"
    if padding is None or pads_twice:
        return None
    left, top, right, bottom = np.resize(step.padding or 0, 4)
    if not is_v1(step):  # v2 keeps them as left, right, top, bottom
        top, right = right, top

    def draw(program: Program, rng: SampleRng) -> None:
        spare = program.shapes + np.array([top + bottom, left + right]) - step.size
        lacking = program.where_active(np.maximum(-spare, 0), 0)
        if not step.pad_if_needed and lacking.any():
            shape = "x".join(map(str, program.shapes[lacking.any(1)][0]))
            raise ValueError(f"{step} is larger than a sample of {shape}. Resize first, or pass pad_if_needed=True.")
        program.crop(rng.up_to(np.abs(spare)) - lacking - (top, left), np.array(step.size), padding)

    return geometric_op(step, state, draw, fixes_shape=True)


def _pad(step: Any, state: ImageState) -> Op | None:
    padding = padding_of(step.fill, step.padding_mode, state)
    left, top, right, bottom = margins = np.resize(step.padding, 4)
    if padding is None or margins.dtype.kind != "i" or margins.min() < 0:
        return None

    def draw(program: Program, rng: SampleRng) -> None:
        program.crop(np.array([-top, -left]), program.shapes + np.array([top + bottom, left + right]), padding)

    return geometric_op(step, state, draw)


def resizing_filter(step: Any, state: ImageState) -> int | None:
    """Returns the filter's radius, or None unless the resize is antialiased, as it always is for a PIL image."""
    name = filter_name(step.interpolation)
    return FILTERS.get(name) if step.antialias or state.is_pil else None


def _resize(step: Any, state: ImageState) -> Op | None:
    radius = resizing_filter(step, state)
    if radius is None:
        return None

    def draw(program: Program, rng: SampleRng) -> None:
        size = program.where_active(_resized(step, program.shapes), program.shapes)
        if size.min() < 1:
            shape = "x".join(map(str, program.shapes[size.min(-1).argmin()]))
            raise ValueError(f"{step} leaves no pixels of a sample of {shape}.")
        program.resize(size, radius)

    return geometric_op(step, state, draw, np.size(step.size) == 2 or None)


def _resized(step: Any, shapes: Array) -> Array:
    if step.size is None:
        return step.max_size * shapes // shapes.max(1, keepdims=True)
    size = np.ravel(step.size)
    if len(size) == 2:
        return size
    size = size * shapes // shapes.min(1, keepdims=True)
    longest = size.max(1, keepdims=True)
    return np.minimum(longest, step.max_size or longest) * size // longest


def _random_resized_crop(step: Any, state: ImageState) -> Op | None:
    radius = resizing_filter(step, state)
    if radius is None:
        return None

    def draw(program: Program, rng: SampleRng) -> None:
        program.crop(*random_windows(program.shapes, step.scale, step.ratio, rng))
        program.resize(np.array(step.size), radius)

    return geometric_op(step, state, draw, fixes_shape=True)


def random_windows(shapes: Array, scale: Any, ratio: Any, rng: SampleRng) -> tuple[Array, Array]:
    """Returns the corners and sizes that `RandomResizedCrop` would cut, both int64 [B, 2]."""
    return _random_windows(shapes, rng.uniform(2 * _CROP_ATTEMPTS + 2), *map(float, (*scale, *ratio)))


@kernel
def _random_windows(
    shapes: Array, uniform: Array, least: float, most: float, narrowest: float, widest: float
) -> tuple[Array, Array]:
    corners, sizes = np.empty((len(shapes), 2), np.int64), np.empty((len(shapes), 2), np.int64)
    for i in range(len(shapes)):
        height, width = shapes[i, 0], shapes[i, 1]
        for attempt in range(_CROP_ATTEMPTS):
            area = height * width * (least + (most - least) * uniform[i, attempt])
            ratio = narrowest * math.exp(math.log(widest / narrowest) * uniform[i, _CROP_ATTEMPTS + attempt])
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                top, left = int(uniform[i, -2] * (height - rows + 1)), int(uniform[i, -1] * (width - columns + 1))
                break
        else:  # the largest centred window of an allowed ratio
            rows = min(height, max(1, round(width / min(narrowest, widest))))
            columns = min(width, max(1, round(height * max(narrowest, widest))))
            top, left = (height - rows) // 2, (width - columns) // 2
        corners[i, 0], corners[i, 1], sizes[i, 0], sizes[i, 1] = top, left, rows, columns
    return corners, sizes


OPS: dict[type, OpMaker] = {
    **dict.fromkeys((v1.RandomHorizontalFlip, v2.RandomHorizontalFlip), partial(_flip, _HORIZONTAL)),
    **dict.fromkeys((v1.RandomVerticalFlip, v2.RandomVerticalFlip), partial(_flip, _VERTICAL)),
    **dict.fromkeys((v1.CenterCrop, v2.CenterCrop), _center_crop),
    **dict.fromkeys((v1.RandomCrop, v2.RandomCrop), _random_crop),
    **dict.fromkeys((v1.Pad, v2.Pad), _pad),
    **dict.fromkeys((v1.Resize, v2.Resize), _resize),
    **dict.fromkeys((v1.RandomResizedCrop, v2.RandomResizedCrop), _random_resized_crop),
}
