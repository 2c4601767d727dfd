"""Label fields. Labels live in the index, so they can change without touching pixels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from readers.format.errors import NeedsUpgrade
from readers.format.index import Array, Ragged
from readers.format.recipe import LABEL_KINDS, SPATIAL_KINDS

if TYPE_CHECKING:
    from readers.format.pack import Pack

NO_LABEL = -1
_FIXED_TYPES = {"class": "<i8", "number": "<f8", "vector": "<f4"}


@dataclass(frozen=True)
class Field:
    name: str
    kind: str
    classes: tuple[str, ...] = ()
    category_ids: tuple[int | None, ...] = ()  # for boxes: the source's own id for each class
    binary: bool | None = None  # for masks: whether 255 is stored for class 1

    def __post_init__(self) -> None:
        if self.kind not in (*LABEL_KINDS, *SPATIAL_KINDS):
            raise NeedsUpgrade(f"a label of the kind {self.kind!r}")


def label_columns(field: Field, number: int, values: Sequence[Any]) -> dict[str, Array]:
    if field.kind in _FIXED_TYPES:
        return {f"field{number}": np.array(values, _FIXED_TYPES[field.kind])}
    if field.kind == "text":
        return Ragged.of_texts(values).columns(f"field{number}")
    bounds = np.cumsum([0, *map(len, values)], dtype="<i8")
    return Ragged(bounds, np.fromiter(chain.from_iterable(values), "<i8")).columns(f"field{number}")


def read_labels(pack: "Pack", number: int, samples: Iterable[int]) -> list[Any]:
    """An int, float or str for each sample, or a read-only array: a vector, BOXes, or the class ids that it has."""
    kind, name = pack.header.fields[number].kind, f"field{number}"
    if kind in _FIXED_TYPES:
        column = pack.column(name)
        return [column[sample] for sample in samples] if kind == "vector" else list(map(column.item, samples))
    ragged = pack.ragged(name)
    return [ragged.text(sample) if kind == "text" else ragged[sample] for sample in samples]
