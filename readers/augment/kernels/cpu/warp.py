"""Affine and perspective warps, in place. For each row, one loop finds the source points, and another reads them."""

from typing import Any

import numpy as np

from readers.augment.edits import FILL, KIND, PARAMETERS, WARP_BICUBIC, WARP_BILINEAR, WARP_NEAREST
from readers.augment.kernels.cpu.edges import EDGE, with_margins
from readers.compiled.jit import inline, kernel
from readers.compiled.memory import advance, pointer, start_of
from readers.compiled.vectors import LANES, convert, floor, load, store, where_less
from readers.format.index import Array

_MARGIN = 2  # that a bicubic's taps reach
_PIXEL_LANES = 4  # a pixel's channels, and the start of the next pixel, whose result overwrites it
# The rows of the table that describes one row of the result: each pixel's first tap, and its taps' weights
_LEFT, _TOP, _ACROSS, _DOWN, _CENTRES = 0, 1, 2, 6, 10


@kernel
def warp(images: Array, edits: Array, channels: int, white: float, like: Array) -> None:
    for i in range(len(edits)):
        kind = edits[i, KIND]
        if not WARP_NEAREST <= kind <= WARP_BICUBIC:
            continue
        image, height, width = pointer(images[i, 0], like), images[i, 2], images[i, 3]
        floats = with_margins(image, height, width, channels, _MARGIN, _MARGIN, EDGE)
        points, fill = np.empty((_CENTRES + 1, width + LANES), np.float32), np.zeros(_PIXEL_LANES, np.float32)
        for x in range(points.shape[1]):
            points[_CENTRES, x] = x + 0.5
        for channel in range(channels):
            fill[channel] = edits[i, FILL + channel]
        row, matrix = np.empty(width * channels + _PIXEL_LANES, np.float32), edits[i, PARAMETERS:FILL]
        for y in range(height):
            if kind == WARP_NEAREST:
                _warp_row(row, floats, points, matrix, y, height, width, channels, fill, 1)
            elif kind == WARP_BILINEAR:
                _warp_row(row, floats, points, matrix, y, height, width, channels, fill, 2)
            else:
                _warp_row(row, floats, points, matrix, y, height, width, channels, fill, 4)
            convert(advance(image, y * width * channels), start_of(row), width * channels)


@inline
def _warp_row(
    row: Array,
    floats: Array,
    points: Array,
    matrix: Array,
    y: int,
    height: int,
    width: int,
    channels: int,
    fill: Array,
    taps: int,
) -> None:
    table, stride, centre = start_of(points), points.shape[1], y + 0.5
    for at in range(0, width, LANES):
        centres = load(table, _CENTRES * stride + at, LANES)
        depth = 1 / (centres * matrix[6] + (matrix[7] * centre + 1))
        xs = (centres * matrix[0] + (matrix[1] * centre + matrix[2])) * depth
        ys = (centres * matrix[3] + (matrix[4] * centre + matrix[5])) * depth
        store(table, _LEFT * stride + at, _first_taps(xs, width, taps, advance(table, _ACROSS * stride + at), stride))
        store(table, _TOP * stride + at, _first_taps(ys, height, taps, advance(table, _DOWN * stride + at), stride))

    source, step, outside = start_of(floats), floats.shape[1], load(start_of(fill), 0, _PIXEL_LANES)
    for x in range(width):
        left, top, pixel = int(table[_LEFT * stride + x]), int(table[_TOP * stride + x]), outside
        if left >= 0 and top >= 0:
            corner = advance(source, top * step + left * channels)
            if taps == 1:
                pixel = load(corner, 0, _PIXEL_LANES)
            else:
                across, down = advance(table, _ACROSS * stride + x), advance(table, _DOWN * stride + x)
                pixel = _weighted(corner, channels, across, stride, taps) * down[0]
                for tap in range(1, taps):
                    pixel += _weighted(advance(corner, tap * step), channels, across, stride, taps) * down[tap * stride]
        store(start_of(row), x * channels, pixel)


@inline
def _weighted(pixels: Any, channels: int, weights: Any, stride: int, taps: int) -> Any:
    total = load(pixels, 0, _PIXEL_LANES) * weights[0]
    for tap in range(1, taps):
        total += load(pixels, tap * channels, _PIXEL_LANES) * weights[tap * stride]
    return total


@inline
def _first_taps(points: Any, length: int, taps: int, weights: Any, stride: int) -> Any:
    """Stores the weights along one axis, and returns each first tap's position with the margin, or -1 outside."""
    shifted = points if taps == 1 else points - 0.5
    first = floor(shifted)
    t = shifted - first
    if taps == 2:
        store(weights, 0, 1 - t)
        store(weights, stride, t)
    elif taps == 4:  # Pillow's cubic for warps, which is sharper than its cubic for resizing
        first -= 1
        store(weights, 0, t * (t * (2 - t) - 1))
        store(weights, stride, 1 + t * t * (t - 2))
        store(weights, 2 * stride, t * (1 + t * (1 - t)))
        store(weights, 3 * stride, t * t * (t - 1))
    return where_less(points, length, where_less(points, 0, -1, first + _MARGIN), -1)
