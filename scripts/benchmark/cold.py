"""A shuffled epoch that starts with nothing in the page cache, in images a second."""

import gc
import os
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import lmdb

from benchmark.inputs import Inputs, Results
from benchmark.tasks import BATCH_SIZE, pack_for
from readers import LMDBDataset, Loader
from readers.format.pack import Pack


def run(inputs: Inputs) -> Results:
    for task, storage, count in (("fixed", "raw", 8192), ("fixed", "JPEG", 16_384), ("32 px", "raw", 51_200)):
        if inputs.wants(row := f"{task}, {storage}"):
            root = pack_for(inputs, task, storage, count)
            ways = {
                "loader": _loader,
                "get": lambda root: _get(root, True),
                "get, no readahead": lambda root: _get(root, False),
            }
            rounds = [{name: _cold_rate(root, way) for name, way in ways.items()} for _ in range(3)]
            figures = {name: statistics.median(rates[name] for rates in rounds) for name in ways}
            yield row, figures | {"times get": figures["loader"] / figures["get"]}


def drop_from_memory(root: Path) -> None:
    gc.collect()  # pages that are still mapped cannot be dropped
    for path in root.glob("*.mdb"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _cold_rate(root: Path, epoch: Callable[[Path], int]) -> float:
    drop_from_memory(root)
    started = time.perf_counter()
    return epoch(root) / (time.perf_counter() - started)


def _loader(root: Path) -> int:
    return sum(len(images) for images, _ in Loader(LMDBDataset(root), BATCH_SIZE, True))


def _get(root: Path, readahead: bool) -> int:
    """It only fetches the bytes, where the loader also checks, decodes and batches them."""
    pack = Pack.open(root)
    options = {"subdir": False, "readonly": True, "lock": False, "readahead": readahead}
    transactions = [lmdb.open(str(root / shard.name), **options).begin() for shard in pack.header.shards]
    places = pack.records[["shard", "key"]].tolist()
    random.Random(0).shuffle(places)
    return sum(bool(transactions[shard].get(b"%08d" % key)) for shard, key in places)
