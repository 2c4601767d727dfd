"""What a batch's ops have drawn, folded into as few passes over the pixels as give the same picture."""

from typing import Any

import torch

from readers.augment import folding
from readers.augment.primitives import ZERO_PADDING, Layout, Padding, Pass, ScaleShift, Stage
from readers.augment.spatial import Crop, Flip, Move, Resize
from readers.format.index import Array


class Program:
    """Ops call its methods in turn. `passes` stays empty while they change nothing."""

    def __init__(self, layout: Layout) -> None:
        self.first = self.layout = layout
        self.passes: list[Pass] = []
        self.moves: list[Move] = []  # as they were given, for masks and boxes

    @property
    def shapes(self) -> Array:
        """int64 [B, 2]: each image's height and width so far."""
        return self.layout.shapes

    def crop(self, corner: Array, size: Array, padding: Padding = ZERO_PADDING) -> None:
        """`corner` is [B, 2], and `size` [B, 2] or [2]. Where a crop reaches outside its image, it is padded."""
        shapes, size = self.shapes, self._for_each(size)
        changes, reaches_outside = folding.crop_effect(shapes, corner, size)
        if changes:
            self.moves.append(Crop(shapes, corner, size, padding))
            stage = self._plain_stage() if reaches_outside else self._last_stage()
            folding.add_crop(stage.table, corner, size)
            self._push(Stage(stage.table, stage.filter, padding if reaches_outside else stage.padding), size)

    def resize(self, size: Array, filter: str) -> None:
        """Resizes with antialiasing. `size` is [B, 2] or [2]."""
        size = self._for_each(size)
        if size.tobytes() != self.shapes.tobytes():
            self.moves.append(Resize(self.shapes, size))
            stage = self._plain_stage()
            folding.add_resize(stage.table, size)
            self._push(Stage(stage.table, filter), size)

    def flip(self, chosen: Array) -> None:
        """`chosen` is bool [B, 2]: whether to flip vertically, and horizontally."""
        if any(chosen.tobytes()):
            shapes = self.shapes
            self.moves.append(Flip(shapes, chosen))
            stage = self._last_stage()
            folding.add_flip(stage.table, chosen)
            self._push(stage, shapes)

    def scale_shift(self, scale: tuple[float, ...], shift: tuple[float, ...], dtype: torch.dtype) -> None:
        """Makes floats of `dtype`. `scale` and `shift` have a value for each channel."""
        if self.passes and isinstance(earlier := self.passes[-1].primitive, ScaleShift):
            self._pop()
            shift = tuple(a * b + c for a, b, c in zip(earlier.shift, scale, shift, strict=True))
            scale = tuple(a * b for a, b in zip(earlier.scale, scale, strict=True))
        if dtype != self.layout.dtype or any(shift) or set(scale) != {1}:
            self._push(ScaleShift(scale, shift), self.shapes, dtype)

    def cast(self, dtype: torch.dtype) -> None:
        self.scale_shift((1,) * self.layout.channels, (0,) * self.layout.channels, dtype)

    def _for_each(self, size: Array) -> Array:
        return size if size.ndim == 2 else size[None].repeat(len(self.shapes), 0)

    def _last_stage(self) -> Stage:
        """Takes the last pass back if it is a stage, or else starts one."""
        if self.passes and isinstance(stage := self.passes[-1].primitive, Stage):
            self._pop()
            return stage
        return Stage(folding.identity(self.shapes))

    def _plain_stage(self) -> Stage:
        """Returns a stage that so far only has a window and flips."""
        stage = self.passes[-1].primitive if self.passes else None
        if not isinstance(stage, Stage) or stage.filter or stage.padding:
            return Stage(folding.identity(self.shapes))
        self._pop()
        folding.narrow_to_crop(stage.table)
        return stage

    def _pop(self) -> None:
        self.layout = self.passes.pop().before

    def _push(self, primitive: Any, shapes: Array, dtype: torch.dtype | None = None) -> None:
        after = Layout(shapes, dtype or self.layout.dtype, self.layout.channels)
        self.passes.append(Pass(primitive, self.layout, after))
        self.layout = after
