import json
import os
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from helpers import build, called_steps, result_of, run
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import readers
from packer.tune.checks import Machine, faults
from packer.tune.run import Trial, cheapest
from packer.tune.settings import RECIPES, Job, Ours, Stock, code_for, setup_for
from readers import LMDBDataset, Loader, machine, watching
from readers.format.pack import Pack
from readers.pinning import cores_for
from readers.trials import make_loader

HEALTHY = Machine(
    cores=16,
    all_cores=16,
    numa_nodes=1,
    torch_threads=16,
    thread_variables={},
    memory_bytes=10**11,
    shared_memory_bytes=10**10,
    open_files=1024,
    cold_records_per_second=10**5,
    simd_gains={"simplejpeg": 2.5},
)


def test_tune_tries_each_setting_and_its_code_runs(source, tmp_path, monkeypatch):
    out = tmp_path / 'it\'s a "pack"'
    build(source, out, "--size", 32, "--fit", "short", "--val-fraction", 0.25)
    monkeypatch.setenv("OMP_NUM_THREADS", "999")
    result = run("tune", out, "--split", "VAL", "--batch-size", 2, "--seconds", 1, "--json")
    tuning = json.loads(result.stdout)
    assert all(trial["images_per_second"] > 0 for trial in tuning["trials"]), tuning["trials"]
    names = " ".join(trial["name"] for trial in tuning["trials"])
    assert all(
        part in names for part in ("num_workers=1", "prefetch_factor", "persistent", "pin_worker", "readers.Loader")
    )
    assert any("OMP_NUM_THREADS is 999" in fault for fault in tuning["faults"])
    assert set(tuning["machine"]["simd_gains"]) == {"simplejpeg", "torchvision"}
    exec(tuning["code"], scope := {})
    assert scope["images"].is_floating_point() and scope["images"].shape == (1, 3, 28, 28)


@pytest.mark.parametrize("codec", ["jpeg", "float16"])
def test_every_setting_gives_the_same_normalized_batches(packs, codec):
    job = Job(pack=Pack.open(packs[codec]), split=None, batch_size=12, crop=None, cuda=False)
    expected = torch.stack([image for image, _ in LMDBDataset(packs[codec], normalize=True)]).float().sum(0)
    for setting in (Stock(num_workers=0), Stock(num_workers=1, pin_worker=True), Ours(cores=1, cache="ram")):
        exec(code_for(setup := setup_for(setting, job)), scope := {})
        timed, finish = make_loader(setup)
        [(images, _)] = timed
        for batch in (scope["images"], finish(images)):
            assert torch.allclose(batch.float().sum(0), expected, atol=0.05)
        for name in (
            "__class__",
            "batch_size",
            "num_workers",
            "persistent_workers",
            "worker_init_fn",
            "worker_options",
        ):
            assert getattr(timed, name, None) == getattr(scope["loader"], name, None)


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_named_recipe_is_fused(packs, recipe):
    job = Job(pack=Pack.open(packs["jpeg"]), split=None, batch_size=12, crop=16, recipe=recipe, cuda=False)
    exec(code_for(setup := setup_for(Ours(cores=1), job)), scope := {})
    assert repr(make_loader(setup)[0].dataset.transform) == repr(scope["augment"])
    assert len(scope["augment"].transforms) == 2 + len(RECIPES[recipe]) and called_steps(scope["loader"]) == []
    assert recipe in run("tune", "--help").output


def test_a_recipe_is_timed_or_refused_with_its_cause(packs):
    assert "RandAugment" in result_of("tune", packs["raw"], "--recipe", "randaugment", "--seconds", 1)["code"]
    assert "float16" in run("tune", packs["float16"], "--recipe", "jitter").output


def test_the_cheapest_within_noise_is_chosen():
    rates = {2: 600, 4: 970, 8: 1000, 16: 990}
    trials = [Trial(name="", setting=Stock(num_workers=n), images_per_second=rate) for n, rate in rates.items()]
    assert [cheapest(trials, noise).setting.num_workers for noise in (0.01, 0.05)] == [8, 4]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, None),
        ({"all_cores": 64}, "16 of the machine's 64"),
        ({"thread_variables": {"MKL_NUM_THREADS": 64}}, "MKL_NUM_THREADS is 64"),
        ({"torch_threads": 64}, "torch's thread count is 64"),
        ({"numa_nodes": 2}, "2 NUMA nodes"),
        ({"shared_memory_bytes": 10**5}, "--shm-size"),
        ({"open_files": 64}, "ulimit -n"),
        ({"memory_bytes": 100}, "every epoch reads the disk"),
        ({"cold_records_per_second": 1}, "hold back the first epoch"),
        ({"simd_gains": {"simplejpeg": 1.0}}, "without SIMD"),
    ],
)
def test_the_checks_speak_only_of_what_is_wrong(packs, change, message):
    job = Job(pack=Pack.open(packs["jpeg"]), split=None, batch_size=12, crop=None, cuda=True)
    found = list(faults(replace(HEALTHY, **change), job, Stock(num_workers=8), 5000))
    assert [message in fault for fault in found] == [True] * bool(message)


def test_without_a_gpu_the_cores_are_split(packs):
    job = Job(pack=Pack.open(packs["jpeg"]), split=None, batch_size=12, crop=None, cuda=False)
    [fault] = faults(HEALTHY, job, Ours(cores=16), 5000)
    assert "torch.set_num_threads(12), pass threads=4" in fault


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs CPU affinity")
@pytest.mark.parametrize(("workers", "ranks"), [(2, 1), (1, 2)])
def test_workers_get_their_own_cores(workers, ranks, monkeypatch):
    allowed, shares = os.sched_getaffinity(0), []
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    for rank in range(ranks):
        monkeypatch.setenv("LOCAL_RANK", str(rank))
        options = {"worker_init_fn": readers.pin_worker, "multiprocessing_context": "fork"}
        shares += DataLoader(
            range(workers), num_workers=workers, collate_fn=lambda _: os.sched_getaffinity(0), **options
        )
    assert shares[0] | shares[1] <= allowed == os.sched_getaffinity(0)
    assert len(allowed) == 1 or not shares[0] & shares[1]


@given(st.lists(st.integers(1, 12), min_size=1, max_size=4), st.integers(1, 8), st.integers(1, 8))
def test_shares_keep_to_one_node_and_overlap_only_when_they_must(sizes, ranks, workers):
    nodes = [[100 * node + core for core in range(size)] for node, size in enumerate(sizes)]
    shares = [cores_for(nodes, rank, ranks, worker, workers) for rank in range(ranks) for worker in range(workers)]
    assert all(len({core // 100 for core in share}) == 1 for share in shares)
    if ranks * workers <= sum(sizes):
        assert sum(map(len, shares)) == len(set().union(*shares))


def test_cores_are_ordered_by_node_with_their_siblings(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(7)), raising=False)
    for core in range(8):
        (tmp_path / f"cpu{core}/node{core % 2}").mkdir(parents=True)
        (tmp_path / f"cpu{core}/topology").mkdir()
        (tmp_path / f"cpu{core}/topology/thread_siblings_list").write_text(f"{core % 4},{core % 4 + 4}\n")
    assert machine.allowed_cores_by_node(tmp_path) == [[0, 4, 2, 6], [1, 5, 3]]


class World:
    """A host whose clock moves only when told to, and a GPU that works off its queue behind it."""

    def __init__(self, monkeypatch, *, gpu):
        self.host = self.gpu_done = 0.0
        monkeypatch.setattr(watching, "time", SimpleNamespace(perf_counter=lambda: self.host))
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: gpu)
        monkeypatch.setattr(watching, "_training_device", lambda: 0)
        monkeypatch.setattr(watching._Clock, "_event", lambda clock: self.event())

    def event(self):
        at = max(self.host, self.gpu_done)
        return SimpleNamespace(
            at=at,
            query=lambda: at <= self.host,
            synchronize=lambda: setattr(self, "host", max(self.host, at)),
            elapsed_time=lambda end: (end.at - at) * 1000,
        )

    def loader(self, seconds, count=200):
        for i in range(count):
            self.host += seconds if i else 5
            yield i


@pytest.mark.parametrize(("wait", "step", "verdict"), [(0, 1, "keeps up"), (1, 9, "costs some"), (3, 1, "bottleneck")])
def test_watch_measures_a_known_wait(monkeypatch, capsys, wait, step, verdict):
    world = World(monkeypatch, gpu=False)
    for _ in (watched := readers.watch(world.loader(wait))):
        world.host += step
    assert watched.last.share == pytest.approx(wait / (wait + step), abs=0.002)
    assert (watched.last.batches, watched.last.startup_seconds) == (200, 5)
    assert verdict in capsys.readouterr().err


@pytest.mark.parametrize(("wait", "kernel", "share"), [(1, 2, 0), (4, 1, 0.75)])
def test_a_wait_counts_only_while_the_gpu_is_idle(monkeypatch, wait, kernel, share):
    world = World(monkeypatch, gpu=True)
    for _ in (watched := readers.watch(world.loader(wait), report=None)):
        world.gpu_done = max(world.host, world.gpu_done) + kernel
    assert watched.last.share == pytest.approx(share, abs=0.01)


@pytest.mark.cuda
def test_a_busy_gpu_hides_the_wait():
    matrix = torch.ones(8192, 8192, device="cuda")
    for _ in (watched := readers.watch((time.sleep(0.002) for _ in range(20)), report=None)):
        matrix @ matrix @ matrix
    assert watched.last.share < 0.05


def test_watch_times_real_waits_and_reports_after_a_break():
    reports = []
    for i, _ in enumerate(readers.watch((time.sleep(0.01) for _ in range(99)), reports.append)):
        if i == 5:
            break
    assert reports[0].batches == 6 and reports[0].seconds >= reports[0].waiting_seconds >= 0.05


def test_watch_passes_the_loader_through_and_knows_what_to_try(packs, monkeypatch):
    monkeypatch.setattr(watching, "_FINE", 0)  # any wait is too long
    dataset = LMDBDataset(packs["jpeg"])
    for loader, advice in (
        (DataLoader(dataset, 2), "raise num_workers from 0"),
        (Loader(dataset, 2), "cache='ram'"),
        (Loader(LMDBDataset(packs["jpeg"], transform=torch.clone), 2), "per sample"),
    ):
        watched = readers.watch(loader, report=None)
        assert (len(watched), watched.batch_size) == (6, 2)
        assert torch.cat([targets for _, targets in watched]).tolist() == dataset.targets
        assert advice in watched.last.advice
