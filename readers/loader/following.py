"""Makes a sample's mask and boxes follow its crops, resizes and flips, with torchvision's own arithmetic."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from readers.format.index import Array
from readers.loader.single import pad
from readers.loader.stages import Crop, Flip, Resize
from readers.targets import Placed


def follow(placed: Placed, steps: Sequence[Crop | Resize | Flip], i: int) -> Placed:
    """`i` is the sample's position in the steps' batch. They come unfolded: nearest neighbours do not fold exactly."""
    (height, width), mask, corners = placed
    for step in steps:
        if isinstance(step, Flip):
            rows, columns = step.chosen[i].tolist()
            if mask is not None:
                mask = mask[:: -1 if rows else 1, :: -1 if columns else 1]
            for axis, size, flips in ((0, width, columns), (1, height, rows)):
                if corners is not None and flips:
                    corners[:, axis::2] = size - corners[:, axis::2][:, ::-1]
            continue
        old_height, old_width = height, width
        height, width = step.size[i].tolist()
        if isinstance(step, Resize):
            if mask is not None:
                mask = _nearest(mask, height, width)
            if corners is not None:
                corners *= np.array([width / old_width, height / old_height] * 2, np.float32)
            continue
        top, left = step.corner[i].tolist()
        if corners is not None:
            corners = (corners - np.array([left, top] * 2, np.float32)).clip(
                0, np.array([width, height] * 2, np.float32)
            )
        if mask is not None:
            if min(top, left) < 0 or top + height > old_height or left + width > old_width:
                padding = replace(step.padding, fill=(step.padding.mask_fill,))
                mask, top, left = pad(mask.astype(np.int32)[..., None], top, left, height, width, padding)
                mask = mask[..., 0]
            mask = mask[top : top + height, left : left + width]
    return Placed((height, width), mask, corners)


def _nearest(mask: Array, height: int, width: int) -> Array:
    """torch's rounding, at three times its speed."""
    rows, columns = (
        (np.arange(new, dtype=np.float32) * (np.float32(old) / np.float32(new))).astype(np.intp)
        for old, new in zip(mask.shape, (height, width), strict=True)
    )
    return mask.take(columns, 1, mode="clip").take(rows, 0, mode="clip")
