"""How building, opening, reading and updating grow with the number of samples."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import psutil
import torch
from torch.utils.data import DataLoader, get_worker_info

from benchmark.inputs import Inputs, Results, figure_from, packer, peak_of
from packer.building import plan
from packer.cli import main
from readers import LMDBDataset, Loader

_READ_UNDER_LIMIT = """
import resource, sys, torch
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
from readers import LMDBDataset, Loader
dataset = LMDBDataset(sys.argv[1])
for loader in Loader(dataset, shuffle=True), torch.utils.data.DataLoader(dataset, 256, True, num_workers=2):
    assert sorted(target for _, targets in loader for target in targets.tolist()) == dataset.targets
"""


def run(inputs: Inputs) -> Results:
    out = inputs.work / "out"
    if inputs.wants("thumbnails"):
        for count in (100_000, 1_000_000):
            source, count = inputs.folder("thumbnails", count)
            shutil.rmtree(out, ignore_errors=True)
            built = dict(zip(("build, s", "peak, MB"), peak_of("build", source, out), strict=True))
            yield f"{count:,} thumbnails", {**built, "open, ms": _open_ms(out), **_worker_memory(out)}
    if inputs.only and inputs.wants("ten million"):  # only when asked for, since it takes 15 GB of disk
        source, count = inputs.folder("thumbnails", 10_000_000)
        shutil.rmtree(out, ignore_errors=True)
        built = dict(zip(("build, s", "peak, MB"), peak_of("build", source, out), strict=True))
        sizes = {"pack, MB": sum(path.stat().st_size for path in out.iterdir()) / 1e6, "open, ms": _open_ms(out)}
        sizes["index, MB"] = sum(path.stat().st_size for path in out.glob("index*")) / 1e6
        yield "ten million thumbnails", built | sizes | {"verify, s": packer("verify", out)}
        for shuffle in ("full", "blocks"):
            yield f"ten million thumbnails, {shuffle}", figure_from("scale", out, shuffle)
    if inputs.wants("shards"):
        shutil.rmtree(out, ignore_errors=True)
        with mock.patch.multiple(plan, _WANTED_SHARDS=2000, _MIN_SECONDS=0):
            main(["build", str(inputs.folder("thumbnails", 10_000)[0]), str(out), "--json"], standalone_mode=False)
        subprocess.run([sys.executable, "-c", _READ_UNDER_LIMIT, out], check=True)
        yield "read correctly under ulimit -n 256", {"shards": len(list(out.glob("*.mdb")))}
    if inputs.wants("update"):
        yield "update after 1% of web photos changed", _update(inputs, out)


def _open_ms(pack: Path) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        LMDBDataset(pack)[-1]
        times.append(time.perf_counter() - started)
    return sorted(times)[1] * 1e3


def _private_mb(samples: list) -> torch.Tensor:
    return torch.tensor([get_worker_info().id, psutil.Process().memory_full_info().uss / 1e6])


def _worker_memory(pack: Path) -> dict[str, float]:
    loader = DataLoader(LMDBDataset(pack), 4096, True, num_workers=2, collate_fn=_private_mb)
    sizes = [megabytes.item() for worker, megabytes in loader if worker == 0]
    return {"worker after 3 batches, MB": sizes[2], "at the end, MB": sizes[-2]}


def _update(inputs: Inputs, out: Path) -> dict[str, float]:
    source, _ = inputs.folder("web", 60_000)
    shutil.rmtree(out, ignore_errors=True)
    full = packer("build", source, out, "--size", 224)
    for path in sorted(source.glob("*/*.jpg"))[::100]:
        os.replace(shutil.copyfile(path, path.with_suffix(".new")), path)
    again = packer("update", out)
    return {"build, s": full, "update, s": again, "%": 100 * again / full}


def _epoch(pack: str, shuffle: str) -> dict[str, float]:
    process, first, peak, started = psutil.Process(), 0.0, 0, time.perf_counter()
    loader = Loader(LMDBDataset(pack), 1024, shuffle)
    for _ in loader:
        first, memory = first or time.perf_counter() - started, process.memory_info()
        peak = max(peak, memory.rss - memory.shared)
    return {"epoch, s": time.perf_counter() - started, "first batch, s": first, "process, MB": peak / 1e6}


if __name__ == "__main__":
    print(f"\nfigure {json.dumps(_epoch(*sys.argv[1:]))}", flush=True)
