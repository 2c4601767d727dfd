"""The tensors in a batch of any structure, and their way to a device."""

import copy
import re
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import fields, is_dataclass
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

import torch
from torchvision import tv_tensors

from readers.augment.kernels.batch.pixels import upload

_WITHOUT_FLOAT64 = ("mps",)
_IMAGE_NAME = re.compile(r"(images?|imgs?|pixel_values|inputs?|views?|x)_?\d*", re.IGNORECASE)


def map_tensors(change: Callable[[torch.Tensor], Any], batch: Any) -> Any:
    """Returns the batch with each tensor changed. Its containers keep their types, and are not edited."""
    if isinstance(batch, torch.Tensor):
        return change(batch)
    if isinstance(batch, list | tuple):
        items = [map_tensors(change, item) for item in batch]
        return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)
    if isinstance(batch, MutableMapping):
        changed: Any = copy.copy(batch)
        for key, value in batch.items():
            changed[key] = map_tensors(change, value)
        return changed
    if isinstance(batch, Mapping):
        return type(batch)({key: map_tensors(change, value) for key, value in batch.items()})  # type: ignore[call-arg]
    if names := _attribute_names(batch):
        changed = copy.copy(batch)
        for name in names:
            object.__setattr__(changed, name, map_tensors(change, getattr(batch, name)))  # it may be frozen
        return changed
    return batch


def tensors_in(batch: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []

    def note(tensor: torch.Tensor) -> torch.Tensor:
        found.append(tensor)
        return tensor

    map_tensors(note, batch)
    return found


def to_device(batch: Any, device: torch.device) -> Any:
    """Moves the tensors that are on the CPU. float64 becomes float32 on a device that has none."""

    def move(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_cpu:
            return tensor
        is_too_wide = tensor.dtype == torch.float64 and device.type in _WITHOUT_FLOAT64
        moved = upload(tensor.float() if is_too_wide else tensor, device)
        return tv_tensors.wrap(moved, like=tensor) if isinstance(tensor, tv_tensors.TVTensor) else moved

    return batch if device.type == "cpu" else map_tensors(move, batch)


def pinned(batch: Any) -> Any:
    """Does as `DataLoader(pin_memory=True)`, which lets a batch of the user's own type pin itself."""
    if hasattr(batch, "pin_memory"):
        return batch.pin_memory()
    return map_tensors(lambda tensor: tensor.pin_memory() if tensor.is_cpu else tensor, batch)


def with_image_layout(batch: Any, dtype: torch.dtype | None) -> Any:
    """Returns the batch with its images channels-last, and in `dtype` if they are floats."""
    images = [tensor for tensor in tensors_in(_images_in(batch)) if tensor.dim() >= 3]
    if dtype and not any(tensor.is_floating_point() for tensor in images):
        raise needs_floats(dtype)
    identities = set(map(id, images))

    def lay_out(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in identities:
            return tensor
        layout = torch.channels_last if tensor.dim() == 4 else torch.preserve_format
        return tensor.to(dtype if dtype and tensor.is_floating_point() else tensor.dtype, memory_format=layout)

    if type(batch) in (list, tuple) and len(batch) > 0:  # whose targets, with boxes, may be many tensors
        return type(batch)([map_tensors(lay_out, batch[0]), *batch[1:]])
    return map_tensors(lay_out, batch)


def _images_in(batch: Any) -> Any:
    """Returns a sequence's first part. Of named parts, it returns those named as images are, or else the first."""
    if type(batch) in (list, tuple):
        return batch[:1]
    if isinstance(batch, Mapping):
        parts = dict(batch)
    elif hasattr(batch, "_fields"):
        parts = batch._asdict()
    elif names := _attribute_names(batch):
        parts = {name: getattr(batch, name) for name in names}
    else:
        return batch
    parts = {name: part for name, part in parts.items() if any(tensor.dim() >= 3 for tensor in tensors_in(part))}
    return [part for name, part in parts.items() if _IMAGE_NAME.fullmatch(str(name))] or list(parts.values())[:1]


def _attribute_names(batch: Any) -> list[str]:
    if isinstance(batch, SimpleNamespace):
        return list(vars(batch))
    return [field.name for field in fields(batch)] if is_dataclass(batch) and not isinstance(batch, type) else []


def needs_floats(dtype: torch.dtype) -> ValueError:
    return ValueError(
        f"dtype={dtype} needs normalized images, but these are integers. "
        "Pass normalize=True to the dataset, or leave out dtype."
    )


def split(batch: Any, sizes: list[int]) -> list[Any]:
    """Cuts what `default_collate` made of many samples into batches of those sizes."""
    if isinstance(batch, torch.Tensor):
        return list(batch.split(sizes))
    if isinstance(batch, dict):
        parts = {name: split(values, sizes) for name, values in batch.items()}
        return [{name: values[i] for name, values in parts.items()} for i in range(len(sizes))]
    if isinstance(batch[0], str):
        ends = list(accumulate(sizes))
        return [batch[end - size : end] for end, size in zip(ends, sizes, strict=True)]
    return list(map(list, zip(*(split(part, sizes) for part in batch), strict=True)))
