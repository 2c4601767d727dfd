"""Brings a pack in line with its source. It is a build that reuses records, and keeps class ids and split sides."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from packer.build import output
from packer.build.identity import NO_MATCH, read_contents
from packer.build.reuse import reuse_records
from packer.build.run import Options, assemble
from packer.build.selection import MaxBad, Selection
from packer.build.summary import Summary
from packer.build.workers import start_workers
from packer.changes import Changes, find_changes
from packer.console import Stages
from packer.errors import BuildError
from packer.verify import verify
from readers.format.errors import PackError
from readers.format.pack import Pack

_MOST_REMOVED = 0.1


@dataclass(frozen=True, kw_only=True)
class UpdateOptions:
    """The first six replace what the pack remembers."""

    source: Path | None = None
    root: Path | None = None
    masks: Path | None = None
    label: tuple[tuple[str, str | None], ...] = ()
    classes: tuple[str, ...] | None = None
    max_bad: MaxBad | None = None
    allow_removals: bool = False
    recompute_stats: bool = False
    workers: int | None = None
    scheduler: str | None = None


def update(root: Path, given: UpdateOptions, stages: Stages) -> Summary:
    started = time.perf_counter()
    if Pack(root).codec.is_normalized and given.recompute_stats:
        raise BuildError("A float16 pack's pixels depend on its statistics. Build it again with --overwrite instead.")
    with output.sole_writer(root), start_workers(given.workers, given.scheduler) as workers:
        pack = Pack(root)
        damaged = _damaged_shards(pack)
        changes = find_changes(pack, _selection(pack, given), workers, root, stages)
        if not given.allow_removals:
            _check_little_is_lost(pack, changes)
        listing, matches = changes.listing, changes.matches
        if "contents" not in pack.header.index:
            is_settled = matches.same_sample != NO_MATCH
            is_settled[np.array(list(matches.still_bad), int)] = True
            read_contents(listing, changes.work, matches.contents, is_settled)
        statistics = None if given.recompute_stats else pack.header.statistics
        options = Options(
            recipe=pack.header.recipe,
            selection=changes.selection,
            mean=statistics.mean if statistics else None,
            std=statistics.std if statistics else None,
        )
        reuse = reuse_records(pack, listing, matches, damaged, may_merge=any(changes.counts.values()))
        del pack  # whose files are about to be removed
        summary = assemble(listing, matches.contents, reuse.samples, options, changes.work)
    counts = {**changes.counts, "damaged_shards": len(damaged), "compacted_shards": reuse.compacted_shards}
    return replace(summary, updated=counts, seconds=time.perf_counter() - started)


def _selection(pack: Pack, given: UpdateOptions) -> Selection:
    known = Selection.recall(pack.header)
    if given.masks and not known.masks:
        raise BuildError(f"{pack.root} has no masks. To add them, build it again with --masks.")
    labels = known.labels
    return replace(
        known,
        source=given.source or known.source,
        root=given.root or known.root,
        masks=given.masks or known.masks,
        max_bad=given.max_bad or known.max_bad,
        labels=replace(labels, columns=given.label or labels.columns, classes=given.classes or labels.classes),
    )


def _check_little_is_lost(pack: Pack, changes: Changes) -> None:
    """A half-mounted source, or a half-written file of labels, would build without a complaint."""
    removed, samples = changes.counts["removed"], pack.header.samples
    if removed > _MOST_REMOVED * samples:
        raise BuildError(
            f"This would remove {removed:,} of {samples:,} samples. Their files are gone or empty: is all of "
            f"{changes.selection.source} mounted? If so, pass --allow-removals. The pack is unchanged."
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
    problems = verify(pack.root).problems
    for problem in problems:
        if problem.file not in numbers:  # without the index, nothing can be trusted
            raise PackError(problem.message)
    return {numbers[problem.file] for problem in problems}
