"""How a pack's source differs from the pack."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from packer.building.holdout import hold_out
from packer.building.identity import NO_MATCH, Matches, match_items
from packer.building.listing import Listing, label_source, list_source
from packer.building.remembered import recover_options
from packer.building.work import Work
from packer.building.workers import Workers, start_workers
from packer.console import Stages
from packer.errors import BuildError
from packer.labels.boxes import place_boxes
from packer.options import PYTHON_SOURCE, Options
from readers.format.annotations import BOX
from readers.format.fields import NO_LABEL, read_labels
from readers.format.header import UNFINISHED_NAME
from readers.format.index import CONTENT, Array
from readers.format.pack import Pack


@dataclass(frozen=True)
class LostLabels:
    field: str
    split: str
    lost: int  # the samples that have no value any more
    labelled: int  # the samples that had one


@dataclass(frozen=True, kw_only=True)
class Changes:
    options: Options
    listing: Listing  # as a fresh build's, but with the pack's class ids and sides
    work: Work
    matches: Matches
    counts: dict[str, int]
    lost_labels: list[LostLabels]


def count_changes(pack: Pack, options: Options, stages: Stages) -> dict[str, int]:
    """Compares the pack with its source, and writes nothing into either."""
    with tempfile.TemporaryDirectory() as scratch, start_workers(None, None) as workers:
        Path(scratch, UNFINISHED_NAME).mkdir()
        return find_changes(pack, options, workers, Path(scratch), stages).counts


def find_changes(pack: Pack, options: Options, workers: Workers, out: Path, stages: Stages) -> Changes:
    """Lists, labels and checks the source as a build does. The workers leave their crash markers in `out`."""
    _check_inputs_are_there(options)
    source = list_source(options, stages)
    work = Work(workers=workers, out=out, source=source, recipe=pack.header.recipe, stages=stages)
    known = np.zeros(len(source.items), CONTENT)
    if source.late_columns:
        source = work.read_labels(known)
    options = recover_options(options, pack, source)
    listing = label_source(source, options, pack.header)
    matches = match_items(pack, listing, work, known)
    if options.val_fraction:
        listing = hold_out(listing, options, work, matches.contents, (pack, matches))

    paths = pack.ragged("paths").texts()
    positions, samples = _one_item_for_each_sample(listing, matches.same_sample, paths)
    old, new = (_stored_labels(pack, samples), _listed_labels(pack, listing, positions, samples))
    splits = pack.split_names()
    images = pack.records["checksum"][samples].tolist()
    items = [listing.items[position] for position in positions]
    old_rows = list(zip(images, (splits[sample] for sample in samples), *old.values(), strict=True))
    new_rows = list(zip(images, (item.split for item in items), *new.values(), strict=True))
    counts = _count_files(listing, matches, paths, positions, samples)
    # Rows that share an image are compared as a set.
    counts["relabelled"] = _count_new(new_rows, old_rows)
    old_paths, new_paths = [paths[sample] for sample in samples], [item.path for item in items]
    with_paths = _count_new([*zip(new_paths, new_rows, strict=True)], [*zip(old_paths, old_rows, strict=True)])
    counts["renamed"] = with_paths - counts["relabelled"]
    counts["class_changes"] = _count_class_changes(pack, listing)
    in_pack_order = sorted(range(len(samples)), key=lambda i: listing.splits[items[i].split])
    counts["reordered"] = 0 if any(counts.values()) else sum(samples[i] != at for at, i in enumerate(in_pack_order))
    return Changes(
        options=options,
        listing=listing,
        work=work,
        matches=matches,
        counts=counts,
        lost_labels=_lost_labels(pack, [splits[sample] for sample in samples], old, new),
    )


def _check_inputs_are_there(options: Options) -> None:
    if options.source == PYTHON_SOURCE and options.dataset is None:
        raise BuildError(
            f"{options.out} was built from a Python object. Pass that again, to packer.update(pack, source) or "
            "packer.verify(pack, source=source)."
        )
    paths = [(name, getattr(options, name)) for name in ("source", "root", "masks", "exclude")]
    for option, path in [*paths, *(("split", path) for _, path in options.split_files)]:
        if path and path != PYTHON_SOURCE and not path.exists():
            raise BuildError(
                f"The source {path} is gone. Mount it, or give its new place to `packer update --{option}`."
            )


def _count_new(rows: list[Any], earlier: list[Any]) -> int:
    return 0 if rows == earlier else (Counter(rows) - Counter(earlier)).total()


def _one_item_for_each_sample(listing: Listing, same_sample: Array, paths: list[str]) -> tuple[list[int], list[int]]:
    """Returns the positions of the items that stay, ascending, and their samples. A new copy of one is left out."""
    position_of: dict[int, int] = {}
    for position, sample in enumerate(same_sample.tolist()):
        if sample != NO_MATCH and (sample not in position_of or listing.items[position].path == paths[sample]):
            position_of[sample] = position
    positions = sorted(position_of.values())
    return positions, same_sample[positions].tolist()


def _count_files(
    listing: Listing, matches: Matches, paths: list[str], positions: list[int], samples: list[int]
) -> dict[str, int]:
    is_gone, is_new = np.ones(len(paths), bool), np.ones(len(listing.items), bool)
    is_gone[samples] = is_new[[*positions, *matches.still_bad]] = False
    gone = Counter(paths[sample] for sample in np.flatnonzero(is_gone).tolist())
    # A row whose file has gone, like a file that is now empty, takes its sample away.
    new_items = (listing.items[position] for position in np.flatnonzero(is_new).tolist())
    new = Counter(item.path for item in new_items if item.size_bytes)
    changed = (gone & new).total()
    return {"added": new.total() - changed, "changed": changed, "removed": gone.total() - changed}


def _count_class_changes(pack: Pack, listing: Listing) -> int:
    """Counts the classes that are new, spelled anew or have another category id."""
    count = 0
    for old, labels in zip(pack.header.fields, listing.labels, strict=True):
        before, after = (set(zip_longest(field.classes, field.category_ids)) for field in (old, labels.field))
        count += len(after - before)
    return count


def _stored_labels(pack: Pack, samples: list[int]) -> dict[str, list[Any]]:
    """Returns each of the index's label columns for `samples`, as values that can be compared."""
    columns = {}
    for number, field in enumerate(pack.header.fields):
        if field.kind != "mask":  # which is part of an item's identity
            columns[f"field{number}"] = _comparable(read_labels(pack, number, samples), field.kind)
        if field.kind == "boxes":
            columns["image ids"] = list(map(pack.ragged(f"field{number}-ids").text, samples))
    return columns


def _listed_labels(pack: Pack, listing: Listing, positions: list[int], samples: list[int]) -> dict[str, list[Any]]:
    """Returns what `_stored_labels` would give after an update."""
    columns = {}
    for number, labels in enumerate(listing.labels):
        kind = labels.field.kind
        if kind == "mask":
            continue
        values = [labels.values[position] for position in positions]
        if kind == "boxes":
            placed = place_boxes(values, pack.column("origins")[samples], labels.field, pack.header.recipe)
            columns[f"field{number}"] = _comparable([placed.boxes[i] for i in range(len(values))], kind)
            columns["image ids"] = placed.image_ids.texts()
        else:
            columns[f"field{number}"] = _comparable(values, kind)
    return columns


def _comparable(values: Sequence[Any], kind: str) -> list[Any]:
    """Returns the values as they are stored and hashable, with None for each that is missing."""
    if kind == "class":
        return [None if value == NO_LABEL else value for value in values]
    if kind == "number":
        return [None if value != value else value for value in values]
    if kind == "vector":
        return [None if np.isnan(value).all() else np.asarray(value, "f4").tobytes() for value in values]
    if kind == "text":
        return [value or None for value in values]
    return [np.asarray(value, BOX if kind == "boxes" else "i8").tobytes() or None for value in values]


def _lost_labels(
    pack: Pack, splits: list[str], old: dict[str, list[Any]], new: dict[str, list[Any]]
) -> list[LostLabels]:
    found = []
    for number, field in enumerate(pack.header.fields):
        name = f"field{number}"
        if name in old and old[name] != new[name]:
            rows = [
                (s, after) for s, before, after in zip(splits, old[name], new[name], strict=True) if before is not None
            ]
            labelled, lost = (
                Counter(split for split, _ in rows),
                Counter(split for split, after in rows if after is None),
            )
            found += [LostLabels(field.name, split, count, labelled[split]) for split, count in lost.items()]
    return found
