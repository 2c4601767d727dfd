"""The labels that an export writes as JSON values."""

import math
from typing import Any

from packer.kinds import BUILDERS, label_values
from readers.format.fields import Field
from readers.format.pack import Pack


def cell_fields(pack: Pack) -> list[Field]:
    return [field for field in pack.header.fields if BUILDERS[field.kind].is_cell]


def cells_of(pack: Pack, sample: int) -> dict[str, Any]:
    return {
        field.name: _without_nan(label_values(pack, number, [sample])[0])
        for number, field in enumerate(pack.header.fields)
        if BUILDERS[field.kind].is_cell
    }


def _without_nan(value: Any) -> Any:
    numbers = value if isinstance(value, list) else [value]
    return None if numbers and all(isinstance(number, float) and math.isnan(number) for number in numbers) else value
