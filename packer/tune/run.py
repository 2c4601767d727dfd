"""A tuning from start to end: which settings to try, and which to choose."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import psutil

from packer.errors import BuildError
from packer.sources.splits import is_training
from packer.tune.checks import Machine, faults, measure
from packer.tune.settings import Job, Ours, Setting, Stock, code_for, name_of, setup_for
from readers.format.pack import Pack

_LEAST_NOISE, _MOST_NOISE = 0.05, 0.15
_WARMING_SECONDS = 8

Ask = Callable[..., dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Trial:
    name: str
    setting: Setting
    images_per_second: float = 0
    memory_bytes: int = 0
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class Tuning:
    trials: list[Trial]
    noise: float
    chosen: Trial
    cuda: bool
    machine: Machine
    faults: list[str]
    code: str


def tune(
    pack: Pack,
    *,
    split: str | None,
    batch_size: int,
    crop: int | None,
    recipe: str | None,
    seconds: float,
    on_trial: Callable[[Trial], None],
) -> Tuning:
    names = [entry.name for entry in pack.header.splits]
    split = split or next(filter(is_training, names), names[0]) or None
    if split and split.casefold() not in map(str.casefold, names):
        raise BuildError(f"{pack.root} has no split {split!r}. It has: {', '.join(names) or 'none'}.")
    if recipe not in (None, "crop") and pack.codec.is_normalized:
        raise BuildError(f"--recipe {recipe} changes colours, which a float16 pack has already normalized.")
    if recipe in ("randaugment", "trivialaugment") and pack.header.is_spatial:
        raise BuildError(f"torchvision refuses masks and boxes in --recipe {recipe}. Try --recipe jitter.")
    samples, crop = pack.split(split), crop or _usual_crop(pack, is_needed=recipe is not None)
    with _trials() as ask:
        facts, fast, slow = ask("facts"), ask("decoders", simd=True), ask("decoders", simd=False)
        gains = {name: slow[name] / fast[name] for name in fast if "error" not in {*fast, *slow}}
        job = Job(pack=pack, split=split, batch_size=batch_size, crop=crop, recipe=recipe or "crop", cuda=facts["cuda"])
        machine = measure(pack, samples, facts["torch_threads"], gains)
        _warm(pack, machine)
        search = _Search(job, machine, ask, seconds, on_trial)
        search.run()
    chosen = cheapest(search.trials, search.noise)
    return Tuning(
        trials=search.trials,
        noise=search.noise,
        chosen=chosen,
        cuda=job.cuda,
        machine=machine,
        faults=list(faults(machine, job, chosen.setting, chosen.images_per_second)),
        code=code_for(setup_for(chosen.setting, job)),
    )


def cheapest(trials: Sequence[Trial], noise: float) -> Trial:
    """Returns the trial with the fewest cores, and then the least memory, among those within `noise` of the best."""
    best = max(trial.images_per_second for trial in trials)
    if not best:
        raise BuildError(f"Every trial failed. {trials[0].name}: {trials[0].error}")
    close = (trial for trial in trials if trial.images_per_second >= best * (1 - noise))
    return min(close, key=lambda trial: (trial.setting.cores, trial.memory_bytes))


class _Search:
    """Worker counts first, then one change at a time to the best of them."""

    def __init__(self, job: Job, machine: Machine, ask: Ask, seconds: float, on_trial: Callable[[Trial], None]) -> None:
        self._job, self._machine, self._ask, self._on_trial = job, machine, ask, on_trial
        self._workers = sorted({0, max(1, machine.cores // 4), max(1, machine.cores // 2), machine.cores})
        self._seconds = seconds / (len(self._workers) + (9 if job.cuda else 8))
        self.trials: list[Trial] = []
        self.noise = _LEAST_NOISE

    def run(self) -> None:
        job, cores = self._job, self._machine.cores
        stock = [self._add(Stock(num_workers=count, pin_memory=job.cuda)) for count in self._workers]
        if working := [trial for trial in stock[1:] if not trial.error]:
            base: Any = cheapest(working, self.noise).setting
            changes: list[Any] = [{"prefetch_factor": 4}, {"persistent_workers": False}, {"pin_worker": True}]
            if job.cuda:
                changes.append({"pin_memory": False})
            for change in changes:
                self._add(replace(base, **change))
        ours = self._add(Ours(cores=cores))
        if cores > 1:
            self._add(Ours(cores=cores // 2, threads=cores // 2))
        # A cache shows its speed only from the second epoch on.
        if (
            len(job.pack.split(job.split)) < ours.images_per_second * 3 * self._seconds
            and job.pack.header.recipe.mode != "gray16"
        ):
            self._add(Ours(cores=cores, cache="device" if job.cuda else "ram"))
        best = max(self.trials, key=lambda trial: trial.images_per_second)
        if best.images_per_second:
            again = self._try(best.setting).images_per_second
            self.noise = float(np.clip(abs(again / best.images_per_second - 1), _LEAST_NOISE, _MOST_NOISE))

    def _add(self, setting: Setting) -> Trial:
        self.trials.append(trial := self._try(setting))
        self._on_trial(trial)
        return trial

    def _try(self, setting: Setting) -> Trial:
        free_bytes = self._machine.shared_memory_bytes
        if free_bytes is not None and setting.shared_bytes(self._job) > free_bytes:
            result: dict[str, Any] = {"error": "it does not fit /dev/shm"}
        else:
            result = self._ask("trial", setup=asdict(setup_for(setting, self._job)), seconds=self._seconds)
        return Trial(name=name_of(setting), setting=setting, **result)


def _usual_crop(pack: Pack, *, is_needed: bool) -> int | None:
    """224 for a short side of 256, if it `is_needed` or samples cannot be batched as they are."""
    heights, widths = pack.records["height"], pack.records["width"]
    if not (is_needed or pack.header.recipe.fit == "short" or np.ptp(heights) or np.ptp(widths)):
        return None
    side = int(np.median(np.minimum(heights, widths)))
    return max(1, side * 7 // 8) if pack.header.recipe.size else min(224, side)


def _warm(pack: Pack, machine: Machine) -> None:
    """Reads what later epochs would find in memory, so that the first trials are not the slowest."""
    deadline = time.perf_counter() + _WARMING_SECONDS
    if sum(shard.size_bytes for shard in pack.header.shards) < machine.memory_bytes:
        for shard in pack.header.shards:
            with pack.store.on_disk(shard) as path, path.open("rb") as file:
                while time.perf_counter() < deadline and file.read(1 << 20):
                    pass


@contextmanager
def _trials() -> Iterator[Ask]:
    command = [sys.executable, "-P", "-m", "readers.trials"]
    with tempfile.TemporaryFile("w+") as errors:
        server: Any = psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True)

        def ask(job: str, **arguments: Any) -> dict[str, Any]:
            print(json.dumps([job, arguments]), file=server.stdin, flush=True)
            if answer := server.stdout.readline():
                return json.loads(answer)
            errors.seek(0)
            raise BuildError(f"The trials could not run: {''.join(errors.readlines()[-1:]).strip()}")

        with server:
            try:
                yield ask
            finally:
                with suppress(psutil.Error):
                    for process in (*server.children(recursive=True), server):
                        process.kill()
