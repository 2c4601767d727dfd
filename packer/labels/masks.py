"""What a set of masks means, which is known only once all of them are read."""

from collections.abc import Sequence
from dataclasses import replace

from packer.errors import BuildError
from readers.format.fields import Field

_WHITE = 255


def settle_masks(
    field: Field, values: Sequence[list[int]], ignore_index: int
) -> tuple[Field, list[list[int]], list[str]]:
    """The finished field, the classes in each mask, and notes. `values` are those that occur in each, as stored.

    `field.binary` is None unless an earlier pack has decided it.
    """
    found = set().union(*values)
    others = sorted(found - {0, _WHITE})
    if field.binary and others:
        raise BuildError(f"The pack's masks are binary, but a new one holds {others[0]}. Mend it, or build a new pack.")
    binary = not others and _WHITE in found if field.binary is None else field.binary
    notes = [f"The masks hold only 0 and {_WHITE}, so they are binary, and {_WHITE} becomes 1."] * binary
    if not binary and (ignoring := sum(ignore_index in own for own in values)):
        notes.append(
            f"Masks that hold {ignore_index}, which is ignored: {ignoring:,}. If it is a class, set --ignore-index."
        )
    ids = [[value & 1 for value in own] if binary else [v for v in own if v != ignore_index] for own in values]
    count = max(1 + binary, 1 + max(set().union(*ids), default=0))
    classes = (*field.classes, *map(str, range(len(field.classes), count)))
    return replace(field, classes=classes, binary=binary), ids, notes
