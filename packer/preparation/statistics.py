"""Per-channel mean and standard deviation, from exact integer sums, so that the order of adding cannot matter."""

import math
from collections.abc import Iterable

import numpy as np

from readers.format.index import Array
from readers.format.recipe import Recipe, Statistics

# A channel's pixel count, sum and sum of squares
Sums = list[list[int]]

# 256 squares of 255 still add up exactly in float32, which is several times faster than integers here.
_ROWS = 256
_ROW_PIXELS = 128


class PixelSums:
    """Adds up images of any size through one buffer that fits the CPU's cache."""

    def __init__(self, recipe: Recipe) -> None:
        channels = recipe.channels
        self._buffer = np.empty((_ROWS, _ROW_PIXELS * channels), np.float32 if recipe.full_scale == 255 else np.float64)
        self._flat = self._buffer.reshape(-1)
        self._filled = 0
        self._values = 0
        self._columns = np.zeros((2, _ROW_PIXELS * channels), np.int64)

    def add(self, pixels: Array) -> None:
        values = pixels.reshape(-1)
        self._values += len(values)
        while len(values) >= (room := len(self._flat) - self._filled):
            self._flat[self._filled :] = values[:room]
            values = values[room:]
            self._flush()
        self._flat[self._filled : self._filled + len(values)] = values
        self._filled += len(values)

    def result(self) -> Sums:
        self._flat[self._filled :] = 0
        self._flush()
        totals, squares = self._columns.reshape(2, _ROW_PIXELS, -1).sum(1, dtype=object).tolist()
        return [[self._values // len(totals), total, square] for total, square in zip(totals, squares, strict=True)]

    def _flush(self) -> None:
        self._columns[0] += np.einsum("ij->j", self._buffer).astype(np.int64)
        self._columns[1] += np.einsum("ij,ij->j", self._buffer, self._buffer).astype(np.int64)
        self._filled = 0


def statistics_of(parts: Iterable[Sums], full_scale: int) -> Statistics | None:
    """Returns the statistics of all parts together, or None if no pixel was added."""
    means, stds = [], []
    for channel in zip(*parts, strict=True):
        count, total, squares = map(sum, zip(*channel, strict=True))
        if not count:
            return None
        std = math.sqrt((count * squares - total * total) / (count * full_scale) ** 2)
        means.append(total / (count * full_scale))
        stds.append(std if std * full_scale >= 0.025 else 1.0)  # a constant channel is only centred
    return Statistics(tuple(means), tuple(stds)) if means else None
