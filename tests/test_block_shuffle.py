"""The order for packs that are remote or larger than memory."""

import gc
import json
import weakref
from itertools import islice

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from helpers import torchrun
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, Subset, TensorDataset

import packer
import readers
from readers import BlockSampler, LMDBDataset, Loader
from readers.format.stores.blocks import blocks_of
from readers.loader import blocks, fetching
from readers.loader.blocks import BlockShuffle

pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture
def dataset(sorted_pack):
    return LMDBDataset(sorted_pack, fields="index")


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(blocks, "memory_limit_bytes", lambda: 4 << 20)


def indices_of(batches):
    return [index for _, indices in batches for index in indices.tolist()]


def shuffle_of(sizes):
    shuffle = BlockShuffle.__new__(BlockShuffle)
    shuffle._sizes, shuffle._indices = np.array(sizes), np.arange(sum(sizes))
    return shuffle


@given(st.lists(st.integers(1, 70), min_size=1, max_size=300), st.integers(1, 9), st.integers(1, 40), st.booleans())
def test_each_sample_comes_once_and_few_blocks_are_open_at_once(sizes, world_size, window, pad):
    shuffle, block_of = shuffle_of(sizes), np.repeat(np.arange(len(sizes)), sizes)
    shares = [shuffle.share(1, 2, window, (rank, world_size), pad=pad) for rank in range(world_size)]
    assert sorted(np.concatenate([indices[repeats == 0] for indices, repeats in shares])) == list(range(sum(sizes)))
    assert np.ptp([len(indices) for indices, _ in shares]) <= (not pad)
    assert not any(repeats[:-1].any() for _, repeats in shares)  # so drop_last drops the padding first
    firsts = [indices[repeats == 0] for indices, repeats in shares]
    assert sum(len(set(block_of[indices])) for indices in firsts) < len(sizes) + world_size
    for indices in firsts:
        own = block_of[indices]
        opened, closed = (np.sort(np.unique(order, return_index=True)[1]) for order in (own, own[::-1]))
        closed = np.sort(len(own) - 1 - closed)
        assert (np.arange(len(opened)) + 1 - closed.searchsorted(opened)).max(initial=0) <= window
    again = shuffle.share(1, 2, window, (0, world_size), pad=pad, reshuffles=1)[0]
    assert sorted(again) == sorted(shares[0][0])


@pytest.mark.parametrize("block_samples", [1, 29, 700])
@pytest.mark.parametrize("samples", [5000, 12_000, 20_000, 50_000, 200_000, 1_281_000])
def test_a_batch_of_sorted_classes_is_as_mixed_as_a_full_shuffles(samples, block_samples):
    def classes_in_a_batch(order):
        classes = np.sort((order * 1000 // samples)[: len(order) // 256 * 256].reshape(-1, 256))
        return 1 + np.count_nonzero(np.diff(classes), axis=1).mean()

    sizes = np.diff([*range(0, samples, block_samples), samples])
    order = shuffle_of(sizes).share(0, 0, 1024, (0, 1), pad=True)[0]
    assert classes_in_a_batch(order) >= 0.95 * classes_in_a_batch(np.random.default_rng(0).permutation(samples))


def test_no_sample_has_a_usual_place_in_the_epoch():
    shuffle = shuffle_of([20] * 50)
    places = np.array([np.argsort(shuffle.share(0, epoch, 8, (0, 1), pad=True)[0]) for epoch in range(400)])
    assert np.abs(places.mean(0) - 500).max() < 75 and np.mean(np.abs(places[:, 0] - places[:, 20]) < 160) < 0.4


def test_it_is_chosen_when_the_samples_outgrow_memory(dataset, request):
    assert "block" not in repr(Loader(dataset, shuffle=True)).splitlines()[0]
    request.getfixturevalue("little_memory")
    assert "block shuffle within 2 MB" in repr(Loader(dataset, shuffle=True))
    for loader in (
        Loader(dataset),
        Loader(dataset, shuffle="full"),
        Loader(Subset(dataset, range(50)), shuffle=True),
        Loader(dataset, shuffle=True, seed=0, rank=0, world_size=2),  # which cannot ask the other rank's machine
    ):
        assert not loader.order.window_blocks


def test_its_samples_are_the_full_shuffles(dataset, little_memory):
    by_blocks, full = (
        {index.item(): image for batch in Loader(dataset, 7, shuffle) for image, index in zip(*batch, strict=True)}
        for shuffle in (True, "full")
    )
    torch.testing.assert_close(by_blocks, full)
    assert list(full) != list(by_blocks) != sorted(by_blocks) == list(range(600))


@pytest.mark.parametrize("saved_with", ["blocks", "full"])
def test_a_state_carries_the_choice_to_another_machine(dataset, request, saved_with):
    loader = Loader(dataset, 7, saved_with)
    batches = iter(loader)
    list(islice(batches, 20))
    state, rest = json.loads(json.dumps(loader.state_dict())), indices_of(batches)
    if saved_with == "full":
        request.getfixturevalue("little_memory")
        del state["window_blocks"]  # as in a state of version 0.1.0
    resumed, forced = Loader(dataset, 7, True), Loader(dataset, 7, {"blocks": "full", "full": "blocks"}[saved_with])
    resumed.load_state_dict(state)
    assert indices_of(resumed) == rest and indices_of(resumed) == indices_of(loader)
    with pytest.raises(ValueError, match="saved mid-epoch with"):
        forced.load_state_dict(state)
    forced.load_state_dict(loader.state_dict())
    assert bool(forced.order.window_blocks) == (saved_with == "full")


@pytest.mark.parametrize("steps", [1, 30])
def test_a_rank_that_leaves_a_pass_keeps_its_share(dataset, steps):
    loader, other = (Loader(dataset, 7, "blocks", seed=0, rank=1, world_size=2) for _ in range(2))
    list(islice(loader, steps))
    after, expected = indices_of(loader), indices_of(other)
    assert after != expected and sorted(after) == sorted(expected)


@pytest.mark.parametrize(("rank", "world_size"), [(0, 1), (2, 7)])
def test_the_sampler_gives_the_loaders_order(dataset, rank, world_size):
    sampler = BlockSampler(dataset, seed=5, window_blocks=16, rank=rank, world_size=world_size)
    loader = Loader(dataset, 7, "blocks", seed=5, rank=rank, world_size=world_size)
    for epoch in range(2):
        if world_size > 1:
            sampler.set_epoch(epoch)
        order = indices_of(DataLoader(dataset, 7, sampler=sampler))
        assert order == indices_of(loader) and len(order) == len(sampler)


def test_buckets_keep_their_shapes_and_their_blocks(out):
    noise = np.random.default_rng(0)
    images = [noise.integers(0, 256, [(64, 256, 3), (128, 128, 3)][i % 3 == 0], np.uint8) for i in range(120)]
    packer.build(images, out, size=128, fit="bucket", codec="raw", workers=1, progress=False)
    dataset = LMDBDataset(out, fields="index")
    shares = [indices_of(Loader(dataset, 4, "blocks", seed=0, rank=rank, world_size=2)) for rank in range(2)]
    assert sorted(shares[0] + shares[1]) == list(range(120)) and shares[0] != sorted(shares[0])
    one, other = (set(blocks_of(dataset.pack.records[share])) for share in shares)
    assert len(one & other) < 8


def test_what_has_no_blocks_is_refused(dataset):
    with pytest.raises(ValueError, match="'blocks' or 'full'"):
        Loader(dataset, shuffle="block")
    with pytest.raises(TypeError, match="needs an LMDBDataset"):
        BlockSampler(TensorDataset(torch.zeros(3)))


def test_a_prepared_loader_resumes_in_its_order_on_a_smaller_machine(dataset, request):
    accelerator = Accelerator()
    whole = indices_of(readers.prepare(accelerator, Loader(dataset, 10, True, seed=0)))
    request.getfixturevalue("little_memory")
    resumed = readers.prepare(accelerator, Loader(dataset, 10, True, seed=0))
    assert indices_of(accelerator.skip_first_batches(resumed, 20)) == whole[200:]


RANKS = """
import json, os, sys, torch, transformers, readers
from accelerate import Accelerator
from readers.format.stores import blocks
from readers.loader import blocks as block_shuffle
blocks.BLOCK_BYTES = 128 << 10
block_shuffle.memory_limit_bytes = lambda: 1 << (22 if os.environ["RANK"] == "0" else 40)
dataset = readers.LMDBDataset(sys.argv[1], normalize=True, fields="index")
loaders = {"early": readers.Loader(dataset, 10, True)}
loaders["stock"] = torch.utils.data.DataLoader(dataset, 10, sampler=readers.BlockSampler(dataset))
torch.distributed.init_process_group("gloo")
loaders["late"] = readers.Loader(dataset, 10, True)
seen = {name: torch.cat([indices for _, indices in loader]).tolist() for name, loader in loaders.items()}
prepared = readers.prepare(Accelerator(cpu=True), readers.Loader(dataset, 10, "blocks"))
seen["accelerate"] = torch.cat([indices for _, indices in prepared]).tolist()
arguments = transformers.TrainingArguments(sys.argv[2], use_cpu=True, per_device_train_batch_size=10)
options = {"train_dataset": dataset, "loader_options": {"shuffle": "blocks"}}
batches = readers.Trainer(torch.nn.Linear(1, 1), arguments, **options).get_train_dataloader()
seen["trainer"] = torch.cat([batch["labels"] for batch in batches]).tolist()
json.dump(seen, open(f"{sys.argv[2]}/{os.environ['RANK']}.json", "w"))
torch.distributed.destroy_process_group()
"""


def test_real_ranks_with_unlike_memory_agree_and_keep_to_their_own_blocks(dataset, tmp_path):
    (tmp_path / "ranks.py").write_text(RANKS)
    torchrun(2, tmp_path / "ranks.py", dataset.root, tmp_path)
    zero, one = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    for name in zero:
        assert sorted(zero[name] + one[name]) == list(range(600)), name
        assert len(set.intersection(*(set(blocks_of(dataset.pack.records[own[name]])) for own in (zero, one)))) <= 1


def test_a_pass_that_is_left_frees_its_window_at_once(dataset, monkeypatch):
    made, read_ahead = weakref.WeakSet(), fetching.ReadAhead
    monkeypatch.setattr(fetching, "ReadAhead", lambda *given: made.add(ahead := read_ahead(*given)) or ahead)
    gc.disable()
    try:
        for _ in Loader(dataset, 7, "blocks"):
            assert made
            break
        assert not made
    finally:
        gc.enable()
