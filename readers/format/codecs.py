"""Pixels to record bytes and back. Pixels are [H, W, C] arrays."""

from functools import lru_cache

import numpy as np
import simplejpeg

from readers.format.index import Array
from readers.format.recipe import Recipe, Statistics


def encode(pixels: Array, recipe: Recipe, statistics: Statistics | None) -> bytes:
    """`statistics` are needed by float16 alone."""
    if recipe.codec == "jpeg":
        colours = ("RGB", recipe.chroma) if recipe.channels == 3 else ("GRAY", "Gray")
        return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), recipe.quality, *colours)
    if recipe.codec == "float16":
        starts = np.tile(np.arange(recipe.channels, dtype=np.uint16) * 256, pixels.shape[1])
        return _normalized_levels(statistics).take(pixels.reshape(len(pixels), -1) + starts, mode="wrap").tobytes()
    return pixels.tobytes()


def decode(data: Array, height: int, width: int, recipe: Recipe) -> Array:
    """Raises ValueError unless `data` holds an image of that shape. The result may be a view of `data`."""
    if recipe.codec != "jpeg":
        return data.view(recipe.stored_dtype).reshape(height, width, recipe.channels)
    pixels = decode_jpeg(data, recipe.channels)
    if pixels.shape[:2] != (height, width):
        raise ValueError(f"the image is {pixels.shape[0]}x{pixels.shape[1]}, not {height}x{width}")
    return pixels


def decode_jpeg(data: Array | bytes, channels: int, room: Array | None = None, strict: bool = True) -> Array:
    """uint8 [H, W, C], in `room` if that is given."""
    return simplejpeg.decode_jpeg(data, "RGB" if channels == 3 else "GRAY", buffer=room, strict=strict)


def decode_reduced(data: Array | bytes, height: int, width: int, by: int, channels: int = 3) -> Array:
    """A JPEG of that shape at 1/`by` (1, 2, 4 or 8) of it, rounded up, which skips most of the arithmetic."""
    least = {"min_height": -(-height // by), "min_width": -(-width // by), "min_factor": by}
    return simplejpeg.decode_jpeg(data, "RGB" if channels == 3 else "GRAY", **least)


@lru_cache(maxsize=1)
def _normalized_levels(statistics: Statistics) -> Array:
    """Each channel's 256 values, one channel after another."""
    return ((np.arange(256)[:, None] / 255 - statistics.mean) / statistics.std).T.astype("<f2").ravel()
