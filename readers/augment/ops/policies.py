"""torchvision's RandAugment, TrivialAugmentWide and AutoAugment. Their magnitudes are read from the transform."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from readers.augment import edits
from readers.augment.edits import FILL, KIND, PARAMETERS, ROW_LENGTH
from readers.augment.ops.colour import colour_op
from readers.augment.ops.op import ImageState, Op, OpMaker, Targets
from readers.augment.ops.warps import set_affine, warp_settings
from readers.augment.program import Program
from readers.augment.rng import SampleRng
from readers.compiled.jit import kernel
from readers.format.index import Array
from readers.transforms import is_v1

# An action is a kind of edit with one parameter, or one of these warps. They take a slope, pixels or degrees.
SHEAR_X, SHEAR_Y, TRANSLATE_X, TRANSLATE_Y, ROTATE = range(-5, 0)

_AUTO_AUGMENT_BINS = 10
_ENHANCEMENTS = {
    "Brightness": edits.BRIGHTNESS,
    "Color": edits.SATURATION,
    "Contrast": edits.CONTRAST,
    "Sharpness": edits.SHARPNESS,
}
ACTIONS = _ENHANCEMENTS | {
    "Identity": edits.NONE,
    "ShearX": SHEAR_X,
    "ShearY": SHEAR_Y,
    "TranslateX": TRANSLATE_X,
    "TranslateY": TRANSLATE_Y,
    "Rotate": ROTATE,
    "Posterize": edits.POSTERIZE,
    "Solarize": edits.SOLARIZE,
    "Invert": edits.SOLARIZE,
    "AutoContrast": edits.AUTOCONTRAST,
    "Equalize": edits.EQUALIZE,
}

# Returns each of a sample's choices, as a position among the names or -1 for none, and its magnitude's bin
Choose = Callable[[SampleRng], tuple[Array, Array | int]]


@kernel
def edits_of_actions(actions: Array, amounts: Array, warps: Array, shapes: Array) -> Array:
    """The first three are [B, n], and `warps` has the kind of edit for each warp. Returns a table without fills."""
    table = np.zeros((*actions.shape, ROW_LENGTH))
    for i, slot in np.ndindex(*actions.shape):
        action, amount, edit = actions[i, slot], float(amounts[i, slot]), table[i, slot]
        if action >= 0:
            edit[KIND], edit[PARAMETERS] = action, amount
            continue
        edit[KIND], matrix = warps[i, slot], edit[PARAMETERS:FILL]
        if action == ROTATE:
            set_affine(matrix, -amount, 1.0, (0.0, 0.0), (shapes[i, 1] / 2, shapes[i, 0] / 2))
        elif action in (SHEAR_X, SHEAR_Y):
            shear = math.degrees(math.atan(amount))
            set_affine(matrix, 0.0, 1.0, (shear, 0.0) if action == SHEAR_X else (0.0, shear), (0.0, 0.0))
        else:
            matrix[0] = matrix[4] = 1
            matrix[2 if action == TRANSLATE_X else 5] = -amount
    return table


def _space(step: Any, bins: int, side: int, white: float) -> dict[str, Array]:
    """Returns [bins, 2] for each name: its amounts with either sign, in an image with that side."""
    if not is_v1(step):
        space = {name: (of(bins, side, side), signed) for name, (of, signed) in step._AUGMENTATION_SPACE.items()}
    elif type(step) is v1.TrivialAugmentWide:
        space = step._augmentation_space(bins)
    else:
        space = step._augmentation_space(bins, (side, side))
    amounts = {}
    for name, (magnitudes, signed) in space.items():
        values = np.full((bins, 2), 0.0) + (0 if magnitudes is None else np.reshape(magnitudes.tolist(), (-1, 1)))
        if signed:
            values[:, 1] *= -1
        if name in _ENHANCEMENTS:
            values += 1
        elif name == "Solarize" and not is_v1(step):
            values *= white
        elif name == "Invert":
            values[:] = np.finfo(np.float32).min
        amounts[name] = values
    return amounts


def _policy(step: Any, state: ImageState, bins: int, chooser: Callable[[list[str]], Choose]) -> Op | None:
    settings = warp_settings(step, state)
    # torchvision refuses masks and boxes, and its v1 refuses floats.
    if settings is None or state.targets is not Targets.NONE or (is_v1(step) and state.dtype != torch.uint8):
        return None
    warp, padding = settings
    with torch.device("cpu"):
        space, unit_space = (_space(step, bins, side, state.white) for side in (0, 1))
    if space.keys() - ACTIONS.keys():
        return None
    actions, choose = np.array([*(ACTIONS[name] for name in space), edits.NONE]), chooser(list(space))
    fixed = np.array(list(space.values()))
    per_pixel = np.array(list(unit_space.values())) - fixed  # which translations have
    translates = np.isin(actions, (TRANSLATE_X, TRANSLATE_Y))

    def draw(program: Program, rng: SampleRng) -> None:
        names, chosen_bins = choose(rng)
        chosen, shapes = (names, chosen_bins, rng.below(2, names.shape[1])), program.shapes
        sides = np.where(actions[names] == TRANSLATE_Y, shapes[:, :1], shapes[:, 1:])
        amounts = np.where(translates[names], np.trunc(fixed[chosen] + per_pixel[chosen] * sides), fixed[chosen])
        table = edits_of_actions(actions[names], amounts, np.full(names.shape, warp), shapes)
        table[..., FILL:] = padding.fill
        program.add_edits(table)

    return colour_op(step, state, draw)


def _rand_augment(step: Any, state: ImageState) -> Op | None:
    if step.magnitude not in range(step.num_magnitude_bins):
        return None

    def chooser(names: list[str]) -> Choose:
        return lambda rng: (rng.below(len(names), step.num_ops), int(step.magnitude))

    return _policy(step, state, step.num_magnitude_bins, chooser)


def _trivial_augment(step: Any, state: ImageState) -> Op | None:
    def chooser(names: list[str]) -> Choose:
        return lambda rng: (rng.below(len(names), 1), rng.below(step.num_magnitude_bins, 1))

    return _policy(step, state, step.num_magnitude_bins, chooser)


def _auto_augment(step: Any, state: ImageState) -> Op | None:
    policies = step.policies if is_v1(step) else step._policies
    if len(set(map(len, policies))) != 1:
        return None

    def chooser(names: list[str]) -> Choose:
        rows = [[(names.index(name), p, bin or 0) for name, p, bin in policy] for policy in policies]
        positions, probabilities, bins = np.array(rows).transpose(2, 0, 1)

        def choose(rng: SampleRng) -> tuple[Array, Array]:
            chosen = rng.below(len(policies), 1)[:, 0]
            applies = rng.uniform(positions.shape[1]) < probabilities[chosen]
            return np.where(applies, positions[chosen], -1).astype(np.int64), bins[chosen].astype(np.int64)

        return choose

    return _policy(step, state, _AUTO_AUGMENT_BINS, chooser)


OPS: dict[type, OpMaker] = {
    **dict.fromkeys((v1.RandAugment, v2.RandAugment), _rand_augment),
    **dict.fromkeys((v1.TrivialAugmentWide, v2.TrivialAugmentWide), _trivial_augment),
    **dict.fromkeys((v1.AutoAugment, v2.AutoAugment), _auto_augment),
}
