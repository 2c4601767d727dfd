"""Transforms that are made of others. Each is fused if all of its parts are."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torchvision import transforms as v1
from torchvision.transforms import _presets as presets
from torchvision.transforms import v2

from readers.adapters.image_processors import ImageProcessorStep
from readers.augment.ops.image_processors import equivalent_steps
from readers.augment.ops.op import ImageState, Op, OpMaker, Targets, sometimes
from readers.augment.program import Program
from readers.augment.rng import SampleRng


def ops(op_for: OpMaker) -> dict[type, OpMaker]:
    """Returns this family's part of `OPS`. `op_for` makes the op of any transform."""
    makers: dict[type, Callable[[OpMaker, Any, ImageState], Op | None]] = {
        **dict.fromkeys(
            (v1.Compose, v2.Compose), lambda op_for, step, state: _sequence(op_for, step.transforms, state)
        ),
        **dict.fromkeys((v1.RandomApply, v2.RandomApply), _random_apply),
        **dict.fromkeys((v1.RandomChoice, v2.RandomChoice), _random_choice),
        **dict.fromkeys((v1.RandomOrder, v2.RandomOrder), _random_order),
        **dict.fromkeys((presets.ImageClassification, presets.SemanticSegmentation, presets.ObjectDetection), _preset),
        torch.nn.Sequential: _sequence,
        ImageProcessorStep: _image_processor,
    }
    return {kind: partial(maker, op_for) for kind, maker in makers.items()}


def _sequence(op_for: OpMaker, steps: Sequence[Any], state: ImageState) -> Op | None:
    parts, fixes_shape = [], None
    for step in steps:
        op = op_for(step, state)
        if op is None or op.changes_targets:
            return None
        parts.append(op)
        state, fixes_shape = op.after, fixes_shape if op.fixes_shape is None else op.fixes_shape

    def draw(program: Program, rng: SampleRng) -> None:
        for number, op in enumerate(parts):
            if op.draw:
                op.draw(program, rng.child(number))

    return Op(state, draw, fixes_shape=fixes_shape, is_for_whole_batch=any(op.is_for_whole_batch for op in parts))


def _optional(op_for: OpMaker, alternatives: Sequence[Sequence[Any]], state: ImageState) -> list[Op] | None:
    """Returns an op for each list of steps, if each can be given to just some of a batch's samples."""
    parts = [_sequence(op_for, steps, state) for steps in alternatives]
    usable = [op for op in parts if op and op.after == state and not op.is_for_whole_batch]
    return usable if len(usable) == len(parts) else None


def _shape_of_any(parts: Sequence[Op]) -> bool | None:
    return None if all(op.fixes_shape is None for op in parts) else False


def _random_apply(op_for: OpMaker, step: Any, state: ImageState) -> Op | None:
    parts = _optional(op_for, [step.transforms], state)
    if not parts or not parts[0].draw:
        return None
    return Op(state, sometimes(step.p, parts[0].draw), fixes_shape=_shape_of_any(parts))


def _draw_chosen(parts: Sequence[Op], chosen: Any, program: Program, rng: SampleRng) -> None:
    for number, op in enumerate(parts):
        with program.only(chosen == number):
            op.draw(program, rng.child(number))  # type: ignore[misc]


def _random_choice(op_for: OpMaker, step: Any, state: ImageState) -> Op | None:
    parts = _optional(op_for, [[part] for part in step.transforms], state)
    if not parts or (step.p is not None and len(step.p) != len(parts)):
        return None

    def draw(program: Program, rng: SampleRng) -> None:
        ends = np.cumsum(np.ones(len(parts)) if step.p is None else step.p)
        _draw_chosen(parts, ends.searchsorted(rng.uniform(1)[:, 0] * ends[-1], "right"), program, rng)

    return Op(state, draw, fixes_shape=_shape_of_any(parts))


def _random_order(op_for: OpMaker, step: Any, state: ImageState) -> Op | None:
    parts = _optional(op_for, [[part] for part in step.transforms], state)
    if not parts:
        return None

    def draw(program: Program, rng: SampleRng) -> None:
        for chosen in rng.permutation(len(parts)).T:
            _draw_chosen(parts, chosen, program, rng)

    return Op(state, draw, fixes_shape=_shape_of_any(parts))


def _preset(op_for: OpMaker, step: Any, state: ImageState) -> Op | None:
    """Fuses the preset that `weights.transforms()` returns."""
    steps = []
    if getattr(step, "resize_size", None):
        steps.append(v1.Resize(step.resize_size, step.interpolation, antialias=step.antialias))
    if hasattr(step, "crop_size"):
        steps.append(v1.CenterCrop(step.crop_size))
    steps += [v1.PILToTensor(), v1.ConvertImageDtype(torch.float32)]
    if hasattr(step, "mean"):
        steps.append(v1.Normalize(step.mean, step.std))
    return _sequence(op_for, steps, state) if state.targets is Targets.NONE else None


def _image_processor(op_for: OpMaker, step: Any, state: ImageState) -> Op | None:
    steps = equivalent_steps(step.processor) if state.dtype == torch.uint8 else None
    return None if steps is None else _sequence(op_for, steps, state)
