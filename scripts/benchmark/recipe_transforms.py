"""The training recipes, as their users write them."""

from collections.abc import Callable

import torch
from timm.data import create_transform
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from readers import Views

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _normalized() -> list:
    return [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]


def _train(*steps: object, size: int = 224, scale: tuple = (0.08, 1), erasing: float = 0) -> v2.Compose:
    last = [v2.RandomErasing(erasing)] if erasing else []
    return v2.Compose([v2.RandomResizedCrop(size, scale), v2.RandomHorizontalFlip(), *steps, *_normalized(), *last])


def view(size: int, scale: tuple, jitter: tuple, blur: float, solarize: float) -> v2.Compose:
    steps = [v2.RandomApply([v2.ColorJitter(*jitter)], 0.8), v2.RandomGrayscale(0.2)]
    steps.append(v2.RandomApply([v2.GaussianBlur(size // 10 | 1)], blur))
    if solarize:
        steps.append(v2.RandomSolarize(128, solarize))
    return _train(*steps, size=size, scale=scale)


_DINO_JITTER = (0.4, 0.4, 0.2, 0.1)
# recipe: the arguments of `view` for each of its views
VIEWS = {
    "SimCLR": [(224, (0.08, 1), (0.8, 0.8, 0.8, 0.2), 0.5, 0)] * 2,
    "DINO": [
        (224, (0.4, 1), _DINO_JITTER, 1, 0),
        (224, (0.4, 1), _DINO_JITTER, 0.1, 0.2),
        *[(96, (0.05, 0.4), _DINO_JITTER, 0.5, 0)] * 8,
    ],
}


def _detection() -> v2.Compose:
    """torchvision's reference recipe for SSD."""
    zoom_out = v2.RandomZoomOut({tv_tensors.Image: (123, 117, 104), "others": 0})
    moves = [v2.RandomPhotometricDistort(), zoom_out, v2.RandomIoUCrop(), v2.RandomHorizontalFlip()]
    ending = [v2.ConvertBoundingBoxFormat("XYXY"), v2.SanitizeBoundingBoxes(), v2.ToPureTensor()]
    return v2.Compose([*moves, v2.ToDtype(torch.float32, scale=True), *ending])


def _segmentation() -> v2.Compose:
    """torchvision's reference recipe."""
    crop = v2.RandomCrop(480, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 0})
    cast = v2.ToDtype({tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}, scale=True)
    moves = [v2.RandomResize(260, 1040), v2.RandomHorizontalFlip(), crop]
    return v2.Compose([*moves, cast, v2.Normalize(MEAN, STD), v2.ToPureTensor()])


RECIPES: dict[str, Callable[[], object]] = {
    "ColorJitter": lambda: _train(v2.ColorJitter(0.4, 0.4, 0.4, 0.1)),
    "TrivialAugmentWide": lambda: _train(
        v2.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR), size=176, erasing=0.1
    ),
    "RandAugment": lambda: _train(v2.RandAugment(), erasing=0.25),
    "timm's default": lambda: create_transform(224, is_training=True),
    "timm's DeiT": lambda: create_transform(
        224, True, auto_augment="rand-m9-mstd0.5-inc1", interpolation="bicubic", re_prob=0.25, re_mode="pixel"
    ),
    "SimCLR": lambda: Views([view(*each) for each in VIEWS["SimCLR"]]),
    "DINO": lambda: Views([view(*each) for each in VIEWS["DINO"]]),
    "detection": _detection,
    "segmentation": _segmentation,
}
