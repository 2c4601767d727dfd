"""Packs at a URL: a real S3 server, and a web server that counts, delays and fails."""

import json
import logging
import pickle
import shutil
import subprocess
import sys
import time
import traceback
from collections import Counter
from itertools import islice
from pathlib import Path

import fsspec
import pytest
import torch
from helpers import build, examples, fill, flip_bit, result_of, run
from servers import FAULTS, KEY, SECRET, web_server
from torch.utils.data import ConcatDataset, DataLoader, Subset, WeightedRandomSampler
from torchvision import tv_tensors
from torchvision.transforms import v2

from readers import BlockSampler, LMDBDataset, Loader, PackError, collate
from readers.format.stores import place

pytestmark = pytest.mark.usefixtures("without_waiting")
GOLDEN = Path(__file__).parent / "golden"
CROP = v2.Compose([v2.RandomResizedCrop(8), v2.RandomHorizontalFlip()])


@pytest.fixture
def web(sorted_pack, small_blocks):
    with web_server(sorted_pack.parent) as server:
        server.pack, server.pack_bytes = f"{server.url}/pack", sum(f.stat().st_size for f in sorted_pack.glob("shard*"))
        yield server


def indexed(root, **options):
    return LMDBDataset(root, transform=CROP, fields="index", **options)


def assert_same(one, other):
    torch.testing.assert_close(list(one), list(other), rtol=0, atol=0)


def indices_of(batches):
    return [index for _, indices in batches for index in indices.tolist()]


def everything_in(dataset):
    return pickle.dumps([repr(sample) for sample in Loader(dataset, 3, collate_fn=list)])


@pytest.mark.parametrize("name", ["jpeg", "raw", "float16", "labels", "spatial", "richer"])
def test_a_golden_pack_reads_from_s3_as_from_a_disk(bucket, name):
    if name == "richer" and not hasattr(tv_tensors, "KeyPoints"):
        pytest.skip("keypoints need a newer torchvision")
    result_of("copy", GOLDEN / name, bucket)
    split = next(iter(result_of("info", bucket)["splits"]), None)
    remote, local = LMDBDataset(bucket, split), LMDBDataset(GOLDEN / name, split)
    with torch._tensor_str.printoptions(profile="full"):
        assert repr(list(remote)) == repr(list(local)) and everything_in(remote) == everything_in(local)
    assert remote.path(0) == local.path(0) and remote.root == bucket


@pytest.mark.parametrize("options", [{}, {"threads": 1}, {"cache": "ram"}, {"collate_fn": collate}])
def test_an_epoch_is_the_local_one_and_fetches_each_block_once(web, sorted_pack, device, options):
    loader = Loader(indexed(web.pack), 7, True, seed=3, device=device, **options)
    local = Loader(indexed(sorted_pack), 7, "blocks", seed=3, device=device, **options)
    assert "block shuffle" in repr(loader)
    web.served.clear()
    assert_same(loader, local)
    assert 0.9 < web.served_bytes() / web.pack_bytes <= 1 and len(web.served) < 150
    web.served.clear()
    assert_same(loader, local)
    assert bool(web.served) == ("cache" not in options)


class Subclass(LMDBDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)


@pytest.mark.parametrize("kind", [LMDBDataset, Subclass])
@pytest.mark.parametrize("workers", [0, 2])
def test_steps_of_the_users_own_read_ahead_too(web, sorted_pack, kind, workers):
    remote, local = (kind(root, transform=lambda image: image[:, :2, :2] + 1) for root in (web.pack, sorted_pack))
    assert_same(Loader(remote, 7, True, seed=0, num_workers=workers), Loader(local, 7, "blocks", seed=0))
    assert web.served_bytes() <= web.pack_bytes and len(web.served) < 160


@pytest.mark.parametrize("shuffle", [True, False])
def test_ranks_fetch_only_their_own_share(web, shuffle):
    loaders = [Loader(indexed(web.pack), 7, shuffle, seed=0, rank=rank, world_size=4) for rank in range(4)]
    assert sorted(index for loader in loaders for index in indices_of(loader)) == list(range(600))
    assert web.served_bytes() <= web.pack_bytes


def test_any_order_and_any_mix_of_datasets_gives_the_local_samples(web, sorted_pack):
    def mixed(root):
        return ConcatDataset([Subset(indexed(root), range(0, 600, 3)), indexed(sorted_pack), indexed(root)])

    batches = [[5, 5, 1399], [700], [201, 6]]
    for options in (
        {"batch_size": 50, "shuffle": "full"},
        {"batch_size": 50, "shuffle": "blocks", "drop_last": True},
        {"batch_size": 50, "sampler": WeightedRandomSampler([1] * 1400, 300)},
        {"batch_sampler": batches},
    ):
        assert_same(Loader(mixed(web.pack), seed=0, **options), Loader(mixed(sorted_pack), seed=0, **options))


@pytest.mark.parametrize("steps", [1, 13, 45, 85])
def test_resuming_is_exact_and_fetches_only_what_is_left(web, steps):
    loader = Loader(indexed(web.pack), 7, True, seed=0)
    batches = iter(loader)
    list(islice(batches, steps))
    state, rest = json.loads(json.dumps(loader.state_dict())), list(batches)
    resumed = Loader(indexed(web.pack), 7, True)
    resumed.load_state_dict(state)
    web.served.clear()
    assert_same(resumed, rest)
    assert web.served_bytes() <= len(indices_of(rest)) / 600 * web.pack_bytes


def test_it_fetches_a_window_ahead_and_no_more(web):
    batches = iter(Loader(indexed(web.pack), 7, True, threads=1))
    for used in range(7, 300, 7):
        next(batches)
        time.sleep(0.005)
        assert web.served_bytes() <= (used + 3 * 7) / 600 * web.pack_bytes + 1.25 * 16 * (128 << 10)
    assert web.served_bytes() > used / 600 * web.pack_bytes + 16 * (128 << 10)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_stock_dataloader_reads_from_s3(bucket, packs, tmp_path, context):
    result_of("copy", packs["jpeg"], bucket)
    dataset = LMDBDataset(bucket)
    expected = list(DataLoader(LMDBDataset(packs["jpeg"]), 5))
    assert torch.equal(dataset[0][0], expected[0][0][0])
    assert_same(DataLoader(dataset, 5, num_workers=2, multiprocessing_context=context), expected)
    assert_same(Loader(dataset, 5), expected)


@pytest.mark.parametrize("has_cache", [False, True])
def test_a_dataloaders_workers_share_the_block_samplers_blocks(web, sorted_pack, tmp_path, has_cache):
    options = {"cache_dir": tmp_path, "cache_limit": "4MB"} if has_cache else {}
    dataset, local = LMDBDataset(web.pack, **options), LMDBDataset(sorted_pack)
    loader = DataLoader(dataset, 7, sampler=BlockSampler(dataset, seed=2, window_blocks=16), num_workers=3)
    assert_same(loader, Loader(local, 7, "blocks", seed=2))
    assert web.served_bytes() <= 1.1 * web.pack_bytes and len(web.served) < 170


def test_a_block_sampler_refuses_a_cache_that_cannot_hold_its_window(web, tmp_path):
    with pytest.raises(ValueError, match="cache_limit of at least"):
        BlockSampler(LMDBDataset(web.pack, cache_dir=tmp_path, cache_limit="2MB"), window_blocks=64)


def test_single_reads_fetch_little_at_random_and_whole_blocks_in_order(web, caplog):
    dataset = LMDBDataset(web.pack)
    assert len(list(dataset)) == 600 and web.served_bytes() <= 1.05 * web.pack_bytes and len(web.served) < 170
    assert not caplog.text
    web.served.clear()
    assert len(list(DataLoader(dataset, None, True, generator=torch.Generator().manual_seed(0)))) == 600
    assert web.served_bytes() <= 1.1 * web.pack_bytes and caplog.text.count("one sample a request") == 1


@pytest.mark.parametrize("kind", [Loader, DataLoader])
def test_a_pack_that_fits_in_the_cache_is_fetched_once(web, sorted_pack, tmp_path, kind):
    loader = kind(LMDBDataset(web.pack, cache_dir=tmp_path / "cache"), 50, True, num_workers=2)
    first = sum(int(images.sum()) for images, _ in loader)
    assert web.served_bytes() <= web.pack_bytes
    web.served.clear()
    assert sum(int(images.sum()) for images, _ in loader) == first and not web.served
    for entry in (tmp_path / "cache").glob("*/entries/*"):
        flip_bit(entry, entry.stat().st_size - 1)
    assert_same(Loader(LMDBDataset(web.pack, cache_dir=tmp_path / "cache")), Loader(LMDBDataset(sorted_pack)))


def test_a_path_can_have_a_cache_too(pack, packs, tmp_path):
    dataset = LMDBDataset(pack, cache_dir=tmp_path / "cache")
    list(dataset)
    shutil.rmtree(pack)
    assert_same(dataset, LMDBDataset(packs["jpeg"]))
    assert LMDBDataset(packs["jpeg"].as_uri()).root == packs["jpeg"]
    for options, said in ({"cache_limit": "1GB"}, "cache_dir"), ({"storage_options": {"anon": True}}, "is a path"):
        with pytest.raises(ValueError, match=said):
            LMDBDataset(packs["jpeg"], **options)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_retried_and_a_lasting_one_is_named(web, sorted_pack, monkeypatch, fault):
    def at_first(path):
        requests[path] += 1
        return fault if requests[path] <= (2 if fault != "silent" else "shard" in path) else None

    if fault == "silent":
        monkeypatch.setattr(place, "_SILENCE_SECONDS", 0.7)
    requests, web.fault_for = Counter(), at_first
    dataset = Subset(LMDBDataset(web.pack), range(100))
    assert_same(Loader(dataset, 50), Loader(Subset(LMDBDataset(sorted_pack), range(100)), 50))
    web.fault_for = lambda path: fault if "shard" in path else None
    cause = {"dropped": "disconnected", "short": "not completed", "silent": "Timeout"}.get(fault, str(fault))
    with pytest.raises(PackError, match=cause):
        list(Loader(dataset, 50))
    with pytest.raises(PackError, match=cause):
        dataset[77]


def test_training_goes_on_from_where_an_outage_stopped_it(web):
    loader, seen = Loader(indexed(web.pack), 7, True, seed=0), []
    with pytest.raises(PackError, match="503"):
        for batch in loader:
            seen.append(batch)
            web.fault_for = lambda path: 503
    web.fault_for = lambda path: None
    loader.load_state_dict(loader.state_dict())
    assert_same([*seen, *loader], Loader(indexed(web.pack), 7, True, seed=0))


def test_a_loaders_timeout_covers_a_slow_server(web):
    loader = Loader(indexed(web.pack), timeout=0.1)
    web.delay = 1
    with pytest.raises(RuntimeError, match="timed out"):
        next(iter(loader))


def test_a_program_ends_while_reads_hang(web):
    requests = iter(range(10**6))
    web.fault_for = lambda path: time.sleep(60 * ("shard" in path and next(requests) > 0))
    code = "import os, sys, threading, readers; loader = readers.Loader(readers.LMDBDataset(sys.argv[1]), timeout=1)"
    ended = subprocess.run([sys.executable, "-c", f"{code}; list(loader)", web.pack], capture_output=True, timeout=50)
    assert b"timed out" in ended.stderr


@pytest.mark.parametrize("is_remote", [True, False])
def test_a_damaged_record_costs_only_its_batch(pack, is_remote):
    records = LMDBDataset(pack).pack.records
    flip_bit(next(pack.glob("shard*")), int(records["offset"][5]) + 20)
    with web_server(pack) as server:
        batches, failures = iter(Loader(LMDBDataset(server.url if is_remote else pack), 2, "blocks")), []
        for _ in range(6):
            try:
                next(batches)
            except PackError as error:
                failures.append(str(error))
    assert len(failures) == 1 and "sample 5 (bee/1.png)" in failures[0] and "damaged" in failures[0]


def test_a_server_that_ignores_ranges_is_named(web, out):
    web.serves_ranges = False
    with pytest.raises(PackError, match="ignores Range"):
        LMDBDataset(web.pack)
    assert not web.served_bytes() and result_of("copy", web.pack, out)["ok"]


def test_a_pack_replaced_during_training_never_mixes_versions(raw, out, bucket, packs, tmp_path):
    build(fill(raw, [f"a/{i}.png" for i in range(8)]), out, "--codec", "raw")
    result_of("copy", out, bucket)
    dataset, before = LMDBDataset(bucket), list(LMDBDataset(out))
    fill(raw, ["0/new.png"], first_seed=20)
    result_of("update", out)
    result_of("copy", out, bucket)
    assert_same(pickle.loads(pickle.dumps(dataset)), before)
    result_of("copy", packs["raw"], bucket, "--overwrite")
    for read in (lambda: list(Loader(dataset)), lambda: dataset[0], lambda: dataset.path(0)):
        with pytest.raises(PackError, match="was replaced"):
            read()


@pytest.mark.parametrize("name", ["../outside-0123456789abcdef.mdb", "/etc/shard-0123456789abcdef.mdb"])
def test_a_headers_names_cannot_leave_the_pack(pack, tmp_path, name):
    header = LMDBDataset(pack).pack.header
    object.__setattr__(header.shards[0], "name", name)
    (pack / "header.json").write_bytes(header.encode())
    with web_server(pack) as server, pytest.raises(PackError, match="not the name of a file"):
        LMDBDataset(server.url, cache_dir=tmp_path / "cache")


def test_storage_options_reach_the_server_and_nothing_else(bucket, packs, monkeypatch, caplog):
    result_of("copy", packs["jpeg"], bucket)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(PackError, match="Check your credentials"):
        LMDBDataset(bucket)
    loader = Loader(LMDBDataset(bucket, storage_options={"key": KEY, "secret": SECRET}), 5, True)
    assert len(list(loader)) == 3 and SECRET not in f"{loader!r} {loader.state_dict()}"


@pytest.mark.parametrize("fault", [403, 404, 500, "damaged"])
def test_a_password_is_in_no_message(web, fault, caplog):
    caplog.set_level(logging.WARNING)
    loader = Loader(LMDBDataset(web.pack.replace("://", "://me:hunter2@")), 7, True)
    said = f"{loader!r} {loader.state_dict()} {loader.dataset.root} {result_of('info', web.pack)}"
    web.fault_for = lambda path: fault if "shard" in path else None
    with pytest.raises(PackError) as caught:
        list(loader)
    assert "hunter2" not in said + caplog.text + "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("name", ["jpeg", "richer"])
def test_the_commands_say_of_a_url_what_they_say_of_a_path(bucket, tmp_path, name):
    result_of("copy", GOLDEN / name, local := tmp_path / bucket.rpartition("/")[2])
    result_of("copy", local, bucket)
    for words in ["info"], ["verify"], ["verify", "--quick"], ["verify", "--deep"], ["audit"]:
        assert run(*words, bucket).stdout.replace(bucket, str(local)) == run(*words, local).stdout != ""
    for number, pack in enumerate([local, bucket]):
        result_of("export", pack, tmp_path / str(number))
        result_of("report", pack, "-o", tmp_path / str(number) / "report.html")
    ours, theirs = (
        {path.relative_to(root): path.read_bytes() for path in root.rglob("*.*")} for root in tmp_path.glob("[01]")
    )
    assert ours == theirs and len(ours) > 2


def test_verify_finds_a_remote_packs_damage_and_tells_it_from_an_outage(pack):
    shard = next(pack.glob("shard*"))
    flip_bit(shard, int(LMDBDataset(pack).pack.records["offset"][5]) + 20)
    with web_server(pack) as server:
        assert "bee/1.png" in run("verify", server.url).output and run("verify", server.url, "--quick").exit_code == 0
        shard.write_bytes(shard.read_bytes()[:-1])
        assert "but the header lists" in run("verify", server.url, "--quick").output
        shard.unlink()
        assert "is missing" in run("verify", server.url).output
        server.fault_for = lambda path: 503 if "shard" in path else None
        said = run("verify", server.url).output
        assert "503" in said and "not safe" not in said


def test_the_manuals_examples_run(bucket, packs, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    result_of("copy", packs["jpeg"], "s3://bucket/out.lmdb", "--overwrite")
    scope = {}
    for code in examples("docs/streaming.md"):
        exec(code, scope)
    assert scope["images"].shape[1] == 3
    fsspec.filesystem("s3").rm("bucket/out.lmdb", recursive=True)  # the manual's commands use that name too


def test_a_url_is_refused_where_it_would_become_a_local_folder(web, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    url = web.url.replace("://", "://me:hunter2@") + "/a.html"
    for words in ["export", url], ["report", "-o", url], ["audit", "--write-exclusions", url], ["info", url]:
        result = run(words[0], web.pack, *words[1:])
        assert result.exit_code == 2 and "hunter2" not in result.output
    with pytest.raises(ValueError, match="folder on this machine"):
        LMDBDataset(web.pack, cache_dir=url)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("mark", "/?#")
def test_a_password_that_needs_escaping_is_named(web, mark):
    said = run("info", web.pack.replace("://", f"://me:hun{mark}ter2@")).output
    assert "%2F" in said and "hun" not in said and "ter2" not in said


def test_a_login_page_is_not_taken_for_damage(tmp_path):
    (tmp_path / "header.json").write_text("<!doctype html>")
    with web_server(tmp_path) as server, pytest.raises(PackError, match="login form"):
        LMDBDataset(server.url)


def test_a_program_may_end_within_a_pass(web):
    code = "import sys, readers; loader = readers.Loader(readers.LMDBDataset(sys.argv[1]), 7, True); it = iter(loader)"
    ended = subprocess.run([sys.executable, "-c", f"{code}; next(it)", web.pack], capture_output=True, timeout=50)
    assert (ended.returncode, ended.stderr) == (0, b"")
