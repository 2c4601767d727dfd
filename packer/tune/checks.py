"""What is wrong with this machine for loading a pack. `measure` gathers the facts, and `faults` judges them."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from packer.console import counted, size_text
from packer.tune.settings import Job, Setting, Stock
from readers.format.codecs import CODECS
from readers.format.pack import Pack
from readers.machine import allowed_cores_by_node, usable_cores, usable_memory_bytes

_COLD_RECORDS, _COLD_BATCH, _COLD_SECONDS = 2048, 256, 1.5
_LEAST_SIMD_GAIN = 1.2
_FILES_PER_WORKER = 12


@dataclass(frozen=True, kw_only=True)
class Machine:
    cores: int
    all_cores: int
    numa_nodes: int
    torch_threads: int
    thread_variables: dict[str, int]
    memory_bytes: int
    shared_memory_bytes: int | None  # free in /dev/shm
    open_files: int | None
    cold_records_per_second: float | None
    simd_gains: dict[str, float]  # for each JPEG library, its speed over its speed without SIMD


def measure(pack: Pack, samples: range, torch_threads: int, simd_gains: dict[str, float]) -> Machine:
    variables = {name: os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS")}
    return Machine(
        cores=usable_cores(),
        all_cores=os.cpu_count() or 1,
        numa_nodes=len(allowed_cores_by_node()),
        torch_threads=torch_threads,
        thread_variables={name: int(value) for name, value in variables.items() if value.isdecimal()},
        memory_bytes=usable_memory_bytes(),
        shared_memory_bytes=shutil.disk_usage("/dev/shm").free if os.path.isdir("/dev/shm") else None,
        open_files=None if sys.platform == "win32" else os.sysconf("SC_OPEN_MAX"),
        cold_records_per_second=_cold_rate(pack, samples) if sys.platform == "linux" else None,
        simd_gains=simd_gains,
    )


def faults(machine: Machine, job: Job, chosen: Setting, images_per_second: float) -> Iterator[str]:
    cores, header = machine.cores, job.pack.header
    if cores < machine.all_cores:
        yield (
            f"This process may use {cores} of the machine's {machine.all_cores} cores (affinity, cgroup or ranks). "
            f"Keep num_workers at or below {cores}, whatever os.cpu_count() says."
        )
    for name, threads in {**machine.thread_variables, "torch's thread count": machine.torch_threads}.items():
        if threads > cores:
            yield (
                f"{name} is {threads}, for {counted(cores, 'usable core')}. "
                f"Set OMP_NUM_THREADS and MKL_NUM_THREADS to {cores}."
            )
            break
    if not job.cuda and cores > 1 and machine.torch_threads >= cores:
        loading, option = max(1, cores // 4), "num_workers" if isinstance(chosen, Stock) else "threads"
        yield (
            f"There is no GPU. The code below gives the loader all that it can use, but a model on these {cores} cores "
            f"needs most of them: call torch.set_num_threads({cores - loading}), pass {option}={loading}, and give the "
            "loader more if readers.watch finds waiting."
        )
    if machine.numa_nodes > 1 and not getattr(chosen, "pin_worker", False):
        yield (
            f"The usable cores span {machine.numa_nodes} NUMA nodes, and memory is slower across them. Start each rank "
            "on its GPU's node with `numactl --cpunodebind=N`, or give a DataLoader worker_init_fn=readers.pin_worker."
        )
    stock = chosen if isinstance(chosen, Stock) and chosen.num_workers else Stock(num_workers=cores)
    workers = f"a DataLoader with {counted(stock.num_workers, 'worker')}"
    if machine.shared_memory_bytes is not None and 4 * stock.shared_bytes(job) > machine.shared_memory_bytes:
        yield (
            f"/dev/shm has {size_text(machine.shared_memory_bytes)} free, and {workers} needs "
            f"{size_text(stock.shared_bytes(job))}, or up to four times that if they normalize. "
            "Raise it (docker run --shm-size), or use readers.Loader, which needs none."
        )
    files = max(2 * len(header.shards), len(header.shards) + 32 + _FILES_PER_WORKER * stock.num_workers)
    if machine.open_files is not None and files > machine.open_files:
        yield (
            f"The open-file limit is {machine.open_files:,}, but {counted(len(header.shards), 'shard')} and {workers} "
            f"work best with {files:,}. Run `ulimit -n {max(4096, 2 * files)}` first."
        )
    size_bytes, cold = sum(shard.size_bytes for shard in header.shards), machine.cold_records_per_second
    fits = size_bytes < machine.memory_bytes
    if not fits:
        yield (
            f"The pack is {size_text(size_bytes)}, but {size_text(machine.memory_bytes)} of RAM is free, so "
            "every epoch reads the disk. A smaller --size, or --codec jpeg, makes it smaller."
        )
    if cold and cold < images_per_second and header.samples / cold > 5:
        epoch = "the first" if fits else "every"
        yield (
            f"The disk gives {cold:,.0f} samples a second, which will hold back {epoch} epoch. "
            "Copy the pack to a local SSD"
            + (", or run `packer verify` first, which reads it in order." if fits else ".")
        )
    for library, gain in machine.simd_gains.items():
        if gain < _LEAST_SIMD_GAIN and CODECS[header.recipe.codec].is_compressed:
            yield (
                f"{library} decodes JPEG without SIMD, at half its speed or less. Unset any JSIMD_FORCE variable, or "
                f"install its wheel: pip install --force-reinstall --no-deps --only-binary :all: {library}"
            )


def _cold_rate(pack: Pack, samples: range) -> float:
    """Shuffled records a second, asked for a batch at a time, once they are dropped from the page cache."""
    chosen = samples.start + np.random.default_rng(0).choice(len(samples), min(len(samples), _COLD_RECORDS), False)

    pack.store.evict(pack.records[chosen])
    started, done = time.perf_counter(), 0
    while done < len(chosen) and time.perf_counter() - started < _COLD_SECONDS:
        batch = chosen[done : done + _COLD_BATCH]
        pack.store.prefetch(pack.records[batch])
        done += len([pack.read(sample) for sample in batch.tolist()])
    return done / (time.perf_counter() - started)
