"""Decoders that crash or hang, workers that die, and a Dask cluster, all with real processes."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import pairwise

import lmdb
import psutil
import pytest
from helpers import build, contents, encoded, fill, picture, save, start, with_startup

from packer.building.plan import plan_shards
from packer.sources.source import Item
from readers.format.recipe import Recipe

USUAL_SHARDS = True
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

# Makes the JPEG decoder crash or hang on files that end in those words.
TRAPS = """
import ctypes, simplejpeg
from packer.building import guard
guard.HANG_SECONDS = 2
decode = simplejpeg.decode_jpeg
def trapped(data, *others, **options):
    if data.endswith(b"crash"):
        ctypes.string_at(0)
    if data.endswith(b"hang"):
        ctypes.PyDLL(None).sleep(1000)  # holding the GIL
    return decode(data, *others, **options)
simplejpeg.decode_jpeg = trapped
"""

# Makes memory look scarce, and notes when each resize begins and ends.
SCARCE = """
import time
from packer.building import guard
from packer.preparation import sample
guard.usable_memory_bytes = lambda: 200_000
resize = sample._resize
def slow(*arguments):
    began = time.time()
    time.sleep(0.05)
    with open({log!r}, "a") as log:
        print(began, time.time(), file=log)
    return resize(*arguments)
sample._resize = slow
"""


def first_shard(out, process):
    while not any(out.glob("*.mdb")):
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


@pytest.fixture
def many(raw):
    data = save(picture(), raw / "000.jpg").read_bytes()
    for i in range(200):
        (raw / f"{i:03}.jpg").write_bytes(data)
    return raw


@pytest.mark.parametrize("workers", [1, 2])
def test_an_image_that_crashes_or_hangs_is_one_bad_file(raw, out, tmp_path, workers):
    fill(raw, [f"{i:02}.jpg" for i in range(30)])
    for name, word in (("07.jpg", b"crash"), ("21.jpg", b"hang")):
        (raw / name).write_bytes((raw / name).read_bytes() + word)
    process = start("build", raw, out, "--size", 512, "--workers", workers, "--json", env=with_startup(tmp_path, TRAPS))
    summary = json.loads(process.communicate(timeout=100)[0])
    assert [bad["path"] for bad in summary["bad_files"]] == ["07.jpg", "21.jpg"]
    assert summary["samples"] == 28


def test_a_killed_worker_costs_no_image(many, out, tmp_path):
    process = start("build", many, out, "--size", 1024, "--workers", 2)
    first_shard(out, process)
    next(c for c in psutil.Process(process.pid).children() if "LokyProcess" in " ".join(c.cmdline())).kill()
    process.communicate(timeout=100)
    build(many, tmp_path / "unbroken", "--size", 1024, "--workers", 2)
    assert contents(out) == contents(tmp_path / "unbroken")


def test_images_that_would_not_fit_together_take_turns(raw, out, tmp_path):
    environment = with_startup(tmp_path, SCARCE.format(log=str(tmp_path / "log")))
    start(
        "build", fill(raw, [f"{i}.png" for i in range(24)]), out, "--size", 1024, "--workers", 3, env=environment
    ).communicate()
    spans = sorted(tuple(map(float, line.split())) for line in (tmp_path / "log").read_text().splitlines())
    assert len(spans) == 24
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))


@contextmanager
def cluster(tmp_path, workers, threads):
    """Yields the scheduler's address and the workers' processes."""
    pytest.importorskip("distributed")
    meeting = tmp_path / "scheduler.json"

    def dask(role, *options):
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", "--host", "127.0.0.1", "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", meeting, *options]
        return subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=tmp_path)

    members = [dask("scheduler", "--port", "0")]
    members += [dask("worker", "--nthreads", str(threads), "--no-nanny") for _ in range(workers)]
    try:
        while not (meeting.exists() and meeting.read_text().endswith("}")):
            assert members[0].poll() is None
            time.sleep(0.1)
        yield json.loads(meeting.read_text())["address"], members[1:]
    finally:
        for member in members:
            member.kill()
            member.wait()


def test_a_dask_cluster_that_loses_a_worker_writes_the_same_shards(many, out, tmp_path):
    with cluster(tmp_path, workers=2, threads=1) as (address, workers):
        process = start("build", many, out, "--size", 1024, "--scheduler", address)
        first_shard(out, process)
        workers[0].kill()
        _, errors = process.communicate(timeout=100)
    assert process.returncode == 0, errors
    build(many, tmp_path / "local", "--size", 1024, "--workers", 2)
    assert contents(out) == contents(tmp_path / "local")


def test_one_threads_finished_image_leaves_anothers_time_limit_running(tmp_path):
    code = f"""
import pathlib, threading, time
from packer.building import guard
guard.HANG_SECONDS = 0.5
def quick():
    with guard.Guard(pathlib.Path({str(tmp_path)!r}), 1) as other:
        other.begin(0)
with guard.Guard(pathlib.Path({str(tmp_path)!r}), 0) as hanging:
    hanging.begin(0)
    threading.Thread(target=quick).start()
    time.sleep(10)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGALRM


def test_an_lmdb_source_on_a_dask_worker_with_several_threads(out, tmp_path):
    path = tmp_path / "images.mdb"
    with lmdb.open(str(path), subdir=False, map_size=1 << 24) as database, database.begin(write=True) as transaction:
        for i in range(60):
            transaction.put(b"%02d" % i, encoded(picture(seed=i)))
    with cluster(tmp_path, workers=1, threads=4) as (address, _):
        process = start("build", path, out, "--size", 1024, "--scheduler", address)
        _, errors = process.communicate(timeout=100)
    assert process.returncode == 0, errors
    build(path, tmp_path / "local", "--size", 1024)
    assert contents(out) == contents(tmp_path / "local")


def test_a_thousand_photos_make_few_shards():
    items = [Item(f"{i}.jpg", 110_000, 0) for i in range(1000)]
    assert 4 <= len(plan_shards(items, Recipe(size=(224, 224)))) <= 10
