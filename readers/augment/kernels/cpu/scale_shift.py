"""Casts and normalization: one multiply-add for each value."""

from functools import lru_cache

import numpy as np

from readers.augment.kernels.cpu.kernel import LIKE, Kernel
from readers.augment.primitives import Layout, ScaleShift
from readers.compiled.jit import kernel
from readers.compiled.memory import pointer, start_of
from readers.compiled.vectors import LANES, load, store
from readers.format.index import Array

_PERIOD = 3 * LANES  # after which the channels line up with the vectors again


def prepare_scale_shift(primitive: ScaleShift, before: Layout, after: Layout) -> Kernel:
    scale, shift = _repeated(primitive.scale), _repeated(primitive.shift)
    source_like, output_like = LIKE[before.dtype], LIKE[after.dtype]
    return lambda run, sources, outputs: _scale_shift(
        sources, outputs, before.channels, scale, shift, source_like, output_like
    )


@lru_cache(maxsize=64)
def _repeated(per_channel: tuple[float, ...]) -> Array:
    return np.resize(np.array(per_channel, np.float32), _PERIOD)


@kernel
def _scale_shift(
    sources: Array, outputs: Array, channels: int, scale: Array, shift: Array, source_like: Array, output_like: Array
) -> None:
    scales, shifts = start_of(scale), start_of(shift)
    for i in range(len(sources)):
        count = sources[i, 3] * channels
        for y in range(sources[i, 2]):
            row = pointer(sources[i, 0] + y * sources[i, 1], source_like)
            result = pointer(outputs[i, 0] + y * outputs[i, 1], output_like)
            for at in range(0, count - _PERIOD + 1, _PERIOD):
                store(result, at, load(row, at, _PERIOD) * load(scales, 0, _PERIOD) + load(shifts, 0, _PERIOD))
            for at in range(count - count % _PERIOD, count):
                store(result, at, load(row, at, 1) * scales[at % _PERIOD] + shifts[at % _PERIOD])
