"""Whole builds, in images a second. Ours is timed from the shell; a peer's time leaves out its start and imports."""

import os
import shutil
import statistics
from pathlib import Path

from benchmark.inputs import Inputs, Results, figure_from, packer

# row: the kind of image, how many, the output size
ROWS = {
    "web photos": ("web", 12_000, 224),
    "10 MP photos": ("large", 640, 224),
    "32 px thumbnails": ("thumbnails", 400_000, 32),
    "40 px thumbnails, resized to 32": ("oblongs", 250_000, 32),
}
PEERS = ("ffcv", "ffcv_pillow", "litdata", "joblib_simd", "joblib_simd_careful")


def run(inputs: Inputs) -> Results:
    out = inputs.work / "out"
    for row, (kind, count, size) in ROWS.items():
        if not inputs.wants(row) or (kind == "large" and not inputs.large):
            continue
        source, count = inputs.folder(kind, count)
        ours, peers = [], {}
        for number, peer in enumerate(PEERS):
            if number % 2 == 0:  # ours runs between the peers, so that all meet the same machine
                _clear(out)
                ours.append(count / packer("build", source, out, "--size", size))
            _clear(out)
            peers[peer] = count / figure_from("peer_builds", peer, source, out, size, simd="simd" in peer)
        _clear(out)
        median = statistics.median(ours)
        yield row, {"packer": median, **peers, "times FFCV": median / max(peers["ffcv"], peers["ffcv_pillow"])}


def _clear(out: Path) -> None:
    shutil.rmtree(out, ignore_errors=True)
    os.sync()
