"""A first epoch from a server that delays each reply by 50 ms, beside the local pack, LitData and WebDataset."""

import os
import shutil
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmark.inputs import Inputs, Results, figure_from, packer
from benchmark.streamers import LOADERS
from benchmark.tasks import pack_for
from readers import LMDBDataset, Loader

_DELAY_SECONDS, _RANKS = 0.05, 8
_DATALOADER_WORKERS = 8
# task, samples, and the loaders to compare
_CASES = [
    ("train", 60_000, list(LOADERS)),
    ("32 px", 1_000_000, ["local", "http"]),
]


def run(inputs: Inputs) -> Results:
    scratch = inputs.work / "scratch"
    with _server(inputs.work.parent) as url:
        for task, count, names in _CASES:
            for name in names:
                if not inputs.wants(row := f"{task}, {count:,}, {name}"):
                    continue
                pack = pack_for(inputs, task, "JPEG", count)
                if name in ("litdata", "webdataset") and not os.path.exists(f"{pack}.wds"):
                    figure_from("streamers", "copies", task, 0, url, pack, scratch)
                shutil.rmtree(scratch, ignore_errors=True)
                scratch.mkdir()
                packer("verify", pack)  # which leaves it in the page cache
                workers = _DATALOADER_WORKERS if name.startswith("DataLoader") else 0
                figures = figure_from("streamers", name, task, workers, url, pack, scratch)
                yield row, figures | _fetched(url, pack)
        for kind, count in (("web", 4096), ("thumbnails", 100_000)):
            if inputs.wants(row := f"commands, {kind}"):
                pack = pack_for(inputs, "train" if kind == "web" else "32 px", "JPEG", count)
                for locality, location in (("local", pack), ("http", f"{url}/{pack.parent.name}/{pack.name}")):
                    yield f"{row}, {locality}", _command_seconds(location, scratch)
                _fetched(url, pack)
        if inputs.wants(row := f"{_RANKS} ranks"):
            pack = pack_for(inputs, "train", "JPEG", 60_000)
            for rank in range(_RANKS):
                dataset = LMDBDataset(f"{url}/{pack.parent.name}/{pack.name}")
                for _ in Loader(dataset, 256, True, seed=0, rank=rank, world_size=_RANKS, collate_fn=len):
                    pass
            yield row, _fetched(url, pack)


def _command_seconds(location: Path | str, scratch: Path) -> dict[str, float]:
    shutil.rmtree(scratch, ignore_errors=True)
    outputs = {"info": [], "verify": [], "copy": [scratch / "copy"], "audit": [], "export": [scratch / "export"]}
    outputs["report"] = ["-o", scratch / "report.html"]
    return {command: packer(command, location, *output) for command, output in outputs.items()}


@contextmanager
def _server(root: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "benchmark.slow_server", str(root), str(_DELAY_SECONDS)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def _fetched(url: str, pack: Path) -> dict[str, float]:
    with urllib.request.urlopen(f"{url}/served") as reply:
        return {"packs fetched": int(reply.headers["Bytes"]) / sum(path.stat().st_size for path in pack.iterdir())}
