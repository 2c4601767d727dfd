"""A transform's steps to ops. This is the only place that decides whether a step is fused."""

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torchvision.transforms import v2

from readers.adapters.image_processors import image_processor_of
from readers.augment.ops import maker_of, op_for
from readers.augment.ops.op import ImageState, Op, Targets
from readers.augment.primitives import Layout
from readers.augment.program import Program, ReadBoxes
from readers.augment.rng import SampleRng
from readers.format.index import Array
from readers.transforms import Transform, callables_in
from readers.views import Views

_HOLDERS = (Views, torch.nn.ModuleList)


@dataclass(frozen=True)
class Segment:
    """The steps from `start` on that run as one program. It may have none."""

    start: int
    first_stream: int  # of random numbers; each op has the next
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

    @property
    def keeps_masks(self) -> bool:
        """Whether those steps would leave a stack of masks as it is."""
        return all(type(step) is v2.ToPureTensor for step in self.target_steps)

    def gives_one_shape(self, *, has_one_shape: bool) -> bool:
        """Whether all samples come out in one shape, given whether they go in so."""
        for op in self.ops:
            if op.fixes_shape is not None:
                has_one_shape = op.fixes_shape
        return has_one_shape

    def draw(
        self, layout: Layout, keys: Callable[[], Array], read_boxes: ReadBoxes | None = None, grid: Array | None = None
    ) -> Program:
        """Draws each op's parameters into a program. `keys` returns the samples' random keys."""
        program = Program(layout, read_boxes, grid)
        for stream, op in enumerate(self.ops, self.first_stream):
            if op.draw:
                op.draw(program, SampleRng(keys, stream))
        return program


class Plan:
    """A step that has no op is called on each sample. The steps after it are fused again, for what it returns.

    With `views`, each list of steps in it starts from the result of `steps`, and has a plan of its own.
    """

    def __init__(
        self,
        steps: Sequence[Transform],
        state: ImageState,
        *,
        fuse: bool,
        views: Sequence[Sequence[Transform]] = (),
        first_stream: int = 0,
    ) -> None:
        self.steps, self.views, self._fuse, self._first_stream = steps, views, fuse, first_stream
        self._segments: dict[tuple[int, ImageState], Segment] = {}
        self._view_plans: dict[ImageState, list[Plan]] = {}
        self.first = self.segment(0, state)

    @cached_property
    def is_fused(self) -> bool:
        """Whether every step is."""
        return self.first.end == len(self.steps) and all(view.is_fused for view in self.view_plans(self.first.after))

    def may_run_on_device(self, segment: Segment) -> bool:
        """Whether no step that needs the pixels on the CPU follows the segment."""
        if self.views:
            return self.is_fused and not any(view.first.after.is_pil for view in self.view_plans(segment.after))
        return segment.end == len(self.steps) and not segment.after.is_pil

    def segment(self, start: int, state: ImageState) -> Segment:
        """Returns the longest run of ops from the step `start` on, for images in that state."""
        if (start, state) not in self._segments:
            ops, after = [], state
            for step in self.steps[start:]:
                op = op_for(step, after) if self._fuse else None
                if op is None:
                    break
                ops.append(op)
                after = op.after
            steps = self.steps[start : start + len(ops)]
            self._segments[start, state] = Segment(start, self._first_stream + start, steps, ops, after)
        return self._segments[start, state]

    def view_plans(self, state: ImageState) -> list["Plan"]:
        if state not in self._view_plans:
            self._view_plans[state] = [
                Plan(steps, state, fuse=self._fuse, first_stream=number << 32)
                for number, steps in enumerate(self.views, 1)
            ]
        return self._view_plans[state]

    def end_of_calls(self, start: int) -> int:
        """Returns the position of the next step after `start` that may have an op, or else the end."""
        later = range(start + 1, len(self.steps)) if self._fuse else ()
        return next((position for position in later if maker_of(self.steps[position])), len(self.steps))

    def expected(self) -> Iterator[tuple[Transform, Segment | None]]:
        """Yields each step with its segment, or None if it is called."""
        for segment in self._expected_segments():
            for step in segment.steps:
                yield step, segment
            if segment.end < len(self.steps):
                yield self.steps[segment.end], None

    @property
    def expected_result(self) -> ImageState:
        return self._expected_segments()[-1].after

    def _expected_segments(self) -> list[Segment]:
        """Called steps are taken to keep the state."""
        segments = [self.first]
        while segments[-1].end < len(self.steps):
            segments.append(self.segment(segments[-1].end + 1, after_call(segments[-1].after)))
        return segments


class Settings:
    """What a plan was made from, to tell cheaply whether any of it has been replaced or edited."""

    def __init__(self, transform: Transform | None, *options: object) -> None:
        self._transform, self._options = transform, options
        watched: list[Collection[Any]] = []
        for part in callables_in(transform):
            if maker_of(part) or type(part) in _HOLDERS or image_processor_of(part) is not None:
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
    """Returns the state after a user's step, which is taken to keep whatever has not been `found` in its result."""
    targets = Targets.NONE if state.targets is Targets.NONE else Targets.MADE
    return replace(state, targets=targets, **found)
