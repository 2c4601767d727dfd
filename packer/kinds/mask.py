"""Semantic masks."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image

from packer.kinds.builder import Builder, Choice, Packed, Settled
from packer.kinds.drawing import class_colour, painted, png_of
from packer.labels.classes import ClassList
from packer.labels.labels import Labels, MaskLabels
from packer.labels.masks import settle_masks
from packer.preparation.mask import prepare_mask
from packer.preparation.sample import Prepared
from packer.sources.source import Column, Part
from readers.format.fields import Field
from readers.format.fields.mask import encode_mask
from readers.format.geometry import Geometry
from readers.format.header import Header
from readers.format.pack import Pack
from readers.format.recipe import Recipe

_FOLDER, _CLASSES = "masks", "mask-classes.txt"


class MaskBuilder(Builder):
    is_cell = False

    def parse(self, choice: Choice) -> Labels:
        name, kind, column, fixed, like, options = choice
        # A pack's masks, which come with their classes, hold plain ids.
        field = like or Field(name, kind, binary=False if column.classes else None)
        if options.mask_classes:  # whose ids are the table's lines, whatever another pack's masks held
            field, fixed = replace(field, binary=None), ClassList(options.mask_classes, "--mask-colours")
        return MaskLabels(
            replace(field, classes=fixed.names if fixed else column.classes or ()),
            column.values,
            from_records=True,
            named_by=fixed.option if fixed else None,
            ignore_index_given=options.ignore_index_given or bool(column.classes),
            earlier_palette=options.like_palette,
        )

    def keep(self, earlier: Field, labels: Labels, header: Header) -> Labels:
        assert isinstance(labels, MaskLabels)
        field = replace(earlier, classes=labels.field.classes if labels.named_by else earlier.classes)
        return replace(labels, field=field, earlier_palette=header.source.get("mask_palette", ()))

    def prepare(self, field: Field, content: Any, geometry: Geometry, recipe: Recipe) -> Prepared:
        ids, values = prepare_mask(content, geometry, recipe)
        return Prepared(encode_mask(ids), geometry.content, values)

    def settle(self, labels: Labels, packed: Packed) -> Settled:
        assert isinstance(labels, MaskLabels)
        settled = settle_masks(labels, packed.facts[labels.field.name], packed.recipe.ignore_index, packed.path)
        return Settled(settled.field, settled.class_ids, settled.notes, {"mask_palette": settled.palette})

    def as_column(self, pack: Pack, number: int, part_of: Callable[[int], Part]) -> Column:
        return Column(list(map(part_of, range(pack.header.samples))), "mask", pack.header.fields[number].classes)

    def content(self, pack: Pack, number: int, sample: int) -> Any:
        ids = pack.load(number, sample)[pack.geometry(sample).window]
        return ids.astype("u1" if ids.max() < 256 else "u2")

    def export_file(self, pack: Pack, number: int, sample: int, stem: str) -> tuple[str, bytes]:
        return f"{_FOLDER}/{stem}.png", png_of(self.content(pack, number, sample)[..., None])

    def export_texts(self, pack: Pack, number: int) -> dict[str, list[str]]:
        return {_CLASSES: [f"{name}\n" for name in pack.header.fields[number].classes]}

    def export_options(self, pack: Pack, number: int, directory: Path) -> list[str]:
        words = ["--masks", str(directory / _FOLDER), "--ignore-index", str(pack.header.recipe.ignore_index)]
        if not any(field.classes for field in pack.header.fields[:number]):  # since --classes goes to the first
            words += ["--classes", str(directory / _CLASSES)]
        return words

    def draw(self, image: Image.Image, pack: Pack, number: int, sample: int) -> Image.Image:
        clear = (0, pack.header.recipe.ignore_index)
        return painted(image, pack.load(number, sample), lambda i: None if i in clear else class_colour(i))
