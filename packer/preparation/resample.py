"""Antialiased resizing with Pillow's filters, done by a SIMD library where it has a wheel."""

import threading

import numpy as np
from PIL import Image

from readers.format.geometry import Box
from readers.format.index import Array
from readers.format.pillow import as_pillow
from readers.format.recipe import FILTERS

try:
    import cykooz_resizer as simd
except ModuleNotFoundError:  # Linux on Arm
    simd = None

_SIMD_FILTERS = {"bilinear": "bilinear", "bicubic": "catmull_rom", "lanczos": "lanczos3"}


class Resampler(threading.local):
    """Keeps its scratch memory between calls, separately for each thread."""

    def __init__(self, filter: str) -> None:
        self._filter = Image.Resampling[filter.upper()]
        self._radius = FILTERS[filter]
        self._shape: tuple[object, ...] = ()
        if simd:
            self._resizer = simd.Resizer()
            self._options = simd.ResizeOptions(simd.ResizeAlg.convolution(simd.FilterType[_SIMD_FILTERS[filter]]))
            self._box: Box | None = None

    def __call__(self, pixels: Array, box: Box, height: int, width: int) -> Array:
        """Returns the part `box` of uint8 or uint16 [H, W, C] `pixels` at a new size, read-only."""
        channels = pixels.shape[2]
        if not simd:
            image = as_pillow(pixels).resize((width, height), self._filter, box)
            return np.asarray(image).reshape(height, width, channels)
        kind = (
            simd.PixelType.U8x3 if channels == 3 else simd.PixelType.U8 if pixels.itemsize == 1 else simd.PixelType.U16
        )
        if pixels.size > 1 << 16:
            pixels, box = self._within_reach(pixels, box, height, width)
        if box != self._box:
            left, top, right, bottom = self._box = box
            self._options.crop_box = simd.CropBox(left, top, right - left, bottom - top)
        if (width, height, kind) != self._shape:
            self._shape, self._resized = (width, height, kind), simd.ImageData(width, height, kind)
        source = simd.ImageData(pixels.shape[1], pixels.shape[0], kind, pixels.tobytes())
        self._resizer.resize(source, self._resized, self._options)
        return np.ndarray((height, width, channels), pixels.dtype, self._resized.get_buffer())

    def _within_reach(self, pixels: Array, box: Box, height: int, width: int) -> tuple[Array, Box]:
        """Leaves out the pixels that the filter never reads, since the library copies its input."""
        left, top, right, bottom = box
        reach = self._radius * max(1, (right - left) / width, (bottom - top) / height) + 2
        x, y = max(0, int(left - reach)), max(0, int(top - reach))
        return pixels[y : int(bottom + reach), x : int(right + reach)], (left - x, top - y, right - x, bottom - y)
