"""Whole builds, in images a second. Ours is timed from the shell; a peer's time leaves out its start and imports."""

import os
import shutil
import signal
import statistics
import subprocess
import sys
from pathlib import Path

from benchmark.inputs import Inputs, Results, packer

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
        for peer in PEERS:  # ours runs before each peer, so that both meet the same machine
            _clear(out)
            ours.append(count / packer("build", source, out, "--size", size))
            _clear(out)
            peers[peer] = count / _peer_seconds(peer, source, out, size)
        _clear(out)
        median = statistics.median(ours)
        yield row, {"packer": median, **peers, "times FFCV": median / max(peers["ffcv"], peers["ffcv_pillow"])}


def _clear(out: Path) -> None:
    shutil.rmtree(out, ignore_errors=True)
    os.sync()


def _peer_seconds(peer: str, source: Path, out: Path, size: int) -> float:
    environment = dict(os.environ)
    if "simd" in peer:
        environment["PYTHONPATH"] += os.pathsep + str(Path(".bench/pillow-simd").absolute())
    command = [sys.executable, "-m", "benchmark.peer_builds", peer, source, out, str(size)]
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    ) as process:
        lines = []
        for line in process.stdout:
            lines.append(line)
            if line.startswith("seconds "):
                os.killpg(process.pid, signal.SIGKILL)  # FFCV's writer can hang at exit
                return float(line.split()[1])
    raise RuntimeError(f"{peer} failed:\n{''.join(lines[-30:])}")
