"""`collate`: `default_collate`, for targets with boxes too."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import default_collate


def collate(samples: Sequence[tuple[Any, Any]]) -> list[Any]:
    """A `collate_fn` that batches as `Loader` does: targets with boxes stay a list, as detection models take them.

    Their images are stacked if they have one shape, and else stay a list too.
    """
    images, targets = map(list, zip(*samples, strict=True))
    return [images if stay_apart(images, targets) else default_collate(images), collate_targets(targets)]


def collate_dict(samples: Sequence[tuple[Any, Any]]) -> dict[str, Any]:
    """A `collate_fn`, or a `data_collator`, that gives the keyword arguments of a Hugging Face model."""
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


def stay_apart(images: Sequence[Any], targets: Sequence[Any]) -> bool:
    return has_boxes(targets[0]) and not all(isinstance(i, torch.Tensor) and i.shape == images[0].shape for i in images)


def has_boxes(target: Any) -> bool:
    return isinstance(target, dict) and isinstance(boxes := target.get("boxes"), torch.Tensor) and boxes.dim() == 2
