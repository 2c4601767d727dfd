import itertools
import json
import random
import subprocess
import sys

import pytest
import torch
from helpers import build, fill
from torch.utils import data as torch_data
from torchvision.transforms import v2

from readers import LMDBDataset, Loader


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """Eleven samples, each with its index as its target."""
    root = tmp_path_factory.mktemp("numbered")
    build(fill(root / "raw", [f"{i:02}/0.png" for i in range(11)]), root / "pack", "--codec", "raw")
    return LMDBDataset(root / "pack", transform=v2.Compose([v2.RandomResizedCrop(8), v2.RandomHorizontalFlip()]))


def seen(batches):
    """Each sample's index and augmented pixels."""
    return [
        (t.item(), i.numpy().tobytes()) for images, targets in batches for i, t in zip(images, targets, strict=True)
    ]


def order(batches):
    return [index for index, _ in seen(batches)]


def test_results_depend_on_seed_epoch_and_sample_alone(numbered):
    loader = Loader(numbered, 4, True, seed=1, threads=1)
    first, second = seen(loader), seen(loader)
    assert sorted(dict(first)) == sorted(dict(second)) == list(range(11))
    assert list(dict(first)) != list(dict(second))
    assert not set(first) & set(second)
    assert seen(Loader(numbered, 3, True, seed=1, threads=4)) == first
    assert seen(Loader(numbered, 5, seed=1)) == sorted(first)
    assert seen(Loader(numbered, 4, True, seed=2)) not in (first, second)
    loader.set_epoch(0)
    assert seen(loader) == first


def test_without_a_seed_it_follows_torchs(numbered):
    def run(seed):
        torch.manual_seed(seed)
        return seen(Loader(numbered, 4, True))

    assert run(0) == run(0) != run(1)


def test_a_pass_after_a_break_is_a_new_epoch(numbered):
    loader, whole = (Loader(numbered, 4, True, seed=0) for _ in range(2))
    next(iter(loader))
    seen(whole)
    assert seen(loader) == seen(whole)


@pytest.mark.parametrize("cache", [None, "ram"])
def test_a_subset_may_change_between_passes_but_not_the_options(numbered, cache):
    subset = torch_data.Subset(numbered, [0, 1])
    loader = Loader(subset, 2, cache=cache)
    assert order(loader) == [0, 1]
    subset.indices = (torch.arange(11) > 7).nonzero()
    assert (len(loader), order(loader)) == (2, [8, 9, 10])
    with pytest.raises(AttributeError, match="new Loader"):
        loader.batch_size = 4


def test_drop_last_and_an_empty_dataset(numbered):
    loader = Loader(numbered, 4, drop_last=True)
    assert (len(loader), order(loader)) == (2, list(range(8)))
    assert list(Loader(torch_data.Subset(numbered, []), cache="ram")) == []


@pytest.mark.parametrize(("pad", "lengths", "steps"), [(True, [4, 4, 4], [2, 2, 2]), (False, [4, 4, 3], [2, 2, 1])])
def test_ranks_split_the_samples(numbered, pad, lengths, steps):
    loaders = [Loader(numbered, 3, True, seed=0, rank=rank, world_size=3, pad_ranks=pad) for rank in range(3)]
    parts = list(map(order, loaders))
    assert (list(map(len, parts)), list(map(len, loaders))) == (lengths, steps)
    assert set(itertools.chain(*parts)) == set(range(11))


def test_a_sampler_decides_the_order_and_repeats_get_fresh_crops(numbered):
    samples = seen(Loader(numbered, 2, sampler=[3, 3, -1, 3]))
    assert [index for index, _ in samples] == [3, 3, 10, 3]
    assert len(set(samples)) == 4
    assert order(itertools.islice(Loader(numbered, 3, sampler=itertools.cycle([1, 2])), 2)) == [1, 2] * 3
    with pytest.raises(IndexError):
        list(Loader(numbered, sampler=[11]))


def test_a_distributed_sampler_follows_the_epochs_whoever_sets_them(numbered):
    sampler, reference = (torch_data.DistributedSampler(numbered, 2, 1) for _ in range(2))
    loader = Loader(numbered, 4, sampler=sampler)
    for epoch, set_epoch in ((0, None), (1, None), (7, sampler.set_epoch), (8, None), (3, loader.set_epoch)):
        if set_epoch:
            set_epoch(epoch)
        reference.set_epoch(epoch)
        assert order(loader) == list(reference)


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"shuffle": True},
        lambda: {"sampler": torch_data.WeightedRandomSampler(range(11), 10)},
        lambda: {"sampler": torch_data.RandomSampler(range(11), generator=torch.Generator().manual_seed(0))},
        lambda: {"sampler": torch_data.DistributedSampler(range(11), 1, 0)},
    ],
)
def test_it_resumes_exactly_at_every_step(numbered, options):
    loader, batches, states = Loader(numbered, 4, **options()), [], []
    for _ in range(3):
        states.append((len(batches), loader.state_dict()))
        for batch in loader:
            batches.append(batch)
            states.append((len(batches), loader.state_dict()))
    for done, state in states:
        resumed = Loader(numbered, 4, threads=3, **options())
        resumed.load_state_dict(json.loads(json.dumps(state)))
        assert seen(itertools.islice(itertools.chain(*[resumed] * 3), 9 - done)) == seen(batches[done:])


@pytest.mark.parametrize("steps", [1, 3])
def test_set_epoch_keeps_a_loaded_position(numbered, steps):
    loader, resumed = Loader(numbered, 4), Loader(numbered, 4)
    list(itertools.islice(loader, steps))
    resumed.load_state_dict(loader.state_dict())
    resumed.set_epoch(0)
    assert order(resumed) == list(range(4 * steps, 11))


def test_a_state_that_cannot_resume_exactly_is_refused(numbered):
    loader = Loader(numbered, 4, sampler=list(range(11)))
    next(iter(loader))
    with pytest.raises(ValueError, match="batch_size"):
        Loader(numbered, 5).load_state_dict(loader.state_dict())
    other = Loader(numbered, 4, sampler=random.Random(0).sample(range(11), 11))
    other.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="Seed the sampler"):
        list(other)


RANK_PROGRAM = """
import datetime, json, sys, torch, torch.distributed as dist
from readers import LMDBDataset, Loader
pack, meeting, rank = sys.argv[1], sys.argv[2], int(sys.argv[3])
torch.manual_seed(rank)
dataset = LMDBDataset(pack)
loaders = {"early": Loader(dataset, 5, True)}
dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=2, timeout=datetime.timedelta(seconds=60))
if rank == 0:
    next(iter(loaders["early"]))
dist.barrier()
if rank == 0:
    loaders["alone"] = Loader(dataset, 5, True, world_size=1)
loaders["train"] = Loader(dataset, 5, True)
loaders["seeded"] = Loader(dataset, 5, True, seed=rank)
loaders["evaluate"] = Loader(dataset, 5, pad_ranks=False)
loaders["sampler"] = Loader(dataset, 5, sampler=range(11))
if rank == 1:
    next(iter(loaders["train"]))
print(json.dumps({name: [targets.tolist() for _, targets in loader] for name, loader in loaders.items()}))
dist.destroy_process_group()
"""


def test_two_real_ranks_that_each_peek_alone(numbered, tmp_path):
    command = [sys.executable, "-c", RANK_PROGRAM, numbered.root, (tmp_path / "meeting").as_uri()]
    processes = [subprocess.Popen([*command, str(rank)], stdout=subprocess.PIPE, text=True) for rank in range(2)]
    zero, one = (json.loads(process.communicate(timeout=120)[0].splitlines()[-1]) for process in processes)

    def samples(*batches):
        return sorted(itertools.chain(*batches))

    for name in ("train", "early", "seeded"):
        assert list(map(len, zero[name])) == list(map(len, one[name])) == [5, 1]
        assert set(samples(*zero[name], *one[name])) == set(range(11))
    assert samples(*zero["evaluate"], *one["evaluate"]) == list(range(11))
    assert samples(*zero["alone"]) == samples(*one["sampler"]) == list(range(11))
