"""The cache of a remote pack's blocks."""

import os
import random
import shutil
import stat
import subprocess
import sys
import time

import pytest

from readers.format.stores.caches import DiskCache

MB = 1 << 20
WRITER = """
import itertools, os, sys
from readers.format.stores.caches import DiskCache
cache = DiskCache(sys.argv[1], 8 << 20)
print(flush=True)
for i in itertools.count():
    with cache.claim(name := f"{os.getpid()}-{i}"):
        cache.write(name, b"x" * 700_000)
"""


def sizes_in(directory):
    return [path.stat().st_size for path in directory.glob("*/entries/*")]


def test_it_evicts_what_was_used_longest_ago(tmp_path):
    cache = DiskCache(tmp_path, "10 MiB")
    for i in range(30):
        cache.write(str(i), bytes([i]) * MB)
        time.sleep(0.005)
        assert cache.read("0", 5, 7) == b"\0\0" and sum(sizes_in(tmp_path)) <= 10 * MB
    assert cache.read("29", 0, 1) == bytes([29]) and cache.read("1", 0, 1) is None and len(sizes_in(tmp_path)) >= 9
    cache.write("large", bytes(11 * MB))
    assert cache.read("large", 0, 1) is None and len(sizes_in(tmp_path)) >= 9


def test_processes_that_are_killed_leave_it_sound_and_within_its_limit(tmp_path):
    rng = random.Random(0)
    for _ in range(4):
        writers = [subprocess.Popen([sys.executable, "-c", WRITER, tmp_path], stdout=subprocess.PIPE) for _ in range(3)]
        for writer in writers:
            writer.stdout.readline()
        for writer in writers:
            time.sleep(rng.uniform(0, 0.05))
            writer.kill()
            writer.communicate()
        assert 4 * MB < sum(sizes_in(tmp_path)) <= 8 * MB
        assert {path.stat().st_size for path in tmp_path.glob("*/entries/*-*")} == {700_000}
    cache = DiskCache(tmp_path, 8 * MB)
    cache.write("last", b"abc")
    assert cache.read("last", 1, 3) == b"bc"


def test_it_is_private_and_leaves_other_files_alone(tmp_path):
    (tmp_path / "mine").write_bytes(bytes(9 * MB))
    DiskCache(tmp_path, 8 * MB).write("a", b"a")
    home = tmp_path / f"lmdb-packer-{os.getuid()}"
    assert stat.S_IMODE(home.stat().st_mode) == 0o700 and (tmp_path / "mine").exists()
    home.rename(tmp_path / "elsewhere")
    home.symlink_to("elsewhere")
    with pytest.raises(PermissionError, match="another cache_dir"):
        DiskCache(tmp_path, None)


def test_a_disk_that_fails_only_costs_the_entries(tmp_path, caplog):
    cache = DiskCache(tmp_path, None)
    next(tmp_path.glob("*/entries")).joinpath("draft").symlink_to("/dev/full")
    for name in "ab":
        cache.write(name, b"abc")
    assert cache.read("a", 0, 3) is None and caplog.text.count("No space left") == 1


@pytest.mark.parametrize(("limit", "size"), [("50GB", 50 * 10**9), (" 1.5 gib", 3 << 29), ("20m", 2e7), (1e9, 1e9)])
def test_a_limit_as_users_write_it(tmp_path, limit, size):
    assert DiskCache(tmp_path, limit).limit_bytes == size


@pytest.mark.parametrize("limit", [50, "50", 0, -1, "1,5GB", "much", float("nan"), True])
def test_a_limit_that_cannot_be_meant_is_refused(tmp_path, limit):
    with pytest.raises(ValueError, match="cache_limit must be"):
        DiskCache(tmp_path, limit)


def test_a_temporary_one_goes_with_its_maker_and_not_with_a_fork():
    cache = DiskCache.temporary(8 * MB)
    cache.write("a", b"abc")
    if not (child := os.fork()):
        del cache
        os._exit(0)
    os.waitpid(child, 0)
    assert cache.read("a", 0, 3) == b"abc"
    home = cache._home
    del cache
    assert not home.parent.exists()


def test_it_can_be_deleted_while_in_use(tmp_path):
    cache = DiskCache(tmp_path, 8 * MB)
    shutil.rmtree(cache._home)
    with cache.claim("a"):
        cache.write("a", b"abc")
    assert cache.read("a", 0, 3) == b"abc" and stat.S_IMODE(cache._home.stat().st_mode) == 0o700
