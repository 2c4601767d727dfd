"""How a pack's source differs from the pack."""

import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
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
from packer.kinds import BUILDERS
from packer.kinds.builder import Packed
from packer.options import PYTHON_SOURCE, Options
from readers.format.fields import KINDS
from readers.format.header import UNFINISHED_NAME
from readers.format.index import CONTENT, Array, Ragged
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
        source = work.read_labels(label_source(source, options).items, known)
    options = recover_options(options, pack, source)
    listing = label_source(source, options, pack.header)
    work = replace(work, preparers=listing.preparers)
    matches = match_items(pack, listing, work, known)
    if options.val_fraction:
        listing = hold_out(listing, options, work, matches.contents, (pack, matches))

    paths = pack.ragged("paths").texts()
    positions, samples = _one_item_for_each_sample(listing, matches.same_sample, paths)
    old, new = _labels_before_and_after(pack, listing, positions, samples)
    splits = pack.split_names()
    images = pack.records["checksum"][samples].tolist()
    items = [listing.items[position] for position in positions]
    old_rows = list(zip(images, (splits[sample] for sample in samples), *chain(*old.values()), strict=True))
    new_rows = list(zip(images, (item.split for item in items), *chain(*new.values()), strict=True))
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
        lost_labels=_lost_labels([splits[sample] for sample in samples], old, new),
    )


def _check_inputs_are_there(options: Options) -> None:
    if options.source == PYTHON_SOURCE and options.dataset is None:
        raise BuildError(
            f"{options.out} was built from a Python object. Pass that again, to packer.update(pack, source) or "
            "packer.verify(pack, source=source)."
        )
    paths = [(name, getattr(options, name)) for name in ("source", "root", "masks", "exclude")]
    for option, path in [
        *paths,
        *(("split", path) for _, path in options.split_files),
        *(("pair", path) for _, path in options.pairs),
    ]:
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
    """Counts the classes that are new, spelled anew or have another category id, and fields with other details."""
    count = 0
    for old, labels in zip(pack.header.fields, listing.labels, strict=True):
        before, after = (set(zip_longest(field.classes, field.category_ids)) for field in (old, labels.field))
        count += len(after - before)
        if labels.field.details != old.details:
            count += 1
    return count


class _NewIndex(dict[str, Array]):
    column = dict.__getitem__

    def ragged(self, name: str) -> Ragged:
        return Ragged(self[f"{name}-bounds"], self[name])


# By the field's name, as its builder's `comparable` gives them
_Comparable = dict[str, list[list[Any]]]


def _labels_before_and_after(
    pack: Pack, listing: Listing, positions: list[int], samples: list[int]
) -> tuple[_Comparable, _Comparable]:
    """Labels that come from records are left out, since those are part of an item's identity."""
    before, after = {}, {}
    packed = Packed(recipe=pack.header.recipe, origins=pack.column("origins")[samples], path=pack.path)
    for number, labels in enumerate(listing.labels):
        if labels.from_records:
            continue
        field, name, builder = labels.field, f"field{number}", BUILDERS[labels.field.kind]
        settled = builder.settle(replace(labels, values=[labels.values[i] for i in positions]), packed)
        index = _NewIndex(KINDS[field.kind].columns(name, settled.values))
        before[field.name] = builder.comparable(field, pack, name, samples)
        after[field.name] = builder.comparable(field, index, name, range(len(samples)))
    return before, after


def _lost_labels(splits: list[str], before: _Comparable, after: _Comparable) -> list[LostLabels]:
    found = []
    for name, (old, *_) in before.items():
        if old != (new := after[name][0]):
            rows = [(split, now) for split, then, now in zip(splits, old, new, strict=True) if then is not None]
            labelled, lost = Counter(split for split, _ in rows), Counter(split for split, now in rows if now is None)
            found += [LostLabels(name, split, count, labelled[split]) for split, count in lost.items()]
    return found
