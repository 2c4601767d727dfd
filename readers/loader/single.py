"""Operations on one sample at a time, for CPU threads. The heavy calls all release the GIL."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch

from readers.format.index import Array
from readers.format.resample import Resampler
from readers.loader import batched
from readers.loader.stages import Padding, Stage, Stages

_resampler = cache(Resampler)


def run_stages(pixels: Array, stages: Sequence[Stage], rows: Sequence[list[list[int]]], out: Array) -> None:
    """Fills the contiguous `out` from `pixels`, both [H, W, C]. `rows` is this sample's part of each stage's table."""
    mirror = 0
    for stage, ((y, x), (h, w), (full_h, full_w), (top, left), (height, width), flips) in zip(
        stages, rows, strict=True
    ):
        pixels = (pixels[:, ::-1] if mirror else pixels)[y : y + h, x : x + w]
        if stage.filter and (full_h, full_w) != (h, w):
            if pixels.dtype == np.uint8:
                box = left * w / full_w, top * h / full_h, (left + width) * w / full_w, (top + height) * h / full_h
                pixels, top, left = _resampler(stage.filter)(pixels, box, height, width), 0, 0
            else:
                pixels = _resize_floats(pixels, full_h, full_w, stage.filter)
        elif stage.padding:
            pixels, top, left = pad(pixels, top, left, height, width, stage.padding)
        pixels = pixels[top : top + height, left : left + width]
        pixels, mirror = pixels[::-1] if flips[0] else pixels, flips[1]
    out[...] = pixels
    if mirror:  # torch has a SIMD kernel for this, and numpy is ten times slower
        image = torch.from_numpy(out)
        image.copy_(image.flip(1))


def pad(pixels: Array, top: int, left: int, height: int, width: int, padding: Padding) -> tuple[Array, int, int]:
    """The padded pixels, and the crop's corner in them."""
    h, w, channels = pixels.shape
    (above, below), (before, after) = margins = [
        (max(0, -first), max(0, first + size - have)) for first, size, have in ((top, height, h), (left, width, w))
    ]
    if padding.mode == "constant":
        padded = np.empty((above + h + below, before + w + after, channels), pixels.dtype)
        padded[0] = padding.fill
        padded[1:] = padded[0].copy()
        padded[above : above + h, before : before + w] = pixels
    else:
        padded = np.pad(pixels, [*margins, (0, 0)], padding.mode)  # type: ignore[call-overload]
    return padded, top + above, left + before


def _resize_floats(pixels: Array, height: int, width: int, filter: str) -> Array:
    image = torch.from_numpy(pixels.astype(np.float32))[None]
    if filter == "lanczos":  # which older torch lacks
        stages = Stages(np.array([pixels.shape[:2]]))
        stages.resize(np.array([height, width]), filter)
        return batched.run_stages(batched.Pixels.of_batch(image), stages.passes)[0].half().numpy()
    image = torch.nn.functional.interpolate(image.permute(0, 3, 1, 2), (height, width), mode=filter, antialias=True)
    return image[0].permute(1, 2, 0).half().numpy()
