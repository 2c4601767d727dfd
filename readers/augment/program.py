"""What a batch's ops have drawn, folded into as few passes over the pixels as give the same picture."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from readers.augment import folding
from readers.augment.edits import ERASE, FILL, KIND, NEED_COLOUR, NONE, PARAMETERS, ROW_LENGTH
from readers.augment.primitives import ZERO_PADDING, Edits, FirstChannel, Layout, Padding, Pass, ScaleShift, Stage
from readers.augment.spatial import Crop, Flip, Move, Resize, Warp, transform_boxes
from readers.format.index import Array

# Returns float32 [N, 4], the corners of all of a batch's stored boxes, and int64 [N], each one's sample in the batch
ReadBoxes = Callable[[], tuple[Array, Array]]


def snap_to_grid(corner: Array, size: Array, grid: Array, *, is_size_fixed: bool) -> tuple[Array, Array]:
    """Returns a crop's corner and size at multiples of `grid`. Raises ValueError if a fixed size is none."""
    if is_size_fixed and (size % grid).any():
        raise ValueError(
            f"A pair is {grid.max()} times as small as its image, so the sides of a crop must be multiples of that."
        )
    return corner - corner % grid, np.maximum(size - size % grid, grid)


class Program:
    """Ops call its methods in turn. `passes` stays empty while they change nothing."""

    def __init__(self, layout: Layout, read_boxes: ReadBoxes | None = None, grid: Array | None = None) -> None:
        """With a `grid`, int64 [B, 2], crops keep to its multiples, and so cut no pixel of a smaller second image."""
        self.first = self.layout = layout
        self.passes: list[Pass] = []
        self.moves: list[Move] = []  # as they were given, for the labels
        self.active: Array | None = None  # bool [B], inside `only`
        self._read_boxes, self._grid = read_boxes, grid

    @property
    def shapes(self) -> Array:
        """int64 [B, 2]: each image's height and width so far."""
        return self.layout.shapes

    def boxes(self) -> tuple[Array, Array]:
        """Returns the boxes' corners so far, and their samples. Those that have been dropped are NaN."""
        assert self._read_boxes
        corners, owners = self._read_boxes()
        return transform_boxes(self.moves, corners, owners), owners

    @contextmanager
    def only(self, chosen: Array) -> Iterator[None]:
        """Makes geometry and edits meanwhile leave the samples that are not `chosen` (bool [B]) as they are."""
        outer = self.active
        self.active = chosen if outer is None else chosen & outer
        yield
        self.active = outer

    def where_active(self, values: Array, otherwise: Any) -> Array:
        """`values` is [B, n] or [n]. Returns [B, n]."""
        if self.active is not None:
            return np.where(self.active[:, None], values, otherwise)
        return values if values.ndim == 2 else values[None].repeat(len(self.shapes), 0)

    def crop(self, corner: Array, size: Array, padding: Padding = ZERO_PADDING) -> None:
        """`corner` and `size` are [B, 2] or [2]. Where a crop reaches outside its image, it is padded."""
        shapes, is_size_fixed = self.shapes, size.ndim == 1
        corner, size = self.where_active(corner, 0), self.where_active(size, shapes)
        if self._grid is not None:
            grid = np.where((shapes % self._grid).any(1, keepdims=True), 1, self._grid)
            corner, size = snap_to_grid(corner, size, grid, is_size_fixed=is_size_fixed)
        changes, reaches_outside = folding.crop_effect(shapes, corner, size)
        if changes:
            self.moves.append(Crop(shapes, corner, size, padding))
            stage = self._plain_stage() if reaches_outside else self._last_stage()
            folding.add_crop(stage.table, corner, size)
            self._push(Stage(stage.table, stage.radii, padding if reaches_outside else stage.padding), size)

    def resize(self, size: Array, radii: Array | int) -> None:
        """Resizes with antialiasing. `size` is [B, 2] or [2], and `radii` has each sample's filter, or one for all."""
        size = self.where_active(size, self.shapes)
        if size.tobytes() != self.shapes.tobytes():
            radii = np.full(len(size), radii)
            self.moves.append(Resize(self.shapes, size, radii))
            stage = self._plain_stage()
            folding.add_resize(stage.table, size)
            self._push(Stage(stage.table, radii), size)

    def flip(self, chosen: Array) -> None:
        """`chosen` is bool [B, 2]: whether to flip vertically, and horizontally."""
        chosen = self.where_active(chosen, False)
        if any(chosen.tobytes()):
            shapes = self.shapes
            self.moves.append(Flip(shapes, chosen))
            stage = self._last_stage()
            folding.add_flip(stage.table, chosen)
            self._push(stage, shapes)

    def edit(self, kinds: Array | int, *parameters: Any, fill: Any = 0) -> None:
        """Adds n edits to each sample. The kinds and each parameter are [B, n], or broadcast to that."""
        table = np.zeros((len(self.shapes), 1 if isinstance(kinds, int) else kinds.shape[-1], ROW_LENGTH))
        table[..., KIND], table[..., FILL:] = kinds, fill
        for column, values in enumerate(parameters, PARAMETERS):
            table[..., column] = values
        self.add_edits(table)

    def add_edits(self, table: Array) -> None:
        """Takes over a table of `Edits`."""
        if self.active is not None:
            table[~self.active, :, KIND] = NONE
        if self.layout.channels == 1:
            table[np.isin(table[..., KIND], NEED_COLOUR), KIND] = NONE
        if not self.passes:  # edits work in place, and so on a copy
            self._push(Stage(folding.identity(self.shapes)), self.shapes)
        elif isinstance(earlier := self.passes[-1].primitive, Edits):
            self._pop()
            table = np.concatenate([earlier.table, table], 1)
        self._push(Edits(table), self.shapes)

    def warp(self, kind: int, matrices: Array, padding: Padding) -> None:
        """`matrices` is [B, 8], as `edits.py` describes them."""
        matrices = self.where_active(matrices, [1, 0, 0, 0, 1, 0, 0, 0])
        self.moves.append(Warp(self.shapes, matrices, padding, kind))
        self.edit(kind, *matrices.T[..., None], fill=padding.fill)

    def first_channel(self, channels: int) -> None:
        if channels != self.layout.channels:
            self._append(FirstChannel(), self.layout._replace(channels=channels))

    def scale_shift(self, scale: tuple[float, ...], shift: tuple[float, ...], dtype: torch.dtype) -> None:
        """Makes floats of `dtype`. `scale` and `shift` have a value for each channel."""
        if self.passes and isinstance(earlier := self.passes[-1].primitive, ScaleShift):
            self._pop()
            shift = tuple(a * b + c for a, b, c in zip(earlier.shift, scale, shift, strict=True))
            scale = tuple(a * b for a, b in zip(earlier.scale, scale, strict=True))
        if dtype != self.layout.dtype or any(shift) or set(scale) != {1}:
            self._append(ScaleShift(scale, shift), self.layout._replace(dtype=dtype))

    def cast(self, dtype: torch.dtype) -> None:
        """Casts floats. That may as well come before erasing, where it costs no pass of its own."""
        last = self.passes[-1].primitive if self.passes else None
        if isinstance(last, Edits) and np.isin(last.table[..., KIND], (NONE, ERASE)).all():
            self._pop()
            self.cast(dtype)
            self.add_edits(last.table)
        else:
            self.scale_shift((1,) * self.layout.channels, (0,) * self.layout.channels, dtype)

    def _last_stage(self) -> Stage:
        """Takes the last pass back if it is a stage, or else starts one."""
        if self.passes and isinstance(stage := self.passes[-1].primitive, Stage):
            self._pop()
            return stage
        return Stage(folding.identity(self.shapes))

    def _plain_stage(self) -> Stage:
        """Returns a stage that so far only has a window and flips."""
        stage = self.passes[-1].primitive if self.passes else None
        if not isinstance(stage, Stage) or not stage.only_moves:
            return Stage(folding.identity(self.shapes))
        self._pop()
        folding.narrow_to_crop(stage.table)
        return stage

    def _pop(self) -> None:
        self.layout = self.passes.pop().before

    def _push(self, primitive: Any, shapes: Array) -> None:
        self._append(primitive, Layout(shapes, self.layout.dtype, self.layout.channels))

    def _append(self, primitive: Any, after: Layout) -> None:
        self.passes.append(Pass(primitive, self.layout, after))
        self.layout = after
