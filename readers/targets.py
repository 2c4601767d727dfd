"""Stored labels to the targets that a model trains on."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torchvision import tv_tensors

from readers.format.fields import NO_LABEL, read_labels
from readers.format.index import Array
from readers.format.pack import Pack

READ_ONLY = "targets are the pack's own. To relabel, use target_transform or override __getitem__."


class Placed(NamedTuple):
    """What a sample has on its pixels."""

    canvas: tuple[int, int]
    mask: Array | None
    corners: Array | None  # float32 [N, 4]


def stored_targets(pack: Pack, samples: Sequence[int]) -> list[Any]:
    """For a pack without masks and boxes: one field's value, a dict of several, or -1 for none."""
    fields = pack.header.fields
    if len(fields) == 1:
        return _field_targets(pack, 0, samples)
    if not fields:
        return [NO_LABEL] * len(samples)
    columns = [_field_targets(pack, number, samples) for number in range(len(fields))]
    return [{field.name: value for field, value in zip(fields, row, strict=True)} for row in zip(*columns, strict=True)]


def read_placed(pack: Pack, sample: int) -> Placed:
    number = pack.header.field_of_kind("boxes")
    corners = None if number is None else pack.ragged(f"field{number}")[sample]["corners"].copy()
    return Placed(pack.records.item(sample)[4:6], pack.mask(sample) if pack.header.has_masks else None, corners)


def spatial_target(pack: Pack, sample: int, index: int, placed: Placed, room: torch.Tensor | None = None) -> Any:
    """A Mask, or a dict. `index` is the sample's in its dataset, and `room` an int64 tensor for the mask."""
    target: dict[str, Any] = {}
    for number, field in enumerate(pack.header.fields):
        if field.kind == "mask" and placed.mask is not None:
            mask = torch.empty(placed.canvas, dtype=torch.int64, device="cpu") if room is None else room
            mask.numpy()[...] = placed.mask
            target[field.name] = mask.as_subclass(tv_tensors.Mask)
        elif field.kind == "boxes":
            boxes, image_id = pack.ragged(f"field{number}")[sample], pack.image_id(sample)
            values: dict[str, Any] = {
                "labels": boxes["label"],
                "iscrowd": boxes["iscrowd"],
                "difficult": boxes["difficult"],
            }
            values |= {
                "image_id": image_id if isinstance(image_id, int) and abs(image_id) < 1 << 63 else index,
                "index": index,
            }
            target["boxes"] = tv_tensors.BoundingBoxes(
                torch.from_numpy(placed.corners), format="XYXY", canvas_size=placed.canvas
            )
            target |= {name: torch.from_numpy(np.array(value, np.int64)) for name, value in values.items()}
        else:
            [target[field.name]] = _field_targets(pack, number, [sample])
    return target if len(target) > 1 else target.popitem()[1]


def _refuse_edit(*_: Any, **__: Any) -> NoReturn:
    raise TypeError(READ_ONLY)


class ReadOnlyTargets(list[Any]):
    """A list that refuses edits, since they would relabel nothing. Its slices and copies are plain lists."""

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse_edit
    append = extend = insert = pop = remove = clear = sort = reverse = _refuse_edit

    def __init__(self, targets: Iterable[Any]) -> None:
        super().__init__(_ReadOnlyFields(target) if isinstance(target, dict) else target for target in targets)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)


class _ReadOnlyFields(dict[str, Any]):
    """One sample's labels, in a pack with several. Its copies are plain dicts."""

    __setitem__ = __delitem__ = __ior__ = _refuse_edit
    update = setdefault = pop = popitem = clear = _refuse_edit

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())


class LazyTargets(Sequence[Any]):
    """Reads each target on demand, since all of a pack's masks at once would not fit in memory."""

    __setitem__ = __delitem__ = _refuse_edit

    def __init__(self, read: Callable[[int], Any], samples: range) -> None:
        self._read, self._samples = read, samples

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(self._read, self._samples[index]))
        return self._read(self._samples[index])


def _field_targets(pack: Pack, number: int, samples: Sequence[int]) -> list[Any]:
    field, values = pack.header.fields[number], read_labels(pack, number, samples)
    if field.kind == "vector":
        return [torch.from_numpy(vector.copy()) for vector in values]
    if field.kind == "multi-label":
        return [torch.from_numpy(np.bincount(ids, minlength=len(field.classes)).astype(np.float32)) for ids in values]
    return values
