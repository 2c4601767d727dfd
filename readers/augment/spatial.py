"""Makes masks and boxes follow their image's crops, resizes and flips, with torchvision's own arithmetic.

The moves are not folded, since nearest neighbours do not fold exactly. Their arrays are [B, 2]: rows, then columns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from readers.augment.primitives import Padding
from readers.compiled.jit import kernel
from readers.format.index import Array


class Crop(NamedTuple):
    shapes: Array  # of the images before the move
    corner: Array
    size: Array
    padding: Padding

    def move_boxes(self, corners: Array, owners: Array) -> Array:
        return (corners - _xyxy(self.corner[owners])).clip(0, _xyxy(self.size[owners]))

    def move_mask(self, mask: Array, i: int) -> Array:
        (top, left), (height, width) = self.corner[i].tolist(), self.size[i].tolist()
        above, before = max(0, -top), max(0, -left)
        below, after = max(0, top + height - mask.shape[0]), max(0, left + width - mask.shape[1])
        if above or before or below or after:
            margins = (above, below), (before, after)
            if self.padding.mode == "constant":
                wide_enough = np.promote_types(mask.dtype, np.min_scalar_type(self.padding.mask_fill))
                mask = np.pad(mask.astype(wide_enough, copy=False), margins, constant_values=self.padding.mask_fill)
            else:
                mask = np.pad(mask, margins, self.padding.mode)  # type: ignore[call-overload]
        return mask[top + above : top + above + height, left + before : left + before + width]


class Resize(NamedTuple):
    shapes: Array
    size: Array

    def move_boxes(self, corners: Array, owners: Array) -> Array:
        return corners * _xyxy((self.size / self.shapes)[owners])

    def move_mask(self, mask: Array, i: int) -> Array:
        return _resize_nearest(mask, *self.size[i].tolist())


class Flip(NamedTuple):
    shapes: Array
    chosen: Array

    def move_boxes(self, corners: Array, owners: Array) -> Array:
        mirrored = _xyxy(self.shapes[owners]) - corners[:, [2, 3, 0, 1]]
        return np.where(_xyxy(self.chosen[owners]), mirrored, corners)

    def move_mask(self, mask: Array, i: int) -> Array:
        rows, columns = self.chosen[i].tolist()
        return mask[:: -1 if rows else 1, :: -1 if columns else 1]


Move = Crop | Resize | Flip


def transform_boxes(moves: Sequence[Move], corners: Array, owners: Array) -> Array:
    """`corners` is float32 [N, 4], for all of a batch's boxes, and `owners` has each one's sample in the batch."""
    for move in moves:
        corners = move.move_boxes(corners, owners)
    return corners


def transform_mask(moves: Sequence[Move], mask: Array, i: int) -> Array:
    """Returns the [H, W] mask of the batch's sample `i`, perhaps as a view."""
    for move in moves:
        mask = move.move_mask(mask, i)
    return mask


def _xyxy(rows_and_columns: Array) -> Array:
    return rows_and_columns[:, [1, 0, 1, 0]].astype(np.float32)


@kernel
def _resize_nearest(mask: Array, height: int, width: int) -> Array:
    """Rounds as torch's nearest does, in float32."""
    resized = np.empty((height, width), mask.dtype)
    row_step, column_step = (
        np.float32(mask.shape[0]) / np.float32(height),
        np.float32(mask.shape[1]) / np.float32(width),
    )
    columns = np.empty(width, np.uint32)
    for x in range(width):
        columns[x] = min(int(np.float32(x) * column_step), mask.shape[1] - 1)
    for y in range(height):
        row, out = mask[min(int(np.float32(y) * row_step), mask.shape[0] - 1)], resized[y]
        for x in range(width):
            out[x] = row[columns[x]]
    return resized
