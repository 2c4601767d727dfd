"""Crops, pads and flips, which only move values."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch

from readers.augment.kernels.cpu.edges import CONSTANT, FILLED, MODES, source_positions
from readers.augment.kernels.cpu.kernel import Kernel
from readers.augment.primitives import ZERO_PADDING, Layout, Stage
from readers.compiled.jit import inline, kernel
from readers.compiled.memory import advance, copy, pointer, start_of
from readers.format.index import Array


def prepare_crop(stage: Stage, before: Layout, after: Layout) -> Kernel:
    padding, table = stage.padding or ZERO_PADDING, stage.table
    fill = _bits_of(padding.fill, before.dtype, before.channels)
    return lambda run, sources, outputs: _crop(sources, outputs, table[run], MODES[padding.mode], fill)


@lru_cache(maxsize=64)
def _bits_of(fill: tuple[float, ...], dtype: torch.dtype, channels: int) -> Array:
    """Returns one pixel as unsigned integers of its dtype's size, since the kernel only copies."""
    pixel = torch.tensor(fill, dtype=torch.float64, device="cpu").expand(channels).to(dtype).contiguous()
    return pixel.view(torch.uint8).numpy().view(f"u{dtype.itemsize}")


@kernel
def _crop(sources: Array, outputs: Array, stages: Array, mode: int, fill: Array) -> None:
    channels = len(fill)
    for i in range(len(stages)):
        start, length, _, offset, out, flip = stages[i]
        rows = source_positions(length[0], offset[0], out[0], flip[0], mode)
        columns = source_positions(length[1], offset[1], out[1], flip[1], mode)
        # The output's columns from `first` to `end` lie inside the window.
        first, end = min(max(0, -offset[1]), out[1]), max(0, min(out[1], length[1] - offset[1]))
        if flip[1]:
            first, end = out[1] - end, out[1] - first
        is_padded = mode == CONSTANT and (
            min(offset[0], offset[1]) < 0 or max(offset[0] + out[0] - length[0], offset[1] + out[1] - length[1]) > 0
        )
        filled = np.empty(out[1] * channels if is_padded else 0, fill.dtype)
        for at in range(len(filled)):
            filled[at] = fill[at % channels]
        for y in range(out[0]):
            target = pointer(outputs[i, 0] + y * outputs[i, 1], fill)
            copy(target, start_of(filled), len(filled))
            if rows[y] == FILLED:
                continue
            row = advance(pointer(sources[i, 0] + (start[0] + rows[y]) * sources[i, 1], fill), start[1] * channels)
            if end > first and flip[1]:
                _copy_reversed(advance(target, first * channels), row, columns[first], end - first, channels)
            elif end > first:
                copy(
                    advance(target, first * channels), advance(row, columns[first] * channels), (end - first) * channels
                )
            if mode != CONSTANT:
                for margin in (range(first), range(max(first, end), out[1])):
                    for x in margin:
                        _copy_pixel(target, x, row, columns[x], channels)


@inline
def _copy_reversed(target: Any, row: Any, last: int, count: int, channels: int) -> None:
    """Copies the pixels `last`, `last` - 1 and so on. Each loop is compiled for its number of channels."""
    if channels == 3:
        for x in range(count):
            _copy_pixel(target, x, row, last - x, 3)
    else:
        for x in range(count):
            _copy_pixel(target, x, row, last - x, 1)


@inline
def _copy_pixel(target: Any, x: int, source: Any, source_x: int, channels: int) -> None:
    for channel in range(channels):
        target[x * channels + channel] = source[source_x * channels + channel]
