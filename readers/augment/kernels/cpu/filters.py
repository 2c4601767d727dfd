"""Blurring and sharpening, in place."""

from typing import Any

import numpy as np

from readers.augment.edits import BOX_BLUR, GAUSSIAN_BLUR, KIND, PARAMETERS, SHARPNESS, blur_weights
from readers.augment.kernels.cpu.colour import finish
from readers.augment.kernels.cpu.edges import EDGE, REFLECT, with_margins
from readers.compiled.jit import inline, kernel
from readers.compiled.memory import advance, pointer, start_of
from readers.compiled.vectors import LANES, convert, floor, load, store
from readers.format.index import Array

_WIDE = 2 * LANES  # enough independent sums to keep the multipliers busy


@kernel
def blur(images: Array, edits: Array, channels: int, white: float, like: Array) -> None:
    for i in range(len(edits)):
        if edits[i, KIND] != GAUSSIAN_BLUR and edits[i, KIND] != BOX_BLUR:
            continue
        image, height, width = pointer(images[i, 0], like), images[i, 2], images[i, 3]
        down, across = blur_weights(edits[i], 0), blur_weights(edits[i], 1)
        above, beside = len(down) - 1, len(across) - 1
        mode = REFLECT if edits[i, KIND] == GAUSSIAN_BLUR else EDGE
        floats = with_margins(image, height, width, channels, above, beside, mode)
        step, values = floats.shape[1], width * channels
        rows = np.zeros((2, step), np.float32)
        for y in range(height):
            _filter(start_of(rows[0]), start_of(floats[y + above]), step - _WIDE, down, step)
            _filter(start_of(rows[1]), advance(start_of(rows[0]), beside * channels), values, across, channels)
            convert(advance(image, y * values), start_of(rows[1]), values)


@inline
def _filter(target: Any, source: Any, count: int, weights: Array, step: int) -> None:
    """Applies a symmetric filter whose taps are `step` values apart."""
    shares = start_of(weights)
    for at in range(0, count, _WIDE):
        sums = load(source, at, _WIDE) * shares[0]
        for tap in range(1, len(weights)):
            sums += (load(source, at - tap * step, _WIDE) + load(source, at + tap * step, _WIDE)) * shares[tap]
        store(target, at, sums)


@kernel
def sharpen(images: Array, edits: Array, channels: int, white: float, like: Array) -> None:
    """Blends with a smoothed image. The outermost pixels stay as they are."""
    for i in range(len(edits)):
        image, height, width = pointer(images[i, 0], like), images[i, 2], images[i, 3]
        if edits[i, KIND] != SHARPNESS or min(height, width) <= 2:
            continue
        floats = with_margins(image, height, width, channels, 0, 0, EDGE)
        step, inner, smooth_share = floats.shape[1], (width - 2) * channels, np.float32(1 - edits[i, PARAMETERS])
        result = np.empty(step, np.float32)
        for y in range(1, height - 1):
            row = advance(start_of(floats[y]), channels)
            for at in range(0, inner, LANES):
                centre = load(row, at, LANES)
                sums = centre * 4
                for middle in (at - step, at, at + step):
                    sums += load(row, middle - channels, LANES) + load(row, middle, LANES)
                    sums += load(row, middle + channels, LANES)
                smooth = floor(sums * (1 / 13) + 0.5) if like.itemsize == 1 else sums * (1 / 13)
                store(start_of(result), at, finish(centre + (smooth - centre) * smooth_share, white, like))
            convert(advance(image, (y * width + 1) * channels), start_of(result[:inner]), inner)
