"""`Loader` in the place of `DataLoader`, with each of its options."""

import gc
import inspect
import json
import multiprocessing
import os
import threading
import time
from collections import OrderedDict, UserDict, defaultdict, namedtuple
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import called_steps
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    Subset,
    WeightedRandomSampler,
    default_collate,
    get_worker_info,
)
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from readers import LMDBDataset, Loader
from readers.loader import pipeline
from readers.loader.tensors import tensors_in

CALLS = {
    "all by position": ((5, False, None, None, 1, default_collate, False, True, 30, None, None, torch.Generator()), {}),
    "the usual": ((5,), {"num_workers": 2, "pin_memory": True, "persistent_workers": True, "prefetch_factor": 4}),
    "no workers": ((5,), {"shuffle": None, "num_workers": 0, "prefetch_factor": None, "in_order": True}),
    "own batches": ((), {"batch_sampler": [[3], [13, 0, 0, 2], [5, 4]], "num_workers": 1}),
    "BatchSampler": (
        (1,),
        {"batch_sampler": BatchSampler(range(14), 4, True), "worker_init_fn": str, "num_workers": 2},
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("last", [v2.ToPureTensor(), torch.clone])
def test_the_same_call_gives_the_same_batches(lossless, name, last):
    (folder, pack), (given, options) = lossless, CALLS[name]
    transform = v2.Compose([v2.CenterCrop(20), v2.PILToTensor(), last])
    ours = Loader(LMDBDataset(pack, transform=transform), *given, **options)
    stock = DataLoader(ImageFolder(folder, transform), *given, **options)
    assert (len(ours), len(iter(ours)), ours.batch_size) == (len(stock), len(stock), stock.batch_size)
    assert list(ours.batch_sampler) == list(stock.batch_sampler)
    for _ in range(2):
        torch.testing.assert_close(list(ours), list(stock))


def indices(samples=20, *given, **options):
    return Loader(range(samples), *given, **{"collate_fn": list} | options)


def test_a_generator_decides_the_order_whatever_torchs_own_seed():
    def order(seed, torch_seed):
        torch.manual_seed(torch_seed)
        return list(indices(20, 4, True, generator=torch.Generator().manual_seed(seed)))

    assert order(0, 1) == order(0, 2) != order(1, 1)


@pytest.mark.parametrize(
    "sampler",
    [
        lambda: RandomSampler(range(12)),
        lambda: RandomSampler(range(12), generator=torch.Generator().manual_seed(0)),
        lambda: DistributedSampler(range(12), 1, 0),
    ],
)
def test_a_batch_sampler_gets_new_epochs_and_resumes_at_every_step(packs, sampler):
    dataset = LMDBDataset(packs["raw"], transform=v2.RandomResizedCrop(8), fields="index")
    loader, batches, states = Loader(dataset, batch_sampler=BatchSampler(sampler(), 5, False)), [], []
    for batch in chain(loader, loader):
        batches.append(batch)
        states.append(json.loads(json.dumps(loader.state_dict())))
    assert batches[0][1].tolist() != batches[3][1].tolist() and not called_steps(loader)
    for done, state in enumerate(states, 1):
        resumed = Loader(dataset, batch_sampler=BatchSampler(sampler(), 5, False))
        resumed.load_state_dict(state)
        torch.testing.assert_close(list(islice(chain(resumed, resumed), 6 - done)), batches[done:])


@pytest.mark.parametrize("steps", [1, 3])
def test_one_ranks_peek_keeps_a_sharded_batch_samplers_batches(steps):
    peeking, untouched = (
        indices(batch_sampler=BatchSampler(DistributedSampler(range(20), 2, 0), 2, False)) for _ in range(2)
    )
    taken = list(islice(peeking, steps))
    after, expected = list(peeking), list(untouched)
    assert sorted(after) == sorted(expected) and after[:steps] != taken


@pytest.mark.parametrize("batches", [[[]], [1, 2], [[(0, 224)]]])
def test_a_batch_sampler_of_other_things_is_refused(batches):
    with pytest.raises(TypeError, match="batch_sampler"):
        list(indices(batch_sampler=batches))


@pytest.mark.parametrize(("pad_ranks", "lengths"), [(True, [4, 4, 4]), (False, [4, 3, 3])])
def test_ranks_can_split_one_samplers_draws(pad_ranks, lengths):
    sampler = WeightedRandomSampler([1] * 10 + [0] * 10, 10, replacement=False)
    ranks = [indices(20, 1, sampler=sampler, seed=0, rank=rank, world_size=3, pad_ranks=pad_ranks) for rank in range(3)]
    epochs = [[list(chain(*loader)) for loader in ranks] for _ in range(2)]
    assert list(map(len, ranks)) == list(map(len, epochs[0])) == lengths and epochs[0] != epochs[1]
    assert all(set(chain(*shares)) == set(range(10)) for shares in epochs)


def note_worker(image):
    return torch.tensor([os.getpid(), getattr(getattr(get_worker_info(), "dataset", None), "worker", -1)])


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_persist_if_asked_and_are_set_up_with_the_users_dataset(packs, persistent):
    def set_up(worker):
        get_worker_info().dataset.worker = worker

    others, dataset = set(multiprocessing.active_children()), LMDBDataset(packs["raw"], transform=note_worker)
    loader = Loader(dataset, 3, num_workers=2, worker_init_fn=set_up, persistent_workers=persistent)

    def workers(batches):
        return {tuple(row) for rows, _ in batches for row in rows.tolist()}

    first, _, second = workers(loader), next(iter(loader)), workers(loader)
    assert {worker for _, worker in first} == {0, 1} and (first == second) == persistent
    assert [len(next(iter(loader))[1]) + len(targets) for _, targets in loader] == [6] * 4
    dataset.transform = v2.Compose([note_worker, torch.neg])
    assert {worker for _, worker in workers(loader)} == {0, -1}
    del loader
    gc.collect()
    assert set(multiprocessing.active_children()) <= others


def test_worker_init_fn_runs_although_all_is_fused_and_its_seeds_hold(packs, tmp_path):
    loader = Loader(LMDBDataset(packs["raw"]), 3, num_workers=2, worker_init_fn=lambda n: (tmp_path / str(n)).touch())
    assert len(list(loader)) == 4 and sorted(os.listdir(tmp_path)) == ["0", "1"] and "worker_init_fn" in repr(loader)
    dataset = LMDBDataset(packs["raw"], transform=lambda image: np.random.rand())
    ours, stock = (
        list(make(dataset, 3, num_workers=2, worker_init_fn=np.random.seed)) for make in (Loader, DataLoader)
    )
    torch.testing.assert_close(ours, stock)


def test_without_workers_the_users_code_is_called_one_at_a_time(packs, monkeypatch):
    monkeypatch.setattr("readers.loader.options.usable_cores", lambda: 4)
    inside = threading.Lock()

    def alone(value):
        assert inside.acquire(blocking=False)
        time.sleep(0.002)
        inside.release()
        return value

    dataset = LMDBDataset(packs["raw"], transform=alone, target_transform=alone)
    assert len(list(Loader(dataset, 3, num_workers=0, collate_fn=alone))) == 4
    with pytest.raises(AssertionError):
        list(Loader(dataset, 3, threads=4, collate_fn=alone))


@pytest.mark.parametrize(("options", "most"), [({"threads": 1}, 7), ({"num_workers": 2}, 13)])
def test_prefetch_factor_sets_how_far_it_reads_ahead(options, most):
    made = multiprocessing.Value("i", 0)

    def count(samples):
        with made.get_lock():
            made.value += 1

    batches = iter(indices(99, 1, collate_fn=count, prefetch_factor=6, **options))
    next(batches)
    deadline = time.monotonic() + 30
    while made.value < most and time.monotonic() < deadline:
        time.sleep(0.01)
    batches.close()
    assert made.value == most


@pytest.mark.parametrize("options", [{"threads": 1}, {"num_workers": 1}])
def test_a_timeout_ends_the_wait(options):
    with pytest.raises(RuntimeError, match="timed out"):
        list(indices(1, collate_fn=lambda samples: time.sleep(1), timeout=0.05, **options))


def test_batches_are_pinned_if_there_is_a_gpu(monkeypatch):
    class Batch(list):
        def pin_memory(self):
            return "pinned"

    assert list(indices(2, collate_fn=Batch, pin_memory=True)) == ["pinned" if torch.cuda.is_available() else [0, 1]]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: -1)  # which makes `torch.cuda.device` do nothing
    assert list(indices(2, collate_fn=Batch, pin_memory=True)) == ["pinned"]
    assert list(indices(2, collate_fn=Batch)) == [[0, 1]]


@pytest.mark.cuda
@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "worker_init_fn": str}])
def test_every_tensor_is_pinned(packs, options):
    for batch in Loader(LMDBDataset(packs["raw"], fields=["label", "index"]), 5, pin_memory=True, **options):
        assert [tensor.is_pinned() for tensor in tensors_in(batch)] == [True] * 3


class Named(dict):
    pass


@dataclass(frozen=True, slots=True)
class Frozen:
    images: torch.Tensor
    rest: list


Pair = namedtuple("Pair", "images rest")


def collated_as(kind, samples):
    images, targets = default_collate(samples)
    return kind(images=images, rest=[{"targets": targets}, "text"])


@pytest.mark.parametrize(
    "kind", [UserDict, Named, OrderedDict, partial(defaultdict, list), Frozen, Pair, SimpleNamespace]
)
@pytest.mark.parametrize("target", ["meta", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_batch_of_any_container_reaches_the_device(packs, kind, target):
    dataset = LMDBDataset(packs["raw"], normalize=True)
    [batch] = Loader(dataset, collate_fn=partial(collated_as, kind), device=target, dtype=torch.float16)
    assert type(batch) is getattr(kind, "func", kind)
    images, rest = batch.values() if hasattr(batch, "values") else (batch.images, batch.rest)
    assert (images.device.type, images.dtype, rest[0]["targets"].device.type, rest[1]) == (
        target,
        torch.float16,
        target,
        "text",
    )


def outcomes(batches):
    found = []
    while True:
        try:
            found.append(next(batches)[1].tolist())
        except StopIteration:
            return found
        except KeyError:
            found.append("failed")


def fails_on_five(index):
    return {}[index] if index == 5 else index


@pytest.mark.parametrize("options", [{}, {"threads": 3}, {"num_workers": 2, "worker_init_fn": str}])
def test_the_iterator_goes_on_after_an_exception(packs, options):
    dataset = LMDBDataset(packs["raw"], fields="index", target_transform=fails_on_five)
    loader = Loader(dataset, 2, **options)
    assert (
        outcomes(iter(loader))
        == outcomes(iter(DataLoader(dataset, 2)))
        == [[0, 1], [2, 3], "failed", [6, 7], [8, 9], [10, 11]]
    )
    assert loader.state_dict()["epoch"] == 1
    with pytest.raises(KeyError):
        list(loader)
    assert loader.state_dict()["batches"] == 2


def test_only_the_bad_one_of_merged_batches_fails(packs, monkeypatch):
    make = pipeline.Pipeline.make
    monkeypatch.setattr(
        pipeline.Pipeline,
        "make",
        lambda self, job, *rest: [*map(fails_on_five, job.merged.indices)] and make(self, job, *rest),
    )
    assert outcomes(iter(Loader(LMDBDataset(packs["raw"], fields="index"), 4))) == [
        [0, 1, 2, 3],
        "failed",
        [8, 9, 10, 11],
    ]


def test_a_stop_iteration_in_a_transform_does_not_end_the_epoch(packs):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(Loader(LMDBDataset(packs["raw"], transform=lambda image: next(iter([]))), threads=1))


@pytest.mark.parametrize("cache", ["ram", "device"])
@pytest.mark.parametrize(
    ("options", "cached"),
    [
        ({"rank": 1, "world_size": 4}, 3),
        ({"rank": 1, "world_size": 4, "shuffle": True, "seed": 0}, 10),
        ({"sampler": DistributedSampler(range(10), 2, 1, shuffle=False)}, 5),
        ({"sampler": DistributedSampler(range(10), 2, 1)}, 10),
        ({"sampler": torch.utils.data.SubsetRandomSampler([8, 1]), "seed": 0}, 2),
    ],
)
def test_a_rank_with_a_fixed_share_caches_only_that(packs, monkeypatch, options, cached, cache):
    dataset = Subset(LMDBDataset(packs["raw"]), range(11, 1, -1))
    needed_bytes = cached * 32 * 32 * 3
    monkeypatch.setattr(pipeline, "usable_memory_bytes", lambda: needed_bytes)
    with pytest.raises(MemoryError):
        Loader(dataset, 2, cache=cache, **options)
    monkeypatch.setattr(pipeline, "usable_memory_bytes", lambda: needed_bytes * 1.2)
    loader, uncached = Loader(dataset, 2, cache=cache, **options), Loader(dataset, 2, **options)
    for _ in range(2):
        torch.testing.assert_close(list(loader), list(uncached))


@pytest.mark.parametrize("names", [("heatmap", "image"), ("photo", "heatmap")])
def test_dtype_leaves_the_targets_in_a_dict_as_they_are(names):
    batch = next(iter(Loader([{name: torch.rand(3, 4, 4) for name in names}] * 2, dtype=torch.bfloat16)))
    assert {name: tensor.dtype == torch.bfloat16 for name, tensor in batch.items()} == {
        n: n != "heatmap" for n in names
    }


def test_every_option_of_dataloader_is_taken():
    assert set(inspect.signature(DataLoader).parameters) <= set(inspect.signature(Loader).parameters)
    generator = torch.Generator()
    assert Loader(range(4), generator=generator).generator is generator
