"""An epoch of a local pack that is four times the memory limit, from a cold disk. It must be able to make a cgroup."""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmark.cold import drop_from_memory
from benchmark.inputs import Inputs, Results, figure_from
from benchmark.tasks import BATCH_SIZE, TASKS, pack_for
from readers import LMDBDataset, Loader

_MOST_SECONDS_OF_A_FULL_SHUFFLE = 20


def run(inputs: Inputs) -> Results:
    for task, storage, count in (("train", "JPEG", 170_000), ("fixed", "raw", 40_000)):
        if not inputs.wants(row := f"{task}, {storage}"):
            continue
        root = pack_for(inputs, task, storage, count)
        size_bytes, samples = sum(path.stat().st_size for path in root.iterdir()), len(LMDBDataset(root))
        _seconds_to_read(root)  # so that every run meets the same cache in the disk, or in a VM's host
        drop_from_memory(root)
        figures = {"pack, MB": size_bytes / 1e6, "sequential read": samples / _seconds_to_read(root)}
        figures["from memory"] = figure_from("beyond_memory", root, task, "auto", "")["images/s"]
        with _memory_limit(size_bytes // 4) as group:
            drop_from_memory(root)
            figures |= figure_from("beyond_memory", root, task, "auto", group)
            drop_from_memory(root)
            figures["full shuffle"] = figure_from("beyond_memory", root, task, "full", group)["images/s"]
        lower_bound = min(figures["sequential read"], figures["from memory"])
        yield row, figures | {"% of the lower": 100 * figures["images/s"] / lower_bound}


def _seconds_to_read(root: Path) -> float:
    started, buffer = time.perf_counter(), bytearray(8 << 20)
    for path in sorted(root.glob("*.mdb")):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    return time.perf_counter() - started


@contextmanager
def _memory_limit(limit_bytes: int) -> Iterator[Path]:
    """Yields a new cgroup inside this process's own, of version 1 or 2."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    controller, limit = ("memory", "memory.limit_in_bytes") if "memory" in own else ("", "memory.max")
    group = Path("/sys/fs/cgroup", controller, own[controller].lstrip("/"), f"benchmark-{os.getpid()}")
    group.mkdir()
    try:
        (group / limit).write_text(str(limit_bytes))
        yield group
    finally:
        time.sleep(1)  # for its last process to end
        group.rmdir()


def _epoch(root: str, task: str, shuffle: str) -> dict[str, float]:
    dataset, process = LMDBDataset(root, transform=TASKS[task][2]), psutil.Process()
    next(iter(Loader(dataset, 2)))
    loader = Loader(dataset, BATCH_SIZE, "full" if shuffle == "full" else True)
    done, private, started = 0, [], time.perf_counter()
    for images, _ in loader:
        done, memory = done + len(images), process.memory_info()
        private.append(memory.rss - memory.shared)
        if shuffle == "full" and time.perf_counter() - started > _MOST_SECONDS_OF_A_FULL_SHUFFLE:
            break
    rate = done / (time.perf_counter() - started)
    return {"images/s": rate, "window, MB": loader.order.window_blocks * 1.048576, "process, MB": max(private) / 1e6}


if __name__ == "__main__":
    *arguments, cgroup = sys.argv[1:]
    if cgroup:  # it starts again inside, so that all its memory counts
        Path(cgroup, "cgroup.procs").write_text(str(os.getpid()))
        os.execv(sys.executable, [sys.executable, "-m", "benchmark.beyond_memory", *arguments, ""])
    print(f"\nfigure {json.dumps(_epoch(*arguments))}", flush=True)
