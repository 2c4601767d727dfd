"""Epochs, peeks, breaks and resuming, on one rank and on several. Each sample of these datasets is its own index."""

import json
import pickle
from itertools import chain, count, islice

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DistributedSampler, WeightedRandomSampler
from torchvision.transforms import v2

from readers import LMDBDataset, Loader


def make(samples=40, batch_size=2, **options):
    return Loader(range(samples), batch_size, **{"seed": 5, "threads": 1, "collate_fn": list} | options)


def make_ranks(world_size=3, samples=60, batch_size=2, sampler=False, **options):
    if sampler:
        samplers = [DistributedSampler(range(samples), world_size, rank) for rank in range(world_size)]
        return [make(samples, batch_size, sampler=sampler, **options) for sampler in samplers]
    return [
        make(samples, batch_size, shuffle=True, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]


def read(loader, steps=None):
    return list(chain.from_iterable(islice(loader, steps)))


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


def load_on_every_rank(loaders, state):
    """Without a process group, every loader with a sampler takes itself for rank 0, so this says that it is not."""
    for rank, loader in enumerate(loaders):
        loader.load_state_dict(state | {"rank": -1} if rank and loader.sampler else state)


either_sharding = pytest.mark.parametrize("sampler", [False, True])


@either_sharding
@pytest.mark.parametrize(("batch_size", "steps"), [(2, 1), (2, 3), (2, 9), (20, 1)])
@pytest.mark.parametrize("keeps_iterator", [False, True])
def test_one_ranks_peek_leaves_the_shares_as_they_were(sampler, batch_size, steps, keeps_iterator):
    loaders, untouched = (make_ranks(batch_size=batch_size, sampler=sampler) for _ in range(2))
    iterator = iter(loaders[0])
    read(iterator, steps)
    if not keeps_iterator:
        del iterator
    assert [sorted(read(loader)) for loader in loaders] == [sorted(read(loader)) for loader in untouched]
    assert list(map(read, loaders)) == list(map(read, untouched))


def test_a_peek_does_not_undo_the_users_set_epoch_on_the_sampler():
    loaders = make_ranks(sampler=True)
    read(loaders[0], 1)
    for loader in loaders:
        loader.sampler.set_epoch(0)
    assert sorted(chain(*map(read, loaders))) == list(range(60))


def test_an_evaluation_keeps_its_order_after_a_peek():
    sampler = DistributedSampler(range(40), 2, 1, shuffle=False)
    for loader in (make(sampler=sampler), make(rank=1, world_size=2)):
        read(loader, 2)
        assert read(loader) == list(range(1, 40, 2))


def test_peeks_before_the_process_group_starts_stay_in_the_epoch(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader = make(shuffle=True)
    assert read(loader, 1) != read(loader, 1) != read(loader, 1)
    assert loader.state_dict()["epoch"] == 0


def test_an_endless_samplers_epoch_ends_with_a_break_but_not_with_a_peek():
    class Endless:
        num_replicas = 2

        def set_epoch(self, epoch):
            self.epoch = epoch

        def __iter__(self):
            return (self.epoch for _ in count())

    loader = make(sampler=Endless())
    assert [set(read(loader, steps)) for steps in (1, 5, 1, 1, 5)] == [{0}, {0}, {1}, {1}, {1}]


@either_sharding
@pytest.mark.parametrize(("batch_size", "steps"), [(4, 1), (4, 2), (4, 4), (4, 5), (15, 1)])
def test_loops_that_never_exhaust_the_loader_get_fresh_orders_and_all_samples(sampler, batch_size, steps):
    loaders = make_ranks(batch_size=batch_size, sampler=sampler, drop_last=True)
    passes = [[read(loader, steps) for loader in loaders] for _ in range(40)]
    assert all(len(set(chain(*shares))) == 3 * batch_size * steps for shares in passes)
    assert len({tuple(shares[0]) for shares in passes}) == len(passes)
    assert set(chain(*chain(*passes))) == set(range(60))


@pytest.mark.parametrize("pad_ranks", [True, False])
def test_taking_every_batch_is_an_epoch(pad_ranks):
    counted, exhausted = (make_ranks(samples=13, pad_ranks=pad_ranks) for _ in range(2))
    for _ in range(3):
        assert [read(loader, len(loader)) for loader in counted] == list(map(read, exhausted))


@pytest.mark.parametrize("steps", [1, 3])
def test_every_pass_augments_afresh(packs, steps):
    dataset = LMDBDataset(packs["raw"], transform=v2.RandomResizedCrop(8))
    loader = Loader(dataset, 1, True, seed=0, rank=0, world_size=2)
    images = [images.numpy().tobytes() for _ in range(5) for images, _ in islice(loader, steps)]
    images += [images.numpy().tobytes() for images, _ in loader]
    assert len(set(images)) == len(images)


@either_sharding
@pytest.mark.parametrize("peeks", [1, 2])
def test_the_state_of_a_rank_that_peeked_serves_the_others(sampler, peeks):
    loaders, resumed = make_ranks(sampler=sampler), make_ranks(sampler=sampler)
    for _ in range(peeks):
        read(loaders[0], 1)
    before = [read(loader, 4) for loader in loaders]
    load_on_every_rank(resumed, saved(loaders[0]))
    assert sorted(chain(*before, *map(read, resumed))) == list(range(60))


@either_sharding
@pytest.mark.parametrize("steps", [1, 8, 10])
@pytest.mark.parametrize("sets_epoch", [False, True])
def test_a_peek_after_loading_keeps_the_position(sampler, steps, sets_epoch):
    original, peeking, untouched = (make_ranks(sampler=sampler)[0] for _ in range(3))
    read(original, steps)
    for loader in (peeking, untouched):
        loader.load_state_dict(saved(original))
    read(peeking, 1), read(peeking, 1)
    if sets_epoch:
        peeking.set_epoch(0), untouched.set_epoch(0)
    assert [read(peeking), read(peeking)] == [read(untouched), read(untouched)]


def test_a_loop_of_single_batches_moves_on_after_loading():
    original, resumed = make(shuffle=True), make(shuffle=True)
    read(original, 1)
    resumed.load_state_dict(saved(original))
    assert len({tuple(read(resumed, 1)) for _ in range(10)}) > 5


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_unpadded_ranks_resume_in_one_epoch(steps):
    loaders, resumed, unbroken = (make_ranks(samples=13, pad_ranks=False) for _ in range(3))
    assert list(map(len, loaders)) == [3, 2, 2]
    read(loaders[0], steps)
    for loader, reference in zip(resumed, unbroken, strict=True):
        loader.load_state_dict(saved(loaders[0]))
        rest = read(reference)[2 * steps :]
        if steps < 3:
            assert read(loader) == rest
        assert read(loader) == read(reference)


@pytest.mark.parametrize("options", [{}, {"rank": 0, "world_size": 2}])
def test_peeks_inside_a_pass_are_fresh_and_leave_its_state_alone(options):
    loader, untouched = (make(80, 4, shuffle=True, **options) for _ in range(2))
    peeked = []
    for step, (batch, expected) in enumerate(zip(loader, untouched, strict=True)):
        if step < 8:
            peeked.append(tuple(read(loader, 1 + step % 2)))
        assert (batch, loader.state_dict()) == (expected, untouched.state_dict())
    assert len(set(peeked)) == len(peeked)
    assert read(loader) == read(untouched)


@pytest.mark.parametrize("options", [{}, {"rank": 0, "world_size": 2}])
def test_a_peeks_kept_iterator_does_not_hold_the_position(options):
    loader, resumed = (make(shuffle=True, **options) for _ in range(2))
    kept = iter(loader)
    next(kept)
    before = read(loader, 3)
    del kept
    resumed.load_state_dict(saved(loader))
    assert len(set(before + read(resumed))) == len(before + read(loader)[6:]) == 2 * len(loader)


def test_two_passes_side_by_side_have_their_own_orders():
    loader = make_ranks()[0]
    assert sum(one == other for one, other in zip(loader, loader, strict=True)) <= 1


def test_a_pickle_keeps_a_loaded_position():
    original, loaded = make(shuffle=True), make(shuffle=True)
    before = read(original, 3)
    loaded.load_state_dict(saved(original))
    assert before + read(pickle.loads(pickle.dumps(loaded))) == read(make(shuffle=True))


# What version 0.1.0 saved for 11 samples in batches of 2 (epoch, batches, seen, rank, world size), and then yielded
STORED_STATES = [
    ("shuffle", (1, 2, "0b7449f97eeebedf", 0, 1), [[4, 6, 0, 10, 9, 3, 1], [4, 2, 5, 6, 0, 3, 9, 8, 10, 1, 7]]),
    ("shuffle", (0, 6, "5f198b23197f1e04", 0, 1), [[5, 8, 7, 2, 4, 6, 0, 10, 9, 3, 1]]),
    ("ranks", (1, 1, "9e40e5f8b2213a51", 1, 2), [[6, 10, 3, 5], [2, 6, 3, 8, 1, 4]]),
    ("ranks", (0, 3, "7806771f4584d0f4", 1, 2), [[8, 2, 6, 10, 3, 5], [2, 6, 3, 8, 1, 4]]),
    ("ranks", (1, 1, "067989dba38cc602", 1, 6), [[2, 8], [8, 4]]),
    ("weighted", (1, 1, "d947481440ec474b", 0, 1), [[5, 9, 6, 7, 9], [10, 6, 4, 8, 4, 2, 10]]),
    ("distributed", (1, 1, "98b4d8878aed3941", 0, 1), [[6, 8, 9, 0], [8, 0, 4, 2, 6, 3]]),
]


@pytest.mark.parametrize(("kind", "values", "expected"), STORED_STATES)
def test_stored_states_resume_at_the_same_sample(kind, values, expected):
    epoch, batches, seen, rank, world_size = values
    options = {
        "shuffle": {"shuffle": True},
        "ranks": {"shuffle": True, "rank": rank, "world_size": world_size},
        "weighted": {"sampler": WeightedRandomSampler(torch.arange(1, 12), 7)},
        "distributed": {"sampler": DistributedSampler(range(11), 2, 1)},
    }
    loader = make(11, seed=9, **options[kind])
    shape = {"samples": 11, "batch_size": 2, "world_size": world_size}
    loader.load_state_dict(
        {"epoch": epoch, "batches": batches, "seen": seen, "rank": rank, "generator": None, "seed": 5, "shape": shape}
    )
    assert [read(loader) for _ in expected] == expected


events = st.tuples(
    st.sampled_from(["peek", "break", "count", "epoch", "set_epoch", "resume", "pickle"]),
    st.integers(0, 99),
    st.integers(0, 99),
)


@settings(max_examples=100)
@given(
    world_size=st.integers(2, 4),
    share=st.integers(1, 12),
    extra=st.integers(0, 3),
    batch_size=st.integers(1, 4),
    sampler=st.booleans(),
    history=st.lists(events, max_size=8),
)
def test_ranks_split_every_epoch_whatever_came_before(world_size, share, extra, batch_size, sampler, history):
    samples = world_size * share + (0 if sampler else extra % world_size)

    def fresh():
        return make_ranks(world_size, samples, batch_size, sampler, pad_ranks=False)

    loaders = fresh()
    fewest, most = len(loaders[-1]), len(loaders[0])
    for event, number, other in history:
        rank, shares = number % world_size, []
        if event == "peek":
            read(loaders[rank], 1 + other % max(1, fewest - 1))
        elif event == "break":
            shares = [read(loader, 1 + other % (most if fewest > 1 else 1)) for loader in loaders]
        elif event == "count":
            shares = [read(loader, len(loader)) for loader in loaders]
        elif event == "epoch":
            shares = list(map(read, loaders))
        elif event == "set_epoch":
            for loader in loaders:
                loader.set_epoch(number)
        elif event == "pickle":
            loaders[rank] = pickle.loads(pickle.dumps(loaders[rank]))
        else:
            steps, iterator = 1 + other % most, iter(loaders[0])
            read(iterator, steps)
            state, loaders = saved(loaders[0]), fresh()
            load_on_every_rank(loaders, state)
            if steps + 1 < len(loaders[rank]):
                read(loaders[rank], 1)
            shares = list(map(read, loaders))
            if steps < most:
                assert shares[0] == read(iterator)
                assert [-(-len(own) // batch_size) for own in shares] == [len(loader) - steps for loader in loaders]
        assert len(set(chain(*shares))) == sum(map(len, shares))
    assert sorted(chain(*map(read, loaders))) == list(range(samples))
