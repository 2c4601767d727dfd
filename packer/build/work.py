"""Hands a list of items to the workers, to be written as shards or only measured."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from packer.build import output
from packer.build.plan import plan_shards
from packer.build.task import Receipt, Task, measure_task, run_task
from packer.build.workers import Workers
from packer.console import Progress
from packer.preparation.statistics import Sums
from packer.sources.source import Item
from readers.format.recipe import Recipe, Statistics

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class Work:
    workers: Workers
    out: Path
    read: Callable[[str, int, Any], bytes]
    recipe: Recipe

    def write(
        self, items: Sequence[Item], statistics: Statistics | None, first_number: int, progress: Progress
    ) -> list[tuple[range, Receipt]]:
        """Each shard's run of `items`, and its receipt, in order."""
        results, done = [], 0
        progress(done, len(items))
        for run, receipt in self._run(run_task, items, statistics, first_number):
            if receipt.shard:
                output.sync(self.out / receipt.shard.name)  # here, so that no worker waits for the disk
            results.append((run, receipt))
            done += len(run)
            progress(done, len(items))
        return sorted(results, key=lambda result: result[0].start)

    def measure(self, items: Sequence[Item]) -> list[Sums]:
        return [sums for _, sums in self._run(measure_task, items, None, 0)]

    def _run(
        self,
        function: Callable[[Task], Result],
        items: Sequence[Item],
        statistics: Statistics | None,
        first_number: int,
    ) -> Iterator[tuple[range, Result]]:
        runs = dict(enumerate(plan_shards(items, self.recipe) if items else [], first_number))

        def task_for(number: int) -> Task:
            return Task(
                number=number,
                out=self.out.absolute(),
                read=self.read,
                items=[(*items[i][:4], items[i].annotation) for i in runs[number]],
                recipe=self.recipe,
                statistics=statistics,
            )

        for number, result in self.workers.run_all(function, task_for, runs):
            yield runs[number], result
