"""A build from start to end."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import joblib
import numpy as np

from packer.build import output
from packer.build.columns import index_columns
from packer.build.listing import Listing, make_listing
from packer.build.plan import plan_shards
from packer.build.skipped import MaxBad, encode_skipped, too_many_bad
from packer.build.task import Receipt, Task, measure_task, run_task
from packer.build.workers import run_all
from packer.errors import BuildError, TooManyBad
from packer.labels.choose import LabelOptions
from packer.preparation.statistics import Sums, statistics_of
from packer.sources.source import Item, Request, Source, close_kept
from packer.sources.splits import is_training
from readers.format.header import UNFINISHED_NAME, Header
from readers.format.index import Change, encode_column
from readers.format.recipe import Recipe, Statistics

_STATISTICS_SAMPLE = 2_000

# Called with the work done and the work in all.
Progress = Callable[[int, int], None]


@dataclass(frozen=True, kw_only=True)
class Options:
    recipe: Recipe
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    labels: LabelOptions
    val_fraction: float | None = None
    root: Path | None = None
    path_column: str | None = None
    split_column: str | None = None
    workers: int | None = None
    overwrite: bool = False
    max_bad: MaxBad | None = None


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


def build(source: Path, out: Path, options: Options, progress: Progress = lambda done, total: None) -> Summary:
    started = time.perf_counter()
    output.check_output(out, source, overwrite=options.overwrite)
    request = Request(
        path=source,
        out=out,
        labels=tuple(name for name, _ in options.labels.columns),
        known_classes=options.labels.known_classes,
        root=options.root,
        path_column=options.path_column,
        split_column=options.split_column,
    )
    try:
        listing = make_listing(request, options.labels, options.val_fraction)
        with output.sole_writer(out):
            output.check_output(out, source, overwrite=options.overwrite)  # another build may just have finished
            return _pack(request, listing, options, progress, started)
    finally:
        close_kept()


def _pack(request: Request, listing: Listing, options: Options, progress: Progress, started: float) -> Summary:
    out, recipe, source = request.out, options.recipe, listing.source
    items = [listing.items[i] for i in listing.to_read]
    statistics = _sampled_statistics(source, items, out, options) if recipe.codec == "float16" else None
    runs = plan_shards(items, recipe)
    receipts = _write_shards(source, items, runs, out, options, statistics, progress)

    bad = dict(sorted((listing.to_read[runs[r.number][i]], reason) for r in receipts for i, reason in r.bad.items()))
    bad_paths = [(listing.items[i].path, reason) for i, reason in bad.items()]
    skipped = encode_skipped(listing.items, bad)
    if problem := too_many_bad(listing, bad, options.max_bad):
        (where := out / UNFINISHED_NAME / "skipped.jsonl").write_bytes(skipped)
        raise TooManyBad(problem, bad_paths, where)

    good = [i for i in listing.to_read if i not in bad]
    receipts = [receipt for receipt in receipts if receipt.shard]
    training = [r for r in receipts if is_training(items[runs[r.number].start].split)]
    columns, splits = index_columns(listing, good, receipts)
    header = Header(
        recipe=recipe,
        statistics=statistics or _statistics((r.sums for r in training or receipts), options),
        source={
            "kind": source.kind,
            "path": str(request.path.resolve()),
            "root": request.root and str(request.root.resolve()),
            "path_column": request.path_column,
            "split_column": request.split_column,
            "val_fraction": options.val_fraction,
        },
        splits=splits,
        fields=tuple(labels.field for labels in listing.labels),
        skipped_count=len(bad),
        skipped=output.add_file(out, "skipped", ".jsonl", skipped),
        index={name: output.add_file(out, f"index-{name}", ".npy", encode_column(c)) for name, c in columns.items()},
        shards=tuple(receipt.shard for receipt in receipts if receipt.shard),
    )
    output.publish(out, header)
    resumed = sum(len(receipt.rows) for receipt in receipts if receipt.reused)
    records, origins = columns["records"], columns["origins"]
    return Summary(
        out=out,
        header=header,
        bad=bad_paths,
        source_bytes=int(origins["size_bytes"].sum()),
        changes={change.name.lower(): int(np.count_nonzero(origins["changes"] & change.value)) for change in Change},
        cut_share=sum(receipt.cut_share_total for receipt in receipts) / len(good),
        one_shape=not (np.ptp(records["height"]) or np.ptp(records["width"])),
        notes=listing.notes + [f"Resumed: {resumed:,} samples were done already."] * (resumed > 0),
        seconds=time.perf_counter() - started,
    )


def _write_shards(
    source: Source,
    items: Sequence[Item],
    runs: Sequence[range],
    out: Path,
    options: Options,
    statistics: Statistics | None,
    progress: Progress,
) -> list[Receipt]:
    receipts, done = [], 0
    progress(done, len(items))
    tasks = _tasks(source, items, runs, out, options.recipe, statistics)
    for receipt in run_all(run_task, tasks, _worker_count(options, runs)):
        if receipt.shard:
            output.sync(out / receipt.shard.name)  # here, so that no worker waits for the disk
        receipts.append(receipt)
        done += len(runs[receipt.number])
        progress(done, len(items))
    return sorted(receipts, key=lambda receipt: receipt.number)


def _sampled_statistics(source: Source, everything: Sequence[Item], out: Path, options: Options) -> Statistics:
    """float16 needs the statistics before the first record, so they come from evenly spaced training items."""
    if options.mean and options.std:
        return Statistics(options.mean, options.std)
    items = [item for item in everything if is_training(item.split)] or everything
    count = min(len(items), _STATISTICS_SAMPLE)
    items = [items[i * len(items) // count] for i in range(count)]
    runs = plan_shards(items, options.recipe)
    tasks = _tasks(source, items, runs, out, options.recipe, None)
    workers = _worker_count(options, plan_shards(everything, options.recipe))
    return _statistics(run_all(measure_task, tasks, workers), options)


def _statistics(sums: Iterable[Sums], options: Options) -> Statistics:
    measured = statistics_of(sums, options.recipe.full_scale)
    if measured is None:
        raise BuildError(
            "None of the files tried for the statistics is a usable image. Build with --codec raw to see why."
        )
    return Statistics(options.mean or measured.mean, options.std or measured.std)


def _tasks(
    source: Source,
    items: Sequence[Item],
    runs: Sequence[range],
    out: Path,
    recipe: Recipe,
    statistics: Statistics | None,
) -> Iterator[Task]:
    for number, run in enumerate(runs):
        needed = [item[:4] for item in items[run.start : run.stop]]
        yield Task(
            number=number, out=out.absolute(), read=source.read, items=needed, recipe=recipe, statistics=statistics
        )


def _worker_count(options: Options, runs: Sequence[range]) -> int:
    return min(options.workers or joblib.cpu_count(), len(runs))
