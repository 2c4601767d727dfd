"""Brings a pack in line with its source. It is a build that reuses records, and keeps class ids and split sides."""

import re
import time
from dataclasses import replace

import numpy as np

from packer.building import output
from packer.building.identity import NO_MATCH, read_contents
from packer.building.reuse import reuse_records
from packer.building.run import assemble
from packer.building.summary import Summary
from packer.building.workers import start_workers
from packer.changes import Changes, find_changes
from packer.console import Stages
from packer.errors import BuildError
from packer.options import Options
from packer.verifying import verify
from readers.format.codecs import CODECS
from readers.format.errors import PackError
from readers.format.pack import Pack

_MOST_REMOVED = 0.1
_ROW_NUMBER = re.compile(r"(.*[/#])?\d+")


def update(options: Options, stages: Stages) -> Summary:
    started, root = time.perf_counter(), options.out
    if options.recompute_stats:
        if CODECS[options.recipe.codec].is_normalized:
            raise BuildError(
                "A float16 pack's pixels depend on its statistics. Build it again with --overwrite instead."
            )
        options = replace(options, mean=None, std=None)
    with output.sole_writer(root), start_workers(options.workers, options.scheduler) as workers:
        pack = Pack.open(root)
        if pack.header.recipe != options.recipe:
            raise BuildError(f"{root} was built again just now. Run the command again.")
        damaged = _damaged_shards(pack)
        changes = find_changes(pack, options, workers, root, stages)
        _check_excluded_rows_stay(changes)
        if not options.allow_removals:
            _check_little_is_lost(pack, changes)
        listing, matches = changes.listing, changes.matches
        if "contents" not in pack.header.index:
            is_settled = matches.same_sample != NO_MATCH
            is_settled[np.array(list(matches.still_bad), int)] = True
            read_contents(listing, changes.work, matches.contents, is_settled)
        reuse = reuse_records(pack, listing, matches, damaged, may_merge=any(changes.counts.values()))
        del pack  # whose files are about to be removed
        summary = assemble(listing, matches.contents, reuse.samples, changes.options, changes.work)
    counts = {**changes.counts, "damaged_shards": len(damaged), "compacted_shards": reuse.compacted_shards}
    return replace(summary, updated=counts, seconds=time.perf_counter() - started)


def _check_excluded_rows_stay(changes: Changes) -> None:
    rows = [item.path for item in changes.listing.source.excluded if _ROW_NUMBER.fullmatch(item.path)]
    if rows and changes.counts["renamed"]:
        raise BuildError(
            f"{changes.options.exclude} names rows by their numbers, such as {rows[0]}, but the source's rows have "
            "moved. Empty that file, update, and audit again. The pack is unchanged."
        )


def _check_little_is_lost(pack: Pack, changes: Changes) -> None:
    """A half-mounted source, or a half-written file of labels, would build without a complaint."""
    excluded = {item.path for item in changes.listing.source.excluded}
    removed, samples = changes.counts["removed"], pack.header.samples
    if excluded:
        removed -= sum(path in excluded for path in pack.ragged("paths").texts())
    if removed > _MOST_REMOVED * samples:
        raise BuildError(
            f"This would remove {removed:,} of {samples:,} samples. Their files are gone or empty: is all of "
            f"{changes.options.source} mounted? If so, pass --allow-removals. The pack is unchanged."
        )
    if gone := [split.name for split in pack.header.splits if split.name not in changes.listing.splits]:
        found = ", ".join(map(repr, changes.listing.splits))
        raise BuildError(
            f"This would remove the split {gone[0]!r}: the source now gives {found}. If that is right, pass "
            "--allow-removals. The pack is unchanged."
        )
    for labels in changes.lost_labels:
        if labels.lost > _MOST_REMOVED * labels.labelled:
            where = f" in the split {labels.split!r}" if labels.split else ""
            raise BuildError(
                f"This would remove {labels.field!r} from {labels.lost:,} of the {labels.labelled:,} samples that have "
                f"it{where}. Are the source's labels whole? If so, pass --allow-removals. The pack is unchanged."
            )


def _damaged_shards(pack: Pack) -> set[int]:
    numbers = {shard.name: number for number, shard in enumerate(pack.header.shards)}
    problems = verify(pack.directory).problems
    for problem in problems:
        if problem.file not in numbers:  # without the index, nothing can be trusted
            raise PackError(problem.message)
    return {numbers[problem.file] for problem in problems}
