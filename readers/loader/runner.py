"""Runs a pass's jobs through the pipeline, on threads or in worker processes."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

import torch

from readers.augment.plan import Plan
from readers.format.index import Array
from readers.loader.buffers import Buffers
from readers.loader.description import DatasetDescription
from readers.loader.fetching import Fetching
from readers.loader.jobs import Failure, Job, jobs_of
from readers.loader.options import WorkerOptions
from readers.loader.order import Batch
from readers.loader.pipeline import BatchOptions, Pipeline
from readers.loader.processes import Processes
from readers.loader.threads import Threads
from readers.loader.worker_choice import WorkerChoice

Results = Generator[tuple[Job, Any]]


class Runner:
    """Holds the pipeline, and any worker processes that persist, from one pass to the next."""

    def __init__(
        self, dataset: Any, batches: BatchOptions, workers: WorkerOptions, choice: WorkerChoice, share: Array | None
    ) -> None:
        self._pipeline = Pipeline(dataset, batches, workers, share)
        self._dataset, self._batch_options, self._options, self._choice = dataset, batches, workers, choice
        self._idle: tuple[list[object], Processes] | None = None  # with what they were started for

    def run(self, batches: Iterable[Batch], share: Array | None, fetching: Fetching) -> Iterator[tuple[Batch, Any]]:
        """Yields each batch, and what was made of it or a `Failure`. The batches hold no index outside `share`."""
        pipeline = self._pipeline
        plans = pipeline.refresh(share)
        batches = pipeline.with_records(batches, fetching)
        if count := self._choice.choose(pipeline.flat, plans).processes:
            results = self._in_processes(jobs_of(batches, 0), plans, count)
        else:
            results = self._in_threads(jobs_of(batches, pipeline.samples_to_merge(plans)), plans)
        with closing(batches), closing(results):
            for job, made in results:
                yield from job.split(made if isinstance(made, Failure) else pipeline.hand_over(made))

    def describe(self) -> list[DatasetDescription]:
        flat, plans = self._pipeline.flat, self._pipeline.plans()
        return self._pipeline.describe(plans, self._choice.choose(flat, plans), partial(self._choice.costs, flat))

    def _in_threads(self, jobs: Iterable[Job], plans: dict[int, Plan]) -> Results:
        options = self._options
        with Threads(options.thread_count, self._pipeline.buffers, calls_in_turn=options.calls_in_turn) as threads:

            def attempt(job: Job) -> list[tuple[Job, Any]]:
                try:
                    return [(job, self._pipeline.queue(partial(self._pipeline.make, job, threads, plans)))]
                except Exception as error:
                    if len(job.batches) == 1:
                        return [(job, Failure(error))]
                return [result for single in job.singles() for result in attempt(single)]

            for results in threads.ahead(attempt, jobs, options.prefetch_factor, options.timeout):
                yield from results

    def _in_processes(self, jobs: Iterator[Job], plans: dict[int, Plan], count: int) -> Results:
        is_unasked, purpose = self._options.num_workers is None, [self._pipeline.flat, *plans.values()]
        idle, self._idle = self._idle, None  # so that a pass within this one starts its own
        if idle and list(map(id, idle[0])) == list(map(id, purpose)):
            processes = idle[1]
        else:
            processes = Processes(_Worker(self._dataset, self._batch_options), count, self._options)
        with closing(processes.run(jobs)) as results:
            try:
                for job, made in results:
                    if not isinstance(made, Failure):
                        yield job, self._pipeline.queue(partial(self._pipeline.deliver, made))
                    elif is_unasked:
                        self._choice.processes_failed = True
                        break
                    else:
                        yield job, made
                else:
                    return
            finally:
                if self._options.persistent_workers and processes.are_sound and not self._choice.processes_failed:
                    self._idle = purpose, processes
        # Some steps fail only in a forked process, as those that use a GPU do. Any other failure comes again here.
        yield from self._in_threads(chain([job], processes.unanswered, jobs), plans)


@dataclass
class _Worker:
    """Makes batches in a worker process, on the CPU and on that process's one thread."""

    dataset: Any
    options: BatchOptions

    def __call__(self, job: Job) -> Any:
        pipeline, threads, plans = self._opened
        return pipeline.make(job, threads, plans)

    @cached_property
    def _opened(self) -> tuple[Pipeline, Threads, dict[int, Plan]]:
        pipeline = Pipeline(self.dataset, self.options, WorkerOptions(device=torch.device("cpu"), threads=1), None)
        return pipeline, Threads(1, Buffers(pinned=False)), pipeline.plans()
