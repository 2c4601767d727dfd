"""A build from start to end."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from packer.build import output
from packer.build.columns import Index, Kept
from packer.build.listing import Listing, Selection, make_listing
from packer.build.skipped import MaxBad, encode_skipped, too_many_bad
from packer.build.work import Work
from packer.build.workers import start_workers
from packer.console import Progress
from packer.errors import BuildError, TooManyBad
from packer.preparation.statistics import Sums, statistics_of
from packer.sources.source import Item
from packer.sources.splits import is_training
from readers.format.header import UNFINISHED_NAME, Header
from readers.format.index import Change, encode_column
from readers.format.pack import Pack
from readers.format.recipe import Recipe, Statistics

_STATISTICS_SAMPLE = 2_000


@dataclass(frozen=True, kw_only=True)
class Options:
    recipe: Recipe
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    selection: Selection
    scheduler: str | None = None
    workers: int | None = None
    overwrite: bool = False
    max_bad: MaxBad | None = None
    fit_is_default: bool = False

    def recipe_for(self, listing: Listing) -> Recipe:
        """With masks or boxes, nothing labelled is cut off unless the user asks for it."""
        return replace(self.recipe, fit="pad") if self.fit_is_default and listing.is_spatial else self.recipe


@dataclass(frozen=True, kw_only=True)
class Summary:
    out: Path
    header: Header
    bad: list[tuple[str, str]]  # path and reason
    source_bytes: int
    changes: dict[str, int]
    cut_share: float
    one_shape: bool
    notes: list[str]
    seconds: float
    updated: dict[str, int] | None = None  # what an update found


def build(out: Path, options: Options, progress: Progress) -> Summary:
    started, source = time.perf_counter(), options.selection.source
    output.check_output(out, source, overwrite=options.overwrite)
    listing = make_listing(options.selection, out)
    with output.sole_writer(out):
        output.check_output(out, source, overwrite=options.overwrite)  # another build may just have finished
        return assemble(out, listing, Kept(), options, progress, started)


def assemble(out: Path, listing: Listing, kept: Kept, options: Options, progress: Progress, started: float) -> Summary:
    """Prepares all that is not `kept`, and publishes the pack. The caller is `out`'s sole writer."""
    recipe, settled = options.recipe_for(listing), {*kept.positions, *kept.bad}
    to_read = [i for i in listing.to_read if i not in settled] if settled else listing.to_read
    items = [listing.items[i] for i in to_read]
    with start_workers(options.workers, options.scheduler) as workers:
        work = Work(workers=workers, out=out, read=listing.source.read, recipe=recipe)
        statistics = _statistics_ahead(work, listing, options, all_are_read=not kept.positions)
        written = work.write(items, statistics if recipe.codec == "float16" else None, kept.next_shard_number, progress)

    newly_bad = {to_read[run[i]]: reason for run, receipt in written for i, reason in receipt.bad.items()}
    bad = dict(sorted((kept.bad | newly_bad).items()))
    bad_paths = [(listing.items[i].path, reason) for i, reason in bad.items()]
    skipped = encode_skipped(listing.items, bad)
    if problem := too_many_bad(listing, newly_bad if len(bad) < len(listing.items) else bad, options.max_bad):
        (where := out / UNFINISHED_NAME / "skipped.jsonl").write_bytes(skipped)
        raise TooManyBad(problem, bad_paths, where)

    fresh = [i for i in to_read if i not in bad] if bad else to_read
    receipts = [receipt for _, receipt in written if receipt.shard]
    training = [receipt for run, receipt in written if receipt.shard and is_training(items[run.start].split)]
    index = Index(listing, kept, fresh, receipts)
    columns = {
        name: output.add_file(out, f"index-{name}", ".npy", encode_column(c)) for name, c in index.columns(recipe)
    }
    header = Header(
        recipe=recipe,
        statistics=statistics or _statistics((r.sums for r in training or receipts), options),
        source={"kind": listing.source.kind, **options.selection.remembered()},
        splits=index.splits,
        fields=tuple(index.fields),
        skipped_count=len(bad),
        skipped=output.add_file(out, "skipped", ".jsonl", skipped),
        index=columns,
        shards=(*kept.shards, *(receipt.shard for receipt in receipts if receipt.shard)),
    )
    output.publish(out, header)
    resumed = sum(len(receipt.rows) for receipt in receipts if receipt.reused)
    records, origins = map(Pack(out, header).column, ("records", "origins"))
    return Summary(
        out=out,
        header=header,
        bad=bad_paths,
        source_bytes=int(origins["size_bytes"].sum()),
        changes={change.name.lower(): int(np.count_nonzero(origins["changes"] & change.value)) for change in Change},
        cut_share=sum(receipt.cut_share_total for receipt in receipts) / max(1, len(fresh)),
        one_shape=not (np.ptp(records["height"]) or np.ptp(records["width"])),
        notes=listing.notes + index.notes + [f"Resumed: {resumed:,} samples were done already."] * (resumed > 0),
        seconds=time.perf_counter() - started,
    )


def _statistics_ahead(work: Work, listing: Listing, options: Options, *, all_are_read: bool) -> Statistics | None:
    """None if the statistics can be gathered while the shards are written."""
    if options.mean and options.std:
        return Statistics(options.mean, options.std)
    is_float16 = options.recipe.codec == "float16"
    if all_are_read and not is_float16:
        return None
    everything = [listing.items[i] for i in listing.to_read]
    items: Sequence[Item] = [item for item in everything if is_training(item.split)] or everything
    if is_float16:  # which needs them before its first record, so evenly spaced items must do
        count = min(len(items), _STATISTICS_SAMPLE)
        items = [items[i * len(items) // count] for i in range(count)]
    return _statistics(work.measure(items), options)


def _statistics(sums: Iterable[Sums], options: Options) -> Statistics:
    measured = statistics_of(sums, options.recipe.full_scale)
    if measured is None:
        raise BuildError("No file tried for the statistics is a usable image. Build with --codec raw to see why.")
    return Statistics(options.mean or measured.mean, options.std or measured.std)
