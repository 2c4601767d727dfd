"""Makes labels follow their image's crops, resizes, flips and warps, with torchvision's own arithmetic.

The moves are not folded, since nearest neighbours do not fold exactly. Their arrays are [B, 2]: rows, then columns.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from readers.augment.primitives import Padding
from readers.compiled.jit import kernel
from readers.compiled.memory import advance, copy, start_of
from readers.format.fields.boxes import are_inside
from readers.format.index import Array


class Crop(NamedTuple):
    shapes: Array  # of the images before the move
    corner: Array
    size: Array
    padding: Padding

    def move_boxes(self, corners: Array, owners: Array) -> Array:
        return (corners - _xyxy(self.corner[owners])).clip(0, _xyxy(self.size[owners]))

    def move_points(self, points: Array, owners: Array) -> Array:
        return points - _xy(self.corner[owners])

    def move_mask(self, mask: Array, i: int) -> Array:
        (top, left), (height, width) = self.corner[i].tolist(), self.size[i].tolist()
        above, before = max(0, -top), max(0, -left)
        below, after = max(0, top + height - mask.shape[0]), max(0, left + width - mask.shape[1])
        if above or before or below or after:
            margins = (above, below), (before, after)
            if self.padding.mode == "constant":
                mask = np.pad(
                    _able_to_hold(mask, self.padding.mask_fill), margins, constant_values=self.padding.mask_fill
                )
            else:
                mask = np.pad(mask, margins, self.padding.mode)  # type: ignore[call-overload]
        return mask[top + above : top + above + height, left + before : left + before + width]


class Resize(NamedTuple):
    shapes: Array
    size: Array
    radii: Array  # [B]: each image's filter
    is_exact: bool = False  # as in nearest-exact. torchvision resizes masks half a pixel off centre.

    def move_boxes(self, corners: Array, owners: Array) -> Array:
        return corners * _xyxy((self.size / self.shapes)[owners])

    def move_points(self, points: Array, owners: Array) -> Array:
        return points * _xy((self.size / self.shapes)[owners])

    def move_mask(self, mask: Array, i: int) -> Array:
        height, width = self.size[i].tolist()
        return _resize_nearest(np.ascontiguousarray(mask), height, width, self.is_exact)


class Flip(NamedTuple):
    shapes: Array
    chosen: Array

    def move_boxes(self, corners: Array, owners: Array) -> Array:
        mirrored = _xyxy(self.shapes[owners]) - corners[:, [2, 3, 0, 1]]
        return np.where(_xyxy(self.chosen[owners]), mirrored, corners)

    def move_points(self, points: Array, owners: Array) -> Array:
        return np.where(_xy(self.chosen[owners]), _xy(self.shapes[owners]) - 1 - points, points)

    def move_mask(self, mask: Array, i: int) -> Array:
        rows, columns = self.chosen[i].tolist()
        return mask[:: -1 if rows else 1, :: -1 if columns else 1]


class Warp(NamedTuple):
    shapes: Array
    matrices: Array  # [B, 8], as `edits.py` describes them
    padding: Padding
    kind: int  # of its edit

    def move_boxes(self, corners: Array, owners: Array) -> Array:
        """Returns the box around each box's four corners."""
        points = self.move_points(corners[:, [[0, 1], [2, 1], [2, 3], [0, 3]]], owners)
        return np.concatenate([points.min(1), points.max(1)], 1).clip(0, _xyxy(self.shapes[owners]))

    def move_points(self, points: Array, owners: Array) -> Array:
        inverses = np.linalg.inv(np.insert(self.matrices, 8, 1, 1).reshape(-1, 3, 3))[owners]
        points = np.insert(points, 2, 1, 2) @ inverses.transpose(0, 2, 1)
        return (points[..., :2] / points[..., 2:]).astype(np.float32)

    def move_mask(self, mask: Array, i: int) -> Array:
        return _warp_nearest(_able_to_hold(mask, self.padding.mask_fill), self.matrices[i], self.padding.mask_fill)


class SetBoxes(NamedTuple):
    """Empties boxes with 0, or drops them with NaN."""

    chosen: Array  # bool [N]
    value: float

    def move_boxes(self, corners: Array, owners: Array) -> Array:
        return np.where(self.chosen[:, None] & ~np.isnan(corners), self.value, corners)


class Rescale(NamedTuple):
    """The image was cast or normalized, as a second picture is too."""

    scale: tuple[float, ...]
    shift: tuple[float, ...]
    dtype: torch.dtype


Geometric = Crop | Resize | Flip | Warp
Move = Geometric | SetBoxes | Rescale


def transform_boxes(moves: Sequence[Move], corners: Array, owners: Array) -> Array:
    """`corners` is float32 [N, 4], for all of a batch's boxes, and `owners` has each one's sample in the batch."""
    for move in moves:
        if not isinstance(move, Rescale):
            corners = move.move_boxes(corners, owners)
    return corners


def transform_points(moves: Sequence[Move], points: Array, owners: Array) -> tuple[Array, Array]:
    """`points` is float32 [N, K, 2], as x and y. Also returns whether each was inside its image after every move."""
    has_stayed = np.ones(points.shape[:2], bool)
    for move in moves:
        if isinstance(move, Geometric):
            points = move.move_points(points, owners)
            has_stayed &= are_inside(points, _xy(getattr(move, "size", move.shapes)[owners]))
    return points, has_stayed


def are_mirrored(moves: Sequence[Move], count: int) -> Array:
    """Returns a bool for each sample. Two flips are no mirror, but a half turn."""
    flips = sum((move.chosen.sum(1) for move in moves if isinstance(move, Flip)), np.zeros(count, np.int64))
    return flips % 2 == 1


def without_mask_fill(moves: Sequence[Move]) -> list[Move]:
    """Returns moves that pad a mask with 0."""
    return [
        move._replace(padding=replace(move.padding, mask_fill=0)) if isinstance(move, Crop | Warp) else move
        for move in moves
    ]


def transform_mask(moves: Sequence[Move], mask: Array, i: int) -> Array:
    """Returns the [H, W] mask of the batch's sample `i`, perhaps as a view."""
    for move in moves:
        if isinstance(move, Geometric):
            mask = move.move_mask(mask, i)
    return mask


def _able_to_hold(mask: Array, value: int) -> Array:
    return mask.astype(np.promote_types(mask.dtype, np.min_scalar_type(value)), copy=False)


def _xy(rows_and_columns: Array) -> Array:
    return rows_and_columns[:, None, ::-1].astype(np.float32)


def _xyxy(rows_and_columns: Array) -> Array:
    return rows_and_columns[:, [1, 0, 1, 0]].astype(np.float32)


@kernel
def _resize_nearest(mask: Array, height: int, width: int, is_exact: bool) -> Array:
    """Rounds as torch's nearest or nearest-exact does, in float32."""
    half = np.float32(0.5 if is_exact else 0)
    resized = np.empty((height, width), mask.dtype)
    row_step, column_step = (
        np.float32(mask.shape[0]) / np.float32(height),
        np.float32(mask.shape[1]) / np.float32(width),
    )
    columns = np.empty(width, np.uint32)
    for x in range(width):
        columns[x] = min(int((np.float32(x) + half) * column_step), mask.shape[1] - 1)
    previous = -1
    for y in range(height):
        source = min(int((np.float32(y) + half) * row_step), mask.shape[0] - 1)
        row, out = start_of(mask[source]), start_of(resized[y])
        if source == previous:
            copy(out, advance(out, -width), width)
        else:
            for x in range(width):
                out[x] = row[columns[x]]
        previous = source
    return resized


@kernel
def _warp_nearest(mask: Array, matrix: Array, fill: int) -> Array:
    warped = np.empty(mask.shape, mask.dtype)
    for row, column in np.ndindex(*mask.shape):
        x, y = column + 0.5, row + 0.5
        depth = 1 / (matrix[6] * x + matrix[7] * y + 1)
        x, y = (matrix[0] * x + matrix[1] * y + matrix[2]) * depth, (matrix[3] * x + matrix[4] * y + matrix[5]) * depth
        warped[row, column] = mask[int(y), int(x)] if 0 <= x < mask.shape[1] and 0 <= y < mask.shape[0] else fill
    return warped
