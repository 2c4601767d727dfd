"""Classes, numbers, vectors and texts."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from packer.kinds.builder import Builder, Choice
from packer.labels import values as cells
from packer.labels.classes import class_field, with_earlier_ids
from packer.labels.labels import Labels
from readers.format.fields import NO_LABEL, Field
from readers.format.header import Header
from readers.format.index import Array
from readers.format.pack import Pack


class NumberBuilder(Builder):
    is_of_the_picture = is_caption = True

    def parse(self, choice: Choice) -> Labels:
        return Labels(Field(choice.name, choice.kind), cells.numbers(choice.column.values))

    def is_missing(self, value: Any) -> bool:
        return value != value


class VectorBuilder(Builder):
    is_of_the_picture = True

    def parse(self, choice: Choice) -> Labels:
        return Labels(Field(choice.name, choice.kind), cells.vectors(choice.column.values))

    def is_missing(self, value: Any) -> bool:
        return bool(np.isnan(value).all())


class TextBuilder(Builder):
    is_caption = True

    def parse(self, choice: Choice) -> Labels:
        return Labels(Field(choice.name, choice.kind), cells.texts(choice.column.values))

    def is_missing(self, value: Any) -> bool:
        return not value


class MultiLabelBuilder(Builder):
    is_of_the_picture = True

    def parse(self, choice: Choice) -> Labels:
        name, kind, column, fixed, _, options = choice
        field, values = class_field(name, kind, column, fixed, options.numeric_classes)
        from_cells = not fixed and (not column.classes or options.numeric_classes)
        keeps_values = from_cells and field.classes == tuple(map(str, range(len(field.classes))))
        return Labels(field, values, from_cells=from_cells, fixed_ids=bool(fixed) or keeps_values)

    def keep(self, earlier: Field, labels: Labels, header: Header) -> Labels:
        if not earlier.classes:
            return super().keep(earlier, labels, header)
        field, ids = with_earlier_ids(earlier, labels)
        is_same = ids == list(range(len(ids)))
        return replace(labels, field=field, values=labels.values if is_same else self._renumbered(labels.values, ids))

    def _renumbered(self, values: Iterable[Any], ids: list[int]) -> list[Any]:
        return [sorted(ids[i] for i in sample_ids) for sample_ids in values]

    def is_missing(self, value: Any) -> bool:
        return not len(value)

    def cells(self, pack: Pack, number: int, samples: Iterable[int]) -> list[Any]:
        classes = pack.header.fields[number].classes
        return [[classes[i] for i in ids.tolist()] for ids in pack.labels(number, samples)]


class ClassBuilder(MultiLabelBuilder):
    def _renumbered(self, values: Iterable[Any], ids: list[int]) -> list[Any]:
        return [NO_LABEL if i == NO_LABEL else ids[i] for i in values]

    def is_missing(self, value: Any) -> bool:
        return value == NO_LABEL

    def cells(self, pack: Pack, number: int, samples: Iterable[int]) -> list[Any]:
        classes = pack.header.fields[number].classes
        return [classes[i] if i >= 0 else None for i in pack.labels(number, samples)]

    def class_uses(self, pack: Pack, number: int) -> tuple[Array, Array]:
        ids = pack.column(f"field{number}")
        return np.flatnonzero(ids >= 0), ids[ids >= 0]
