"""Stored labels to the targets that a model trains on."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torchvision import tv_tensors

from readers.augment.execute import Workers
from readers.augment.spatial import Move, transform_boxes, transform_mask
from readers.format.fields import NO_LABEL, read_labels
from readers.format.geometry import Size
from readers.format.index import Array
from readers.format.pack import Pack

READ_ONLY = "targets are the pack's own. To relabel, use target_transform or override __getitem__."


def stored_targets(pack: Pack, samples: Sequence[int]) -> list[Any]:
    """For a pack without masks and boxes: one field's value, a dict of several, or -1 for none."""
    fields = pack.header.fields
    if len(fields) == 1:
        return _field_targets(pack, 0, samples)
    if not fields:
        return [NO_LABEL] * len(samples)
    columns = [_field_targets(pack, number, samples) for number in range(len(fields))]
    return [{field.name: value for field, value in zip(fields, row, strict=True)} for row in zip(*columns, strict=True)]


def spatial_targets(
    pack: Pack, samples: Sequence[int], first: int, moves: Sequence[Move], shapes: Array, workers: Workers
) -> list[Any]:
    """Returns a Mask or a dict for each sample, after `moves` have left its image in its row of `shapes`.

    `first` is the sample that has the index 0 in its dataset.
    """
    canvases, boxes = shapes.tolist(), _moved_boxes(pack, samples, moves)

    def target_of(i: int) -> Any:
        target: dict[str, Any] = {}
        for number, field in enumerate(pack.header.fields):
            if field.kind == "mask":
                mask = np.empty(canvases[i], np.int64)
                _read_mask_into(mask, pack, samples[i], moves, i)
                target[field.name] = torch.from_numpy(mask).as_subclass(tv_tensors.Mask)
            elif field.kind == "boxes":
                target |= _box_target(boxes[i], tuple(canvases[i]), pack.image_id(samples[i]), samples[i] - first)
            else:
                [target[field.name]] = _field_targets(pack, number, [samples[i]])
        return target if len(target) > 1 else target.popitem()[1]

    return workers.each(target_of, len(samples))


def stacked_masks(
    pack: Pack, samples: Sequence[int], moves: Sequence[Move], shape: Size, workers: Workers
) -> torch.Tensor:
    """Returns int64 [B, H, W], for a pack whose only label is its masks."""
    masks = workers.memory(len(samples) * shape[0] * shape[1] * 8).view(np.int64).reshape(-1, *shape)
    workers.each(lambda i: _read_mask_into(masks[i], pack, samples[i], moves, i), len(samples))
    return torch.from_numpy(masks)


def _read_mask_into(out: Array, pack: Pack, sample: int, moves: Sequence[Move], i: int) -> None:
    out[...] = transform_mask(moves, pack.mask(sample), i)


def _moved_boxes(pack: Pack, samples: Sequence[int], moves: Sequence[Move]) -> list[Array]:
    """Returns each sample's BOXes, or nothing for a pack without boxes."""
    if pack.header.field_of_kind("boxes") is None:
        return []
    boxes, owners = _stored_boxes(pack, samples)
    boxes["corners"] = transform_boxes(moves, boxes["corners"], owners)
    kept = ~np.isnan(boxes["corners"][:, 0])
    return np.split(boxes[kept], owners[kept].searchsorted(np.arange(1, len(samples))))


def stored_corners(pack: Pack, samples: Array) -> tuple[Array, Array]:
    """Returns float32 [N, 4] for all of the samples' boxes, and each one's position in `samples`."""
    boxes, owners = _stored_boxes(pack, samples.tolist())
    return np.ascontiguousarray(boxes["corners"]), owners


def _stored_boxes(pack: Pack, samples: Sequence[int]) -> tuple[Array, Array]:
    stored = read_labels(pack, pack.header.field_of_kind("boxes") or 0, samples)
    return np.concatenate(stored), np.repeat(np.arange(len(samples)), list(map(len, stored)))


def _box_target(boxes: Array, canvas: Size, image_id: int | str, index: int) -> dict[str, Any]:
    integers = {
        "labels": boxes["label"],
        "iscrowd": boxes["iscrowd"],
        "difficult": boxes["difficult"],
        "image_id": image_id if isinstance(image_id, int) and abs(image_id) < 1 << 63 else index,
        "index": index,
    }
    corners = tv_tensors.BoundingBoxes(torch.from_numpy(boxes["corners"].copy()), format="XYXY", canvas_size=canvas)
    return {"boxes": corners} | {name: torch.from_numpy(np.array(value, np.int64)) for name, value in integers.items()}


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
