"""Labels that have no place in the picture: classes, numbers, vectors and texts."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from readers.format.fields.kind import Columns, Kind
from readers.format.index import Array, Ragged

NO_LABEL = -1


class FixedKind(Kind):
    """One number for each sample, or as many for each."""

    version = 1

    def __init__(self, dtype: str) -> None:
        self._dtype = dtype

    def columns(self, name: str, values: Sequence[Any]) -> dict[str, Array]:
        return {name: np.array(values, self._dtype)}

    def read(self, index: Columns, name: str, samples: Iterable[int]) -> list[Any]:
        column = index.column(name)
        return list(map(column.item, samples)) if column.ndim == 1 else [column[sample] for sample in samples]


class ListKind(Kind):
    """Any number of integers for each sample."""

    version = 1

    def columns(self, name: str, values: Sequence[Any]) -> dict[str, Array]:
        bounds = np.cumsum([0, *map(len, values)], dtype="<i8")
        return Ragged(bounds, np.fromiter(chain.from_iterable(values), "<i8")).columns(name)

    def read(self, index: Columns, name: str, samples: Iterable[int]) -> list[Any]:
        return list(map(index.ragged(name).__getitem__, samples))


class TextKind(Kind):
    version = 1

    def columns(self, name: str, values: Sequence[Any]) -> dict[str, Array]:
        return Ragged.of_texts(values).columns(name)

    def read(self, index: Columns, name: str, samples: Iterable[int]) -> list[Any]:
        return list(map(index.ragged(name).text, samples))
