"""torchvision's colour transforms, blurring and sharpening. None of them touches a mask or a box."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from readers.augment import edits
from readers.augment.ops.op import Draw, ImageState, Op, OpMaker, as_returned_by, sometimes
from readers.augment.program import Program
from readers.augment.rng import SampleRng
from readers.transforms import is_v1


def colour_op(step: Any, state: ImageState, draw: Draw) -> Op | None:
    """torchvision treats floats outside 0 to 1 differently in each step, so there the step itself is called."""
    if state.dtype.is_floating_point and not (state.dtype == torch.float32 and state.is_unit_range):
        return None
    return Op(as_returned_by(step, state), draw)


def _jitters(step: Any, state: ImageState) -> dict[int, Any]:
    """Returns the range of each factor, by its kind of edit."""
    hue = edits.PILLOW_HUE if state.is_pil else edits.HUE
    return {
        edits.BRIGHTNESS: step.brightness,
        edits.CONTRAST: step.contrast,
        edits.SATURATION: step.saturation,
        hue: step.hue,
    }


def _color_jitter(step: Any, state: ImageState) -> Op | None:
    ranges = {kind: bounds for kind, bounds in _jitters(step, state).items() if bounds is not None}
    if not ranges:
        return Op(state)
    kinds, (lows, highs) = np.array(list(ranges)), np.array(list(ranges.values())).T

    def draw(program: Program, rng: SampleRng) -> None:
        order = rng.permutation(len(kinds))
        program.edit(kinds[order], rng.between(lows[order], highs[order], len(kinds)))

    return colour_op(step, state, draw)


def _photometric_distort(step: Any, state: ImageState) -> Op | None:
    ranges = _jitters(step, state)
    kinds, (lows, highs) = np.array(list(ranges)), np.array(list(ranges.values())).T

    def draw(program: Program, rng: SampleRng) -> None:
        order = np.where(rng.uniform(1) < 0.5, [0, 1, 2, 3], [0, 2, 3, 1])  # contrast comes second or last
        chosen = np.where(rng.uniform(4) < step.p, kinds[order], edits.NONE)
        program.edit(chosen, rng.between(lows[order], highs[order], 4))
        sometimes(step.p, _permute_channels)(program, rng)

    return colour_op(step, state, draw)


def _permute_channels(program: Program, rng: SampleRng) -> None:
    program.edit(edits.PERMUTE, *rng.permutation(3).T[..., None])


def _grayscale(step: Any, state: ImageState) -> Op | None:
    def draw(program: Program, rng: SampleRng) -> None:
        program.edit(edits.SATURATION, 0)
        program.first_channel(step.num_output_channels)

    op = colour_op(step, state, draw)
    stays_grey = is_v1(step) and state.channels == 1 and not state.is_pil  # whatever it is asked for
    if op is None or stays_grey or step.num_output_channels not in (1, 3):
        return None
    return replace(
        op,
        after=replace(op.after, channels=step.num_output_channels),
        is_for_whole_batch=step.num_output_channels != state.channels,
    )


def _rgb(step: Any, state: ImageState) -> Op:
    return Op(replace(state, channels=3), lambda program, rng: program.first_channel(3), is_for_whole_batch=True)


def _gaussian_blur(step: Any, state: ImageState) -> Op:
    def draw(program: Program, rng: SampleRng) -> None:
        across, down = step.kernel_size
        program.edit(edits.GAUSSIAN_BLUR, rng.between(*step.sigma), down // 2, across // 2)

    return Op(as_returned_by(step, state), draw)


def _random_edit(kind: int, amount_of: Callable[[Any, ImageState], float | None] = lambda step, state: 0) -> OpMaker:
    """Returns the op of a transform that makes one edit with the probability `p`.

    The amount is None if torchvision refuses it.
    """

    def maker(step: Any, state: ImageState) -> Op | None:
        amount = amount_of(step, state)
        if amount is None or (is_v1(step) and kind in (edits.POSTERIZE, edits.EQUALIZE) and state.dtype != torch.uint8):
            return None
        return colour_op(step, state, sometimes(step.p, lambda program, rng: program.edit(kind, amount)))

    return maker


def _threshold(step: Any, state: ImageState) -> float | None:
    threshold = step.threshold * state.value_scale
    return threshold if threshold <= state.white or state.is_pil else None


_BY_NAME = {
    "ColorJitter": _color_jitter,
    "Grayscale": _grayscale,
    "GaussianBlur": _gaussian_blur,
    "RandomGrayscale": _random_edit(edits.SATURATION),
    "RandomAutocontrast": _random_edit(edits.AUTOCONTRAST),
    "RandomEqualize": _random_edit(edits.EQUALIZE),
    "RandomInvert": _random_edit(edits.SOLARIZE, lambda step, state: -np.inf),
    "RandomSolarize": _random_edit(edits.SOLARIZE, _threshold),
    "RandomPosterize": _random_edit(edits.POSTERIZE, lambda step, state: step.bits if step.bits in range(9) else None),
    "RandomAdjustSharpness": _random_edit(
        edits.SHARPNESS, lambda step, state: step.sharpness_factor if step.sharpness_factor >= 0 else None
    ),
}

OPS: dict[type, OpMaker] = {
    **{getattr(version, name): maker for name, maker in _BY_NAME.items() for version in (v1, v2)},
    v2.RandomPhotometricDistort: _photometric_distort,
    v2.RandomChannelPermutation: lambda step, state: colour_op(step, state, _permute_channels),
    v2.RGB: _rgb,
}
