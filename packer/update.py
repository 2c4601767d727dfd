"""Brings a pack in line with its source, preparing only what changed."""

import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from packer.build import output
from packer.build.columns import Kept
from packer.build.run import Options, Summary, assemble
from packer.build.skipped import MaxBad
from packer.changes import Changes, find_changes
from packer.console import Progress
from packer.errors import BuildError
from packer.verify import verify
from readers.format.errors import PackError
from readers.format.fields import read_labels
from readers.format.index import Array
from readers.format.pack import Pack
from readers.format.shard import count_records

_MOST_REMOVED = 0.1
_LEAST_ALIVE = 0.5


@dataclass(frozen=True, kw_only=True)
class UpdateOptions:
    source: Path | None = None
    root: Path | None = None
    masks: Path | None = None
    allow_removals: bool = False
    recompute_stats: bool = False
    workers: int | None = None
    scheduler: str | None = None
    max_bad: MaxBad | None = None


def update(root: Path, given: UpdateOptions, progress: Progress) -> Summary:
    started = time.perf_counter()
    if Pack(root).header.recipe.codec == "float16" and given.recompute_stats:
        raise BuildError("A float16 pack's pixels depend on its statistics. Build it again with --overwrite instead.")
    with output.sole_writer(root):
        pack = Pack(root)
        damaged = _damaged_shards(pack)
        changes = find_changes(pack, source=given.source, root=given.root, masks=given.masks)
        removed, samples = changes.counts["removed"], pack.header.samples
        if removed > _MOST_REMOVED * samples and not given.allow_removals:
            raise BuildError(
                f"This would remove {removed:,} of {samples:,} samples. Their files are gone or empty: is all of "
                f"{changes.selection.source} mounted? If so, pass --allow-removals. The pack is unchanged."
            )
        statistics = None if given.recompute_stats else pack.header.statistics
        options = Options(
            recipe=pack.header.recipe,
            selection=changes.selection,
            mean=statistics.mean if statistics else None,
            std=statistics.std if statistics else None,
            workers=given.workers,
            scheduler=given.scheduler,
            max_bad=given.max_bad,
        )
        kept, thinned = _keep(pack, changes, damaged)
        summary = assemble(root, changes.listing, kept, options, progress, started)
    return replace(summary, updated={**changes.counts, "damaged_shards": len(damaged), "compacted_shards": thinned})


def _damaged_shards(pack: Pack) -> set[int]:
    numbers = {shard.name: number for number, shard in enumerate(pack.header.shards)}
    problems = verify(pack.root).problems
    for problem in problems:
        if problem.file not in numbers:  # without the index, nothing can be trusted
            raise PackError(problem.message)
    return {numbers[problem.file] for problem in problems}


def _keep(pack: Pack, changes: Changes, damaged: set[int]) -> tuple[Kept, int]:
    """Also the number of shards that are mostly dead. Their samples are prepared again, as a damaged shard's are."""
    shards, shard_of = pack.header.shards, pack.records["shard"].tolist()
    alive = Counter(shard_of[sample] for sample in set(changes.same_pixels.values()))
    whole = [number for number in range(len(shards)) if number not in damaged]
    mask_field = pack.header.field_of_kind("mask")
    each = 1 if mask_field is None else 2
    staying = [n for n in whole if each * alive[n] >= _LEAST_ALIVE * count_records(pack.root / shards[n].name)]
    renumbered = np.full(len(shards), -1)
    renumbered[staying] = np.arange(len(staying))
    pairs = np.array(list(changes.same_pixels.items()), np.int64).reshape(-1, 2)
    positions, samples = pairs[renumbered[pack.records["shard"][pairs[:, 1]]] >= 0].T

    def staying_records(column: str) -> Array:
        records = pack.column(column)[samples]
        records["shard"] = renumbered[records["shard"]]
        return records

    kept = Kept(
        positions=positions.tolist(),
        records=staying_records("records"),
        origins=pack.column("origins")[samples],
        shards=tuple(shards[number] for number in staying),
        bad=changes.still_bad,
        next_shard_number=1 + max(int(shard.name.split("-")[1]) for shard in shards),
    )
    if mask_field is not None:
        classes = [ids.tolist() for ids in read_labels(pack, mask_field, samples)]
        kept = replace(kept, masks=staying_records("masks"), mask_classes=classes)
    return kept, len(whole) - len(staying)
