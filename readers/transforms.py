"""Runs a user's transform, which may have been written for ImageFolder's PIL images, on a decoded tensor."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torchvision import transforms as v1
from torchvision.transforms import v2
from torchvision.transforms.functional import to_pil_image

Transform = Callable[[Any], Any]

TO_TENSOR = (v1.ToTensor, v2.ToTensor)
PIL_TO_TENSOR = (v1.PILToTensor, v2.PILToTensor)
NORMALIZE = (v1.Normalize, v2.Normalize)
_TO_PIL = (v1.ToPILImage, v2.ToPILImage)
_FROM_PIL = TO_TENSOR + PIL_TO_TENSOR

# These read floats as 0..1 and clamp to it, which would ruin normalized pixels.
_NEED_PLAIN_PIXELS = frozenset(
    "AugMix AutoAugment ColorJitter GaussianNoise Grayscale JPEG RandAugment RandomAdjustSharpness "  # noqa: SIM905
    "RandomAutocontrast RandomEqualize RandomGrayscale RandomInvert RandomPhotometricDistort RandomPosterize "
    "RandomSolarize ToPILImage TrivialAugmentWide".split()
)


def steps_of(transform: Transform | None) -> list[Transform]:
    """The steps in order, with nested `Compose`s opened."""
    if transform is None:
        return []
    if type(transform) in (v1.Compose, v2.Compose):
        return [step for part in transform.transforms for step in steps_of(part)]  # type: ignore[attr-defined]
    if type(transform) is torch.nn.Sequential:
        return [step for part in transform for step in steps_of(part)]
    return [transform]


def run_steps(steps: Sequence[Transform], image: Any) -> Any:
    """Steps ahead of a `ToTensor` get a PIL image, as they did from ImageFolder; all others get the tensor."""
    boundary = next((i for i, step in enumerate(steps) if isinstance(step, _FROM_PIL)), 0)
    if boundary and image.dtype == torch.uint8 and not any(isinstance(step, _TO_PIL) for step in steps[:boundary]):
        image = to_pil_image(image)
    for step in steps:
        if not (isinstance(step, _FROM_PIL) and isinstance(image, torch.Tensor)):
            image = step(image)
        elif isinstance(step, TO_TENSOR) and image.dtype == torch.uint8:
            image = image.to(torch.get_default_dtype(), memory_format=torch.contiguous_format).div_(255)
    return image


def check_transform(transform: Transform | None, *, normalize: bool, stored_normalized: bool) -> None:
    """Refuses a transform that would normalize twice, or change the colours of normalized pixels."""
    for part in _parts(transform, set()):
        if isinstance(part, NORMALIZE) and stored_normalized:
            raise ValueError("A float16 pack is already normalized. Remove Normalize from the transform.")
        if isinstance(part, NORMALIZE) and normalize:
            raise ValueError(
                "Both normalize=True and the transform's Normalize would normalize. Remove Normalize to use the "
                "pack's statistics, or normalize=True to use your own."
            )
        kind = type(part)
        if stored_normalized and kind.__name__ in _NEED_PLAIN_PIXELS and kind.__module__.startswith("torchvision"):
            raise ValueError(
                f"{kind.__name__} needs plain pixels, but a float16 pack holds normalized ones. "
                "Remove it, or build the pack with --codec raw."
            )


def _parts(value: Any, seen: set[int], depth: int = 8) -> Iterator[Any]:
    """`value` and the callables that it holds, as `RandomApply` or a user's two-view wrapper does."""
    if id(value) in seen or not depth:
        return
    seen.add(id(value))
    if isinstance(value, list | tuple):
        held = value
    elif isinstance(value, torch.nn.Module):
        held = [*value.children(), *vars(value).values()]
    elif callable(value):
        held = list(getattr(value, "__dict__", {}).values())
    else:
        return
    yield value
    for part in held:
        yield from _parts(part, seen, depth - 1)
