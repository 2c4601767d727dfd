"""Makes a second image follow the first one's moves, in proportion to its own size."""

from collections.abc import Sequence

import numpy as np
import torch

from readers.augment.execute import CallingThread, run_on_cpu
from readers.augment.inputs import Inputs
from readers.augment.primitives import ZERO_PADDING, Layout, Padding
from readers.augment.program import Program
from readers.augment.spatial import Crop, Flip, Move, Rescale, Resize, Warp, transform_mask
from readers.format.index import Array


def transform_pair(
    moves: Sequence[Move], pixels: Array, i: int, image_shape: Array, *, is_picture: bool
) -> torch.Tensor:
    """Takes the [h, w, C] pair of the batch's sample `i`, whose image was `image_shape`. Returns [C, h, w]."""
    program = Program(Layout(np.array([pixels.shape[:2]]), torch.uint8, pixels.shape[2]))
    scale = pixels.shape[:2] / image_shape
    for move in moves:
        if is_picture or not isinstance(move, Rescale):
            _add(program, move, i, scale)
    if not is_picture:  # which takes nearest neighbours, as a mask does, so that no value is blended with another
        moves = [move._replace(is_exact=True) if isinstance(move, Resize) else move for move in program.moves]
        planes = [transform_mask(moves, plane, 0) for plane in pixels.transpose(2, 0, 1)]
        return torch.from_numpy(np.array(planes, np.float32))
    if not program.passes:
        return torch.from_numpy(pixels.transpose(2, 0, 1))
    [images] = run_on_cpu([program], Inputs.of_pixels([pixels]), CallingThread())
    return images.image(0)


def _add(program: Program, move: Move, i: int, scale: Array) -> None:
    """Sizes go by the first `scale`, so that samples whose images have one size have pairs of one size too."""

    def size_for(size: Array) -> Array:
        return np.maximum(1, np.rint(size * scale)).astype(np.int64)

    if isinstance(move, Crop):
        shape, size = program.shapes[0], size_for(move.size[i])
        corner = np.rint(move.corner[i] * shape / move.shapes[i]).astype(np.int64)
        corner = np.where(move.corner[i] + move.size[i] <= move.shapes[i], np.minimum(corner, shape - size), corner)
        program.crop(corner, size, Padding(move.padding.mode))
    elif isinstance(move, Resize):
        program.resize(size_for(move.size[i]), int(move.radii[i]))
    elif isinstance(move, Flip):
        program.flip(move.chosen[i : i + 1])
    elif isinstance(move, Warp):
        program.warp(move.kind, scaled_matrix(move.matrices[i], program.shapes[0] / move.shapes[i])[None], ZERO_PADDING)
    elif isinstance(move, Rescale):
        scales, shifts = (tuple(np.resize(values, program.layout.channels).tolist()) for values in move[:2])
        program.scale_shift(scales, shifts, move.dtype)


def scaled_matrix(matrix: Array, scale: Array) -> Array:
    """Returns a warp's eight coefficients for an image whose height and width are `scale` times as large."""
    y, x = scale
    return matrix * np.array([1, x / y, x, y / x, 1, y, 1 / x, 1 / y])
