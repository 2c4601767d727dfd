"""Runs a user's transform, which may have been written for ImageFolder's PIL images, on a decoded tensor."""

from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch
from torch.utils._pytree import tree_map_only
from torchvision import transforms as v1
from torchvision.transforms import v2

from readers.images import as_array, as_pil

Transform = Callable[..., Any]

TO_TENSOR = (v1.ToTensor, v2.ToTensor)
PIL_TO_TENSOR = (v1.PILToTensor, v2.PILToTensor)
NORMALIZE = (v1.Normalize, v2.Normalize)
CASTS = (v2.ToDtype, v1.ConvertImageDtype, v2.ConvertImageDtype)
_ANY_DTYPE = (*CASTS, *NORMALIZE, v1.Lambda, v2.Lambda)
FROM_PIL = TO_TENSOR + PIL_TO_TENSOR


def steps_of(transform: Transform | None) -> list[Transform]:
    """Returns the steps in order, with nested `Compose`s opened."""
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
        return as_pil(image)


class AsArray(OwnStep):
    def __call__(self, image: Any) -> Any:
        return np.ascontiguousarray(as_array(image))


def run_steps(steps: Sequence[Transform], image: Any, guessed: Container[int]) -> Any:
    for step in steps:
        image = run_step(step, partial(call_on_guess, step) if id(step) in guessed else step, image)
    return image


def call_on_guess(step: Transform, image: Any, *targets: Any) -> Any:
    """Calls a step that may have been written for PIL images. `np.array` would hand it the axes in another order."""
    if not isinstance(image, torch.Tensor):
        return step(image, *targets)
    vars(image)["__array__"] = _refuse_array  # which NumPy looks for on the instance
    try:
        return step(image, *targets)
    finally:
        del vars(image)["__array__"]


def _refuse_array(*_: Any, **__: Any) -> NoReturn:
    raise ValueError(
        "The transform makes an array of its image, which is a [C, H, W] tensor here, but [H, W, C] from ImageFolder. "
        "Pass LMDBDataset transform_input='numpy' or 'pil' for channels last, or 'tensor' for channels first."
    )


def run_step(step: Transform, call: Transform, image: Any) -> Any:
    """Applies `step` to an image through `call`, with the conversions that the stored types need.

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
            error.add_note("This step was given a tensor. If it needs a PIL image, pass transform_input='pil'.")
        raise


# Both keep a tv_tensors.Image one, which `to` and in-place operations do, but `half` and `*` do not.


def _to_uint16(image: torch.Tensor) -> torch.Tensor:
    return image.clone().mul_(65535).round_().clamp_(0, 65535).to(torch.uint16)


def _to_float16(image: torch.Tensor) -> torch.Tensor:
    return image.to(torch.float16) if image.is_floating_point() else image


def callables_in(value: Any) -> Iterator[Any]:
    """Finds `value` and the callables that it holds, as `RandomApply` or a user's two-view wrapper does."""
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
