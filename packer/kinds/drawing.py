"""What the kinds of label share in drawing over a thumbnail, and in writing an image."""

import colorsys
import io
from collections.abc import Callable

import numpy as np
from PIL import Image

from readers.format.index import Array
from readers.format.pillow import as_pillow

_OPACITY = 0.55
_GOLDEN_TURN = 0.381966


def class_colour(class_id: int) -> tuple[int, ...]:
    """Neighbouring ids get hues that are far apart."""
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb((class_id - 1) * _GOLDEN_TURN % 1, 0.9, 0.85))


def painted(image: Image.Image, ids: Array, colour_of: Callable[[int], tuple[int, ...] | None]) -> Image.Image:
    """Lays [H, W] ids of any size over the image. Those without a colour stay clear."""
    small = Image.fromarray(ids.astype(np.int32)).resize(image.size, Image.Resampling.NEAREST)
    present, places = np.unique(np.asarray(small), return_inverse=True)
    colours = [(*colour, 255 * _OPACITY) if (colour := colour_of(i)) else (0, 0, 0, 0) for i in present.tolist()]
    paint = Image.fromarray(np.array(colours, "u1")[places.reshape(image.height, image.width)])
    return Image.alpha_composite(image.convert("RGBA"), paint).convert("RGB")


def png_of(pixels: Array) -> bytes:
    stream = io.BytesIO()
    as_pillow(pixels).save(stream, "PNG", compress_level=1)
    return stream.getvalue()
