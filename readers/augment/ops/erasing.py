"""Random erasing."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from readers.augment.edits import ERASE, FILL, KIND, NOISE_LENGTH, PARAMETERS, ROW_LENGTH
from readers.augment.ops.op import ImageState, Op, OpMaker
from readers.augment.program import Program
from readers.augment.rng import SampleRng
from readers.compiled.jit import kernel
from readers.format.index import Array
from readers.transforms import is_v1

_ATTEMPTS = 10


def erase(program: Program, rng: SampleRng, shares: Array, scale: Any, ratio: Any, fill: Array | None) -> None:
    """Erases one rectangle, with noise if `fill` is None. `shares` ([B, 1]) multiplies its area, and 0 means none."""
    uniform = rng.uniform(2 * _ATTEMPTS + 4)
    table = _rectangles(program.shapes, shares, uniform, fill is None, *map(float, (*scale, *ratio)))
    if fill is not None:
        table[:, 0, FILL:] = fill
    program.add_edits(table)


@kernel
def _rectangles(
    shapes: Array,
    shares: Array,
    uniform: Array,
    noisy: bool,
    least: float,
    most: float,
    flattest: float,
    tallest: float,
) -> Array:
    table = np.zeros((len(shapes), 1, ROW_LENGTH))
    for i in range(len(shapes)):
        height, width, edit = shapes[i, 0], shapes[i, 1], table[i, 0]
        for attempt in range(_ATTEMPTS if shares[i, 0] else 0):
            area = shares[i, 0] * height * width * (least + (most - least) * uniform[i, attempt])
            ratio = flattest * math.exp(math.log(tallest / flattest) * uniform[i, _ATTEMPTS + attempt])
            rows, columns = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if rows < height and columns < width:
                top, left = int(uniform[i, -4] * (height - rows + 1)), int(uniform[i, -3] * (width - columns + 1))
                start, step = int(uniform[i, -2] * NOISE_LENGTH), int(uniform[i, -1] * NOISE_LENGTH) | 1
                edit[KIND] = ERASE
                for column, value in enumerate((top, left, rows, columns, start, step if noisy else 0)):
                    edit[PARAMETERS + column] = value
                break
    return table


def _random_erasing(step: Any, state: ImageState) -> Op | None:
    if state.is_pil and is_v1(step):
        return None
    if step.value is None or isinstance(step.value, str):
        fill = None
        if not state.dtype.is_floating_point:  # where the noise wraps around
            return None
    else:
        fill = np.ravel(step.value) * state.value_scale
        if len(fill) not in (1, state.channels):
            return None
        if state.dtype == torch.uint8:
            fill = np.trunc(fill) % 256

    def draw(program: Program, rng: SampleRng) -> None:
        erase(program, rng, (rng.uniform(1) < step.p).astype(float), step.scale, step.ratio, fill)

    return Op(replace(state, is_unit_range=False) if fill is None or not state.holds(fill) else state, draw)


OPS: dict[type, OpMaker] = dict.fromkeys((v1.RandomErasing, v2.RandomErasing), _random_erasing)
