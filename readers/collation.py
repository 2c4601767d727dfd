"""`collate`: `default_collate`, for targets with boxes too."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.data import default_collate


def collate(samples: Sequence[tuple[Any, Any]]) -> list[Any]:
    """Batches samples as `Loader` does, for a `collate_fn`. Targets with boxes stay a list, as detectors take them.

    Their images are stacked if they have one shape, and else stay a list too.
    """
    return collate_with(samples, default_collate)


def collate_with(samples: Sequence[Any], stack_images: Callable[[list[Any]], Any]) -> Any:
    """Does as `collate`, for samples of any form. `stack_images` gets the first entry of each tuple or list."""
    if type(samples[0]) not in (tuple, list):
        return default_collate(list(samples))
    images, *others = map(list, zip(*samples, strict=True))
    return [
        images if others and _stay_apart(images, others[0]) else stack_images(images),
        *map(collate_targets, others),
    ]


def collate_dict(samples: Sequence[tuple[Any, Any]]) -> dict[str, Any]:
    """Returns the keyword arguments of a Hugging Face model. Pass it as `collate_fn` or `data_collator`."""
    return as_model_inputs(*collate(samples))


def as_model_inputs(images: Any, targets: Any) -> dict[str, Any]:
    """A dict of several fields gives an argument for each. The one named "label" becomes "labels"."""
    if isinstance(images, torch.Tensor) and not images.is_floating_point():
        raise TypeError(
            "A model's pixel_values are normalized floats, but these images are integers. Give the dataset the "
            "model's image processor as transform=, or normalize=True."
        )
    named = targets if isinstance(targets, dict) else {"labels": targets}
    return {"pixel_values": images} | {"labels" if name == "label" else name: value for name, value in named.items()}


def collate_targets(targets: list[Any]) -> Any:
    return targets if has_boxes(targets[0]) else default_collate(targets)


def _stay_apart(images: Sequence[Any], targets: Sequence[Any]) -> bool:
    return has_boxes(targets[0]) and not all(isinstance(i, torch.Tensor) and i.shape == images[0].shape for i in images)


def has_boxes(target: Any) -> bool:
    return isinstance(target, dict) and isinstance(boxes := target.get("boxes"), torch.Tensor) and boxes.dim() == 2
