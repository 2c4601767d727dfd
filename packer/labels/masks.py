"""What a set of masks means, which is known only once all of them are read."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from packer.errors import BuildError
from packer.labels.choose import MaskLabels
from readers.format.fields import Field

_WHITE = 255


def check_masks(
    labels: MaskLabels, values: Sequence[list[int]], colours: Iterable[Sequence[int]], path: Callable[[int], str]
) -> None:
    """Refuses sets whose values could mean two things. `path` gives the image of each of `values`."""
    odd = [i for i, own in enumerate(values) if set(own) - {0, _WHITE}]
    plain = sum(own[-1] == _WHITE and len(set(own) - {0}) == 1 for own in values)
    if 0 < len(odd) < plain and labels.field.binary is None and not labels.ignore_index_given:
        raise BuildError(
            f"Most masks hold only 0 and {_WHITE}, but that of {path(odd[0])} holds more ({len(odd):,} in all). "
            "If they are all black and white, pass --mask-threshold 128. "
            f"If {_WHITE} marks what to ignore, pass --ignore-index {_WHITE}."
        )
    pairs = {(index, colour) for index, colour in colours}
    indices, uses = Counter(index for index, _ in pairs), Counter(colour for _, colour in pairs)
    if swapped := [(index, colour) for index, colour in sorted(pairs) if indices[index] > 1 and uses[colour] > 1]:
        raise BuildError(
            "The masks' palettes disagree: #{1:06x} is index {0} in some, and another in others. "
            "Pass --mask-colours FILE to go by their colours.".format(*swapped[0])
        )


def settle_masks(
    labels: MaskLabels, values: Sequence[list[int]], ignore_index: int
) -> tuple[Field, list[list[int]], list[str]]:
    """The finished field, the classes in each mask, and notes. `values` are those that occur in each, as stored.

    The field's `binary` is None unless an earlier pack has decided it.
    """
    field = labels.field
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
    if labels.is_named and count > len(field.classes) > 1:
        raise BuildError(f"The masks hold the id {count - 1}, but --classes names only 0 to {len(field.classes) - 1}.")
    classes = (*field.classes, *map(str, range(len(field.classes), count)))
    return replace(field, classes=classes, binary=binary), ids, notes
