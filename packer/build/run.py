"""A build from start to end."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import joblib
import numpy as np

from packer.build import output
from packer.build.columns import index_columns
from packer.build.plan import plan_shards
from packer.build.skipped import MaxBad, encode_skipped, too_many_bad
from packer.build.task import Receipt, Task, measure_task, run_task
from packer.build.workers import run_all
from packer.errors import BuildError, TooManyBad
from packer.preparation.statistics import statistics_of
from packer.sources.folder import open_folder
from packer.sources.source import Item, Source
from packer.sources.splits import is_training
from readers.format.fields import Field
from readers.format.header import UNFINISHED_NAME, Header, Split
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
    like_fields: tuple[Field, ...] | None = None  # another pack's, whose class ids are to be used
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


def build(source_path: Path, out: Path, options: Options, progress: Progress = lambda done, total: None) -> Summary:
    started = time.perf_counter()
    output.check_output(out, source_path, overwrite=options.overwrite)
    source = open_folder(source_path, out, options.like_fields[0].classes if options.like_fields else ())
    fields = _fields(source, options.like_fields)
    items = source.items
    with output.sole_writer(out):
        output.check_output(out, source_path, overwrite=options.overwrite)  # another build may just have finished
        statistics = _sampled_statistics(source, out, options) if options.recipe.codec == "float16" else None
        runs = plan_shards(items, options.recipe)
        receipts = _write_shards(source, runs, out, options, statistics, progress)

        bad = {runs[r.number][position]: reason for r in receipts for position, reason in r.bad.items()}
        bad_paths = [(items[i].path, reason) for i, reason in bad.items()]
        if problem := too_many_bad(items, bad, options.max_bad):
            listing = out / UNFINISHED_NAME / "skipped.jsonl"
            listing.write_bytes(encode_skipped(items, bad))
            raise TooManyBad(problem, bad_paths, listing)

        good = [item for i, item in enumerate(items) if i not in bad] if bad else items
        receipts = [receipt for receipt in receipts if receipt.shard]
        training = [r for r in receipts if is_training(items[runs[r.number].start].split)]
        columns = index_columns(good, receipts, fields)
        header = Header(
            recipe=options.recipe,
            statistics=statistics or _overridden(statistics_of(r.sums for r in training or receipts), options),
            source=source.description,
            splits=tuple(Split(*entry) for entry in Counter(item.split for item in good).items()),
            fields=fields,
            skipped_count=len(bad),
            skipped=output.add_file(out, "skipped", ".jsonl", encode_skipped(items, bad)),
            index={
                name: output.add_file(out, f"index-{name}", ".npy", encode_column(c)) for name, c in columns.items()
            },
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
        notes=source.notes + [f"Resumed: {resumed:,} samples were done already."] * (resumed > 0),
        seconds=time.perf_counter() - started,
    )


def _write_shards(
    source: Source,
    runs: Sequence[range],
    out: Path,
    options: Options,
    statistics: Statistics | None,
    progress: Progress,
) -> list[Receipt]:
    receipts, done = [], 0
    progress(done, len(source.items))
    tasks = _tasks(source, source.items, runs, out, options.recipe, statistics)
    for receipt in run_all(run_task, tasks, _worker_count(options, runs)):
        if receipt.shard:
            output.sync(out / receipt.shard.name)  # here, so that no worker waits for the disk
        receipts.append(receipt)
        done += len(runs[receipt.number])
        progress(done, len(source.items))
    return sorted(receipts, key=lambda receipt: receipt.number)


def _sampled_statistics(source: Source, out: Path, options: Options) -> Statistics:
    """float16 needs the statistics before the first record, so they come from evenly spaced training items."""
    if options.mean and options.std:
        return Statistics(options.mean, options.std)
    items = [item for item in source.items if is_training(item.split)] or source.items
    count = min(len(items), _STATISTICS_SAMPLE)
    items = [items[i * len(items) // count] for i in range(count)]
    runs = plan_shards(items, options.recipe)
    tasks = _tasks(source, items, runs, out, options.recipe, None)
    workers = _worker_count(options, plan_shards(source.items, options.recipe))
    return _overridden(statistics_of(run_all(measure_task, tasks, workers)), options)


def _overridden(measured: Statistics | None, options: Options) -> Statistics:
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
        needed = [item[:3] for item in items[run.start : run.stop]]
        yield Task(
            number=number, out=out.absolute(), read=source.read, items=needed, recipe=recipe, statistics=statistics
        )


def _worker_count(options: Options, runs: Sequence[range]) -> int:
    return min(options.workers or joblib.cpu_count(), len(runs))


def _fields(source: Source, like: tuple[Field, ...] | None) -> tuple[Field, ...]:
    if like is None or not source.fields:
        return source.fields
    known = like[0].classes if like else ()
    if unknown := sorted({item.label for item in source.items if item.label is not None} - set(known)):
        raise BuildError(
            f"The pack given to --like has no class {', '.join(map(repr, unknown[:10]))}. "
            f"Its classes are: {', '.join(map(repr, known[:10])) or 'none'}{', ...' if len(known) > 10 else ''}. "
            "Rename or remove those folders."
        )
    return (replace(source.fields[0], classes=known),)
