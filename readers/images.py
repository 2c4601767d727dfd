"""One image as a PIL image or as an array."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.functional import to_pil_image

from readers.format.index import Array


def as_pil(image: Any) -> Image.Image:
    """Takes a uint8 [C, H, W] tensor, or a PIL image."""
    return image if isinstance(image, Image.Image) else to_pil_image(image)


def as_array(image: Any) -> Array:
    """Takes a [C, H, W] tensor, a PIL image or an array. Returns [H, W, C], which may share its memory."""
    if isinstance(image, torch.Tensor):
        return image.numpy().transpose(1, 2, 0)
    return np.atleast_3d(np.array(image) if isinstance(image, Image.Image) else image)
