"""Shuffled uint8 batches on one core, in images a second."""

import shutil

from benchmark.inputs import Inputs, Results, figure_from
from benchmark.tasks import pack_for

_ALL = ("ffcv", "dali", "litdata", "webdataset", "spdl", "spdl_torchvision", "imagefolder")
# task, storage, images, loaders beside ours
ROWS = [
    ("train", "JPEG", 4096, _ALL),
    ("train", "default JPEG", 4096, ("ffcv",)),
    ("train", "raw", 4096, ("ffcv",)),
    ("fixed", "JPEG", 4096, ("cached", *_ALL)),
    ("fixed", "default JPEG", 4096, ("ffcv",)),
    ("fixed", "raw", 8192, ("ffcv",)),
    ("short epochs", "raw", 2048, ("ffcv",)),
    ("32 px", "raw", 51_200, ("ffcv",)),
]


def run(inputs: Inputs) -> Results:
    scratch = inputs.work / "scratch"
    for task, storage, count, others in ROWS:
        if not inputs.wants(row := f"{task}, {storage}"):
            continue
        packs = pack_for(inputs, task, storage, count), pack_for(inputs, task, "raw", count)
        figures = {}
        for name in ("loader", *others):
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            figures[name] = figure_from("loaders", name, task, *packs, scratch)
        yield row, figures | {"times FFCV": figures["loader"] / figures["ffcv"]}
