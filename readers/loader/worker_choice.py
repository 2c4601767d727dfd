"""Chooses between threads and worker processes, for the steps that are called on each sample."""

import multiprocessing
import shutil
import sys
from collections.abc import Sequence
from typing import NamedTuple

from readers.augment.plan import Plan
from readers.loader.costs import Costs, measure
from readers.loader.flat import FlatDataset
from readers.loader.options import WorkerOptions
from readers.loader.processes import PREFETCH_FACTOR

# Threads are as good until the called steps would keep the GIL this busy.
_BUSY_GIL_SHARE = 0.5
_LEAST_EPOCH_SECONDS = 2  # of work, to be worth starting processes for


class Choice(NamedTuple):
    processes: int
    reason: str | None = None  # for a choice that the user may not expect


class WorkerChoice:
    def __init__(self, options: WorkerOptions, batch_size: int, epoch_samples: int) -> None:
        self._options, self._batch_size, self._epoch_samples = options, batch_size, epoch_samples
        self._measured: dict[int, tuple[FlatDataset, Plan | None, Costs | None]] = {}
        self.processes_failed = False

    def choose(self, flat: FlatDataset, plans: dict[int, Plan]) -> Choice:
        options = self._options
        calling = [number for number in range(len(flat.datasets)) if number not in plans or not plans[number].is_fused]
        if not calling and options.worker_init_fn and options.num_workers:
            return Choice(options.num_workers, "worker_init_fn needs them; without it, threads would be faster")
        if not calling or options.cache:
            return Choice(0)
        if options.num_workers is not None or options.threads:
            return Choice(options.num_workers or 0)
        # Unasked, workers are forked, since any other start needs a main guard and a dataset that pickles.
        if sys.platform != "linux" or multiprocessing.current_process().daemon:
            return Choice(0, "processes start here only if you pass num_workers=")
        if self.processes_failed:
            return Choice(0, "a step failed in a process, or drew from a generator of its own")
        count = options.thread_count
        if count == 1 or self._epoch_samples < count * self._batch_size:
            return Choice(0)
        costs = [self.costs(flat, number, plans.get(number)) for number in calling]
        repeatable = [each for each in costs if each and each.is_repeatable]
        if len(repeatable) < len(costs):
            return Choice(0, "a step has a state or a generator of its own, which processes would copy")
        return self._by_costs(repeatable, count)

    def costs(self, flat: FlatDataset, number: int, plan: Plan | None) -> Costs | None:
        """Measures one of the datasets, once for each of its plans."""
        known = self._measured.get(number)
        if known is None or known[0] is not flat or known[1] is not plan:
            costs = measure(flat, number)
            known = self._measured[number] = flat, plan, costs
        return known[2]

    def _by_costs(self, costs: Sequence[Costs], count: int) -> Choice:
        is_long = self._epoch_samples * max(each.seconds for each in costs) > _LEAST_EPOCH_SECONDS
        if not is_long or count * max(each.called_share for each in costs) <= _BUSY_GIL_SHARE:
            return Choice(0)
        batches_in_flight = count * ((self._options.prefetch_factor or PREFETCH_FACTOR) + 1) + 2
        try:
            room_bytes = shutil.disk_usage("/dev/shm").free
        except OSError:
            room_bytes = 0
        if 2 * batches_in_flight * self._batch_size * max(each.size_bytes for each in costs) >= room_bytes:
            return Choice(0, "/dev/shm is too small for worker processes")
        return Choice(count)
