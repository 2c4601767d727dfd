"""Antialiased resizing with Pillow's filters, with the crop and the flips in the same pass.

Source rows become floats four at a time, and are filtered horizontally into a small ring of rows. Each output row is a
weighted sum of a few of those. So nothing but the source and the result leaves the CPU's first cache.
"""

import math
from typing import Any

import numpy as np

from readers.augment.folding import ROWS_TOGETHER
from readers.augment.kernels.cpu.kernel import LIKE, Kernel
from readers.augment.primitives import Layout, Stage
from readers.compiled.jit import inline, kernel
from readers.compiled.memory import advance, pointer, start_of
from readers.compiled.vectors import LANES, convert, load, maximum, minimum, store
from readers.format.index import Array

_PIXEL_LANES = 4  # a pixel's channels, and the start of the next pixel, whose result overwrites it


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
            first_columns[x] = (first_columns[x] - left) * channels
        source = sources[i, 0] + start[0] * sources[i, 1] + (start[1] + left) * channels * like.itemsize
        values, ring_rows = out[1] * channels, ROWS_TOGETHER
        while ring_rows < row_taps + ROWS_TOGETHER - 1:
            ring_rows *= 2
        floats = np.zeros((ROWS_TOGETHER, _padded(source_values)), np.float32)
        ring = np.empty((ring_rows, _padded(values)), np.float32)
        # Pillow clamps 8-bit pixels after each direction.
        lowest, highest = (0.0, 255.0) if like.itemsize == 1 else (-np.inf, np.inf)

        filtered = first_rows[0] // ROWS_TOGETHER * ROWS_TOGETHER
        for y in range(out[0]):
            while filtered < first_rows[y] + row_taps:
                for row in range(ROWS_TOGETHER):
                    address = source + min(filtered + row, length[0] - 1) * sources[i, 1]
                    convert(advance(start_of(floats), row * floats.shape[1]), pointer(address, like), source_values)
                target = advance(start_of(ring), (filtered & (ring_rows - 1)) * ring.shape[1])
                # The usual counts of taps are constants here, so that their loops are unrolled.
                if radius == 1 and column_taps == 2:
                    _filter_rows(target, ring.shape[1], floats, first_columns, column_weights, 2, channels)
                elif radius == 1 and column_taps == 3:
                    _filter_rows(target, ring.shape[1], floats, first_columns, column_weights, 3, channels)
                else:
                    _filter_rows(target, ring.shape[1], floats, first_columns, column_weights, column_taps, channels)
                    if radius > 1:
                        _clamp(target, ROWS_TOGETHER * ring.shape[1], lowest, highest)
                filtered += ROWS_TOGETHER
            result = pointer(outputs[i, 0] + (out[0] - 1 - y if flip[0] else y) * outputs[i, 1], like)
            _blend_rows(result, values, ring, first_rows[y], advance(start_of(row_weights), y * row_taps), row_taps)


@inline
def _padded(values: int) -> int:
    return (values + _PIXEL_LANES + LANES - 1) // LANES * LANES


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
def _filter_rows(
    target: Any, target_step: int, floats: Array, firsts: Array, weights: Array, taps: int, channels: int
) -> None:
    """Filters the four rows of `floats` horizontally. `firsts` counts values, not pixels."""
    step, source, first, weight = floats.shape[1], start_of(floats), start_of(firsts), start_of(weights)
    for x in range(len(firsts)):
        pixel, share = advance(source, first[x]), weight[x * taps]
        a = load(pixel, 0, _PIXEL_LANES) * share
        b = load(pixel, step, _PIXEL_LANES) * share
        c = load(pixel, 2 * step, _PIXEL_LANES) * share
        d = load(pixel, 3 * step, _PIXEL_LANES) * share
        for tap in range(1, taps):
            pixel, share = advance(pixel, channels), weight[x * taps + tap]
            a += load(pixel, 0, _PIXEL_LANES) * share
            b += load(pixel, step, _PIXEL_LANES) * share
            c += load(pixel, 2 * step, _PIXEL_LANES) * share
            d += load(pixel, 3 * step, _PIXEL_LANES) * share
        store(target, 0, a)
        store(target, target_step, b)
        store(target, 2 * target_step, c)
        store(target, 3 * target_step, d)
        target = advance(target, channels)


@inline
def _clamp(values: Any, count: int, lowest: float, highest: float) -> None:
    for at in range(0, count, LANES):
        store(values, at, minimum(maximum(load(values, at, LANES), lowest), highest))


@inline
def _blend_rows(result: Any, count: int, ring: Array, first: int, weights: Any, taps: int) -> None:
    """Writes `count` values: the weighted sum of the ring's rows from `first` on."""
    rows, step, wrap = start_of(ring), ring.shape[1], len(ring) - 1
    a, b = advance(rows, (first & wrap) * step), advance(rows, ((first + 1) & wrap) * step)
    if count < LANES:
        for at in range(count):
            total = load(a, at, 1) * weights[0]
            for tap in range(1, taps):
                total += load(rows, ((first + tap) & wrap) * step + at, 1) * weights[tap]
            store(result, at, total)
    elif taps == 2:
        share_a, share_b = weights[0], weights[1]
        for block in range(0, count, LANES):
            at = min(block, count - LANES)
            store(result, at, load(a, at, LANES) * share_a + load(b, at, LANES) * share_b)
    elif taps == 3:
        c, share_a, share_b, share_c = advance(rows, ((first + 2) & wrap) * step), weights[0], weights[1], weights[2]
        for block in range(0, count, LANES):
            at = min(block, count - LANES)
            store(
                result, at, load(a, at, LANES) * share_a + load(b, at, LANES) * share_b + load(c, at, LANES) * share_c
            )
    else:
        for block in range(0, count, LANES):
            at = min(block, count - LANES)
            sums = load(a, at, LANES) * weights[0]
            for tap in range(1, taps):
                sums += load(rows, ((first + tap) & wrap) * step + at, LANES) * weights[tap]
            store(result, at, sums)
