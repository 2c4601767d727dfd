"""Targets that lie on the pixels go through the transform together with their image."""

import copy
from collections.abc import Container, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from readers.adapters.albumentations import AlbumentationsStep
from readers.adapters.image_processors import image_processor_of
from readers.per_object import PerObject
from readers.targets.reader import TargetReader
from readers.transforms import FROM_PIL, OwnStep, Transform, call_on_guess, callables_in, is_v1, run_step
from readers.views import Views

_FLAGS = ("iscrowd", "difficult")
_CONTAINERS = (v2.Compose, v2.RandomApply, v2.RandomChoice, v2.RandomOrder)
_IMAGE_ALONE = (OwnStep, *FROM_PIL, v1.Normalize, v1.ConvertImageDtype)


def check_transform(transform: Transform | None, reader: TargetReader) -> None:
    """Refuses a transform that would move the image and leave the labels behind, as a v1 transform does."""
    for part in callables_in(transform):
        reader.check(part)
        if isinstance(part, Views):
            raise ValueError(
                "Views cannot be used with masks, boxes or pairs, since a sample has one target for all views."
            )
        if image_processor_of(part) is not None:
            raise ValueError(
                f"This pack has masks, boxes or pairs, which {type(part).__name__} would leave behind. Resize with "
                "torchvision.transforms.v2, and Normalize with the processor's image_mean and image_std."
            )
        if is_v1(part) and not isinstance(part, (v1.Compose, *_IMAGE_ALONE)):
            raise ValueError(
                f"This pack has masks, boxes or pairs, which the v1 transform {type(part).__name__} would leave "
                "behind. Take it from torchvision.transforms.v2."
            )


def run_together(
    steps: Sequence[Transform],
    image: Any,
    target: Any,
    reader: TargetReader,
    per_object: PerObject,
    guessed: Container[int] = (),
) -> tuple[Any, Any]:
    """Runs each step on the image and its target, and returns both. `guessed` is as for `run_steps`."""

    def on_both(image: Any) -> Any:
        nonlocal target
        marked = image.as_subclass(tv_tensors.Image) if isinstance(image, torch.Tensor) else image
        call = _adapted(step, reader, per_object)
        try:
            result = call_on_guess(call, marked, target) if id(step) in guessed else call(marked, target)
        except TypeError as error:
            error.add_note(
                "This pack has masks, boxes or pairs, so each step of the transform is given (image, target)."
            )
            raise
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"This pack has masks, boxes or pairs, so {step!r} must return (image, target).")
        image, target = result
        if isinstance(step, AlbumentationsStep):
            target = without_empty_boxes(target, per_object)
        return image.as_subclass(torch.Tensor) if isinstance(image, torch.Tensor) else image

    for step in steps:
        image = run_step(step, step if isinstance(step, _IMAGE_ALONE) else on_both, image)
        target = reader.after(step, target)
    return image, target


def without_empty_boxes(target: Any, per_object: PerObject) -> Any:
    """Drops the objects of whose box a crop left nothing, since torchvision's detectors refuse them."""
    boxes = _boxes_of(target)
    if boxes is None:
        return target
    target = _without_stale_flags(target)
    if getattr(boxes, "format", None) != tv_tensors.BoundingBoxFormat.XYXY:
        return target
    corners = boxes.as_subclass(torch.Tensor).numpy()
    return per_object.select(target, (corners[:, 2] > corners[:, 0]) & (corners[:, 3] > corners[:, 1]))


def _adapted(step: Any, reader: TargetReader, per_object: PerObject) -> Transform:
    """Returns what to call for `step`, so that all of the target follows it, also inside v2's containers."""
    if type(step) is v2.SanitizeBoundingBoxes:
        return partial(_sanitize, step, per_object)
    if type(step) in (v2.ToPureTensor, v2.ConvertBoundingBoxFormat):  # after which an empty box cannot be told
        return lambda image, target: step(image, without_empty_boxes(target, per_object))
    if type(step) not in _CONTAINERS:
        return reader.adapted(step)
    parts = [_adapted(part, reader, per_object) for part in step.transforms]
    if parts != list(step.transforms):
        step = copy.copy(step)
        vars(step)["transforms"] = parts  # a Module refuses a list in place of a ModuleList
    return step


def _sanitize(step: Any, per_object: PerObject, image: Any, target: Any) -> tuple[Any, Any]:
    """Lets the step choose the boxes. Left alone, it would miss most per-object values, and cut rows from a mask."""
    boxes = _boxes_of(target)
    if not isinstance(boxes, tv_tensors.BoundingBoxes):
        return step(image, target)
    named = step.labels_getter((image, target)) if callable(step.labels_getter) else target.get("labels")
    if named is None:
        named = []
    elif isinstance(named, torch.Tensor):
        named = [named]
    for values in named:
        if len(values) != len(boxes):
            raise ValueError(f"SanitizeBoundingBoxes was given {len(boxes)} boxes, but {len(values)} labels.")
    choose = v2.SanitizeBoundingBoxes(step.min_size, step.min_area)
    chosen = choose({"boxes": boxes, "labels": torch.arange(len(boxes), device="cpu")})["labels"]
    kept = np.isin(np.arange(len(boxes)), chosen.numpy())
    return image, per_object.select(_without_stale_flags(target), kept, named)


def _without_stale_flags(target: dict[str, Any]) -> dict[str, Any]:
    """A step that drops boxes and knows nothing of the flags leaves them out of line."""
    return {name: value for name, value in target.items() if name not in _FLAGS or len(value) == len(target["boxes"])}


def _boxes_of(target: Any) -> torch.Tensor | None:
    boxes = target.get("boxes") if isinstance(target, dict) else None
    return boxes if isinstance(boxes, torch.Tensor) else None
