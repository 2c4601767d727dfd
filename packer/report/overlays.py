"""Draws a sample's mask and boxes over its thumbnail."""

import colorsys

import numpy as np
from PIL import Image, ImageDraw

from readers.format.pack import Pack

_MASK_OPACITY = 0.55
_GOLDEN_TURN = 0.381966


def class_colour(class_id: int) -> tuple[int, ...]:
    """Neighbouring ids get hues that are far apart."""
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb((class_id - 1) * _GOLDEN_TURN % 1, 0.9, 0.85))


def overlaid(image: Image.Image, pack: Pack, sample: int) -> Image.Image:
    """Class 0 and the ignore index stay clear."""
    header, (height, width) = pack.header, pack.geometry(sample).canvas
    if header.has_masks:
        ids = Image.fromarray(pack.mask(sample).astype(np.int32)).resize(image.size, Image.Resampling.NEAREST)
        present, places = np.unique(np.asarray(ids), return_inverse=True)
        clear = (0, header.recipe.ignore_index)
        table = np.array([(*class_colour(i), 0 if i in clear else 255 * _MASK_OPACITY) for i in present.tolist()], "u1")
        paint = Image.fromarray(table[places.reshape(image.height, image.width)])
        image = Image.alpha_composite(image.convert("RGBA"), paint).convert("RGB")
    if (number := header.field_of_kind("boxes")) is not None:
        image, boxes = image.convert("RGB"), pack.ragged(f"field{number}")[sample]
        corners = boxes["corners"] * np.tile([image.width / width, image.height / height], 2)
        for box, label in zip(corners.tolist(), boxes["label"].tolist(), strict=True):
            ImageDraw.Draw(image).rectangle(box, outline=class_colour(label), width=2)
    return image
