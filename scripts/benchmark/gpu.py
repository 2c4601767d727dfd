"""Normalized bfloat16 batches delivered to a GPU, and training on two cores, in images a second."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
import torchvision
from torch.utils.data import ConcatDataset

from benchmark.inputs import Inputs, Results
from benchmark.tasks import BATCH_SIZE, TASKS, images_per_second, pack_for
from readers import LMDBDataset, Loader

_IMAGES = 12_288
# task, storage, cache, how many times over the pack makes an epoch
ROWS = [
    ("train", "JPEG", None, 3),
    ("train", "default JPEG", None, 3),
    ("RandAugment", "default JPEG", None, 3),
    ("RandAugment", "default JPEG", "device", 8),
    ("train", "raw", None, 4),
    ("train", "JPEG", "device", 32),
    ("fixed", "JPEG", None, 3),
    ("fixed", "raw", None, 4),
    ("fixed", "JPEG", "device", 32),
]


def run(inputs: Inputs) -> Results:
    if not torch.cuda.is_available():
        print("No GPU.")
        return
    print(torch.cuda.get_device_name(), f"torch {torch.__version__}")
    for task, storage, cache, times in ROWS:
        if inputs.wants(row := f"{task}, {storage}" + (f", cache={cache}" if cache else "")):
            pack_for(inputs, task, storage, _IMAGES)
            figures = {"all cores": _rate(_loader(inputs, task, storage, times, cache))}
            with _two_cores():
                figures["2 cores"] = _rate(_loader(inputs, task, storage, times if cache else 1, cache))
            yield row, figures
    torch.backends.cudnn.benchmark = True
    for name in ("resnet18", "resnet50"):
        if inputs.wants(name):
            yield f"training {name} on 2 cores", _training(inputs, name)


def _training(inputs: Inputs, name: str) -> dict[str, float]:
    model = torchvision.models.get_model(name).to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, fused=True)

    def steps(batches: Iterable) -> Iterator:
        for images, targets in batches:
            with torch.autocast("cuda", torch.bfloat16):
                loss = torch.nn.functional.cross_entropy(model(images), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield images, targets

    storages = ("JPEG", "default JPEG")
    for storage in storages:
        pack_for(inputs, "train", storage, _IMAGES)
    with _two_cores():
        loaders = {storage: _loader(inputs, "train", storage, 3, None) for storage in storages}
        loaders["RandAugment"] = _loader(inputs, "RandAugment", "default JPEG", 3, None)
        ready = [next(iter(loaders["JPEG"]))] * len(loaders["JPEG"])
        figures = {name: _rate(batches, steps) for name, batches in {"no loading": ready, **loaders}.items()}
    return figures | {f"{storage}, %": 100 * figures[storage] / figures["no loading"] for storage in loaders}


def _loader(inputs: Inputs, task: str, storage: str, times: int, cache: str | None) -> Loader:
    dataset = LMDBDataset(pack_for(inputs, task, storage, _IMAGES), transform=TASKS[task][2], normalize=True)
    return Loader(ConcatDataset([dataset] * times), BATCH_SIZE, True, device="cuda", dtype=torch.bfloat16, cache=cache)


def _rate(batches: Iterable, through=iter) -> float:
    def epoch() -> Iterator[int]:
        yield from (len(images) for images, _ in through(batches))
        torch.cuda.synchronize()

    return images_per_second(epoch, passes=2)


@contextmanager
def _two_cores() -> Iterator[None]:
    """For every thread of this process, the driver's and autograd's included."""

    def allow(cores: Iterable[int]) -> None:
        for thread in os.listdir("/proc/self/task"):
            os.sched_setaffinity(int(thread), cores)

    everything = os.sched_getaffinity(0)
    allow(sorted(everything)[:2])
    try:
        yield
    finally:
        allow(everything)
