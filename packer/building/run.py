"""A build from start to end."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from packer.building import output
from packer.building.columns import Index, ReusedSamples
from packer.building.holdout import hold_out
from packer.building.identity import Matches, mark_ambiguous, match_items, shares_stamp
from packer.building.listing import Listing, label_source, list_source
from packer.building.remembered import remembered
from packer.building.skipped import encode_skipped, too_many_bad
from packer.building.summary import Summary, summarize
from packer.building.work import Work
from packer.building.workers import start_workers
from packer.console import Stages
from packer.errors import BuildError, TooManyBad
from packer.options import Options
from packer.preparation.statistics import Sums, statistics_of
from packer.sources.source import Item
from packer.sources.splits import is_training
from readers.format.codecs import CODECS
from readers.format.errors import PackError
from readers.format.header import UNFINISHED_NAME, Header
from readers.format.index import CONTENT, Array, encode_column
from readers.format.pack import Pack
from readers.format.recipe import Statistics
from readers.format.stores.local import LocalStore

_STATISTICS_SAMPLE = 2_000


def build(options: Options, stages: Stages) -> Summary:
    started, out = time.perf_counter(), options.out
    output.check_output(out, options.source, overwrite=options.overwrite)
    source = list_source(options, stages)
    listing = label_source(source, options)
    with output.sole_writer(out), start_workers(options.workers, options.scheduler) as workers:
        output.check_output(out, options.source, overwrite=options.overwrite)  # another build may just have finished
        work = Work(
            workers=workers,
            out=out,
            source=source,
            recipe=listing.recipe_for(options),
            stages=stages,
            preparers=listing.preparers,
        )
        contents = np.zeros(len(listing.items), CONTENT)
        if options.val_fraction:
            if source.late_columns:
                listing = label_source(work.read_labels(listing.items, contents), options)
            earlier = _earlier_split(out, options.val_fraction, listing, work, contents)
            listing = hold_out(listing, options, work, contents, earlier)
            del earlier  # whose files are about to be removed
        summary = assemble(listing, contents, ReusedSamples(), options, work)
    return replace(summary, seconds=time.perf_counter() - started)


def assemble(listing: Listing, contents: Array, reused: ReusedSamples, options: Options, work: Work) -> Summary:
    """Prepares all that is not `reused`, and publishes the pack. The caller is the sole writer of `work.out`.

    `contents` has a CONTENT for each item. Those of the items that are prepared here are filled in. The caller holds no
    `Pack` of `work.out`, since Windows cannot remove a file that is open.
    """
    out, recipe = work.out, work.recipe
    is_unsettled = np.ones(len(listing.items), bool)
    is_unsettled[[*reused.positions, *reused.bad]] = False
    to_read = listing.in_reading_order(is_unsettled)
    items = [listing.items[i] for i in to_read]
    statistics = _statistics_ahead(work, listing, options, all_are_read=not reused.positions)
    if CODECS[recipe.codec].is_normalized:
        work = replace(work, statistics=statistics)
    written = work.write(items, shares_stamp(listing.items)[to_read], reused.next_shard_number)

    if listing.source.late_columns:
        cells = {
            to_read[i]: item_cells
            for run, receipt in written
            for i, item_cells in zip(run, receipt.cells, strict=False)
        }
        listing = label_source(listing.source.with_labels(list(map(cells.get, range(len(listing.items))))), options)
        if listing.preparers.keys() != work.preparers.keys():
            raise BuildError("A label with records cannot come from a dataset's __getitem__. Pass a list of samples.")

    bad = dict(reused.bad)
    for run, receipt in written:
        contents[to_read[run.start : run.stop]] = receipt.contents
        bad |= {to_read[run[i]]: reason for i, reason in receipt.bad.items()}
    bad = dict(sorted(bad.items()))
    mark_ambiguous(listing.items, contents)
    skipped = encode_skipped(listing.items, contents, bad)
    if problem := too_many_bad(listing, bad, options.max_bad):
        (skipped_path := out / UNFINISHED_NAME / "skipped.jsonl").write_bytes(skipped)
        raise TooManyBad(problem, [(listing.items[i].path, reason) for i, reason in bad.items()], skipped_path)

    fresh = [i for i in to_read if i not in bad] if bad else to_read
    receipts = [receipt for _, receipt in written if receipt.shard]
    training = [receipt for run, receipt in written if receipt.shard and is_training(items[run.start].split)]
    index = Index(listing, reused, fresh, receipts, recipe)
    columns = {
        name: output.add_file(out, f"index-{name}", ".npy", encode_column(column))
        for name, column in index.columns(contents)
    }
    header = Header(
        recipe=recipe,
        statistics=statistics or _statistics((r.sums for r in training or receipts), options),
        source={"kind": listing.source.kind, **remembered(options), "mask_palette": [], **index.source},
        splits=index.splits,
        fields=tuple(index.fields),
        skipped_count=len(bad),
        skipped=output.add_file(out, "skipped", ".jsonl", skipped),
        index=columns,
        shards=(*reused.shards, *(receipt.shard for receipt in receipts if receipt.shard)),
    )
    output.publish(out, header)
    output.remove_all_but(out, (*header.files, *reused.keep_files))
    return summarize(out, Pack(header, LocalStore(out.absolute(), header)), receipts, listing.notes + index.notes)


def _earlier_split(
    out: Path, fraction: float, listing: Listing, work: Work, contents: Array
) -> tuple[Pack, Matches] | None:
    """Returns the pack that is being replaced and its samples in `listing`, if it held out the same fraction."""
    try:
        pack = Pack.open(out)
        return (
            (pack, match_items(pack, listing, work, contents))
            if pack.header.source["val_fraction"] == fraction
            else None
        )
    except PackError:
        return None


def _statistics_ahead(work: Work, listing: Listing, options: Options, *, all_are_read: bool) -> Statistics | None:
    """Returns the statistics, or None if they can be gathered while the shards are written."""
    if options.mean and options.std:
        return Statistics(options.mean, options.std)
    normalizes = CODECS[options.recipe.codec].is_normalized
    if all_are_read and not normalizes:
        return None
    everything = [listing.items[i] for i in listing.to_read]
    items: Sequence[Item] = [item for item in everything if is_training(item.split)] or everything
    if normalizes:  # the codec needs them before its first record, so evenly spaced items must do
        count = min(len(items), _STATISTICS_SAMPLE)
        items = [items[i * len(items) // count] for i in range(count)]
    return _statistics(work.measure(items), options)


def _statistics(sums: Iterable[Sums], options: Options) -> Statistics:
    measured = statistics_of(sums, options.recipe.full_scale)
    if measured is None:
        raise BuildError("No file tried for the statistics is a usable image. Build with --codec raw to see why.")
    return Statistics(options.mean or measured.mean, options.std or measured.std)
