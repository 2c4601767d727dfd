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

RADII = {"bilinear": 1, "bicubic": 2, "lanczos": 3}
_SIMD_FILTERS = {"bilinear": "bilinear", "bicubic": "catmull_rom", "lanczos": "lanczos3"}


class Resampler(threading.local):
    """Keeps its scratch memory between calls, separately for each thread."""

    def __init__(self, filter: str) -> None:
        self._filter = Image.Resampling[filter.upper()]
        self._radius = RADII[filter]
        self._size = (0, 0)
        if simd:
            self._resizer = simd.Resizer()
            self._options = simd.ResizeOptions(simd.ResizeAlg.convolution(simd.FilterType[_SIMD_FILTERS[filter]]))
            self._box: Box | None = None

    def __call__(self, pixels: Array, box: Box, height: int, width: int) -> Array:
        """The part `box` of uint8 [H, W, 3] `pixels` at a new size, read-only."""
        if not simd:
            return np.asarray(Image.fromarray(pixels).resize((width, height), self._filter, box))
        if pixels.size > 1 << 16:
            pixels, box = self._within_reach(pixels, box, height, width)
        if box != self._box:
            left, top, right, bottom = self._box = box
            self._options.crop_box = simd.CropBox(left, top, right - left, bottom - top)
        if (width, height) != self._size:
            self._size, self._resized = (width, height), simd.ImageData(width, height, simd.PixelType.U8x3)
        source = simd.ImageData(pixels.shape[1], pixels.shape[0], simd.PixelType.U8x3, pixels.tobytes())
        self._resizer.resize(source, self._resized, self._options)
        return np.ndarray((height, width, 3), np.uint8, self._resized.get_buffer())

    def _within_reach(self, pixels: Array, box: Box, height: int, width: int) -> tuple[Array, Box]:
        """The library copies its input, so leave out what the filter never reads."""
        left, top, right, bottom = box
        reach = self._radius * max(1, (right - left) / width, (bottom - top) / height) + 2
        x, y = max(0, int(left - reach)), max(0, int(top - reach))
        return pixels[y : int(bottom + reach), x : int(right + reach)], (left - x, top - y, right - x, bottom - y)
