"""`LMDBDataset.__getitem__` on one core, in microseconds; `packer verify`; and the command's start."""

import random
import sys
import time
import warnings
from collections.abc import Callable

import torch
from torchvision import datasets, transforms
from torchvision.io import decode_jpeg

from benchmark.inputs import Inputs, Results, packer, seconds_of
from benchmark.tasks import TASKS, pack_for
from readers import LMDBDataset

_IMAGES = 2_000
_ROUNDS = 7


def run(inputs: Inputs) -> Results:
    torch.set_num_threads(1)  # as in a DataLoader worker
    warnings.simplefilter("ignore", DeprecationWarning)
    if inputs.wants("__getitem__"):
        yield from _getitem(inputs)
    if inputs.wants("verify"):
        pack = inputs.pack("web", 12_000, "--size", "224", "--codec", "raw")
        cat = ["sh", "-c", 'cat "$0"/* >/dev/null', str(pack)]
        gigabytes = sum(path.stat().st_size for path in pack.iterdir()) / 1e9
        ours, floor = zip(*((packer("verify", pack), seconds_of(cat)) for _ in range(_ROUNDS)), strict=True)
        pinned = ["taskset", "-c", "0", sys.executable, "-m", "packer", "verify", str(pack)]
        alone = min(seconds_of(pinned) for _ in range(_ROUNDS))
        yield (
            "verify, warm (GB/s)",
            {"packer": gigabytes / min(ours), "on one core": gigabytes / alone, "cat": gigabytes / min(floor)},
        )
    if inputs.wants("--help"):
        click = [sys.executable, "-c", "import click"]
        ours, floor = zip(*((packer("--help"), seconds_of(click)) for _ in range(_ROUNDS)), strict=True)
        yield (
            "--help (ms)",
            {"packer": min(ours) * 1e3, "import click": min(floor) * 1e3, "ratio": min(ours) / min(floor)},
        )


def _getitem(inputs: Inputs) -> Results:
    source, count = inputs.folder("web", _IMAGES)
    packs = {
        codec: inputs.pack("web", _IMAGES, "--size", "224", "--codec", codec) for codec in ("jpeg", "raw", "float16")
    }
    jpeg = LMDBDataset(packs["jpeg"])
    records = [torch.frombuffer(bytearray(jpeg.encoded(i)), dtype=torch.uint8) for i in range(count)]
    resize = transforms.Compose([transforms.Resize(224), transforms.CenterCrop(224), transforms.PILToTensor()])
    readers: dict[str, Callable[[int], object]] = {
        "ImageFolder": datasets.ImageFolder(source, resize).__getitem__,
        "decode_jpeg": lambda i: decode_jpeg(records[i]),
        "JPEG": jpeg.__getitem__,
        "JPEG, normalize=True": LMDBDataset(packs["jpeg"], normalize=True).__getitem__,
        "raw": LMDBDataset(packs["raw"]).__getitem__,
        "float16": LMDBDataset(packs["float16"]).__getitem__,
    }
    for fuse in (True, False):
        dataset = LMDBDataset(
            pack_for(inputs, "train", "default JPEG", _IMAGES), transform=TASKS["train"][2], fuse=fuse
        )
        readers[f"crop and flip, fuse={fuse}"] = dataset.__getitem__
    order = random.Random(0).sample(range(count), count)
    best = dict.fromkeys(readers, float("inf"))
    for _ in range(_ROUNDS):
        for name, read in readers.items():
            started = time.perf_counter()
            for i in order:
                read(i)
            best[name] = min(best[name], (time.perf_counter() - started) / count * 1e6)
    for name, micros in best.items():
        ratios = {"of decode_jpeg": micros / best["decode_jpeg"], "times ImageFolder": best["ImageFolder"] / micros}
        yield f"__getitem__, {name}", {"us": micros, **ratios}
