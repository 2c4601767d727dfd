"""A label field, and what its kind must say about storing it."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

import numpy as np

from readers.format.geometry import Size
from readers.format.index import Array, Ragged
from readers.format.recipe import Recipe


@dataclass(frozen=True)
class Field:
    name: str
    kind: str
    classes: tuple[str, ...] = ()
    category_ids: tuple[int | None, ...] = ()  # for boxes: the source's own id for each class
    binary: bool | None = None  # for masks: whether 255 is stored for class 1
    details: dict[str, Any] = field(default_factory=dict)  # whatever else its kind needs, as JSON values

    def as_json(self) -> dict[str, Any]:
        """Readers of version 1 refuse a key that they do not know."""
        return {key: value for key, value in asdict(self).items() if key != "details" or value}


class Columns(Protocol):
    """A pack's index."""

    def column(self, name: str) -> Array: ...

    def ragged(self, name: str) -> Ragged: ...


class Kind:
    """A field's values lie in the index, where they can change without touching pixels. Large ones lie in records."""

    version = 2  # the lowest format version that has it
    is_spatial = False  # whether it lies on the pixels, and so follows their geometry
    has_record = False  # whether each sample has a record for it, beside that of its image
    facts_dtype: np.dtype | None = None  # for what a build must know of a record without making it again

    def columns(self, name: str, values: Sequence[Any]) -> dict[str, Array]:
        """Takes a value for each sample, and returns the index's columns. All their names start with `name`."""
        return {}

    def read(self, index: Columns, name: str, samples: Iterable[int]) -> list[Any]:
        """Returns those samples' values from the columns. Arrays are read-only."""
        raise NotImplementedError

    def records_column(self, number: int) -> str:
        return f"records{number}"

    def facts_column(self, number: int) -> str:
        return f"facts{number}"

    def decode(self, field: Field, record: Array, shape: Size, canvas: Size, recipe: Recipe) -> Any:
        """Returns the value in a record of that `shape`, for an image of the size `canvas`. Raises ValueError."""
        raise NotImplementedError

    def settings(self, recipe: Recipe) -> list[Any]:
        """Returns the parts of the recipe that `decode` goes by."""
        return []
