"""Crops, pads and flips, which only move values."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch

from readers.augment.kernels.cpu.kernel import Kernel
from readers.augment.primitives import ZERO_PADDING, Layout, Stage
from readers.compiled.jit import inline, kernel
from readers.compiled.memory import advance, copy, pointer, start_of
from readers.format.index import Array

_CONSTANT, _EDGE, _REFLECT, _SYMMETRIC = range(4)
_MODES = {"constant": _CONSTANT, "edge": _EDGE, "reflect": _REFLECT, "symmetric": _SYMMETRIC}
_FILLED = -1


def prepare_crop(stage: Stage, before: Layout, after: Layout) -> Kernel:
    padding, table = stage.padding or ZERO_PADDING, stage.table
    fill = _bits_of(padding.fill, before.dtype, before.channels)
    return lambda run, sources, outputs: _crop(sources, outputs, table[run], _MODES[padding.mode], fill)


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
        rows = _source_positions(length[0], offset[0], out[0], flip[0], mode)
        columns = _source_positions(length[1], offset[1], out[1], flip[1], mode)
        # The output's columns from `first` to `end` lie inside the window.
        first, end = min(max(0, -offset[1]), out[1]), max(0, min(out[1], length[1] - offset[1]))
        if flip[1]:
            first, end = out[1] - end, out[1] - first
        for y in range(out[0]):
            target = pointer(outputs[i, 0] + y * outputs[i, 1], fill)
            if rows[y] == _FILLED:
                for x in range(out[1]):
                    _copy_pixel(target, x, start_of(fill), 0, channels)
                continue
            row = advance(pointer(sources[i, 0] + (start[0] + rows[y]) * sources[i, 1], fill), start[1] * channels)
            if end > first and flip[1]:
                _copy_reversed(advance(target, first * channels), row, columns[first], end - first, channels)
            elif end > first:
                copy(
                    advance(target, first * channels), advance(row, columns[first] * channels), (end - first) * channels
                )
            for margin in (range(first), range(max(first, end), out[1])):
                for x in margin:
                    if columns[x] == _FILLED:
                        _copy_pixel(target, x, start_of(fill), 0, channels)
                    else:
                        _copy_pixel(target, x, row, columns[x], channels)


@inline
def _source_positions(length: int, offset: int, count: int, flip: int, mode: int) -> Array:
    """Returns the position in the window from which each output row or column comes, or _FILLED."""
    positions = np.empty(count, np.int64)
    for i in range(count):
        wanted = offset + (count - 1 - i if flip else i)
        if 0 <= wanted < length:
            positions[i] = wanted
        elif mode == _CONSTANT:
            positions[i] = _FILLED
        elif mode == _EDGE:
            positions[i] = min(max(wanted, 0), length - 1)
        elif mode == _REFLECT:
            positions[i] = length - 1 - abs(wanted % max(1, 2 * length - 2) - (length - 1))
        else:
            positions[i] = min(wanted % (2 * length), (-1 - wanted) % (2 * length))
    return positions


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
