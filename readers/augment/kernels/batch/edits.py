"""Runs each sample's edits. The samples that have the same kind of edit at the same point are taken together.

The host knows which they are, so nothing waits for the device, and the launches do not grow with the batch.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch

from readers.augment import edits as kinds
from readers.augment.edits import KIND, NOISE_LENGTH, noise
from readers.augment.kernels.batch import colour, filters
from readers.augment.kernels.batch.group import Group
from readers.augment.kernels.batch.pixels import as_floats, upload
from readers.augment.kernels.batch.warp import warp
from readers.augment.primitives import Edits, Layout


def run_edits(images: torch.Tensor, primitive: Edits, before: Layout, after: Layout) -> torch.Tensor:
    if before.dtype == torch.uint16:
        images = as_floats(images).round_()
    elif before.dtype == torch.uint8 and images.is_floating_point():
        images = images.round_()
    images = images.to(torch.float32 if before.dtype == torch.uint16 else before.dtype).contiguous()
    for edits in primitive.table.swapaxes(0, 1):
        for kind in sorted(set(edits[:, KIND].tolist()) - {kinds.NONE}):
            chosen = np.flatnonzero(edits[:, KIND] == kind)
            positions = upload(chosen, images.device)
            group = Group(images[positions].float(), edits[chosen], before.shapes[chosen], before.dtype)
            images.index_copy_(0, positions, group.rounded(_EDITS[kind](group)).to(images.dtype))
    return images


def _erase(group: Group) -> torch.Tensor:
    rectangles = upload(group.host_parameters[:, :6].astype(np.int64), group.device)
    top, left, height, width, start, step = rectangles.T[..., None, None, None]
    rows, columns, channels = group.rows - top, group.columns - left, group.images.shape[3]
    values = group.fill
    if group.host_parameters[:, 5].any():
        counts = (rows * width + columns) * channels + torch.arange(channels, device=group.device)
        values = torch.where(step > 0, _noise_on(group.device)[(start + counts * step) & (NOISE_LENGTH - 1)], values)
    return torch.where(((rows >= 0) & (rows < height)) & ((columns >= 0) & (columns < width)), values, group.images)


@cache
def _noise_on(device: torch.device) -> torch.Tensor:
    """The copy is complete on return, since every loader's stream reads it."""
    return torch.from_numpy(noise()).to(device)


_EDITS: dict[float, Callable[[Group], torch.Tensor]] = {
    kinds.BRIGHTNESS: colour.brightness,
    kinds.CONTRAST: colour.contrast,
    kinds.AUTOCONTRAST: colour.autocontrast,
    kinds.EQUALIZE: colour.equalize,
    kinds.POSTERIZE: colour.posterize,
    kinds.SOLARIZE: colour.solarize,
    kinds.SOLARIZE_ADD: colour.solarize_add,
    kinds.SATURATION: colour.saturation,
    kinds.HUE: partial(colour.shift_hue, as_pillow=False),
    kinds.PILLOW_HUE: partial(colour.shift_hue, as_pillow=True),
    kinds.PERMUTE: colour.permute,
    kinds.SHARPNESS: filters.sharpen,
    kinds.GAUSSIAN_BLUR: partial(filters.blur, mode="reflect"),
    kinds.BOX_BLUR: partial(filters.blur, mode="edge"),
    kinds.WARP_NEAREST: partial(warp, taps=1),
    kinds.WARP_BILINEAR: partial(warp, taps=2),
    kinds.WARP_BICUBIC: partial(warp, taps=4),
    kinds.ERASE: _erase,
}
