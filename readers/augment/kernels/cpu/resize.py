"""Antialiased resizing with Pillow's filters, with the crop and the flips in the same pass.

Eight source rows at a time are transposed, so that one vector holds a column of them, and filtered horizontally into a
small ring of rows. Each output row is a weighted sum of a few of those. So only the source and the result leave the
CPU's caches.
"""

import math
from typing import Any

import numpy as np

from readers.augment.kernels.cpu.kernel import LIKE, Kernel
from readers.augment.primitives import Layout, Stage
from readers.compiled.jit import inline, kernel
from readers.compiled.memory import advance, copy, pointer, start_of
from readers.compiled.vectors import BAND, LANES, WIDE, load, maximum, minimum, padded, store, transpose
from readers.format.index import Array

_COLUMN = 3 * BAND  # one pixel of each row in a band. With one channel, the next pixels' results overwrite the rest.


def prepare_resize(stage: Stage, before: Layout, after: Layout) -> Kernel:
    table, radii, like = stage.table, np.asarray(stage.radii), LIKE[before.dtype]
    return lambda run, sources, outputs: _resize(sources, outputs, table[run], radii[run], before.channels, like)


@kernel
def _resize(sources: Array, outputs: Array, stages: Array, radii: Array, channels: int, like: Array) -> None:
    for i in range(len(stages)):
        start, length, full, offset, out, flip = stages[i]
        radius = radii[i]
        first_rows, row_weights = _weights(length[0], full[0], offset[0], out[0], 0, radius)
        first_columns, column_weights = _weights(length[1], full[1], offset[1], out[1], flip[1], radius)
        row_taps, column_taps = row_weights.shape[1], column_weights.shape[1]
        left = min(first_columns[0], first_columns[-1])
        source_values = (max(first_columns[0], first_columns[-1]) + column_taps - left) * channels
        for x in range(out[1]):
            first_columns[x] = (first_columns[x] - left) * channels * BAND
        top, rows = first_rows[0], first_rows[-1] + row_taps - first_rows[0]
        source = sources[i, 0] + (start[0] + top) * sources[i, 1] + (start[1] + left) * channels * like.itemsize
        values, ring_rows = out[1] * channels, BAND
        while ring_rows < row_taps + BAND - 1:
            ring_rows *= 2
        columns = np.zeros(source_values * BAND + _COLUMN, np.float32)
        filtered_columns = np.zeros(padded(values) * BAND + _COLUMN, np.float32)
        ring, narrow_row = np.empty((ring_rows, padded(values)), np.float32), np.empty(WIDE, like.dtype)

        filtered = 0
        for y in range(out[0]):
            while filtered < first_rows[y] - top + row_taps:
                band = pointer(source + filtered * sources[i, 1], like)
                _to_columns(start_of(columns), band, sources[i, 1] // like.itemsize, rows - filtered, source_values)
                _filter_columns(filtered_columns, columns, first_columns, column_weights, channels)
                if radius > 1 and like.itemsize == 1:  # Pillow clamps 8-bit pixels after each direction.
                    _clamp(start_of(filtered_columns), ring.shape[1] * BAND, 0, 255)
                _to_rows(ring, filtered & (ring_rows - 1), filtered_columns, values)
                filtered += BAND
            result = pointer(outputs[i, 0] + (out[0] - 1 - y if flip[0] else y) * outputs[i, 1], like)
            weights = advance(start_of(row_weights), y * row_taps)
            target = result if values >= WIDE else start_of(narrow_row)
            _blend_rows(target, max(values, WIDE), ring, first_rows[y] - top, weights, row_taps)
            if values < WIDE:
                copy(result, start_of(narrow_row), values)


@inline
def _weights(length: int, full: int, offset: int, count: int, flip: int, radius: int) -> tuple[Array, Array]:
    """Returns each output position's first source position, and float32 [count, taps]: the weights from there on."""
    scale = length / full
    blur = max(scale, 1.0)
    taps = min(length, math.ceil(2 * radius * blur))
    firsts, weights = np.empty(count, np.int64), np.empty((count, taps), np.float32)
    for i in range(count):
        centre = (offset + (count - 1 - i if flip else i) + 0.5) * scale - 0.5
        firsts[i] = min(max(math.floor(centre - radius * blur) + 1, 0), length - taps)
        total = 0.0
        for tap in range(taps):
            weights[i, tap] = _filter(abs(firsts[i] + tap - centre) * (1 / blur), radius)
            total += weights[i, tap]
        for tap in range(taps):
            weights[i, tap] *= 1 / total
    return firsts, weights


@inline
def _filter(x: float, radius: int) -> float:
    if radius == 1:
        return max(0.0, 1 - x)
    if x >= radius:
        return 0.0
    if radius == 2:
        return (1.5 * x - 2.5) * x * x + 1 if x < 1 else ((2.5 - 0.5 * x) * x - 4) * x + 2
    return 3 * math.sin(math.pi * x) * math.sin(math.pi * x / 3) / (math.pi * x) ** 2 if x > 1e-6 else 1.0


@inline
def _to_columns(columns: Any, band: Any, step: int, rows: int, count: int) -> None:
    """Transposes `count` values of BAND rows. Where there are fewer `rows`, the last is repeated."""
    if count < BAND:
        for at in range(count * BAND):
            store(columns, at, load(band, min(at % BAND, rows - 1) * step + at // BAND, 1))
    else:
        for block in range(0, count, BAND):
            at = min(block, count - BAND)
            transpose(advance(columns, at * BAND), BAND, advance(band, at), step, rows)


@inline
def _to_rows(ring: Array, first: int, columns: Array, count: int) -> None:
    rows = advance(start_of(ring), first * ring.shape[1])
    for at in range(0, count, BAND):
        transpose(advance(rows, at), ring.shape[1], advance(start_of(columns), at * BAND), BAND, BAND)


@inline
def _filter_columns(filtered: Array, columns: Array, firsts: Array, weights: Array, channels: int) -> None:
    """`firsts` counts the values of `columns`. The usual counts of taps are constants, so their loops are unrolled."""
    if weights.shape[1] == 2:
        _filter_with_taps(start_of(filtered), start_of(columns), firsts, start_of(weights), 2, channels * BAND)
    elif weights.shape[1] == 3:
        _filter_with_taps(start_of(filtered), start_of(columns), firsts, start_of(weights), 3, channels * BAND)
    else:
        taps = weights.shape[1]
        _filter_with_taps(start_of(filtered), start_of(columns), firsts, start_of(weights), taps, channels * BAND)


@inline
def _filter_with_taps(filtered: Any, columns: Any, firsts: Array, weights: Any, taps: int, step: int) -> None:
    first = start_of(firsts)
    for x in range(len(firsts)):
        pixel, share = advance(columns, first[x]), weights[x * taps]
        red, green, blue = (
            load(pixel, 0, BAND) * share,
            load(pixel, BAND, BAND) * share,
            load(pixel, 2 * BAND, BAND) * share,
        )
        for tap in range(1, taps):
            pixel, share = advance(pixel, step), weights[x * taps + tap]
            red += load(pixel, 0, BAND) * share
            green += load(pixel, BAND, BAND) * share
            blue += load(pixel, 2 * BAND, BAND) * share
        store(filtered, x * step, red)
        store(filtered, x * step + BAND, green)
        store(filtered, x * step + 2 * BAND, blue)


@inline
def _clamp(values: Any, count: int, lowest: float, highest: float) -> None:
    for at in range(0, count, LANES):
        store(values, at, minimum(maximum(load(values, at, LANES), lowest), highest))


@inline
def _blend_rows(result: Any, count: int, ring: Array, first: int, weights: Any, taps: int) -> None:
    """Writes `count` values, at least WIDE: the weighted sum of the ring's rows from `first` on."""
    rows, step, wrap = start_of(ring), ring.shape[1], len(ring) - 1
    a, b = advance(rows, (first & wrap) * step), advance(rows, ((first + 1) & wrap) * step)
    if taps == 2:
        share_a, share_b = weights[0], weights[1]
        for block in range(0, count, WIDE):
            at = min(block, count - WIDE)
            store(result, at, load(a, at, WIDE) * share_a + load(b, at, WIDE) * share_b)
    elif taps == 3:
        c, share_a, share_b, share_c = advance(rows, ((first + 2) & wrap) * step), weights[0], weights[1], weights[2]
        for block in range(0, count, WIDE):
            at = min(block, count - WIDE)
            store(result, at, load(a, at, WIDE) * share_a + load(b, at, WIDE) * share_b + load(c, at, WIDE) * share_c)
    else:
        for block in range(0, count, WIDE):
            at = min(block, count - WIDE)
            sums = load(a, at, WIDE) * weights[0]
            for tap in range(1, taps):
                sums += load(rows, ((first + tap) & wrap) * step + at, WIDE) * weights[tap]
            store(result, at, sums)
