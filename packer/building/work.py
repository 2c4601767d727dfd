"""Hands a list of items to the workers: to be written as shards, measured or identified."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from packer.building import output
from packer.building.plan import plan_shards
from packer.building.task import (
    Receipt,
    Task,
    identify_by_records_task,
    identify_task,
    label_task,
    measure_task,
    run_task,
)
from packer.building.workers import Workers
from packer.console import Stages
from packer.preparation.item import Prepare
from packer.preparation.statistics import Sums
from packer.sources.source import Item, Missing, Source
from readers.format.header import UNFINISHED_NAME, Header
from readers.format.index import CONTENT, Array
from readers.format.recipe import Recipe, Statistics

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class Work:
    workers: Workers
    out: Path
    source: Source
    recipe: Recipe
    stages: Stages
    statistics: Statistics | None = None  # for a codec that normalizes
    preparers: dict[str, Prepare] = field(default_factory=dict)  # the listing's

    def write(self, items: Sequence[Item], shares_stamp: Array, first_number: int) -> list[tuple[range, Receipt]]:
        """Returns each shard's run of `items` and its receipt, in order. `shares_stamp` has a bool for each item."""

        def sync(receipt: Receipt) -> None:
            if receipt.shard:
                output.sync(self.out / receipt.shard.name)  # here, so that no worker waits for the disk

        return self._run(run_task, items, "images", first_number, shares_stamp, sync)

    def measure(self, items: Sequence[Item]) -> list[Sums]:
        return [sums for _, sums in self._run(measure_task, items, "images measured")]

    def identify(self, items: Sequence[Item]) -> Array:
        """Returns a CONTENT for each item."""
        return self._contents(identify_task, items)

    def read_labels(self, items: Sequence[Item], contents: Array) -> Source:
        """Returns the source with the labels that come with its images. It fills in each item's CONTENT too."""
        parts = [part for _, part in self._run(label_task, items, "labels read")]
        contents[:] = np.concatenate([part_contents for part_contents, _ in parts])
        return self.source.with_labels([cells for _, rows in parts for cells in rows])

    def identify_by_records(self, items: Sequence[Item], header: Header) -> Array:
        """Returns a CONTENT for each item, to compare with a pack that has no such column."""
        as_packed = replace(self, recipe=header.recipe, statistics=header.statistics)
        return as_packed._contents(identify_by_records_task, items)

    def _contents(self, function: Callable[[Task], Array], items: Sequence[Item]) -> Array:
        parts = [contents for _, contents in self._run(function, items, "files compared")]
        return np.concatenate([np.empty(0, CONTENT), *parts])

    def _run(
        self,
        function: Callable[[Task], Result],
        items: Sequence[Item],
        unit: str,
        first_number: int = 0,
        shares_stamp: Array | None = None,
        on_result: Callable[[Result], None] = lambda result: None,
    ) -> list[tuple[range, Result]]:
        if not items:
            return []
        source = self.source
        runs = dict(enumerate(plan_shards(items, self.recipe, source.max_task_bytes), first_number))

        def task_for(number: int) -> Task:
            run = slice(runs[number].start, runs[number].stop)
            read = source.read
            if source.read_for:
                present = [item for item in items[run] if not isinstance(item.locator, Missing)]
                read = source.read_for(present, self.out.absolute() / UNFINISHED_NAME)
            return Task(
                number=number,
                out=self.out.absolute(),
                read=read,
                items=list(items[run]),
                recipe=self.recipe,
                statistics=self.statistics,
                preparers=self.preparers,
                shared_stamps=() if shares_stamp is None else tuple(np.flatnonzero(shares_stamp[run]).tolist()),
            )

        results, done = {}, 0
        with self.stages.progress(unit) as progress:
            progress(done, len(items))
            for number, result in self.workers.run_all(function, task_for, runs):
                on_result(result)
                results[number] = result
                done += len(runs[number])
                progress(done, len(items))
        return [(run, results[number]) for number, run in runs.items()]
