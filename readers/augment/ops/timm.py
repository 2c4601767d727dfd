"""The steps of timm's `create_transform`. timm is never imported, so they go by their names."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from readers.augment import edits
from readers.augment.edits import FILL
from readers.augment.ops import conversion
from readers.augment.ops.erasing import erase
from readers.augment.ops.geometry import filter_name, geometric_op, random_windows
from readers.augment.ops.op import ImageState, Op, OpMaker, Targets
from readers.augment.ops.policies import ACTIONS, TRANSLATE_X, TRANSLATE_Y, edits_of_actions
from readers.augment.program import Program
from readers.augment.rng import SampleRng
from readers.format.index import Array
from readers.format.recipe import FILTERS

_AUGMENT_OP = "timm.data.auto_augment.AugmentOp"
_TOP_MAGNITUDE = 10
_BOX_BLURS = 3  # in each direction, that make Pillow's Gaussian blur

# An op's amounts, from its levels (1 at the top magnitude), uniform draws, the images' shapes and its hparams
Amounts = Callable[[Array, Array, Array, dict[str, Any]], Any]


def _signed(values: Array, uniform: Array) -> Array:
    return np.copysign(values, uniform - 0.5)


def _amounts_by_name() -> dict[str, tuple[int, Amounts]]:
    amounts: dict[str, tuple[int, Amounts]] = {
        "AutoContrast": (edits.AUTOCONTRAST, lambda *_: 0),
        "Equalize": (edits.EQUALIZE, lambda *_: 0),
        "Invert": (edits.SOLARIZE, lambda *_: 0),
        "Rotate": (ACTIONS["Rotate"], lambda level, uniform, *_: _signed(30 * level, uniform)),
        "Posterize": (edits.POSTERIZE, lambda level, *_: np.minimum(np.floor(4 * level), 8)),
        "PosterizeIncreasing": (edits.POSTERIZE, lambda level, *_: np.maximum(4 - np.floor(4 * level), 0)),
        "PosterizeOriginal": (edits.POSTERIZE, lambda level, *_: np.minimum(4 + np.floor(4 * level), 8)),
        "Solarize": (edits.SOLARIZE, lambda level, *_: np.floor(256 * level)),
        "SolarizeIncreasing": (edits.SOLARIZE, lambda level, *_: 256 - np.floor(256 * level)),
        "SolarizeAdd": (edits.SOLARIZE_ADD, lambda level, *_: np.minimum(np.floor(110 * level), 128)),
        "Desaturate": (edits.SATURATION, lambda level, *_: np.maximum(1 - level, 0) / 2),
        "GaussianBlur": (edits.BOX_BLUR, lambda level, *_: 0.1 + 1.9 * np.minimum(level, 1)),
        "GaussianBlurRand": (
            edits.BOX_BLUR,
            lambda level, uniform, *_: 0.1 + (2 * np.minimum(level, 1) - 0.1) * uniform,
        ),
    }
    for name in ("Color", "Contrast", "Brightness", "Sharpness"):
        amounts[name] = ACTIONS[name], lambda level, *_: 0.1 + 1.8 * level
        amounts[f"{name}Increasing"] = (
            ACTIONS[name],
            lambda level, uniform, *_: np.maximum(1 + _signed(0.9 * level, uniform), 0.1),
        )
    for name in ("ShearX", "ShearY"):
        amounts[name] = ACTIONS[name], lambda level, uniform, *_: _signed(0.3 * level, uniform)
    for name in ("TranslateX", "TranslateY"):
        amounts[name] = (
            ACTIONS[name],
            lambda level, uniform, _, hparams: _signed(hparams["translate_const"] * level, uniform),
        )
    amounts["TranslateXRel"] = TRANSLATE_X, _relative_translation(1)
    amounts["TranslateYRel"] = TRANSLATE_Y, _relative_translation(0)
    return amounts


def _relative_translation(axis: int) -> Amounts:
    return lambda level, uniform, shapes, hparams: _signed(
        hparams.get("translate_pct", 0.45) * level * shapes[:, axis], uniform
    )


_AMOUNTS = _amounts_by_name()


def _filters_of(setting: Any) -> list[str]:
    """timm chooses one at random where it is given several."""
    return [filter_name(each) for each in (setting if isinstance(setting, tuple | list) else [setting])]


def _is_known(op: Any, state: ImageState) -> bool:
    if f"{type(op).__module__}.{type(op).__name__}" != _AUGMENT_OP or op.name not in _AMOUNTS:
        return False
    is_timms = getattr(op.aug_fn, "__module__", None) == type(op).__module__
    has_fill = np.size(op.kwargs["fillcolor"]) == state.channels
    return is_timms and has_fill and set(_filters_of(op.kwargs["resample"])) <= edits.WARPS.keys()


def _policy(ops: Sequence[Any], state: ImageState, choose: Callable[[SampleRng], Array]) -> Op | None:
    """`choose` returns [B, n]: positions in `ops`, in the order in which each sample gets them."""
    if not state.is_pil or state.targets is not Targets.NONE or not all(_is_known(op, state) for op in ops):
        return None
    warps_of = [np.array([edits.WARPS[name] for name in _filters_of(op.kwargs["resample"])]) for op in ops]
    fills = np.array([np.resize(op.kwargs["fillcolor"], 3) for op in ops])
    probabilities = np.array([op.prob for op in ops])
    blurs = any(_AMOUNTS[op.name][0] == edits.BOX_BLUR for op in ops)

    def draw(program: Program, rng: SampleRng) -> None:
        chosen = choose(rng)
        count = chosen.shape[1]
        applied = np.where(rng.uniform(count) < probabilities[chosen], chosen, -1)
        normal, for_level, for_amount, for_warp = rng.normal(count), *(rng.uniform(count) for _ in range(3))
        actions, warps, amounts = np.zeros_like(chosen), np.zeros_like(chosen), np.zeros(chosen.shape)
        for number in set(applied.ravel().tolist()) - {-1}:
            op, places = ops[number], (applied == number).nonzero()
            actions[places], amounts_of = _AMOUNTS[op.name]
            levels = _levels(op, normal[places], for_level[places])
            amounts[places] = amounts_of(levels, for_amount[places], program.shapes[places[0]], op.hparams)
            warps[places] = warps_of[number][(for_warp[places] * len(warps_of[number])).astype(np.int64)]
        table = edits_of_actions(actions, amounts, warps, program.shapes)
        table[..., FILL:] = fills[chosen]
        program.add_edits(_as_box_blurs(table) if blurs else table)

    return Op(state, draw)


def _levels(op: Any, normal: Array, uniform: Array) -> Array:
    if op.magnitude_std == math.inf:
        magnitudes = op.magnitude * uniform
    else:
        magnitudes = op.magnitude + max(op.magnitude_std, 0) * normal
    return np.minimum(np.maximum(magnitudes, 0), op.magnitude_max or _TOP_MAGNITUDE) / _TOP_MAGNITUDE


def _as_box_blurs(table: Array) -> Array:
    """Follows each edit by room for the further boxes of a blur. Pillow rounds after each, across and then down."""
    is_blur = table[..., edits.KIND] == edits.BOX_BLUR
    table[is_blur, edits.PARAMETERS] /= math.sqrt(_BOX_BLURS)
    repeated = table[:, :, None].repeat(2 * _BOX_BLURS, 2)
    repeated[is_blur, :_BOX_BLURS, edits.PARAMETERS + 2] = repeated[is_blur, _BOX_BLURS:, edits.PARAMETERS + 1] = 1
    repeated[~is_blur, 1:, edits.KIND] = edits.NONE
    return repeated.reshape(len(table), -1, edits.ROW_LENGTH)


def _rand_augment(step: Any, state: ImageState) -> Op | None:
    def choose(rng: SampleRng) -> Array:
        if step.choice_weights is None:
            return rng.below(len(step.ops), step.num_layers)
        # Without replacement: the winners of a race, in which each op's speed is its weight
        with np.errstate(divide="ignore"):
            times = -np.log1p(-rng.uniform(len(step.ops))) / step.choice_weights
        return np.ascontiguousarray(times.argsort(1)[:, : step.num_layers])

    return _policy(step.ops, state, choose)


def _auto_augment(step: Any, state: ImageState) -> Op | None:
    length = len(step.policy[0])
    if any(len(policy) != length for policy in step.policy):
        return None
    ops = [op for policy in step.policy for op in policy]
    return _policy(ops, state, lambda rng: rng.below(len(step.policy), 1) * length + np.arange(length))


def _augment_op(step: Any, state: ImageState) -> Op | None:
    return _policy([step], state, lambda rng: rng.below(1, 1))


def _random_resized_crop(step: Any, state: ImageState) -> Op | None:
    names = _filters_of(step.interpolation)
    if set(names) - FILTERS.keys() or state.targets is not Targets.NONE or state.dtype == torch.uint16:
        return None
    radii = np.array([FILTERS[name] for name in names])

    def draw(program: Program, rng: SampleRng) -> None:
        program.crop(*random_windows(program.shapes, step.scale, step.ratio, rng))
        program.resize(np.array(step.size), radii[rng.below(len(radii), 1)[:, 0]])

    return geometric_op(step, state, draw, fixes_shape=True)


def _random_erasing(step: Any, state: ImageState) -> Op | None:
    if not state.dtype.is_floating_point or state.targets is not Targets.NONE:
        return None

    def draw(program: Program, rng: SampleRng) -> None:
        counts = step.min_count + rng.below(step.max_count - step.min_count + 1, 1)
        counts *= rng.uniform(1) < step.probability
        scale, ratio = (step.min_area, step.max_area), tuple(map(math.exp, step.log_aspect_ratio))
        for number in range(step.max_count):
            fill = None if step.per_pixel else rng.normal(3) if step.rand_color else np.zeros(1)
            erase(program, rng, (counts > number) / np.maximum(counts, 1), scale, ratio, fill)

    return Op(replace(state, is_unit_range=False), draw)


OPS: dict[str, OpMaker] = {
    _AUGMENT_OP: _augment_op,
    "timm.data.auto_augment.RandAugment": _rand_augment,
    "timm.data.auto_augment.AutoAugment": _auto_augment,
    "timm.data.random_erasing.RandomErasing": _random_erasing,
    "timm.data.transforms.RandomResizedCropAndInterpolation": _random_resized_crop,
    "timm.data.transforms.MaybeToTensor": lambda step, state: (
        conversion.to_tensor(step, state) if state.is_pil else Op(state)
    ),
    "timm.data.transforms.MaybePILToTensor": conversion.pil_to_tensor,
}
