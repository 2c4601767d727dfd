"""--val-fraction: a validation split with the same share of each class.

Copies of an image stay on one side, and so do the images of a --group. Those that must stay together are a unit.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import replace
from decimal import Decimal

import numpy as np

from packer.building.identity import NO_MATCH, Matches, read_contents
from packer.building.listing import Listing
from packer.building.work import Work
from packer.errors import BuildError
from packer.labels.values import is_missing
from packer.options import Options
from packer.sources.columns import find_column
from packer.sources.names import spelling_key
from packer.sources.splits import is_training
from readers.format.files import checksum
from readers.format.index import Array
from readers.format.pack import Pack


def hold_out(
    listing: Listing, options: Options, work: Work, contents: Array, earlier: tuple[Pack, Matches] | None
) -> Listing:
    """Each class gives up the units whose names have the lowest hashes. Those in the `earlier` pack keep their side.

    It fills in `contents` for the items that could go to either side.
    """
    items, fraction = listing.items, options.val_fraction or 0
    divisible = {name for name in listing.splits if not name or is_training(name)}
    is_divisible = np.fromiter((item.split in divisible for item in items), bool, len(items))
    read_contents(listing, work, contents, is_divisible)
    positions = np.flatnonzero(is_divisible).tolist()
    images: list[int] = contents["image"].tolist()
    readable = [position for position in positions if images[position]]
    first_copy: dict[int, int] = {}
    for position in readable:
        first_copy.setdefault(images[position], position)
    if options.group:
        unit_of = _group_of_each_image(listing, options.group, images, readable)
    else:
        unit_of = {image: items[position].path for image, position in first_copy.items()}

    def unit(position: int) -> tuple[int, int]:
        """Sorts as the units are tried. Rows of a table may share a path, so without groups the image counts too."""
        name = unit_of[images[position]].encode("utf-8", "surrogateescape")
        return checksum(name), 0 if options.group else images[position]

    class_ids = listing.classes.values if listing.classes else [0] * len(items)
    members = defaultdict(list)
    for position in first_copy.values():
        members[unit(position)].append(class_ids[position])
    sides = _earlier_sides(*earlier, {position: unit(position) for position in readable}) if earlier else {}
    held = _choose(dict(sorted(members.items())), sides, fraction)
    if not held:
        things = f"values of {options.group!r}" if options.group else "images"
        raise BuildError(f"--val-fraction finds nothing to hold out: no class has two different {things}.")
    for position in positions:  # in place, so that a million items are never held twice
        item, is_held = items[position], images[position] and unit(position) in held
        items[position] = item._replace(split="val" if is_held else item.split or "train")
    return replace(listing, items=items)


def _choose(members: dict[Hashable, list[int]], sides: dict[Hashable, bool], fraction: float) -> set[Hashable]:
    """Returns the units to hold out. `members` has each one's class ids, in the order in which to try them."""
    left = Counter(class_id for class_ids in members.values() for class_id in class_ids)
    lacking = Counter({c: min(max(1, round(fraction * count)), count - 1) for c, count in left.items()})
    held = set()

    def hold(unit: Hashable) -> None:
        held.add(unit)
        left.subtract(members[unit])
        lacking.subtract(members[unit])

    def gain(unit: Hashable) -> float:
        """Returns how many images closer to their shares the classes would come. None may lose all of its images."""
        if len(members[unit]) == 1:
            return 1 if lacking[members[unit][0]] > 0 else -math.inf
        counts = Counter(members[unit]).items()
        if any(count >= left[c] for c, count in counts):
            return -math.inf
        return sum(abs(lacking[c]) - abs(lacking[c] - count) for c, count in counts)

    for unit in filter(sides.get, members):
        hold(unit)
    undecided = [unit for unit in members if unit not in sides]
    for unit in undecided:
        if gain(unit) > 0:
            hold(unit)
    if not held and undecided and gain(best := max(undecided, key=gain)) > -math.inf:  # every group is too large
        hold(best)
    return held


def _group_of_each_image(listing: Listing, column: str, images: list[int], positions: list[int]) -> dict[int, str]:
    """Groups that share an image become one, under the first of their names."""
    values = listing.source.columns[find_column(listing.source.columns, column)].values
    parents: dict[str, str] = {}

    def root(name: str) -> str:
        while (parent := parents.setdefault(name, name)) != name:
            parents[name] = parents[parent]
            name = parent
        return name

    group_of: dict[int, str] = {}
    for position in positions:
        if is_missing(values[position]):
            raise BuildError(f"{listing.items[position].path} has no value for --group {column}. Fill it in.")
        name = _group_name(values[position])
        first, second = sorted((root(name), root(group_of.setdefault(images[position], name))))
        parents[second] = first
    return {image: root(name) for image, name in group_of.items()}


def _group_name(value: object) -> str:
    """A spreadsheet may write 7 as 7.0 or 7E+00. Where two names may be one group, joining them cannot leak."""
    text = spelling_key(str(value))
    try:
        return str(Decimal(text.replace(",", ".")).normalize())
    except ArithmeticError:
        return text


def _earlier_sides(pack: Pack, matches: Matches, units: dict[int, Hashable]) -> dict[Hashable, bool]:
    """Returns whether each unit was held out. One that was on both sides is left out, to be placed anew."""
    splits, samples = pack.split_names(), matches.same_image.tolist()
    sides: defaultdict[Hashable, set[bool]] = defaultdict(set)
    for position, unit in units.items():
        if samples[position] != NO_MATCH and ((split := splits[samples[position]]) == "val" or is_training(split)):
            sides[unit].add(split == "val")
    return {unit: unit_sides.pop() for unit, unit_sides in sides.items() if len(unit_sides) == 1}
