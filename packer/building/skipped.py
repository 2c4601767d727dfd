"""Bad files: how they are recorded, and when there are too many."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from packer.building.listing import Listing
from packer.options import MaxBad
from packer.sources.source import Item, Missing
from readers.format.index import Array


def encode_skipped(items: Sequence[Item], contents: Array, bad: Mapping[int, str]) -> bytes:
    lines = (
        {
            "path": items[i].path,
            "reason": reason,
            "size_bytes": items[i].size_bytes,
            "stamp": items[i].stamp,
            "content": contents.item(i),
        }
        for i, reason in bad.items()
    )
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def allowed_bad(items: int, limit: MaxBad | None) -> float:
    if limit:
        return limit.amount * items / 100 if limit.percent else limit.amount
    return max(10, items / 100)


def too_many_bad(listing: Listing, bad: Mapping[int, str], limit: MaxBad | None) -> str | None:
    """Why the build must fail, if it must. A limit that the user gives replaces both default rules."""
    items = listing.items
    count = f"{len(bad):,} of {len(items):,} files are bad"
    instead = " in place of your limit" if limit else ""
    remedy = f"Mend them, or skip them with --max-bad {len(bad)}{instead}; the work done so far is kept."
    if len(bad) == len(items):
        return f"{count}, so there is nothing to pack."
    if len(bad) > (allowed := allowed_bad(len(items), limit)):
        return (
            f"{count}, and {int(allowed):,} are allowed. {remedy}" if limit else f"{count}, which is over 1%. {remedy}"
        )
    if limit or not bad:
        return None
    totals = _groups(listing, range(len(items)))
    # A class that a manifest names once, in a row with no file, had no files to lose.
    no_file = _groups(listing, (i for i in bad if isinstance(items[i].locator, Missing)))
    for group, lost in _groups(listing, bad).items():
        if 2 * lost > totals[group] and not totals[group] == no_file[group] == 1:
            return f"{count}, and {group} would lose {lost:,} of its {totals[group]:,}. {remedy}"
    return None


def _groups(listing: Listing, positions: Iterable[int]) -> Counter[str]:
    classes = listing.classes
    pairs = Counter((listing.items[i].split, classes.values[i] if classes else -1) for i in positions)
    groups: Counter[str] = Counter()
    for (split, class_id), count in pairs.items():
        groups[f"split {split!r}" if split else "the pack"] += count
        if classes and class_id >= 0:
            groups[f"class {classes.field.classes[class_id]!r}" + (f" of split {split!r}" if split else "")] += count
    return groups
