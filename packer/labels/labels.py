"""A field with its values, on the way into a pack."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from readers.format.fields import Field


@dataclass(frozen=True)
class Labels:
    field: Field
    values: Sequence[Any]  # for each item, in the form that its kind's builder chose
    from_cells: bool = False  # whether the classes are just the values that occur in the column
    fixed_ids: bool = False  # whether the ids were promised: by an option, or by integers that keep their values
    from_records: bool = False  # whether the values are known only once the workers have made the records


@dataclass(frozen=True, kw_only=True)
class MaskLabels(Labels):
    named_by: str | None  # the option that lists every class, if any
    ignore_index_given: bool
    earlier_palette: tuple[tuple[int, int], ...]
