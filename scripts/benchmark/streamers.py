"""One loader's first epoch, on one core and in a process of its own: NAME TASK WORKERS URL PACK SCRATCH.

URL is the server of PACK's folder, where the peers' copies lie beside it. A sample's target is its index.
"""

import json
import os
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
import psutil
import torch
from torch.utils.data import DataLoader
from torchvision import io

from benchmark.tasks import TASKS
from readers import BlockSampler, LMDBDataset, Loader

BATCH_SIZE, CLASSES = 256, 1000
CROP = TASKS["train"][2]


@dataclass(frozen=True)
class Job:
    task: str
    workers: int
    server: str
    pack: Path
    scratch: Path

    def dataset(self, root: str | Path, **options: object) -> LMDBDataset:
        return LMDBDataset(root, transform=TASKS[self.task][2], fields="index", **options)

    def url(self, suffix: str = "", scheme: str = "http") -> str:
        path = f"{self.pack.parent.name}/{self.pack.name}{suffix}"
        return f"{self.server}/{path}" if scheme == "http" else f"s3://{path}"


def from_jpeg(data: bytes) -> torch.Tensor:
    return CROP(io.decode_jpeg(torch.frombuffer(bytearray(data), dtype=torch.uint8)))


def litdata(job: Job) -> Iterable:
    from litdata import StreamingDataLoader, StreamingDataset
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # it has no option for a server without TLS
    dataset = StreamingDataset(
        job.url(".litdata", "s3"),
        cache_dir=str(job.scratch),
        shuffle=True,
        transform=lambda pair: (from_jpeg(pair[0]), pair[1]),
    )
    return StreamingDataLoader(dataset, batch_size=BATCH_SIZE, num_workers=job.workers)


def webdataset(job: Job) -> Iterable:
    import webdataset as wds

    urls = [job.url(f".wds/{name}") for name in sorted(os.listdir(f"{job.pack}.wds"))]
    dataset = wds.WebDataset(urls, shardshuffle=len(urls)).shuffle(5000, initial=BATCH_SIZE)
    return DataLoader(dataset.to_tuple("jpg", "cls").map_tuple(from_jpeg, int), BATCH_SIZE, num_workers=job.workers)


def stock(job: Job, root: str | Path) -> Iterable:
    dataset = job.dataset(root)
    return DataLoader(dataset, BATCH_SIZE, sampler=BlockSampler(dataset), num_workers=job.workers)


def write_copies(pack: Path) -> None:
    """Gives each peer the pack's own JPEG bytes, in the same order, in files of its usual size."""
    import webdataset as wds
    from litdata import optimize

    dataset = LMDBDataset(pack)
    folder, indices = f"{pack}.litdata", list(range(len(dataset)))
    optimize(lambda i: (dataset.encoded(i), i), indices, folder, chunk_bytes="64MB", num_workers=1, start_method="fork")
    os.makedirs(f"{pack}.wds", exist_ok=True)
    with wds.ShardWriter(f"{pack}.wds/%04d.tar", maxsize=64e6, verbose=0) as shards:
        for i in indices:
            shards.write({"__key__": str(i), "jpg": dataset.encoded(i), "cls": i})


LOADERS = {
    "local": lambda job: Loader(job.dataset(job.pack), BATCH_SIZE, "full"),
    "http": lambda job: Loader(job.dataset(job.url()), BATCH_SIZE, True),
    "s3": lambda job: Loader(job.dataset(job.url(scheme="s3")), BATCH_SIZE, True),
    "http, cache_dir": lambda job: Loader(job.dataset(job.url(), cache_dir=job.scratch), BATCH_SIZE, True),
    "DataLoader, local": lambda job: stock(job, job.pack),
    "DataLoader, http": lambda job: stock(job, job.url()),
    "litdata": litdata,
    "webdataset": webdataset,
}
_LIBRARIES = {"s3": "s3fs", "http": "aiohttp", "litdata": "litdata", "webdataset": "webdataset"}


def first_epoch(name: str, job: Job) -> dict[str, float]:
    """The clock starts before the dataset is opened, and after imports and compiled kernels have been loaded."""
    for word, library in _LIBRARIES.items():
        if word in name:
            import_module(library)
    samples = len(warm := job.dataset(job.pack))
    next(iter(Loader(warm, 2))), warm[0]
    process, batches, first, peak = psutil.Process(), [], 0.0, 0
    before, started = _anonymous_bytes(process), time.perf_counter()
    for _, indices in LOADERS[name](job):
        first = first or time.perf_counter() - started
        batches.append(indices.tolist())
        peak = max(peak, _anonymous_bytes(process))
    seconds = time.perf_counter() - started
    assert sorted(index for batch in batches for index in batch) == list(range(samples))
    classes = [len({index * CLASSES // samples for index in batch}) for batch in batches if len(batch) == BATCH_SIZE]
    return {
        "images/s": samples / seconds,
        "first batch, s": first,
        "classes": float(np.mean(classes)),
        "memory, MB": (peak - before) / 1e6,
    }


def _anonymous_bytes(process: psutil.Process) -> int:
    memory = process.memory_info()
    return memory.rss - memory.shared


if __name__ == "__main__":
    name, task, workers, server, pack, scratch = sys.argv[1:]
    if name == "copies":
        write_copies(Path(pack))
        print("\nfigure 0", flush=True)
        sys.exit()
    os.environ.update(AWS_ENDPOINT_URL=server, AWS_ACCESS_KEY_ID="any", AWS_SECRET_ACCESS_KEY="any")
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_DEFAULT_REGION="us-east-1")
    torch.set_num_threads(1)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    print(
        f"\nfigure {json.dumps(first_epoch(name, Job(task, int(workers), server, Path(pack), Path(scratch))))}",
        flush=True,
    )
