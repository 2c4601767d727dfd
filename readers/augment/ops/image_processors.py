"""Hugging Face image processors that resize, crop the centre, rescale and normalize, as most classifiers' do."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2

from readers.augment.ops.geometry import geometric_op
from readers.augment.ops.op import ImageState, Op, OpMaker
from readers.augment.program import Program
from readers.augment.rng import SampleRng

_BACKEND = "transformers.image_processing_backends.TorchvisionBackend"
_CONVNEXT = "transformers.models.convnext.image_processing_convnext.ConvNextImageProcessor"
_CONVNEXT_SQUASHES_FROM = 384


@dataclass(frozen=True)
class _CenterCrop:
    """Rounds the corner down, where torchvision's rounds it to even."""

    size: tuple[int, int]


def equivalent_steps(processor: Any) -> list[Any] | None:
    """Returns steps with the processor's result on uint8 pixels, or None if it does anything more."""
    kinds = {f"{kind.__module__}.{kind.__name__}": kind for kind in type(processor).__mro__}
    is_convnext = next(iter(kinds)) == _CONVNEXT
    if _BACKEND not in kinds or not (is_convnext or _only_sets_defaults(type(processor), kinds[_BACKEND])):
        return None
    settings = processor.to_dict()
    steps = [v2.RGB()] if settings.get("do_convert_rgb") else []
    if settings.get("do_resize"):
        resizing = _resizing_steps(settings, is_convnext)
        if resizing is None:
            return None
        steps += resizing
    if settings.get("do_center_crop"):
        steps.append(_CenterCrop((settings["crop_size"]["height"], settings["crop_size"]["width"])))
    if settings.get("do_pad") or not settings.get("do_rescale"):
        return None
    mean, std = (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize") else (0, 1)
    mean, std = (np.atleast_1d(values) / settings["rescale_factor"] for values in (mean, std))
    return [*steps, v2.PILToTensor(), v2.ToDtype(torch.float32), v2.Normalize(mean.tolist(), std.tolist())]


def _only_sets_defaults(kind: type, backend: type) -> bool:
    subclasses = kind.__mro__[: kind.__mro__.index(backend)]
    return not any(
        name != "__init__" and inspect.isroutine(value) for each in subclasses for name, value in vars(each).items()
    )


def _resizing_steps(settings: dict[str, Any], is_convnext: bool) -> list[Any] | None:
    size = {name: value for name, value in dict(settings["size"]).items() if value}
    resample = settings.get("resample", Image.Resampling.BILINEAR)
    if resample not in (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC):
        return None
    if size.keys() == {"height", "width"} and not is_convnext:
        return [v2.Resize((size["height"], size["width"]), int(resample))]
    if size.keys() != {"shortest_edge"}:
        return None
    side = size["shortest_edge"]
    if not is_convnext:
        return [v2.Resize(side, int(resample))]
    if side >= _CONVNEXT_SQUASHES_FROM:
        return [v2.Resize((side, side), int(resample))]
    return [v2.Resize(int(side / settings["crop_pct"]), int(resample)), _CenterCrop((side, side))]


def _center_crop(step: _CenterCrop, state: ImageState) -> Op | None:
    def draw(program: Program, rng: SampleRng) -> None:
        program.crop(np.trunc((program.shapes - step.size) / 2).astype(np.int64), np.array(step.size))

    return geometric_op(step, state, draw, fixes_shape=True)


OPS: dict[type, OpMaker] = {_CenterCrop: _center_crop}
