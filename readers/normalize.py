"""The one multiply-add that is left of normalization, and the guards that keep it from running twice."""

from functools import lru_cache
from typing import Any

import torch
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor

from readers.format.recipe import Statistics
from readers.transforms import OwnStep

_FULL_SCALES = {torch.uint8: 255, torch.uint16: 65535}


@lru_cache(maxsize=64)
def coefficients(statistics: Statistics, full_scale: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the scale and the shift as float32 [C] tensors."""
    scale, shift = torch.tensor(statistics.scale_and_shift(full_scale), dtype=torch.float32, device="cpu")
    return scale, shift


class Normalizer(torch.nn.Module):
    """uint8 [..., C, H, W] on any device to normalized floats: float32, or the dtype the module was cast to."""

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(self, statistics: Statistics, full_scale: int) -> None:
        super().__init__()
        self._takes = torch.uint8 if full_scale == 255 else torch.uint16
        scale, shift = coefficients(statistics, full_scale)
        self.register_buffer("scale", scale.view(-1, 1, 1).clone())
        self.register_buffer("shift", shift.view(-1, 1, 1).clone())

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if images.dtype != self._takes:
            raise TypeError(
                f"The normalizer takes {self._takes}, but got {images.dtype}. "
                "Any floats are already scaled or normalized. "
                "Remove the normalizer, or what made the floats: normalize=True, ToTensor, ToDtype or a float16 pack."
            )
        if images.dim() < 3 or images.shape[-3] != self.scale.shape[0]:
            raise ValueError(f"The normalizer takes [..., {self.scale.shape[0]}, H, W], but got {list(images.shape)}.")
        scale, shift = (values.to(images.device, non_blocking=images.is_cuda) for values in (self.scale, self.shift))
        if images.is_cpu:  # where mixing types costs a second batch of fresh memory
            return images.float().mul_(scale).add_(shift).to(scale.dtype)
        return torch.addcmul(shift, images.float() if images.dtype == torch.uint16 else images, scale)


class PackNormalize(OwnStep):
    """The last step of a dataset with `normalize=True`."""

    __name__ = "normalize"

    def __init__(self, statistics: Statistics) -> None:
        self.statistics = statistics

    def __call__(self, image: Any) -> Any:
        return normalize_sample(image, self.statistics)


def normalize_sample(image: Any, statistics: Statistics) -> Any:
    """Returns a transform's result (an image, or a list or dict of views of it) as normalized float32."""
    if isinstance(image, dict):
        return {name: normalize_sample(view, statistics) for name, view in image.items()}
    if isinstance(image, list | tuple):
        return type(image)(normalize_sample(view, statistics) for view in image)
    if isinstance(image, Image.Image):
        image = pil_to_tensor(image)
    channels = len(statistics.mean)
    if not isinstance(image, torch.Tensor) or image.dim() < 3 or image.shape[-3] != channels:
        found = f"{type(image).__name__} {list(getattr(image, 'shape', ()))}"
        raise ValueError(
            f"normalize=True needs a [{channels}, H, W] tensor from the transform, but got {found}. "
            "If the transform changes the number of channels, end it with Normalize instead."
        )
    if image.dtype not in _FULL_SCALES and not image.is_floating_point():
        raise ValueError(f"normalize=True needs uint8 or 0..1 floats from the transform, but got {image.dtype}.")
    full_scale = _FULL_SCALES.get(image.dtype, 1)
    # Noise and erasing may leave 0..1 in places, but not in most.
    if full_scale == 1 and ((image < -0.1) | (image > 1.1)).float().mean() > 0.35:
        raise ValueError(
            f"normalize=True needs uint8 or 0..1 floats from the transform, but got {image.dtype} from "
            f"{image.min():.3g} to {image.max():.3g}. If the transform normalizes, remove normalize=True; "
            "if it casts, add scale=True."
        )
    scale, shift = coefficients(statistics, full_scale)
    return image.to(torch.float32, copy=True).mul_(scale.view(-1, 1, 1)).add_(shift.view(-1, 1, 1))
