"""Puts the chosen fields together as each sample's target."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from readers.augment.execute import CallingThread, Workers
from readers.augment.program import Program
from readers.format.fields import KINDS, NO_LABEL, Field
from readers.format.index import Array
from readers.format.pack import Pack
from readers.targets import BUILT_IN, TARGETS
from readers.targets.target import Batch, Target
from readers.transforms import Transform

_CALLING_THREAD = CallingThread()


class TargetReader:
    """The targets of one split of a pack, made of the chosen fields. It takes the pack's sample numbers.

    One name gives its field's value, a list gives a dict, and None gives whichever suits the pack's number of fields.
    """

    def __init__(self, pack: Pack, sample_numbers: range, fields: str | Sequence[str] | None) -> None:
        self._pack, self._first = pack, sample_numbers.start
        stored_fields = {field.name: field for field in pack.header.fields}
        if not isinstance(fields, str | list | tuple | None):
            raise TypeError(f"fields must be a name or a list of names, not {type(fields).__name__}.")
        names = list(stored_fields if fields is None else [fields] if isinstance(fields, str) else fields)
        for name in names:
            if name not in stored_fields | BUILT_IN:
                raise ValueError(
                    f"{pack.root} has no field {name!r}. It has: {', '.join(map(repr, stored_fields | BUILT_IN))}."
                )
        needed = {TARGETS[stored_fields[name].kind].needs for name in names if name in stored_fields}
        self.names = list(
            dict.fromkeys([*(name for name, field in stored_fields.items() if field.kind in needed), *names])
        )
        chosen = [stored_fields[name] for name in self.names if name in stored_fields]
        is_dict = len(self.names) > 1 if fields is None else not isinstance(fields, str)
        self._is_dict = is_dict or any(TARGETS[field.kind].is_spread for field in chosen)
        self._targets = [self._target(name, stored_fields.get(name)) for name in self.names]
        self.traits = frozenset[str]().union(*(target.traits for target in self._targets))
        self.is_spatial = any(KINDS[field.kind].is_spatial for field in chosen)
        # The built-in fields have no classes of their own.
        self.classes = next((field.classes for field in chosen if field.classes), ()) if chosen else pack.header.classes

    @cached_property
    def columns(self) -> list[str]:
        """The index columns that reading a sample with this target takes."""
        numbers = {target.number for target in self._targets}
        stems = {f"field{number}" for number in numbers}
        stems |= {name for name, number in self._pack.header.record_columns.items() if number in {None, *numbers}}
        if self.is_spatial or {"original_size", "crop_top_left"} & set(self.names):
            stems.add("origins")
        if "path" in self.names:
            stems.add("paths")
        return [name for name in self._pack.header.index if name.partition("-")[0] in stems]

    def _target(self, name: str, field: Field | None) -> Target:
        key = name if self._is_dict else None
        if field is None:
            return BUILT_IN[name](Field(name, name), -1, key)
        return TARGETS[field.kind](field, self._pack.header.fields.index(field), key)

    @property
    def per_image_names(self) -> set[str]:
        return {target.field.name for target in self._targets if not target.is_spread}

    def stored(self, samples: Sequence[int]) -> list[Any]:
        """Returns the targets before any transform. Without any label, each is -1."""
        return self._read(Batch(self._pack, samples, self._first, _CALLING_THREAD))

    def moved(self, samples: Array, program: Program, workers: Workers, *, is_final: bool, stack: bool) -> Any:
        """Returns a list of the targets after the program's moves. With `stack`, they may come as one tensor."""
        shapes = program.shapes
        batch = Batch(self._pack, samples.tolist(), self._first, workers, program.moves, shapes, is_final)
        may_stack = stack and self.is_spatial and not self._is_dict and (shapes == shapes[0]).all()
        stacked = self._targets[0].stacked(batch) if may_stack else None
        return self._read(batch) if stacked is None else stacked

    def _read(self, batch: Batch) -> list[Any]:
        if not self._is_dict:
            return self._targets[0].read(batch) if self._targets else [NO_LABEL] * len(batch.samples)
        made: list[dict[str, Any]] = [{} for _ in batch.samples]
        for target in self._targets:
            for entries, value in zip(made, target.read(batch), strict=True):
                if target.is_spread:
                    entries.update(value)
                else:
                    entries.setdefault(target.field.name, value)
        return made

    def grid(self, samples: Array) -> Array | None:
        """Returns int64 [B, 2], if the images may be cropped only at multiples of that."""
        if not self.is_spatial:
            return None
        grids = [grid for target in self._targets if (grid := target.grid(self._pack, samples)) is not None]
        return np.lcm.reduce(grids) if grids else None

    def check(self, step: Transform) -> None:
        for target in self._targets:
            target.check(step)

    def adapted(self, step: Transform) -> Transform:
        """Returns what to call on `(image, target)` for a step that is not fused."""
        for target in self._targets:
            step = target.in_place_of(step)
        call = step
        for target in self._targets:
            call = target.around(step, call)
        return call

    def after(self, step: Transform, made: Any) -> Any:
        for target in self._targets:
            made = target.after(step, made)
        return made
