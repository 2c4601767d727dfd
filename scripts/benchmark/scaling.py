"""How `Loader` scales: two threads against one, and the share of one thread's time in which it holds the GIL."""

import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import torch

from benchmark.inputs import Inputs, Results
from benchmark.tasks import BATCH_SIZE, TASKS, images_per_second, pack_for
from readers import LMDBDataset, Loader

_PROFILE_SECONDS, _SAMPLES_PER_SECOND = 10, 500


def run(inputs: Inputs) -> Results:
    torch.set_num_threads(1)
    for task, storage in (("train", "default JPEG"), ("train", "raw"), ("fixed", "default JPEG")):
        if inputs.wants(row := f"{task}, {storage}"):
            dataset = LMDBDataset(pack_for(inputs, task, storage, 4096), transform=TASKS[task][2])
            one, two = (Loader(dataset, BATCH_SIZE, True, threads=threads) for threads in (1, 2))
            rates = [images_per_second(lambda each=each: (len(images) for images, _ in each)) for each in (one, two)]
            figures = {"1 thread": rates[0], "2 threads": rates[1], "times": rates[1] / rates[0]}
            yield row, figures | {"GIL, %": 100 * gil_share(one, inputs.work / "profile.txt")}


def gil_share(loader: Loader, profile: Path) -> float:
    """Returns the share of py-spy's samples in which some thread holds the GIL."""
    done = threading.Event()
    spy = shutil.which("py-spy", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    command = [spy, "record", "--gil", "--nonblocking", "--format", "raw", "--output", profile, "--pid", os.getpid()]
    command += ["--duration", _PROFILE_SECONDS, "--rate", _SAMPLES_PER_SECOND]

    def sample() -> None:
        try:
            subprocess.run(list(map(str, command)), check=True, capture_output=True)
        finally:
            done.set()

    profile.unlink(missing_ok=True)
    threading.Thread(target=sample).start()
    while not done.is_set():
        all(loader)
    held = sum(int(line.rpartition(" ")[2]) for line in profile.read_text().splitlines())
    return held / (_PROFILE_SECONDS * _SAMPLES_PER_SECOND)
