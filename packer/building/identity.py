"""Which of an earlier pack's samples each item is.

A path with its size and stamp identifies a file only while no different file shares that size and stamp, as bitmaps
out of one archive do. All other items are read, and identified by their content.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat, zip_longest
from operator import attrgetter

import numpy as np

from packer.building.listing import Listing
from packer.building.work import Work
from packer.sources.source import NO_STAMP, Item
from readers.format.index import CONTENT, Array
from readers.format.pack import Pack

NO_MATCH = -1

# An item's path, size and stamp
Key = tuple[str, int, int]


@dataclass(frozen=True, kw_only=True)
class Matches:
    """Each array has an entry for each item of the listing."""

    same_sample: Array  # the earlier sample with this image and annotation, or NO_MATCH; copies may share one
    same_image: Array  # the earlier sample that this image was, even if it or its annotation was edited since
    still_bad: dict[int, str]  # by position: the reason for which the item was skipped
    contents: Array  # CONTENT; zeros where it is not known yet


def match_items(pack: Pack, listing: Listing, work: Work, known: Array) -> Matches:
    """Finds each item among the pack's samples.

    `known` has a CONTENT for each item, which is zero unless the item has been read already.
    """
    skipped, samples = pack.skipped(), pack.header.samples
    old_keys = _keys_of(pack) + [(entry["path"], entry["size_bytes"], entry["stamp"]) for entry in skipped]
    new_keys: list[Key] = list(map(attrgetter("path", "size_bytes", "stamp"), listing.items))
    has_contents = "contents" in pack.header.index
    if has_contents:
        of_skipped = np.array([tuple(entry["content"]) for entry in skipped], CONTENT)
        old = np.concatenate([pack.column("contents"), of_skipped])
    else:
        old = _contents_from_records(pack, old_keys)

    entries = _entries_by_key(old_keys, new_keys)
    is_doubtful = (entries == NO_MATCH) | (old["ambiguous"][entries] == 1) | _lack_stamps(listing.items)
    unsure = is_doubtful.copy()
    for twins in _twins(listing.items):
        unsure |= np.isin(twins, twins[is_doubtful])
    entries[unsure] = NO_MATCH
    new = old[entries]
    is_known = unsure & (known["image"] != 0) & has_contents
    new[is_known] = known[is_known]
    positions = listing.in_reading_order(unsure & ~is_known)
    items = [listing.items[i] for i in positions]
    new[positions] = work.identify(items) if has_contents else work.identify_by_records(items, pack.header)

    def identities(contents: Array, keys: Sequence[Key], numbers: Array) -> list[Hashable]:
        rows = contents[["image", "annotation"]][numbers].tolist()
        return [row if row[0] else keys[number] for row, number in zip(rows, numbers.tolist(), strict=True)]

    if unsure.any():
        _pair(
            entries, old_keys, new_keys, lambda n: identities(old, old_keys, n), lambda n: identities(new, new_keys, n)
        )
    still_bad = {int(i): skipped[entries[i] - samples]["reason"] for i in np.flatnonzero(entries >= samples)}
    same_sample = np.where(entries < samples, entries, NO_MATCH)
    return Matches(
        same_sample=same_sample,
        same_image=_same_image(same_sample, old[:samples], new, old_keys, new_keys),
        still_bad=still_bad,
        contents=new if has_contents else np.zeros(len(new), CONTENT),
    )


def read_contents(listing: Listing, work: Work, contents: Array, wanted: Array) -> None:
    """Fills in `contents` for the `wanted` items (a bool for each) that have none yet."""
    positions = listing.in_reading_order(wanted & (contents["image"] == 0))
    contents[positions] = work.identify([listing.items[i] for i in positions])


def shares_stamp(items: Sequence[Item]) -> Array:
    """Returns a bool for each item: whether one of its files has no stamp, or the size and stamp of another's."""
    return np.any([_lack_stamps(items), *(np.bincount(twins)[twins] > 1 for twins in _twins(items))], axis=0)


def _lack_stamps(items: Sequence[Item]) -> Array:
    return np.fromiter((item.stamp == NO_STAMP for item in items), bool, len(items))


def mark_ambiguous(items: Sequence[Item], contents: Array) -> None:
    """Sets `ambiguous` for the items of which a file has the size and stamp of a different file."""
    contents["ambiguous"] = 0
    for twins, name in zip(_twins(items), chain(["image"], repeat("annotation")), strict=False):
        contents["ambiguous"] |= _differ_within(twins, contents[name])


def _twins(items: Sequence[Item]) -> Iterator[Array]:
    """Numbers the images, and then each field's files, so that files of one size and stamp get one number."""

    def column(values: Iterator[int]) -> Array:
        return np.fromiter(values, np.int64, len(items))

    stamps = column(item.annotation.image_stamp if item.annotation else item.stamp for item in items)
    yield _number_pairs(column(item.size_bytes for item in items), stamps)
    if not any(item.annotation for item in items):
        return
    for parts in zip_longest(*(item.annotation.parts if item.annotation else () for item in items)):
        sizes = column(part.size_bytes if part and part.path else -1 - i for i, part in enumerate(parts))
        yield _number_pairs(sizes, column(part.stamp if part and part.path else 0 for part in parts))


def _number_pairs(sizes: Array, stamps: Array) -> Array:
    order = np.lexsort((sizes, stamps))
    starts_group = (np.diff(sizes[order]) != 0) | (np.diff(stamps[order]) != 0)
    numbers = np.zeros(len(order), np.int64)
    numbers[order[1:]] = np.cumsum(starts_group)
    return numbers


def _differ_within(groups: Array, values: Array) -> Array:
    """Returns a bool for each entry: whether its group holds more than one value."""
    one_of_each = np.zeros(len(groups), values.dtype)
    one_of_each[groups] = values
    return np.isin(groups, groups[values != one_of_each[groups]])


def _keys_of(pack: Pack) -> list[Key]:
    origins = pack.column("origins")
    paths = pack.ragged("paths").texts()
    return list(zip(paths, origins["size_bytes"].tolist(), origins["stamp"].tolist(), strict=True))


def _contents_from_records(pack: Pack, keys: Sequence[Key]) -> Array:
    """Returns CONTENTs for a pack without that column, which identify its files by the records that they gave."""
    contents, origins = np.zeros(len(keys), CONTENT), pack.column("origins")
    of_samples = contents[: pack.header.samples]
    of_samples["image"] = pack.records["checksum"]
    of_samples["annotation"] = origins["height"].astype(np.uint64) << np.uint64(32) | origins["width"]
    for name in pack.header.record_columns.keys() - {"records"}:
        of_samples["annotation"] ^= pack.column(name)["checksum"]
    twins = _number_pairs(*np.array([key[1:] for key in keys], np.int64).T)
    contents["ambiguous"] = _differ_within(twins, contents["image"] ^ contents["annotation"])
    return contents


def _entries_by_key(old_keys: list[Key], new_keys: list[Key]) -> Array:
    """Returns each new key's position among the old ones, or NO_MATCH. Repeated keys pair up in order."""
    if old_keys == new_keys:
        return np.arange(len(new_keys))
    first = {key: entry for entry, key in reversed(list(enumerate(old_keys)))}
    repeats: defaultdict[Key, deque[int]] = defaultdict(deque)
    if len(first) < len(old_keys):
        for entry, key in enumerate(old_keys):
            if first[key] != entry:
                repeats[key].append(entry)
    entries = np.full(len(new_keys), NO_MATCH)
    for position, key in enumerate(new_keys):
        if key in first:
            entries[position] = first.pop(key)
        elif repeats.get(key):
            entries[position] = repeats[key].popleft()
    return entries


def _pair(
    entries: Array,
    old_keys: Sequence[Key],
    new_keys: Sequence[Key],
    old_identities: Callable[[Array], list[Hashable]],
    new_identities: Callable[[Array], list[Hashable]],
) -> None:
    """Fills in `entries` by identity: first at the same path, then as moved files, and last as copies."""
    everything = np.arange(len(old_keys))
    old = old_identities(everything)
    for needs_same_path in (True, False):
        free: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        for entry in np.setdiff1d(everything, entries).tolist():
            free[old[entry], needs_same_path and old_keys[entry][0]].append(entry)
        positions = np.flatnonzero(entries == NO_MATCH)
        for position, identity in zip(positions.tolist(), new_identities(positions), strict=True):
            if candidates := free.get((identity, needs_same_path and new_keys[position][0])):
                entries[position] = candidates.popleft()
    positions = np.flatnonzero(entries == NO_MATCH)
    originals = dict(zip(old, range(len(old)), strict=True))
    entries[positions] = [originals.get(identity, NO_MATCH) for identity in new_identities(positions)]


def _same_image(same_sample: Array, old: Array, new: Array, old_keys: Sequence[Key], new_keys: Sequence[Key]) -> Array:
    """Adds the images whose annotation changed, and those that were edited where they lay."""
    same_image = same_sample.copy()
    positions = np.flatnonzero(same_image == NO_MATCH)
    if not len(positions):
        return same_image
    by_image = dict(zip(old["image"].tolist(), range(len(old)), strict=True))
    same_image[positions] = [by_image.get(image, NO_MATCH) for image in new["image"][positions].tolist()]
    gone: defaultdict[str, deque[int]] = defaultdict(deque)
    for sample in np.setdiff1d(np.arange(len(old)), same_image).tolist():
        gone[old_keys[sample][0]].append(sample)
    for position in np.flatnonzero(same_image == NO_MATCH).tolist():
        if candidates := gone.get(new_keys[position][0]):
            same_image[position] = candidates.popleft()
    return same_image
