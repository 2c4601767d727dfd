"""Which of a pack's records an update reuses, and the merging of shards that are small or mostly dead."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from packer.building import output
from packer.building.columns import ReusedSamples
from packer.building.identity import NO_MATCH, Matches
from packer.building.listing import Listing
from packer.building.plan import cut_into_runs, rough_seconds, shard_seconds
from packer.building.task import IMAGE
from readers.format.fields import KINDS
from readers.format.files import File
from readers.format.header import UNFINISHED_NAME
from readers.format.index import Array
from readers.format.pack import Pack
from readers.format.shard import count_records, write_shard

_LEAST_ALIVE = 0.5
# Shards under half of a fresh build's size are merged, once that saves this many files.
_SMALL_SHARE, _LEAST_SAVED = 0.5, 4


@dataclass(frozen=True)
class Reuse:
    samples: ReusedSamples
    compacted_shards: int


def reuse_records(pack: Pack, listing: Listing, matches: Matches, damaged: set[int], *, may_merge: bool) -> Reuse:
    """Samples in `damaged` shards are prepared again. The caller is the pack's sole writer."""
    header = pack.header
    next_number = 1 + max(int(shard.name.split("-")[1]) for shard in header.shards)
    kinds = {field.name: (number, KINDS[field.kind]) for number, field in enumerate(header.fields)}
    facts_columns = {name: kind.facts_column(number) for name, (number, kind) in kinds.items() if kind.facts_dtype}
    if not header.index.keys() >= set(facts_columns.values()):  # so only the source's files can tell the facts
        return Reuse(ReusedSamples(bad=matches.still_bad, next_shard_number=next_number), 0)
    positions = np.flatnonzero(matches.same_sample != NO_MATCH)
    positions = positions[~np.isin(pack.records["shard"][matches.same_sample[positions]], list(damaged))]
    samples = matches.same_sample[positions]
    columns: dict[str, Array] = {name: pack.column(name)[samples] for name in header.record_columns}
    shard_of = columns["records"]["shard"].copy()

    costs = rough_seconds(listing.items, header.recipe)
    seconds, costs = shard_seconds(costs), costs[positions]
    alive = np.bincount(pack.records["shard"][np.unique(samples)], minlength=len(header.shards)) * len(columns)
    used = np.flatnonzero(alive).tolist()
    leaving = {n for n in used if alive[n] < _LEAST_ALIVE * count_records(pack.directory / header.shards[n].name)}
    shard_costs = np.bincount(shard_of, costs, len(header.shards))
    small = [n for n in used if shard_costs[n] < _SMALL_SHARE * seconds]
    if may_merge and len(small) - np.ceil(shard_costs[small].sum() / seconds) >= _LEAST_SAVED:
        leaving.update(small)

    staying = [n for n in used if n not in leaving]
    shards = [header.shards[n] for n in staying]
    for records in columns.values():
        records["shard"] = np.searchsorted(staying, records["shard"])
    moving = np.flatnonzero(np.isin(shard_of, list(leaving)))
    for run in cut_into_runs(costs[moving], seconds):
        rows = moving[run.start : run.stop]
        shards.append(_copy_records(pack, samples, rows, columns, len(shards), f"shard-{next_number:05}"))
        next_number += 1

    only_adds = len(np.unique(samples)) == header.samples
    reused = ReusedSamples(
        positions=positions.tolist(),
        records={
            IMAGE if n is None else header.fields[n].name: columns[name] for name, n in header.record_columns.items()
        },
        facts={
            name: [pack.ragged(facts_columns[name])[sample].tolist() for sample in samples]
            if kind.facts_dtype
            else [()] * len(samples)
            for name, (_, kind) in kinds.items()
            if kind.has_record
        },
        origins=pack.column("origins")[samples],
        shards=tuple(shards),
        bad=matches.still_bad,
        next_shard_number=next_number,
        # A worker process that is starting just now may not have opened the index yet.
        keep_files=tuple(header.index.values()) if only_adds else (),
    )
    return Reuse(reused, len(header.shards) - len(damaged) - len(staying))


def _copy_records(pack: Pack, samples: Array, rows: Array, columns: dict[str, Array], shard: int, stem: str) -> File:
    """Writes the records of `samples[rows]` into a new shard, and points those rows of `columns` at it."""
    values = (
        pack.read(sample, pack.column(name))[0].tobytes() for sample in samples[rows].tolist() for name in columns
    )
    draft = Path(pack.directory, UNFINISHED_NAME, f"{stem}.part")
    file, places = write_shard(draft, stem, values)
    output.sync(draft)
    output.move_into_place(draft, pack.directory / file.name)
    for first, records in enumerate(columns.values()):
        records["shard"][rows] = shard
        records["key"][rows] = range(first, len(places), len(columns))
        records["offset"][rows] = [offset for offset, _, _ in places[first :: len(columns)]]
    return file
