"""Runs a user's transform, which may have been written for ImageFolder's PIL images, on a decoded tensor."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import tree_map_only
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.functional import to_pil_image

from readers.views import Views

Transform = Callable[..., Any]

TO_TENSOR = (v1.ToTensor, v2.ToTensor)
PIL_TO_TENSOR = (v1.PILToTensor, v2.PILToTensor)
NORMALIZE = (v1.Normalize, v2.Normalize)
CASTS = (v2.ToDtype, v1.ConvertImageDtype, v2.ConvertImageDtype)
_TO_PIL = (v1.ToPILImage, v2.ToPILImage)
_ANY_DTYPE = (*CASTS, *NORMALIZE, v1.Lambda, v2.Lambda)
FROM_PIL = TO_TENSOR + PIL_TO_TENSOR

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


def for_type(setting: Any, *kinds: type) -> Any:
    """v2 transforms take some settings as a dict, by the type of their input. The first of `kinds` in it counts."""
    if not isinstance(setting, dict):
        return setting
    return next((setting[kind] for kind in (*kinds, "others") if kind in setting), None)


def is_v1(step: Any) -> bool:
    return type(step).__module__ in ("torchvision.transforms.transforms", "torchvision.transforms.autoaugment")


class OwnStep:
    """A step that we add to the user's. It takes the image alone, and in any dtype."""


class AsPil(OwnStep):
    def __call__(self, image: Any) -> Any:
        return image if isinstance(image, Image.Image) else to_pil_image(image)


as_pil = AsPil()


def prepare_steps(transform: Transform | None, *, normalize: bool, stored: torch.dtype) -> list[Transform]:
    """The checked steps. If any need a PIL image, as ImageFolder gave them, the first is `as_pil`."""
    for part in callables_in(transform):
        _check_part(part, normalize, stored == torch.float16)
    steps = steps_of(transform)
    for step in steps:
        if isinstance(step, list | tuple):
            raise TypeError("A transform is one callable, not a list. Wrap the steps in v2.Compose([...]).")
        if isinstance(step, type) and step.__module__.startswith("torchvision"):
            raise TypeError(f"The transform has the class {step.__name__}. Call it: {step.__name__}(...).")
    for number, step in enumerate(steps):
        parts = list(callables_in(step))
        if stored != torch.uint8 or any(isinstance(part, _TO_PIL) for part in parts):
            break
        if any(isinstance(part, FROM_PIL) or type(part).__name__ == "MaybePILToTensor" for part in parts):  # timm's
            return [as_pil, *steps] if number or type(step) not in FROM_PIL else steps
    return steps


def split_views(
    transform: Transform | None, *, normalize: bool, stored: torch.dtype
) -> tuple[list[Transform], list[list[Transform]]]:
    """Returns the prepared steps. If the last is `Views`, each view's steps stand apart in its place."""
    steps = prepare_steps(transform, normalize=normalize, stored=stored)
    if not steps or type(views := steps[-1]) is not Views:
        return steps, []
    shared = [] if steps[:-1] == [as_pil] else steps[:-1]
    return shared, [prepare_steps(view, normalize=normalize, stored=stored) for view in views.transforms]


def run_steps(steps: Sequence[Transform], image: Any) -> Any:
    for step in steps:
        image = run_step(step, step, image)
    return image


def run_step(step: Transform, call: Transform, image: Any) -> Any:
    """`call` applies `step` to an image. Around it goes what the stored types need.

    Only torchvision's own `ToTensor` and `PILToTensor` are replaced. A subclass is the user's code, and is called.
    """
    dtype = image.dtype if isinstance(image, torch.Tensor) and not isinstance(step, OwnStep) else None
    if dtype and type(step) in FROM_PIL:
        if isinstance(step, TO_TENSOR) and not dtype.is_floating_point:
            floats = image.to(torch.get_default_dtype(), memory_format=torch.contiguous_format)
            return floats.div_(torch.iinfo(dtype).max)
        return image
    if dtype == torch.uint16 and type(step).__module__.startswith("torchvision") and not isinstance(step, _ANY_DTYPE):
        # torch has few kernels for uint16.
        return tree_map_only(torch.Tensor, _to_uint16, call(image.to(torch.float32).div_(65535)))
    if dtype == torch.float16 and not isinstance(step, CASTS):
        # On a CPU, torch's warps give NaN in float16.
        return tree_map_only(torch.Tensor, _to_float16, call(image.to(torch.float32)))
    try:
        return call(image)
    except (TypeError, AttributeError) as error:
        if "should be PIL" in str(error) or "'Tensor' object" in str(error):
            error.add_note("This step was given a tensor. If it needs a PIL image, put ToPILImage() first.")
        raise


# Both keep a tv_tensors.Image one, which `to` and in-place operations do, but `half` and `*` do not.


def _to_uint16(image: torch.Tensor) -> torch.Tensor:
    return image.clone().mul_(65535).round_().clamp_(0, 65535).to(torch.uint16)


def _to_float16(image: torch.Tensor) -> torch.Tensor:
    return image.to(torch.float16) if image.is_floating_point() else image


def _check_part(part: Any, normalize: bool, stored_normalized: bool) -> None:
    """Refuses what would normalize twice, or read normalized pixels as plain ones."""
    name, module = type(part).__name__, type(part).__module__
    # torchvision's weights carry presets that normalize; timm, kornia and others have their own Normalize.
    if isinstance(part, NORMALIZE) or name == "Normalize" or module == "torchvision.transforms._presets":
        if stored_normalized:
            raise ValueError(f"A float16 pack is already normalized. Remove {name} from the transform.")
        if normalize:
            raise ValueError(
                f"Both normalize=True and the transform's {name} would normalize. Remove {name} to use the "
                "pack's statistics, or normalize=True to use your own."
            )
    if stored_normalized and module.startswith("torchvision"):
        to_integers = isinstance(part, CASTS) and not getattr(part.dtype, "is_floating_point", True)
        fill = for_type(getattr(part, "fill", None), tv_tensors.Image, torch.Tensor) or 0
        if name in _NEED_PLAIN_PIXELS or to_integers or np.any(fill):
            raise ValueError(
                f"{part} works on plain pixel values, but a float16 pack holds normalized ones. "
                "Remove it, or build the pack with --codec raw."
            )


def callables_in(value: Any) -> Iterator[Any]:
    """`value` and the callables that it holds, as `RandomApply` or a user's two-view wrapper does."""
    return _parts(value, set(), 8)


def _parts(value: Any, seen: set[int], depth: int) -> Iterator[Any]:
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
