"""Steps that are not fused, in worker processes."""

import multiprocessing
import os
import random
import sys
import time

import numpy as np
import psutil
import pytest
import torch
from torchvision.transforms import v2

import readers
from readers import LMDBDataset, Loader
from readers.loader import options as loader_options
from readers.loader import worker_choice

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux uses processes unasked")


class Slow:
    """Marks each image with whether a worker process made it."""

    def __call__(self, image):
        time.sleep(0.002)
        return torch.full_like(image, multiprocessing.parent_process() is not None)


class SlowWithGenerator(Slow):
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def __call__(self, image):
        self.rng.random()
        return super().__call__(image)


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(loader_options, "usable_cores", lambda: 2)
    monkeypatch.setattr(worker_choice, "_LEAST_EPOCH_SECONDS", 0.01)


def in_workers(loader):
    return {int(images.max()) for images, _ in loader}


def test_processes_are_used_where_a_step_dominates_and_it_is_safe(packs, two_cores, monkeypatch):
    def loader(step, **options):
        return Loader(LMDBDataset(packs["raw"], transform=v2.Compose([v2.RandomCrop(8), step])), 3, **options)

    assert in_workers(loader(Slow())) == {1}
    assert [in_workers(loader(Slow(), **each)) for each in ({"num_workers": 0}, {"threads": 2}, {"cache": "ram"})] == [
        {0}
    ] * 3
    assert in_workers(loader(SlowWithGenerator())) == {0}
    failed = loader(SlowWithGenerator())
    list(failed)
    assert "generator of its own" in repr(failed)
    assert in_workers(loader(SlowWithGenerator(), num_workers=1)) == {1}
    monkeypatch.setattr(worker_choice.shutil, "disk_usage", lambda path: psutil.disk_usage("/")._replace(free=1000))
    assert in_workers(loader(Slow())) == {0} and "/dev/shm is too small" in repr(loader(Slow()))


def test_a_step_with_hidden_state_stays_on_threads(packs, two_cores):
    counter = iter(range(10**6))
    dataset = LMDBDataset(packs["raw"], transform=lambda image: Slow()(image) + 2 * next(counter) % 256)
    values = [int(image.max()) for images, _ in Loader(dataset, 3) for image in images]
    assert len(set(values)) == 12 and not any(value % 2 for value in values)


@pytest.mark.parametrize(
    "draw",
    [
        lambda generator=np.random.default_rng(0): generator.random(),  # noqa: B008
        lambda generator=np.random.RandomState(0): generator.rand(),  # noqa: B008
        lambda generator=random.Random(0): generator.random(),  # noqa: B008
        lambda generator=torch.Generator(): torch.rand((), generator=generator).item(),  # noqa: B008
    ],
)
def test_a_generator_that_a_step_seldom_uses_never_repeats(packs, two_cores, draw):
    def step(image):
        return Slow()(image) * 0.0 + (draw() if random.random() < 0.05 else 0)

    loader = Loader(LMDBDataset(packs["raw"], transform=step), 10, sampler=[1] * 200, seed=0)
    assert loader.describe()[0].workers == "2 worker processes"
    values = [image.max().item() for _ in range(2) for images, _ in loader for image in images]
    assert len(values) == 400 and len(set(values) - {0}) == len(values) - values.count(0) > 5


def test_a_step_that_fails_in_a_forked_process_goes_back_to_threads(packs, two_cores):
    parent = os.getpid()

    def step(image):
        assert os.getpid() == parent
        return Slow()(image)

    dataset = LMDBDataset(packs["raw"], transform=step)
    assert torch.cat([targets for _, targets in Loader(dataset, 3)]).tolist() == dataset.targets
    with pytest.raises(AssertionError, match="worker process"):
        list(Loader(dataset, 3, num_workers=2))


def test_a_samplers_error_is_not_lost(packs, two_cores):
    class Sampler(list):
        def __iter__(self):
            yield from range(9)
            raise KeyError("the sampler's")

    with pytest.raises(KeyError, match="sampler's"):
        list(Loader(LMDBDataset(packs["raw"], transform=Slow()), 3, sampler=Sampler(range(12))))


def with_noise(image):
    return image + torch.rand(()) + np.random.rand() + random.random()


def test_workers_give_the_same_batches_and_repeat_with_the_seed(packs, device):
    def loader(step, workers):
        transform = v2.Compose([v2.RandomCrop(20), v2.ToDtype(torch.float32), step, v2.Pad(150)])
        dataset = LMDBDataset(packs["raw"], transform=transform)
        return Loader(dataset, 5, True, seed=0, num_workers=workers, device=device)

    batches = list(loader(torch.neg, 2))
    torch.testing.assert_close(batches, list(loader(torch.neg, 0)))
    assert batches[0][0].is_contiguous(memory_format=torch.channels_last)
    noisy = loader(with_noise, 1)
    epochs = [list(noisy), list(noisy)]
    torch.testing.assert_close(epochs[0], list(loader(with_noise, 2)))
    assert len({image.max().frac().item() for epoch in epochs for images, _ in epoch for image in images}) == 24


def test_workers_end_with_their_pass_and_kept_targets_hold_no_files(packs):
    loader, process = Loader(LMDBDataset(packs["raw"], transform=Slow()), 1, num_workers=2), psutil.Process()
    others = set(multiprocessing.active_children())
    next(iter(loader))
    assert set(multiprocessing.active_children()) <= others
    before = process.num_fds()
    kept = list(loader)
    assert process.num_fds() < before + len(kept)


def test_workers_can_be_spawned(packs):
    dataset = LMDBDataset(packs["raw"], transform=Slow())
    assert in_workers(Loader(dataset, 6, num_workers=1, multiprocessing_context="spawn")) == {1}


def test_print_and_watch_name_the_step_that_costs_the_most(packs):
    transform = v2.Compose([torch.clone, v2.RandomCrop(8), Slow(), torch.neg])
    watched = readers.watch(Loader(LMDBDataset(packs["raw"], transform=transform), 2, num_workers=0), None)
    assert "Slow costs the most" in repr(watched.loader)
    list(watched)
    assert "Slow costs the most" in watched.last.advice
