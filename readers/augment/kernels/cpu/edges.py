"""What lies beyond an image's edges."""

from typing import Any

import numpy as np

from readers.compiled.jit import helper, inline
from readers.compiled.memory import advance, start_of
from readers.compiled.vectors import LANES, convert
from readers.format.index import Array

CONSTANT, EDGE, REFLECT, SYMMETRIC = range(4)
MODES = {"constant": CONSTANT, "edge": EDGE, "reflect": REFLECT, "symmetric": SYMMETRIC}
FILLED = -1


@inline
def source_positions(length: int, offset: int, count: int, flip: int, mode: int) -> Array:
    """Returns the position in the window from which each output row or column comes, or FILLED."""
    positions = np.empty(count, np.int64)
    for i in range(count):
        wanted = offset + (count - 1 - i if flip else i)
        if 0 <= wanted < length:
            positions[i] = wanted
        elif mode == CONSTANT:
            positions[i] = FILLED
        elif mode == EDGE:
            positions[i] = min(max(wanted, 0), length - 1)
        elif mode == REFLECT:
            positions[i] = length - 1 - abs(wanted % max(1, 2 * length - 2) - (length - 1))
        else:
            positions[i] = min(wanted % (2 * length), (-1 - wanted) % (2 * length))
    return positions


@helper
def with_margins(image: Any, height: int, width: int, channels: int, margin_y: int, margin_x: int, mode: int) -> Array:
    """Returns a float32 copy with margins on all sides. Each of its rows of values ends in two vectors of zeros."""
    rows = source_positions(height, -margin_y, height + 2 * margin_y, 0, mode)
    columns = source_positions(width, -margin_x, width + 2 * margin_x, 0, mode)
    values = len(columns) * channels
    floats = np.empty((len(rows), values + 2 * LANES), np.float32)
    for y in range(len(rows)):
        row = advance(start_of(floats), y * floats.shape[1])
        convert(advance(row, margin_x * channels), advance(image, rows[y] * width * channels), width * channels)
        fill_margins(row, columns, margin_x, channels)
        for at in range(2 * LANES):
            row[values + at] = 0
    return floats


@inline
def fill_margins(row: Any, columns: Array, margin_x: int, channels: int) -> None:
    """Fills the `margin_x` pixels at each end of a row from those between. `columns` has their `source_positions`."""
    for margin in range(2 * margin_x):
        x = margin if margin < margin_x else len(columns) - 2 * margin_x + margin
        for channel in range(channels):
            row[x * channels + channel] = row[(margin_x + columns[x]) * channels + channel]
