"""torchvision's rotations, affine warps and perspective warps."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from torchvision import transforms as v1
from torchvision.transforms import v2

from readers.augment.edits import WARPS
from readers.augment.ops.geometry import filter_name, geometric_op, padding_of
from readers.augment.ops.op import ImageState, Op, OpMaker, sometimes
from readers.augment.primitives import Padding
from readers.augment.program import Program
from readers.augment.rng import SampleRng
from readers.compiled.jit import inline, kernel
from readers.format.index import Array
from readers.transforms import is_v1

_ROUNDING = 1e-4  # of a pixel, which does not widen a canvas
_APART = 1e-6 * np.array([[1, 2], [3, 7], [11, 5], [4, 13]])  # keeps corners off one line, where there is no solution


def warp_settings(step: Any, state: ImageState) -> tuple[int, Padding] | None:
    """Returns the kind of edit and its fill, or None where torchvision refuses them."""
    name, padding = filter_name(step.interpolation), padding_of(step.fill, "constant", state)
    if name not in WARPS or (name == "bicubic" and not state.is_pil) or padding is None:
        return None
    return WARPS[name], padding


def _warp_op(
    step: Any, state: ImageState, matrices: Callable[[Any, Array, SampleRng], Array], p: float = 1
) -> Op | None:
    settings = warp_settings(step, state)
    if settings is None:
        return None

    def draw(program: Program, rng: SampleRng) -> None:
        program.warp(settings[0], matrices(step, program.shapes, rng), settings[1])

    return geometric_op(step, state, sometimes(p, draw))


def _centres(step: Any, shapes: Array) -> Array:
    return shapes[:, ::-1] / 2 if step.center is None else np.full(shapes.shape, step.center, float)


def _rotation(step: Any, state: ImageState) -> Op | None:
    if not step.expand:
        return _warp_op(
            step, state, lambda step, shapes, rng: _rotations(rng.between(*step.degrees), _centres(step, shapes))
        )
    settings = warp_settings(step, state)
    if settings is None or step.center is not None:
        return None

    def draw(program: Program, rng: SampleRng) -> None:
        shapes, degrees = program.shapes, rng.between(*step.degrees)
        reach = (
            shapes * np.abs(np.cos(np.radians(degrees))) + shapes[:, ::-1] * np.abs(np.sin(np.radians(degrees)))
        ) / 2
        size = (np.ceil(shapes / 2 + reach - _ROUNDING) - np.floor(shapes / 2 - reach + _ROUNDING)).astype(np.int64)
        if state.is_pil or not is_v1(step):  # which turn by right angles exactly
            size = np.where(degrees % 90 == 0, np.rint(2 * reach).astype(np.int64), size)
        program.crop(shapes * 0, np.maximum(shapes, size), settings[1])
        program.warp(
            settings[0], _rotations(degrees, _centres(step, shapes), (size - shapes)[:, ::-1] / 2), settings[1]
        )
        program.crop(shapes * 0, size)

    return geometric_op(step, state, draw, fixes_shape=False)


def _rotations(degrees: Array, centres: Array, shifts: Array | None = None) -> Array:
    none = np.zeros_like(centres)
    return _affine_matrices(-degrees, np.ones_like(degrees), none, none if shifts is None else shifts, centres)


def _affines(step: Any, shapes: Array, rng: SampleRng) -> Array:
    degrees, scales = rng.between(*step.degrees), rng.between(*(step.scale or (1, 1)))
    shifts = np.rint(rng.between(-1, 1, 2) * (step.translate or 0) * shapes[:, ::-1])
    least_x, most_x, least_y, most_y = [*(step.shear or ()), 0, 0, 0, 0][:4]
    shears = rng.between(np.array([least_x, least_y]), np.array([most_x, most_y]), 2)
    return _affine_matrices(degrees, scales, shears, shifts, _centres(step, shapes))


@kernel
def _affine_matrices(degrees: Array, scales: Array, shears: Array, shifts: Array, centres: Array) -> Array:
    """The first two are [B, 1], and the others [B, 2], as x and y."""
    matrices = np.zeros((len(degrees), 8))
    for i in range(len(degrees)):
        set_affine(
            matrices[i], degrees[i, 0], scales[i, 0], (shears[i, 0], shears[i, 1]), (centres[i, 0], centres[i, 1])
        )
        matrices[i, 2] -= matrices[i, 0] * shifts[i, 0] + matrices[i, 1] * shifts[i, 1]
        matrices[i, 5] -= matrices[i, 3] * shifts[i, 0] + matrices[i, 4] * shifts[i, 1]
    return matrices


@inline
def set_affine(
    matrix: Array, degrees: float, scale: float, shear: tuple[float, float], centre: tuple[float, float]
) -> None:
    """Writes the matrix that undoes a shear, then a clockwise rotation and a scaling, all about the centre."""
    cos, sin = math.cos(math.radians(degrees)) / scale, math.sin(math.radians(degrees)) / scale
    slope_x, slope_y = math.tan(math.radians(shear[0])), math.tan(math.radians(shear[1]))
    matrix[3], matrix[4] = slope_y * cos - sin, slope_y * sin + cos
    matrix[0], matrix[1] = cos + slope_x * matrix[3], sin + slope_x * matrix[4]
    matrix[2] = centre[0] - matrix[0] * centre[0] - matrix[1] * centre[1]
    matrix[5] = centre[1] - matrix[3] * centre[0] - matrix[4] * centre[1]


def _perspectives(step: Any, shapes: Array, rng: SampleRng) -> Array:
    """Moves each corner inwards, and solves for the matrix that takes it back."""
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    reach = (step.distortion_scale * (shapes[:, ::-1] // 2)).astype(np.int64)
    starts = corners * (shapes[:, None, ::-1] - 1)
    ends = starts + (1 - 2 * corners) * rng.up_to(np.tile(reach, 4)).reshape(-1, 4, 2)
    ends = ends + _APART
    equations = np.zeros((len(shapes), 4, 2, 8))
    equations[..., 0, :2] = equations[..., 1, 3:5] = ends
    equations[..., 0, 2] = equations[..., 1, 5] = 1
    equations[..., 6:] = -starts[..., None] * ends[..., None, :]
    return np.linalg.solve(equations.reshape(-1, 8, 8) + 1e-12 * np.eye(8), starts.reshape(-1, 8, 1))[..., 0]


OPS: dict[type, OpMaker] = {
    **dict.fromkeys((v1.RandomRotation, v2.RandomRotation), _rotation),
    **dict.fromkeys((v1.RandomAffine, v2.RandomAffine), lambda step, state: _warp_op(step, state, _affines)),
    **dict.fromkeys(
        (v1.RandomPerspective, v2.RandomPerspective), lambda step, state: _warp_op(step, state, _perspectives, step.p)
    ),
}
