"""The few operations that have kernels. Every transform's meaning is written in terms of these.

An array has one entry for each of a batch's B samples, and any other value holds for all of them.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from readers.format.index import Array


@dataclass(frozen=True)
class Padding:
    mode: str = "constant"
    fill: tuple[float, ...] = (0,)  # one value, or one for each channel
    mask_fill: int = 0


ZERO_PADDING = Padding()


# The rows of a stage's table
START, LENGTH, FULL, OFFSET, OUT, FLIP = range(6)


class Stage(NamedTuple):
    """Crops, a resize and flips in one pass. Each row of a sample's table has a value for rows, then for columns.

    Take the window START, LENGTH of the input; resize it to FULL if there are `radii`; keep the part OFFSET, OUT of
    that, which reaches outside if there is `padding`; then FLIP. No stage both resizes and pads.
    """

    table: Array  # int64 [B, 6, 2]
    radii: Array | None = None  # int64 [B]: each sample's filter, by its radius in FILTERS
    padding: Padding | None = None

    @property
    def only_moves(self) -> bool:
        """Whether it is no more than a window and flips."""
        return self.radii is None and self.padding is None


class ScaleShift(NamedTuple):
    """pixel * scale + shift, with one value of each for every channel. It also casts."""

    scale: tuple[float, ...]
    shift: tuple[float, ...]


class Edits(NamedTuple):
    """Each sample's own list of the edits in `edits.py`. They change the images in place."""

    table: Array  # float64 [B, edits, ROW_LENGTH]


class FirstChannel(NamedTuple):
    """Fills each of the result's channels with the first."""


def white_of(dtype: torch.dtype) -> float:
    return 1 if dtype.is_floating_point else torch.iinfo(dtype).max


class Layout(NamedTuple):
    """What a batch's images are like between two passes."""

    shapes: Array  # int64 [B, 2]
    dtype: torch.dtype
    channels: int

    @property
    def pixel_bytes(self) -> int:
        return self.channels * self.dtype.itemsize


class Pass(NamedTuple):
    """One primitive's run over a batch."""

    primitive: Stage | ScaleShift | Edits | FirstChannel
    before: Layout
    after: Layout

    def part(self, samples: slice) -> "Pass":
        """Returns the same for some of the samples."""
        return Pass(*(_part_of(values, samples) for values in self))


def _part_of(values: Any, samples: slice) -> Any:
    return type(values)(*(value[samples] if isinstance(value, np.ndarray) else value for value in values))
