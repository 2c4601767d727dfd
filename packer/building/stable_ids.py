"""An update labels its source as a fresh build would. This gives those labels the ids that the pack already has."""

from collections.abc import Sequence

from packer.errors import BuildError
from packer.kinds import BUILDERS
from packer.labels.labels import Labels
from packer.options import ATTACHED_KINDS
from readers.format.fields import Field
from readers.format.header import Header


def keep_ids(fresh: Sequence[Labels], header: Header) -> list[Labels]:
    """New classes come after the pack's own. Raises BuildError if the labels are no longer the pack's."""
    found = [labels.field for labels in fresh]
    if [field.kind for field in found] != [field.kind for field in header.fields] or (
        len(found) > 1 and [field.name for field in found] != [field.name for field in header.fields]
    ):
        options = " ".join(
            f"--label {_as_option(field)}" for field in header.fields if field.kind not in ATTACHED_KINDS
        )
        raise BuildError(
            f"The pack has {_described(header.fields)}, but its source now gives {_described(found)}. "
            f"Mend the source, or pass {options or '--label none'} to read it as before."
        )
    return [BUILDERS[old.kind].keep(old, labels, header) for old, labels in zip(header.fields, fresh, strict=True)]


def _described(fields: Sequence[Field]) -> str:
    return " and ".join(f"the label {field.name} ({field.kind})" for field in fields) or "no labels"


def _as_option(field: Field) -> str:
    return f"{field.name}:{field.kind}" if BUILDERS[field.kind].is_cell else field.name
