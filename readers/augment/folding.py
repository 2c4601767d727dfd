"""Folds crops, resizes and flips into the table of a `Stage`, in place. Other arrays are int64 [B, 2].

These are kernels because a single sample would spend longer in a dozen calls to NumPy than in its resize.
"""

import numpy as np

from readers.augment.primitives import FLIP, FULL, LENGTH, OFFSET, OUT, START
from readers.compiled.jit import kernel
from readers.format.index import Array


@kernel
def identity(shapes: Array) -> Array:
    table = np.zeros((len(shapes), 6, 2), np.int64)
    for i, axis in np.ndindex(len(shapes), 2):
        table[i, LENGTH, axis] = table[i, FULL, axis] = table[i, OUT, axis] = shapes[i, axis]
    return table


@kernel
def crop_effect(shapes: Array, corner: Array, size: Array) -> tuple[bool, bool]:
    """Returns whether the crop changes any image, and whether it reaches outside any."""
    changes, reaches_outside = False, False
    for i, axis in np.ndindex(len(shapes), 2):
        before, after = corner[i, axis], shapes[i, axis] - corner[i, axis] - size[i, axis]
        changes |= bool(before != 0 or after != 0)
        reaches_outside |= bool(before < 0 or after < 0)
    return changes, reaches_outside


@kernel
def add_crop(table: Array, corner: Array, size: Array) -> None:
    for i, axis in np.ndindex(len(table), 2):
        after = table[i, OUT, axis] - corner[i, axis] - size[i, axis]
        table[i, OFFSET, axis] += after if table[i, FLIP, axis] else corner[i, axis]
        table[i, OUT, axis] = size[i, axis]


@kernel
def add_resize(table: Array, size: Array) -> None:
    for i, axis in np.ndindex(len(table), 2):
        table[i, FULL, axis] = table[i, OUT, axis] = size[i, axis]


@kernel
def add_flip(table: Array, chosen: Array) -> None:
    for i, axis in np.ndindex(len(table), 2):
        table[i, FLIP, axis] ^= chosen[i, axis]


@kernel
def narrow_to_crop(table: Array) -> None:
    """Makes the crop of a stage without a filter or padding its window."""
    for i, axis in np.ndindex(len(table), 2):
        table[i, START, axis] += table[i, OFFSET, axis]
        table[i, LENGTH, axis] = table[i, FULL, axis] = table[i, OUT, axis]
        table[i, OFFSET, axis] = 0


@kernel
def take_windows(table: Array, radii: Array) -> Array:
    """Returns int64 [B, 4]: the top, left, height and width of the part of each image that the stage reads.

    The stage then counts from that part's corner. `radii` is empty unless it resizes.
    """
    windows = np.empty((len(table), 4), np.int64)
    for i, axis in np.ndindex(len(table), 2):
        first, end = 0, table[i, LENGTH, axis]
        if len(radii):  # A crop after a resize needs only the source within the filter's reach.
            scale = end / table[i, FULL, axis]
            reach = int(2 * radii[i] * max(scale, 1.0)) + 2
            first = max(first, int(table[i, OFFSET, axis] * scale) - reach)
            end = min(end, int((table[i, OFFSET, axis] + table[i, OUT, axis]) * scale) + reach)
        windows[i, axis], windows[i, 2 + axis] = table[i, START, axis] + first, end - first
        table[i, START, axis] = -first
    return windows
