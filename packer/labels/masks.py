"""What a set of masks means, which is known only once all of them are read."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from packer.errors import BuildError
from packer.labels.labels import MaskLabels
from readers.format.fields import Field
from readers.format.fields.mask import NO_COLOUR

_WHITE, _NEARLY_WHITE = 255, 200
_SOFT_EDGE_LEVELS = 16

# The values in one mask's file, ascending, each with its palette colour or NO_COLOUR
MaskValues = Sequence[Sequence[int]]


@dataclass(frozen=True, kw_only=True)
class SettledMasks:
    field: Field
    class_ids: list[list[int]]  # those in each mask
    palette: list[tuple[int, int]]  # each index that has one colour throughout, with that colour
    notes: list[str]


def settle_masks(
    labels: MaskLabels, masks: Sequence[MaskValues], ignore_index: int, path: Callable[[int], str]
) -> SettledMasks:
    """Takes all of a pack's masks, and refuses a set that could mean two things. `path` names a mask's image."""
    values = [[value for value, _ in mask] for mask in masks]
    palette = _palette(labels, ((index, colour) for mask in masks for index, colour in mask if colour != NO_COLOUR))
    if not (palette or labels.named_by or labels.ignore_index_given):
        _check_edges_are_hard(values, path)
    binary = _are_binary(labels, values, path)
    notes = []
    if binary:
        notes.append(f"The masks hold only 0 and {_WHITE}, so they are binary, and {_WHITE} becomes 1.")
        class_ids = [[value & 1 for value in mask_values] for mask_values in values]
    else:
        if ignoring := sum(ignore_index in mask_values for mask_values in values):
            notes.append(
                f"Masks that hold {ignore_index}, which is ignored: {ignoring:,}. If it is a class, set --ignore-index."
            )
        class_ids = [[value for value in mask_values if value != ignore_index] for mask_values in values]
    known = labels.field.classes
    count = max(2 if binary else 1, 1 + max(set().union(*class_ids), default=0))
    if labels.named_by and count > len(known) > 1:
        raise BuildError(f"The masks hold the id {count - 1}, but {labels.named_by} names only 0 to {len(known) - 1}.")
    field = replace(labels.field, classes=(*known, *map(str, range(len(known), count))), binary=binary)
    return SettledMasks(field=field, class_ids=class_ids, palette=palette, notes=notes)


def _check_edges_are_hard(values: Sequence[list[int]], path: Callable[[int], str]) -> None:
    """One resized black-and-white mask may have few grey levels. Together they have most, and white is in each."""
    with_grey = [i for i, mask_values in enumerate(values) if set(mask_values) - {0, _WHITE}]
    levels = set().union(*values)
    reaches_white = max(levels, default=0) == _WHITE and any(_NEARLY_WHITE <= level < _WHITE for level in levels)
    with_both_ends = sum(values[i][0] == 0 and values[i][-1] == _WHITE for i in with_grey)
    if len(levels) > _SOFT_EDGE_LEVELS and reaches_white and with_both_ends >= 0.9 * len(with_grey):
        raise BuildError(
            f"The masks, such as that of {path(with_grey[0])}, seem to be black and white with soft edges, which would "
            f"become {len(levels)} classes. If so, pass --mask-threshold 128. If they hold class ids, pass "
            f"--ignore-index {_WHITE}."
        )


def _are_binary(labels: MaskLabels, values: Sequence[list[int]], path: Callable[[int], str]) -> bool:
    """Whether 255 stands for class 1. The field's `binary` is what it meant in an earlier pack, or None."""
    with_ids = [i for i, mask_values in enumerate(values) if set(mask_values) - {0, _WHITE}]
    black_and_white = [i for i, mask_values in enumerate(values) if mask_values in ([_WHITE], [0, _WHITE])]
    was_binary = labels.field.binary
    if was_binary and with_ids and (black_and_white or any(values[i][-1] > 1 for i in with_ids)):
        value = min(set(values[with_ids[0]]) - {0, _WHITE})
        raise BuildError(
            f"The pack's masks are binary, but a new one holds {value}: that of {path(with_ids[0])}. Mend it."
        )
    if not black_and_white:
        return False
    to_ignore = f"If {_WHITE} marks what to ignore, build with --ignore-index {_WHITE}."
    if with_ids:
        marks_void = any(values[i][-1] == _WHITE for i in with_ids) and len(with_ids) >= len(black_and_white)
        if not (marks_void or labels.ignore_index_given):
            highest = max(max(set(values[i]) - {_WHITE}) for i in with_ids)
            raise BuildError(
                f"The mask of {path(black_and_white[0])} holds only 0 and {_WHITE} ({len(black_and_white):,} in all), "
                f"but that of {path(with_ids[0])} holds other values ({len(with_ids):,} in all). {to_ignore} If all "
                f"are meant to be black and white, build with --mask-threshold {1 if highest < 128 else 128}."
            )
        return False
    if was_binary is False and len(labels.field.classes) > 1:
        if not labels.ignore_index_given:
            raise BuildError(
                f"The pack's masks hold class ids, but these, such as that of {path(black_and_white[0])}, hold only 0 "
                f"and {_WHITE}. If {_WHITE} is class 1, build with --mask-threshold 1. {to_ignore}"
            )
        return False
    return True


def _palette(labels: MaskLabels, found: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Refuses palettes that give one colour two indices, also against those of an earlier pack."""
    pairs = sorted({*found, *((index, colour) for index, colour in labels.earlier_palette)})
    colours_of, indices_of = Counter(index for index, _ in pairs), Counter(colour for _, colour in pairs)
    for index, colour in pairs:
        if indices_of[colour] > 1 and colours_of[index] > 1:
            raise BuildError(
                f"The masks' palettes disagree: #{colour:06x} is index {index} in some, and another in others. "
                "Build with --mask-colours FILE to go by their colours."
            )
    return [(index, colour) for index, colour in pairs if colours_of[index] == 1]
