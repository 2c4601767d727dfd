"""What Linux can show of the ways in which Windows and Apple's MPS differ."""

import gc
import os
import sys
import threading
from functools import partial
from pathlib import Path

import lmdb
import psutil
import pytest
import torch
from helpers import build, fill, run

from readers import LMDBDataset, Loader
from readers.format.shard import read_shard, write_shard
from readers.format.stores import files
from readers.loader import tensors


@pytest.fixture
def refused_as_on_windows(monkeypatch):
    """Refuses to replace or remove a file that this process has open or mapped. Returns the names refused."""
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    refused, replace, unlink = [], os.replace, os.unlink

    def check(path):
        held = Path("/proc/self/maps").read_text() + " ".join(file.path for file in psutil.Process().open_files())
        if os.path.isabs(path) and os.fspath(path) in held and not os.fspath(path).endswith("lock"):
            refused.append(Path(path).name)
            raise PermissionError(13, "The file is being used", path)

    monkeypatch.setattr(os, "replace", lambda draft, path: check(draft) or check(path) or replace(draft, path))
    monkeypatch.setattr(os, "unlink", lambda path, **options: check(path) or unlink(path, **options))
    monkeypatch.setattr(files, "_MAPPED_BYTES", 1)  # as in a large pack
    gc.disable()
    yield refused
    gc.enable()


@pytest.mark.parametrize("options", [[], ["--val-fraction", 0.25]])
@pytest.mark.parametrize("change", ["nothing", "add", "remove most", "overwrite"])
def test_no_file_is_replaced_or_removed_while_it_is_held(raw, out, refused_as_on_windows, options, change):
    names = [f"{label}/{i}.png" for label in "ab" for i in range(8)]
    build(fill(raw, names), out, *options)
    if change in ("add", "overwrite"):
        fill(raw, ["a/new.png"], first_seed=99)
    for name in names[2:-2] if change == "remove most" else ():
        (raw / name).unlink()
    if change == "overwrite":
        build(raw, out, "--overwrite", *options)
    else:
        assert run("update", out, "--allow-removals", "--workers", 1).exit_code == 0
    assert refused_as_on_windows == []
    assert run("verify", out, "--source").exit_code == 0


def test_files_that_a_job_holds_on_windows_go_with_the_next_update(raw, out, refused_as_on_windows):
    build(fill(raw, [f"a/{i}.png" for i in range(12)]), out)
    held = LMDBDataset(out)
    (raw / "a/0.png").unlink()
    assert run("update", out, "--workers", 1).exit_code == 0
    assert (len(held), len(LMDBDataset(out))) == (12, 11) and refused_as_on_windows
    del held
    gc.collect()
    assert run("update", out, "--workers", 1).exit_code == 0
    assert not set(refused_as_on_windows) & set(os.listdir(out))


def test_a_shard_is_no_longer_where_lmdb_grows_the_file_with_its_map(tmp_path, monkeypatch):
    values = [bytes([i]) * 50_000 for i in range(100)]
    usual, _ = write_shard(tmp_path / "usual", "shard", values)
    opened = lmdb.open
    monkeypatch.setattr(
        lmdb, "open", lambda *given, **options: partial(opened, *given, **options)(writemap="readonly" not in options)
    )
    grown, _ = write_shard(tmp_path / "grown", "shard", values)
    assert grown.size_bytes == usual.size_bytes == (tmp_path / "grown").stat().st_size
    assert list(read_shard(tmp_path / "grown", range(100))) == values


@pytest.mark.parametrize("options", [{"threads": 3}, {"num_workers": 1}])
def test_a_device_like_mps_is_used_from_one_thread_and_gets_no_float64(packs, monkeypatch, options):
    threads, upload = set(), tensors.upload
    monkeypatch.setattr(tensors, "upload", lambda *given: threads.add(threading.current_thread()) or upload(*given))
    monkeypatch.setattr(tensors, "_WITHOUT_FLOAT64", ("meta",))
    dataset = LMDBDataset(packs["jpeg"], transform=torch.clone, target_transform=float, normalize=True)
    batches = list(Loader(dataset, 4, device="meta", **options))
    assert {(images.is_meta, targets.is_meta, targets.dtype) for images, targets in batches} == {
        (True, True, torch.float32)
    }
    assert threads == {threading.current_thread()}
