"""Stored labels to the targets that a model trains on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors

from readers.augment.execute import Workers
from readers.augment.spatial import Move, transform_boxes, transform_mask
from readers.format.fields import NO_LABEL, read_labels
from readers.format.geometry import Size
from readers.format.index import Array
from readers.format.pack import Pack
from readers.format.recipe import SPATIAL_KINDS


class TargetReader:
    """The targets of one split of a pack, made of the chosen fields. It takes the pack's sample numbers.

    One name gives its field's value, a list gives a dict, and None gives whichever suits the pack's number of fields.
    """

    def __init__(self, pack: Pack, sample_numbers: range, fields: str | Sequence[str] | None) -> None:
        self._pack, self._first = pack, sample_numbers.start
        self._numbers = {field.name: number for number, field in enumerate(pack.header.fields)}
        if not isinstance(fields, str | list | tuple | None):
            raise TypeError(f"fields must be a name or a list of names, not {type(fields).__name__}.")
        self.names = list(self._numbers if fields is None else [fields] if isinstance(fields, str) else fields)
        known = list(dict.fromkeys([*self._numbers, "index", "path"]))
        for name in self.names:
            if name not in known:
                raise ValueError(f"{pack.root} has no field {name!r}. It has: {', '.join(map(repr, known))}.")
        self._is_dict = len(self.names) > 1 if fields is None else not isinstance(fields, str)
        self._chosen = {name: pack.header.fields[self._numbers[name]] for name in self.names if name in self._numbers}
        self.kinds = {field.kind for field in self._chosen.values()}
        self.is_spatial = bool(self.kinds & set(SPATIAL_KINDS))
        self.classes = next((field.classes for field in self._chosen.values() if field.classes), ())
        if not self._chosen:  # since "index" and "path" have no classes of their own
            self.classes = pack.header.classes

    @property
    def is_one_mask(self) -> bool:
        return self.kinds == {"mask"} and not self._is_dict

    def stored(self, samples: Sequence[int]) -> list[Any]:
        """Returns the targets where there are no masks and boxes. Without any label, each is -1."""
        columns = [self._column(name, samples) for name in self.names]
        if self._is_dict:
            return [
                {name: column[i] for name, column in zip(self.names, columns, strict=True)} for i in range(len(samples))
            ]
        return columns[0] if columns else [NO_LABEL] * len(samples)

    def spatial(self, samples: Sequence[int], moves: Sequence[Move], shapes: Array, workers: Workers) -> list[Any]:
        """Returns a Mask or a dict for each sample, after `moves` have left its image in its row of `shapes`."""
        pack, canvases = self._pack, shapes.tolist()
        boxes = _moved_boxes(pack, samples, moves) if "boxes" in self.kinds else []

        def target_of(i: int) -> Any:
            target: dict[str, Any] = {}
            for name in self.names:
                kind = self._chosen[name].kind if name in self._chosen else None
                if kind == "mask":
                    mask = np.empty(canvases[i], np.int64)
                    _read_mask_into(mask, pack, samples[i], moves, i)
                    target[name] = torch.from_numpy(mask).as_subclass(tv_tensors.Mask)
                elif kind == "boxes":
                    index = samples[i] - self._first
                    target |= _box_target(boxes[i], tuple(canvases[i]), pack.image_id(samples[i]), index)
                elif name != "index" or name not in target:
                    [target[name]] = self._column(name, [samples[i]])
            return target.popitem()[1] if self.is_one_mask else target

        return workers.each(target_of, len(samples))

    def stacked_masks(
        self, samples: Sequence[int], moves: Sequence[Move], shape: Size, workers: Workers
    ) -> torch.Tensor:
        """Returns int64 [B, H, W], if the target is one mask."""
        masks = workers.memory(len(samples) * shape[0] * shape[1] * 8).view(np.int64).reshape(-1, *shape)
        workers.each(lambda i: _read_mask_into(masks[i], self._pack, samples[i], moves, i), len(samples))
        return torch.from_numpy(masks)

    def _column(self, name: str, samples: Sequence[int]) -> list[Any]:
        """A pack's own field of the name "index" or "path" comes first."""
        if name in self._numbers:
            return _field_targets(self._pack, self._numbers[name], samples)
        if name == "index":
            return [sample - self._first for sample in samples]
        return list(map(self._pack.path, samples))


def _read_mask_into(out: Array, pack: Pack, sample: int, moves: Sequence[Move], i: int) -> None:
    out[...] = transform_mask(moves, pack.mask(sample), i)


def _moved_boxes(pack: Pack, samples: Sequence[int], moves: Sequence[Move]) -> list[Array]:
    """Returns each sample's BOXes."""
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


def _field_targets(pack: Pack, number: int, samples: Sequence[int]) -> list[Any]:
    field, values = pack.header.fields[number], read_labels(pack, number, samples)
    if field.kind == "vector":
        return [torch.from_numpy(vector.copy()) for vector in values]
    if field.kind == "multi-label":
        return [torch.from_numpy(np.bincount(ids, minlength=len(field.classes)).astype(np.float32)) for ids in values]
    return values
