"""Antialiased resizing with Pillow's filters, done by a SIMD library where it has a wheel."""

import threading

import numpy as np
from PIL import Image

from readers.format.index import Array

try:
    import cykooz_resizer as simd
except ModuleNotFoundError:  # Linux on Arm
    simd = None

# left, top, right, bottom in source pixels; fractions count
Box = tuple[float, float, float, float]

_SIMD_FILTERS = {"bilinear": "bilinear", "bicubic": "catmull_rom", "lanczos": "lanczos3"}


class Resampler(threading.local):
    """Keeps its scratch memory between calls, separately for each thread."""

    def __init__(self, filter: str) -> None:
        self._filter = Image.Resampling[filter.upper()]
        if simd:
            self._resizer = simd.Resizer()
            self._options = simd.ResizeOptions(simd.ResizeAlg.convolution(simd.FilterType[_SIMD_FILTERS[filter]]))

    def __call__(self, pixels: Array, box: Box, height: int, width: int) -> Array:
        """The part `box` of uint8 [H, W, 3] `pixels` at a new size, read-only."""
        if not simd:
            return np.asarray(Image.fromarray(pixels).resize((width, height), self._filter, box))
        left, top, right, bottom = box
        self._options.crop_box = simd.CropBox(left, top, right - left, bottom - top)
        source = simd.ImageData(pixels.shape[1], pixels.shape[0], simd.PixelType.U8x3, pixels.tobytes())
        resized = simd.ImageData(width, height, simd.PixelType.U8x3)
        self._resizer.resize(source, resized, self._options)
        return np.frombuffer(resized.get_buffer(), np.uint8).reshape(height, width, 3)
