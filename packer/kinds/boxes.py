"""Boxes. They lie in the index, and are placed there by the geometry of their images."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from packer.console import counts_text
from packer.kinds.builder import Builder, Choice, Packed, Settled
from packer.kinds.drawing import class_colour
from packer.labels.classes import box_field, with_earlier_ids
from packer.labels.labels import Labels
from packer.sources.boxes.objects import Box, Objects
from packer.sources.source import Column, Part
from readers.format.fields import Field
from readers.format.fields.boxes import BOX
from readers.format.fields.kind import Columns
from readers.format.geometry import plan_geometry
from readers.format.header import Header
from readers.format.index import Array
from readers.format.pack import Pack


class Placement(NamedTuple):
    """An entry for each of the source's boxes. The pairs of numbers are x and y."""

    owners: Array  # its sample
    kept: Array
    units: Array  # [N, 2]: the source's pixels for each of its own units
    sides: Array  # [N, 2], of the source
    scale: Array
    shift: Array
    canvas: Array

    def by_sample(self, values: Array, samples: int) -> list[Array]:
        """Takes a value for each of the source's boxes, and returns those of the kept ones for each sample."""
        bounds = self.owners[self.kept].searchsorted(np.arange(1, samples))
        return np.split(values[self.kept], bounds) if samples else []


class BoxesBuilder(Builder):
    is_cell = False
    unit = "boxes"

    def parse(self, choice: Choice) -> Labels:
        field, values = box_field(choice.name, choice.column, choice.classes)
        return Labels(field, values, fixed_ids=bool(choice.classes), from_records=choice.column.is_from_records)

    def keep(self, earlier: Field, labels: Labels, header: Header) -> Labels:
        """The values name their classes, and so stay as they are."""
        field, ids = with_earlier_ids(earlier, labels)
        by_id = dict(zip(ids, labels.field.category_ids, strict=True))
        return replace(labels, field=replace(field, category_ids=tuple(map(by_id.get, range(len(field.classes))))))

    def settle(self, labels: Labels, packed: Packed) -> Settled:
        field, objects = labels.field, labels.values
        if labels.from_records:
            extents = zip(objects, packed.facts["instances"], strict=True)
            objects = [
                image_objects._replace(boxes=[Box._make((*row, field.classes[1], False, False)) for row in rows])
                for image_objects, rows in extents
            ]
        ids = {name: i for i, name in enumerate(field.classes)}
        rows = [box for image_objects in objects for box in image_objects.boxes]
        placement = _placement(objects, packed)
        units, sides, scale, shift, canvas = (np.tile(values, 2) for values in placement[2:])
        stated = np.array([box[:4] for box in rows]).reshape(-1, 4) * units
        corners = stated.clip(0, sides)
        boxes = np.empty(len(rows), BOX)
        boxes["corners"] = (corners * scale + shift).clip(0, canvas)
        boxes["label"] = [ids[box.name] for box in rows]
        boxes["iscrowd"], boxes["difficult"] = [box.iscrowd for box in rows], [box.difficult for box in rows]
        real, kept = (np.asarray((each[:, 2:] > each[:, :2]).all(1)) for each in (corners, boxes["corners"]))
        packed.shared["boxes"] = placement = placement._replace(kept=kept)
        by_sample = placement.by_sample(boxes, len(objects))
        counts = {
            "kept": kept,
            "of them clipped to their image": kept & (abs(stated - corners) > 0.5).any(1),
            "dropped for being empty": ~real,
            f"cut off by --fit {packed.recipe.fit}": real & ~kept,
        }
        counted = counts_text({what: int(chosen.sum()) for what, chosen in counts.items()}) or "none"
        note = (
            f"Boxes: {counted}. Images with no objects: {sum(not len(image_objects) for image_objects in by_sample):,}."
        )
        return Settled(
            field,
            [(image_objects, entry.image_id) for image_objects, entry in zip(by_sample, objects, strict=True)],
            [note],
        )

    def is_missing(self, value: Any) -> bool:
        return not len(value)

    def comparable(self, field: Field, index: Columns, name: str, samples: Sequence[int]) -> list[list[Any]]:
        return [*super().comparable(field, index, name, samples), list(map(index.ragged(f"{name}-ids").text, samples))]

    def class_uses(self, pack: Pack, number: int) -> tuple[Array, Array]:
        samples, boxes = super().class_uses(pack, number)
        return samples, boxes["label"].astype(np.int64)

    def as_column(self, pack: Pack, number: int, part_of: Callable[[int], Part]) -> Column:
        field = pack.header.fields[number]
        objects = [self.objects(pack, number, sample) for sample in range(pack.header.samples)]
        return Column(objects, "boxes", field.classes[1:], field.category_ids[1:])

    @staticmethod
    def objects(pack: Pack, number: int, sample: int) -> Objects:
        """Returns a sample's boxes in the pixels of its image without the padding."""
        classes, (top, left) = pack.header.fields[number].classes, pack.geometry(sample).corner
        boxes = [
            Box._make((*np.subtract(corners, (left, top, left, top)).tolist(), classes[label], iscrowd, difficult))
            for corners, label, iscrowd, difficult in pack.labels(number, [sample])[0].tolist()
        ]
        return Objects(pack.image_id(sample), boxes)

    def draw(self, image: Image.Image, pack: Pack, number: int, sample: int) -> Image.Image:
        image, [boxes] = image.convert("RGB"), pack.labels(number, [sample])
        corners = boxes["corners"] * np.tile(np.divide(image.size, pack.geometry(sample).canvas[::-1]), 2)
        for box, label in zip(corners.tolist(), boxes["label"].tolist(), strict=True):
            ImageDraw.Draw(image).rectangle(box, outline=class_colour(label), width=2)
        return image


def _placement(objects: Sequence[Objects], packed: Packed) -> Placement:
    owners = np.repeat(np.arange(len(objects)), [len(image_objects.boxes) for image_objects in objects])
    size, fit = packed.recipe.size, packed.recipe.fit
    geometries = [plan_geometry(shape, size, fit) for shape in packed.origins[["height", "width"]].tolist()]
    table = np.array([(g.source[::-1], *g.scale_and_shift(), g.canvas[::-1]) for g in geometries]).reshape(-1, 4, 2)
    sides, scale, shift, canvas = table[owners].transpose(1, 0, 2)
    units = np.where(np.array([image_objects.relative for image_objects in objects], bool)[owners, None], sides, 1)
    return Placement(owners, np.ones(len(owners), bool), units, sides, scale, shift, canvas)
