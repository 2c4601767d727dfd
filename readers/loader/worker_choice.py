"""Chooses between threads and worker processes, for the steps that are called on each sample."""

import multiprocessing
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

from readers.augment.plan import Plan
from readers.loader.costs import Costs, measure
from readers.loader.flat import FlatDataset
from readers.loader.processes import PREFETCH_FACTOR

# Threads are as good until the called steps would keep the GIL this busy.
_BUSY_GIL_SHARE = 0.5
_LEAST_EPOCH_SECONDS = 2  # of work, to be worth starting processes for


@dataclass(kw_only=True)
class WorkerChoice:
    num_workers: int | None = 0  # None means one for each thread, if they are worthwhile
    threads: int = 1
    batch_size: int = 1
    epoch_samples: int = 0
    _measured: dict[int, tuple[FlatDataset, Plan | None, Costs | None]] = field(default_factory=dict)

    def processes(self, flat: FlatDataset, plans: dict[int, Plan]) -> int:
        """Returns how many worker processes to use. Fused steps need none."""
        calling = [number for number in range(len(flat.datasets)) if number not in plans or not plans[number].is_fused]
        if not calling:
            return 0
        if self.num_workers is not None:
            return self.num_workers
        # Unasked, workers are forked, since any other start needs a main guard and a dataset that pickles.
        can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
        if not can_fork or self.threads == 1 or self.epoch_samples < self.threads * self.batch_size:
            return 0
        costs = [self.costs(flat, number, plans.get(number)) for number in calling]
        repeatable = [each for each in costs if each and each.is_repeatable]
        return self.threads if len(repeatable) == len(costs) and self._are_worthwhile(repeatable) else 0

    def costs(self, flat: FlatDataset, number: int, plan: Plan | None) -> Costs | None:
        """Measures one of the datasets, once for each of its plans."""
        known = self._measured.get(number)
        if known is None or known[0] is not flat or known[1] is not plan:
            known = self._measured[number] = (
                flat,
                plan,
                measure(flat.datasets[number], flat.index[flat.owner == number]),
            )
        return known[2]

    def _are_worthwhile(self, costs: Sequence[Costs]) -> bool:
        samples_in_flight = (self.threads * (PREFETCH_FACTOR + 1) + 2) * self.batch_size
        try:
            room_bytes = shutil.disk_usage("/dev/shm").free
        except OSError:
            return False
        return (
            2 * samples_in_flight * max(each.size_bytes for each in costs) < room_bytes
            and self.epoch_samples * max(each.seconds for each in costs) > _LEAST_EPOCH_SECONDS
            and self.threads * max(each.called_share for each in costs) > _BUSY_GIL_SHARE
        )
