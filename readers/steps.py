"""A user's transform to the steps that run, and what the first of them is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from readers.adapters.albumentations import AlbumentationsStep, is_albumentations
from readers.adapters.image_processors import ImageProcessorStep, image_processor_of
from readers.transforms import CASTS, FROM_PIL, AsArray, AsPil, Transform, callables_in, steps_of
from readers.views import Views

TRANSFORM_INPUTS = (None, "pil", "numpy", "tensor")

_TO_PIL = (v1.ToPILImage, v2.ToPILImage)
_TIMM_FROM_PIL = ("MaybePILToTensor", "MaybeToTensor", "ToNumpy")
_MAKE_TENSORS = (*FROM_PIL, *CASTS, v2.ToImage, AlbumentationsStep, ImageProcessorStep)


@dataclass(frozen=True, kw_only=True)
class TransformInput:
    kind: str | None  # one of TRANSFORM_INPUTS; None means that it is told from the transform
    dtype: torch.dtype  # of the stored pixels
    was_assigned: bool  # whether the transform was set after the dataset was made, as timm does

    def __post_init__(self) -> None:
        if self.kind not in TRANSFORM_INPUTS:
            raise ValueError(f"transform_input must be 'pil', 'numpy' or 'tensor', not {self.kind!r}.")
        if self.kind == "pil" and self.dtype != torch.uint8:
            raise ValueError(
                f"transform_input='pil' needs 8-bit pixels, but this pack holds {self.dtype}. Use 'numpy' or 'tensor'."
            )


def split_views(transform: Transform | None, given: TransformInput) -> tuple[list[Transform], list[list[Transform]]]:
    """Returns the steps. If the last is `Views`, each view's steps stand apart in its place."""
    steps = _adapted_steps(transform)
    if not steps or type(views := steps[-1]) is not Views:
        return _with_input(steps, given), []
    view_steps = list(map(_adapted_steps, views.transforms))
    if len(steps) == 1:
        return [], [_with_input(each, given) for each in view_steps]
    # What the shared steps return goes to the views, so the user's word on the input is not for them.
    inferred = TransformInput(kind=None, dtype=given.dtype, was_assigned=given.was_assigned)
    return _with_input(steps, given)[:-1], [each if given.kind else _with_input(each, inferred) for each in view_steps]


def steps_given_a_guess(steps: Sequence[Transform], views: Sequence[Sequence[Transform]]) -> set[int]:
    """Returns the `id` of each step that gets a tensor here, but would get a PIL image from `ImageFolder`."""
    guessed: set[int] = set()
    for step in steps:
        if isinstance(step, (*_MAKE_TENSORS, *_TO_PIL, AsPil)):
            return guessed
        if not all(map(_is_torchvisions, callables_in(step))):
            guessed.add(id(step))
    return guessed.union(*(steps_given_a_guess(view, ()) for view in views))


def is_timms(step: Any) -> bool:
    return type(step).__module__.startswith("timm.")


def _is_torchvisions(part: Any) -> bool:
    return isinstance(part, list | tuple) or type(part).__module__.startswith("torchvision.")


def _adapted_steps(transform: Transform | None) -> list[Transform]:
    steps: list[Transform] = []
    for step in steps_of(transform):
        if isinstance(step, list | tuple):
            raise TypeError("A transform is one callable, not a list. Wrap the steps in v2.Compose([...]).")
        if isinstance(step, type) and step.__module__.startswith(("torchvision", "albumentations")):
            raise TypeError(f"The transform has the class {step.__name__}. Call it: {step.__name__}(...).")
        if is_albumentations(step):
            steps.append(AlbumentationsStep(step))
        elif (processor := image_processor_of(step)) is not None:
            steps.append(ImageProcessorStep(processor))
        else:
            steps.append(step)
    return steps


def _with_input(steps: list[Transform], given: TransformInput) -> list[Transform]:
    if given.kind == "numpy":
        return [AsArray(), *steps]
    if given.kind == "pil" or (given.kind is None and _needs_pil(steps, given)):
        return [AsPil(), *steps]
    return steps


def _needs_pil(steps: Sequence[Transform], given: TransformInput) -> bool:
    """Whether the steps were written for `ImageFolder`'s PIL images. Those that take a tensor as well get one."""
    if given.dtype != torch.uint8 or not steps or type(steps[0]) in (*FROM_PIL, ImageProcessorStep):
        return False
    for step in steps:
        parts = list(callables_in(step))
        if isinstance(step, AlbumentationsStep) or any(isinstance(part, _TO_PIL) for part in parts):
            return False
        if any(isinstance(part, (*FROM_PIL, ImageProcessorStep)) or _timm_needs_pil(part, given) for part in parts):
            return True
    return False


def _timm_needs_pil(step: Any, given: TransformInput) -> bool:
    """`AugMixDataset` assigns only the crop, and hands its result to steps that need a PIL image."""
    if not is_timms(step):
        return False
    module = type(step).__module__
    is_assigned_crop = given.was_assigned and module == "timm.data.transforms"
    return is_assigned_crop or module == "timm.data.auto_augment" or type(step).__name__ in _TIMM_FROM_PIL
