"""Blurring and sharpening, in place."""

from typing import Any

import numpy as np

from readers.augment.edits import BOX_BLUR, GAUSSIAN_BLUR, KIND, PARAMETERS, SHARPNESS, blur_weights
from readers.augment.kernels.cpu.colour import finish
from readers.augment.kernels.cpu.edges import EDGE, REFLECT, fill_margins, source_positions, with_margins
from readers.compiled.jit import inline, kernel
from readers.compiled.memory import advance, pointer, start_of
from readers.compiled.vectors import LANES, WIDE, convert, floor, load, padded, store
from readers.format.index import Array


@kernel
def blur(images: Array, edits: Array, channels: int, white: float, like: Array) -> None:
    for i in range(len(edits)):
        if edits[i, KIND] != GAUSSIAN_BLUR and edits[i, KIND] != BOX_BLUR:
            continue
        image, height, width = pointer(images[i, 0], like), images[i, 2], images[i, 3]
        down, across = blur_weights(edits[i], 0), blur_weights(edits[i], 1)
        margin_y, margin_x = len(down) - 1, len(across) - 1
        mode = REFLECT if edits[i, KIND] == GAUSSIAN_BLUR else EDGE
        rows = source_positions(height, -margin_y, height + 2 * margin_y, 0, mode)
        columns = source_positions(width, -margin_x, width + 2 * margin_x, 0, mode)
        values = width * channels
        # A row stays in the ring for as long as other rows need it, so the image can be overwritten.
        ring = np.zeros((2 * margin_y + 1, padded(values)), np.float32)
        margin = padded(margin_x * channels)
        blurred_down, blurred = np.zeros(ring.shape[1] + 2 * margin, np.float32), np.empty(ring.shape[1], np.float32)
        row_starts, taps_across = rows % len(ring) * ring.shape[1], np.arange(-margin_x, margin_x + 1) * channels
        for y in range(-margin_y, height):
            if y + margin_y < height:
                convert(start_of(ring[(y + margin_y) % len(ring)]), advance(image, (y + margin_y) * values), values)
            if y >= 0:
                middle = advance(start_of(blurred_down), margin)
                _filter(middle, start_of(ring), values, down, row_starts[y:])
                fill_margins(advance(middle, -margin_x * channels), columns, margin_x, channels)
                _filter(start_of(blurred), middle, values, across, taps_across)
                convert(advance(image, y * values), start_of(blurred), values)


@inline
def _filter(target: Any, source: Any, count: int, weights: Array, offsets: Array) -> None:
    """Applies a symmetric filter. `offsets` has each tap's place in `source`, from the first tap to the last."""
    shares, places = start_of(weights), advance(start_of(offsets), len(weights) - 1)
    for at in range(0, count, WIDE):
        block = advance(source, at)
        sums = load(block, places[0], WIDE) * shares[0]
        for tap in range(1, len(weights)):
            sums += (load(block, places[-tap], WIDE) + load(block, places[tap], WIDE)) * shares[tap]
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
