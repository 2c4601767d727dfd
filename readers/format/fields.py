"""Label fields. Labels live in the index, so they can change without touching pixels."""

from dataclasses import dataclass

KINDS = ("class",)
NO_LABEL = -1


@dataclass(frozen=True)
class Field:
    name: str
    kind: str
    classes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"{self.kind!r} is not a kind of label")


def column_name(field_number: int) -> str:
    return f"field{field_number}"
