"""Which entries of a target have one value for each box, so that they are dropped together with it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors

from readers.format.index import Array

# An entry's key, after the keys of any dicts that hold it
Keys = tuple[Any, ...]

# The names that packs, torchvision's references and DETR use
_PER_OBJECT_NAMES = frozenset({"boxes", "labels", "iscrowd", "difficult", "masks", "keypoints", "visibility", "area"})
_PER_IMAGE_NAMES = frozenset({"image_id", "mask", "size", "orig_size", "mirror_probe"})


class PerObject:
    """Tells per-object values from per-image ones, for one dataset and transform.

    A value that is as long as the boxes may be so by chance. Where neither its name nor its type decides, a sample with
    another number of boxes does: `other_targets(boxes)` yields such a sample's target after each step of the transform.
    """

    def __init__(self, per_image_fields: Collection[str], other_targets: Callable[[int], Iterable[Any]]) -> None:
        self._per_image_fields = per_image_fields
        self._other_targets = other_targets
        self._follows: dict[Keys, bool | None] = {}

    def select(self, target: dict[str, Any], kept: Array, named: Sequence[Any] = ()) -> dict[str, Any]:
        """Returns the target with only the objects where the bool [N] `kept` is true.

        The values in `named` are per-object on the user's word.
        """
        if kept.all():
            return target
        canvas = tuple(target["boxes"].canvas_size)

        def selected(keys: Keys, value: Any) -> Any:
            if isinstance(value, dict):
                return {key: selected((*keys, key), inner) for key, inner in value.items()}
            if _length(value) != len(kept):
                return value
            if any(value is given for given in named) or self._is_per_object(keys, value, canvas):
                return _rows(value, kept)
            return value

        return selected((), target)

    def _is_per_object(self, keys: Keys, value: Any, canvas: tuple[int, ...]) -> bool:
        name, shape = keys[-1], tuple(getattr(value, "shape", ()))
        if isinstance(value, tv_tensors.Mask) and len(shape) == 2:
            return False
        if name in self._per_image_fields and len(shape) < 3:  # else a step may have split the mask by object
            return False
        if name in _PER_OBJECT_NAMES:
            return True
        if shape == canvas:
            return False
        if keys not in self._follows:
            self._follows[keys] = self._follows_the_boxes(keys, len(value))
        follows = self._follows[keys]
        if follows is None:
            return name not in self._per_image_fields and name not in _PER_IMAGE_NAMES
        return follows

    def _follows_the_boxes(self, keys: Keys, boxes: int) -> bool | None:
        """Whether another sample's entry is as long as its boxes too, or None if no sample tells."""
        # The user may have left that sample out because the transform fails on it.
        with torch.random.fork_rng([]), suppress(Exception):
            for target in self._other_targets(boxes):
                value = target
                for key in keys:
                    value = value.get(key) if isinstance(value, dict) else None
                if value is not None:
                    return _length(value) == len(target["boxes"])
        return None


def _length(value: Any) -> int | None:
    if isinstance(value, list | tuple) or (isinstance(value, torch.Tensor | np.ndarray) and value.ndim):
        return len(value)
    return None


def _rows(value: Any, kept: Array) -> Any:
    if isinstance(value, list):
        return list(compress(value, kept))
    if isinstance(value, tuple):
        return tuple(compress(value, kept))
    if isinstance(value, tv_tensors.TVTensor):
        return tv_tensors.wrap(value[kept], like=value)
    return value[kept]
