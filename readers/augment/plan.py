"""A transform's steps to ops. This is the only place that decides whether a step is fused."""

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from readers.augment.ops import OPS
from readers.augment.ops.op import ImageState, Op, Targets
from readers.augment.primitives import Layout
from readers.augment.program import Program
from readers.augment.rng import SampleRng
from readers.format.index import Array
from readers.transforms import Transform, callables_in

_HOLDERS = (v1.Compose, v2.Compose, torch.nn.Sequential, torch.nn.ModuleList)


@dataclass(frozen=True)
class Segment:
    """The steps from `start` on that run as one program. It may have none."""

    start: int
    steps: Sequence[Transform]
    ops: Sequence[Op]
    after: ImageState

    @property
    def end(self) -> int:
        return self.start + len(self.ops)

    @cached_property
    def changes_pixels(self) -> bool:
        return any(op.draw for op in self.ops)

    @cached_property
    def target_steps(self) -> list[Transform]:
        """The steps that must still be called on masks and boxes."""
        return [step for step, op in zip(self.steps, self.ops, strict=True) if op.changes_targets]

    def gives_one_shape(self, *, has_one_shape: bool) -> bool:
        """Whether all samples come out in one shape, given whether they go in so."""
        for op in self.ops:
            if op.fixes_shape is not None:
                has_one_shape = op.fixes_shape
        return has_one_shape

    def draw(self, layout: Layout, keys: Callable[[], Array]) -> Program:
        """`keys` returns the samples' random keys."""
        program = Program(layout)
        for position, op in enumerate(self.ops, self.start):
            if op.draw:
                op.draw(program, SampleRng(keys, position))
        return program


class Plan:
    """A step that has no op is called on each sample. The steps after it are fused again, for what it returns."""

    def __init__(self, steps: Sequence[Transform], state: ImageState, *, fuse: bool) -> None:
        self.steps, self._fuse = steps, fuse
        self._segments: dict[tuple[int, ImageState], Segment] = {}
        self.first = self.segment(0, state)

    @property
    def is_fused(self) -> bool:
        """Whether every step is."""
        return self.first.end == len(self.steps)

    def segment(self, start: int, state: ImageState) -> Segment:
        """Returns the longest run of ops from the step `start` on, for images in that state."""
        if (start, state) not in self._segments:
            ops, after = [], state
            for step in self.steps[start:]:
                op = OPS[type(step)](step, after) if self._may_fuse(step) else None
                if op is None:
                    break
                ops.append(op)
                after = op.after
            self._segments[start, state] = Segment(start, self.steps[start : start + len(ops)], ops, after)
        return self._segments[start, state]

    def end_of_calls(self, start: int) -> int:
        """Returns the position of the next step after `start` that may have an op, or else the end."""
        later = range(start + 1, len(self.steps))
        return next((position for position in later if self._may_fuse(self.steps[position])), len(self.steps))

    def expected(self) -> Iterator[tuple[Transform, Segment | None]]:
        """Yields each step with its segment, or None if it is called. Called steps are taken to keep the state."""
        segment = self.first
        while True:
            for step in segment.steps:
                yield step, segment
            if segment.end == len(self.steps):
                return
            yield self.steps[segment.end], None
            segment = self.segment(segment.end + 1, after_call(segment.after))

    def _may_fuse(self, step: Transform) -> bool:
        return self._fuse and type(step) in OPS


class Settings:
    """What a plan was made from, to tell cheaply whether any of it has been replaced or edited."""

    def __init__(self, transform: Transform | None, *options: object) -> None:
        self._transform, self._options = transform, options
        watched: list[Collection[Any]] = []
        for part in callables_in(transform):
            if type(part) in OPS or type(part) in _HOLDERS:
                attributes = vars(part).values()
                watched += [attributes, *(value for value in attributes if isinstance(value, list))]
                if isinstance(part, torch.nn.Sequential | torch.nn.ModuleList):
                    watched.append(part._modules.values())
        self._watched = [(values, list(values)) for values in watched]

    def are_current(self, transform: Transform | None, *options: object) -> bool:
        if transform is not self._transform or options != self._options:
            return False
        for now, before in self._watched:
            if len(now) != len(before) or any(map(operator.is_not, now, before)):
                return False
        return True


def after_call(state: ImageState, **found: Any) -> ImageState:
    """Returns what is still known after a step of the user's, with what has been `found` in its result."""
    targets = Targets.NONE if state.targets is Targets.NONE else Targets.MADE
    return replace(state, is_unit_range=False, targets=targets, **found)
