"""--val-fraction: a validation split with the same share of each class. Copies of an image stay on one side."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from packer.build.identity import NO_MATCH, Matches, read_contents
from packer.build.listing import Listing
from packer.build.work import Work
from packer.errors import BuildError
from packer.sources.splits import is_training
from readers.format.files import checksum
from readers.format.index import Array
from readers.format.pack import Pack


def hold_out(
    listing: Listing, fraction: float, work: Work, contents: Array, earlier: tuple[Pack, Matches] | None
) -> Listing:
    """Each class gives up the images whose paths have the lowest hashes. Those in the `earlier` pack keep their side.

    It fills in `contents` for the items that could go to either side.
    """
    items = listing.items
    divisible = {name for name in listing.splits if not name or is_training(name)}
    is_divisible = np.fromiter((item.split in divisible for item in items), bool, len(items))
    read_contents(listing, work, contents, is_divisible)
    positions = np.flatnonzero(is_divisible).tolist()
    images: list[int] = contents["image"].tolist()
    readable = [position for position in positions if images[position]]
    sides = _earlier_sides(*earlier, images, readable) if earlier else {}

    class_ids = listing.classes.values if listing.classes else [0] * len(items)
    first_copy: dict[int, int] = {}
    for position in readable:
        first_copy.setdefault(images[position], position)
    by_class = defaultdict(list)
    for position in first_copy.values():
        by_class[class_ids[position]].append(position)

    def rank(position: int) -> tuple[int, int]:
        return checksum(items[position].path.encode("utf-8", "surrogateescape")), images[position]

    held = {image for image, is_val in sides.items() if is_val}
    for members in by_class.values():
        wanted = min(max(1, round(fraction * len(members))), len(members) - 1)
        lacking = wanted - sum(images[position] in held for position in members)
        if lacking > 0:
            undecided = sorted((position for position in members if images[position] not in sides), key=rank)
            held.update(images[position] for position in undecided[:lacking])
    if not held:
        raise BuildError("--val-fraction finds nothing to hold out: no class has two different images.")
    for position in positions:  # in place, so that a million items are never held twice
        item = items[position]
        items[position] = item._replace(split="val" if images[position] in held else item.split or "train")
    return replace(listing, items=items)


def _earlier_sides(pack: Pack, matches: Matches, images: list[int], positions: list[int]) -> dict[int, bool]:
    """Returns whether each image was held out. One whose copies were on both sides is left out, to be placed anew."""
    splits, samples = pack.split_names(), matches.same_image.tolist()
    sides: defaultdict[int, set[bool]] = defaultdict(set)
    for position in positions:
        if samples[position] != NO_MATCH and ((split := splits[samples[position]]) == "val" or is_training(split)):
            sides[images[position]].add(split == "val")
    return {image: own.pop() for image, own in sides.items() if len(own) == 1}
