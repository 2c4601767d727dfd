"""The loading tasks that the suites share."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path

from torchvision.transforms import v2

from benchmark.inputs import Inputs

BATCH_SIZE = 256

# task: the kind of image, the build's options, the transform
TASKS = {
    "train": ("web", "--size 256 --fit short", v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])),
    "RandAugment": (
        "web",
        "--size 256 --fit short",
        v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.RandAugment(), v2.RandomErasing(0.25)]),
    ),
    "fixed": ("web", "--size 224", None),
    "short epochs": ("web", "--size 224", None),
    "32 px": ("thumbnails", "--size 32", v2.Compose([v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip()])),
}
# The batch size of each task that has its own
BATCH_SIZES = {"short epochs": 64}
# FFCV can only store 4:2:0, so "JPEG" means that for everyone.
STORAGE = {"JPEG": "--chroma 420", "default JPEG": "", "raw": "--codec raw"}


def pack_for(inputs: Inputs, task: str, storage: str, count: int) -> Path:
    kind, options, _ = TASKS[task]
    return inputs.pack(kind, count, *f"{options} {STORAGE[storage]}".split())


def images_per_second(epoch: Callable[[], Iterable[int]], passes: int = 3) -> float:
    """The best of `passes`, after one that warms caches and compiles. `epoch` yields each batch's size."""
    rates = []
    for _ in range(1 + passes):
        started = time.perf_counter()
        rates.append(sum(epoch()) / (time.perf_counter() - started))
    return max(rates[1:])
