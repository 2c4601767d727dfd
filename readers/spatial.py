"""Targets that lie on the pixels: masks and boxes. They go through the transform together with their image."""

from collections.abc import Sequence
from typing import Any

import torch
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from readers.transforms import FROM_PIL, Transform, as_pil, callables_in, run_step

# The entries of a target that have a value for each box
PER_BOX = ("boxes", "labels", "iscrowd", "difficult")
_IMAGE_ALONE = (*FROM_PIL, v1.Normalize, v1.ConvertImageDtype)


def check_transform(transform: Transform | None) -> None:
    """A v1 transform moves the image alone, which would leave the labels behind."""
    for part in callables_in(transform):
        is_v1 = type(part).__module__ in ("torchvision.transforms.transforms", "torchvision.transforms.autoaugment")
        if is_v1 and not isinstance(part, (v1.Compose, *_IMAGE_ALONE)):
            raise ValueError(
                f"This pack has masks or boxes, which the v1 transform {type(part).__name__} would leave behind. "
                "Take it from torchvision.transforms.v2."
            )


def run_together(steps: Sequence[Transform], image: Any, target: Any) -> tuple[Any, Any]:
    def on_both(image: Any) -> Any:
        nonlocal target
        marked = image.as_subclass(tv_tensors.Image) if isinstance(image, torch.Tensor) else image
        try:
            sanitizes = type(step) is v2.SanitizeBoundingBoxes and isinstance(target, dict)
            result = _sanitize(step, marked, target) if sanitizes else step(marked, target)
        except TypeError as error:
            error.add_note("This pack has masks or boxes, so each step of the transform is given (image, target).")
            raise
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"This pack has masks or boxes, so {step!r} must return (image, target).")
        image, target = result
        return image.as_subclass(torch.Tensor) if isinstance(image, torch.Tensor) else image

    for step in steps:
        image = run_step(step, step if step is as_pil or isinstance(step, _IMAGE_ALONE) else on_both, image)
    return image, target


def without_empty_boxes(target: Any) -> Any:
    """A crop may leave nothing of a box, which torchvision's detectors refuse."""
    if not (isinstance(target, dict) and isinstance(boxes := target.get("boxes"), torch.Tensor)):
        return target
    # A step that drops boxes and knows nothing of the flags leaves them out of line.
    target = {k: v for k, v in target.items() if k not in PER_BOX[2:] or len(v) == len(boxes)}
    if getattr(boxes, "format", None) != tv_tensors.BoundingBoxFormat.XYXY:
        return target
    corners = boxes.as_subclass(torch.Tensor).numpy()
    if (kept := (corners[:, 2:] > corners[:, :2]).all(1)).all():
        return target
    target |= {name: target[name][kept] for name in PER_BOX if name in target}
    return target | {"boxes": tv_tensors.wrap(target["boxes"], like=boxes)}


def _sanitize(step: Any, image: Any, target: dict[str, Any]) -> tuple[Any, Any]:
    """Left alone, it would drop only the labels with the boxes, and take a mask's rows for one mask each."""
    if step.labels_getter == "default":
        flags = [target[name] for name in PER_BOX[1:] if name in target]
        step = v2.SanitizeBoundingBoxes(step.min_size, step.min_area, labels_getter=lambda _: flags)
    image, kept = step(image, {name: value for name, value in target.items() if name != "mask"})
    return image, target | kept
