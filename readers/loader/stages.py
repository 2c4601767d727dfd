"""Crops, resizes and flips, folded into as few passes over the pixels as give the same picture."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from readers.format.index import Array


@dataclass(frozen=True)
class Padding:
    mode: str = "constant"
    fill: tuple[float, ...] = (0,)  # one value, or one per channel
    mask_fill: int = 0


# The steps as they were given, each with [B, 2] arrays
class Crop(NamedTuple):
    corner: Array
    size: Array
    padding: Padding


class Resize(NamedTuple):
    size: Array


class Flip(NamedTuple):
    chosen: Array


@dataclass(frozen=True)
class Stage:
    """One pass over a batch. Every array is [B, 2]: a sample's value for rows, then for columns.

    Take the window `start`, `length` of the input; resize it to `full` if there is a `filter`; keep the part
    `offset`, `out` of that, which reaches outside if there is `padding`; then `flip`. No stage has both.
    """

    start: Array
    length: Array
    full: Array
    offset: Array
    out: Array
    flip: Array
    filter: str | None = None
    padding: Padding | None = None

    @classmethod
    def identity(cls, shapes: Array) -> "Stage":
        zeros = np.zeros_like(shapes)
        return cls(zeros, shapes, shapes, zeros, shapes, zeros.astype(bool))

    def table(self) -> Array:
        """int64 [B, 6, 2], in the order of the fields."""
        return np.stack([self.start, self.length, self.full, self.offset, self.out, self.flip], 1)


class Stages:
    """Collects a batch's steps. `passes` stays empty while they change nothing."""

    def __init__(self, shapes: Array) -> None:
        self.shapes = shapes
        self.passes: list[Stage] = []
        self.steps: list[Crop | Resize | Flip] = []

    def crop(self, corner: Array, size: Array, padding: Padding = Padding()) -> None:
        size = np.broadcast_to(size, self.shapes.shape)
        if not corner.any() and (size == self.shapes).all():
            return
        self.steps.append(Crop(corner, size, padding))
        outside = (corner < 0).any() or (corner + size > self.shapes).any()
        stage = self._plain() if outside else self._last()
        offset = stage.offset + np.where(stage.flip, self.shapes - corner - size, corner)
        self._push(replace(stage, offset=offset, out=size, padding=padding if outside else stage.padding))

    def resize(self, size: Array, filter: str) -> None:
        size = np.broadcast_to(size, self.shapes.shape)
        if (size != self.shapes).any():
            self.steps.append(Resize(size))
            self._push(replace(self._plain(), full=size, out=size, filter=filter))

    def flip(self, chosen: Array) -> None:
        if chosen.any():
            self.steps.append(Flip(chosen))
            stage = self._last()
            self._push(replace(stage, flip=stage.flip ^ chosen))

    def _last(self) -> Stage:
        return self.passes.pop() if self.passes else Stage.identity(self.shapes)

    def _plain(self) -> Stage:
        """A stage that so far only has a window and flips."""
        if not self.passes or self.passes[-1].filter or self.passes[-1].padding:
            return Stage.identity(self.shapes)
        stage = self.passes.pop()
        return replace(Stage.identity(self.shapes), start=stage.start + stage.offset, flip=stage.flip)

    def _push(self, stage: Stage) -> None:
        self.passes.append(stage)
        self.shapes = stage.out
