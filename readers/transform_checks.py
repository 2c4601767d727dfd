"""Refuses transforms that would normalize twice, misread normalized pixels, or hide a crop from "crop_top_left"."""

import inspect
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors

from readers.adapters.albumentations import is_albumentations
from readers.adapters.image_processors import image_processor_of
from readers.steps import is_timms
from readers.transforms import CASTS, NORMALIZE, TO_TENSOR, Transform, callables_in, for_type

# These read floats as 0..1 and clamp to it, which would ruin normalized pixels.
_NEED_PLAIN_PIXELS = frozenset(
    "AugMix AutoAugment ColorJitter GaussianNoise Grayscale JPEG RandAugment RandomAdjustSharpness "  # noqa: SIM905
    "RandomAutocontrast RandomEqualize RandomGrayscale RandomInvert RandomPhotometricDistort RandomPosterize "
    "RandomSolarize ToPILImage TrivialAugmentWide".split()
)


def check_normalized_once(transform: Transform | None, *, stored_normalized: bool, was_assigned: bool) -> None:
    """Checks the transform of a dataset that normalizes: by `normalize=True`, or since its pack is stored so."""
    parts = list(callables_in(transform))
    for part in (*parts, *(processor for each in parts for processor in _processors_called_by(each))):
        name = type(part).__name__
        if _normalizes(part):
            if stored_normalized:
                raise ValueError(f"A float16 pack is already normalized. Remove {name} from the transform.")
            raise ValueError(
                f"Both normalize=True and the transform's {name} would normalize. Remove {name} to use the "
                "pack's statistics, or normalize=True to use your own."
            )
        if stored_normalized and _needs_plain_pixels(part):
            raise ValueError(
                f"{name} works on plain pixel values, but a float16 pack holds normalized ones. "
                "Remove it, or build the pack with --codec raw."
            )
    if was_assigned and any(map(is_timms, parts)) and not any(isinstance(part, (*TO_TENSOR, *CASTS)) for part in parts):
        raise ValueError(
            "The transform was replaced by one of timm's, as create_loader and AugMixDataset do. timm's prefetcher "
            "needs uint8 and normalizes by itself, so remove normalize=True, and use no float16 pack. "
            "If you use neither, pass the transform to LMDBDataset(transform=...)."
        )


def _normalizes(part: Any) -> bool:
    if (processor := image_processor_of(part)) is not None:
        return bool(getattr(processor, "do_normalize", True))
    # torchvision's weights carry presets that normalize; timm, kornia and others have their own Normalize.
    kind = type(part)
    return (
        isinstance(part, NORMALIZE) or kind.__name__ == "Normalize" or kind.__module__.endswith("transforms._presets")
    )


def _needs_plain_pixels(part: Any) -> bool:
    if is_albumentations(part) or image_processor_of(part) is not None:
        return True
    if not type(part).__module__.startswith("torchvision"):
        return False
    to_integers = isinstance(part, CASTS) and not getattr(part.dtype, "is_floating_point", True)
    fill = for_type(getattr(part, "fill", None), tv_tensors.Image, torch.Tensor) or 0
    return type(part).__name__ in _NEED_PLAIN_PIXELS or to_integers or bool(np.any(fill))


def _processors_called_by(part: Any) -> Iterator[Any]:
    """A processor takes keywords and returns a dict, so users wrap it in a function, which hides it."""
    if isinstance(part, partial):
        held = [part.func, *part.args, *part.keywords.values()]
    elif inspect.ismethod(part):
        held = [part.__self__, *getattr(part.__self__, "__dict__", {}).values()]
    elif inspect.isfunction(part):
        variables = inspect.getclosurevars(part)
        held = [*variables.nonlocals.values(), *variables.globals.values(), *(part.__defaults__ or ())]
    else:
        return
    yield from (value for value in held if image_processor_of(value) is not None)


def check_moves_are_fused(called: Sequence[Transform]) -> None:
    """Takes the steps whose crops and flips the field "crop_top_left" would not learn of. Any unknown one may move."""
    for part in filter(callable, callables_in(list(called))):
        name, library = type(part).__name__, type(part).__module__.partition(".")[0]
        is_known = library in ("readers", "torchvision") and not is_albumentations(part)
        if not is_known or re.search("Crop|Flip|Resize|Pad|Lambda|Jitter$(?<!ColorJitter)", name):
            raise ValueError(
                f"The field 'crop_top_left' follows only the fused steps at the start of the transform, and {name} is "
                "not one. Use torchvision's steps without fuse=False, and apply any of your own to the batch."
            )
