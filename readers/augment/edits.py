"""Edits are the primitives that keep an image's shape and dtype: colour, filters, warps and erasing.

An edit is a row of numbers: its kind, its parameters, and a fill colour. Each sample has its own list of them.
Parameters and fills are on the pixels' own scale, and results are clamped to it.
"""

import math
from functools import cache

import numpy as np

from readers.compiled.jit import kernel
from readers.format.index import Array

KIND, PARAMETERS, FILL, ROW_LENGTH = 0, 1, 9, 12  # a row's columns

NONE = 0
BRIGHTNESS = 1  # factor
CONTRAST = 2  # factor
AUTOCONTRAST = 3
EQUALIZE = 4
POSTERIZE = 5  # the bits to keep
SOLARIZE = 6  # the least value to invert
SOLARIZE_ADD = 7  # what to add to the values below mid-grey
SATURATION = 8  # factor
HUE = 9  # shift, in turns
PILLOW_HUE = 10  # the same, through Pillow's 8-bit HSV
PERMUTE = 11  # the source of each of the three channels
SHARPNESS = 12  # factor
GAUSSIAN_BLUR = 13  # sigma, and the greatest radius in rows and in columns; edges are reflected
BOX_BLUR = 14  # sigma, and whether it blurs down and across; edges are repeated
# A warp has a 3 x 3 matrix, less its last entry of 1. That takes (x, y, 1) in the result to a point in the source.
# A pixel's centre is at +0.5, and a point outside the source gets the fill.
WARP_NEAREST, WARP_BILINEAR, WARP_BICUBIC = 15, 16, 17
ERASE = 18  # top, left, height, width; then a start and a step in `noise`, or a step of 0 for the fill

NEED_COLOUR = (SATURATION, HUE, PILLOW_HUE, PERMUTE)
WARPS = {"nearest": WARP_NEAREST, "bilinear": WARP_BILINEAR, "bicubic": WARP_BICUBIC}

RED_SHARE, GREEN_SHARE, BLUE_SHARE = 0.2989, 0.587, 0.114  # of grey
NOISE_LENGTH = 1 << 18

_REACH_IN_SIGMAS = 3.5  # Beyond this, all taps together weigh about a tenth of a level.


@cache
def noise() -> Array:
    """Returns fixed draws from the standard normal distribution, so that every device erases with the same values."""
    return np.random.RandomState(0).standard_normal(NOISE_LENGTH).astype(np.float32)


@kernel
def blur_weights(edit: Array, axis: int) -> Array:
    """Returns a blur's float32 weights along one axis, from the centre outwards."""
    sigma = edit[PARAMETERS]
    if not edit[PARAMETERS + 1 + axis]:
        weights = np.ones(1, np.float32)
    elif edit[KIND] == GAUSSIAN_BLUR:
        weights = np.empty(min(int(edit[PARAMETERS + 1 + axis]), math.ceil(_REACH_IN_SIGMAS * sigma)) + 1, np.float32)
        for tap in range(len(weights)):
            weights[tap] = math.exp(-0.5 * (tap / sigma) ** 2)
    else:  # a box, whose outermost taps make up the variance
        variance = sigma * sigma
        radius = int((math.sqrt(12 * variance + 1) - 1) / 2)
        weights = np.empty(radius + 2, np.float32)
        weights[:] = 1
        weights[-1] = (2 * radius + 1) * (radius * (radius + 1) - 3 * variance) / (6 * (variance - (radius + 1) ** 2))
    total = -weights[0]
    for weight in weights:
        total += 2 * weight
    for tap in range(len(weights)):
        weights[tap] /= total
    return weights
