"""One loader on one core, in a process of its own: NAME TASK PACK RAW_PACK SCRATCH.

Each peer gets the pack's own JPEG bytes. FFCV cannot take bytes, so it encodes the same pixels at the same settings.
"""

import os
import random
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, io
from torchvision.transforms import RandomResizedCrop

from benchmark.tasks import BATCH_SIZE, BATCH_SIZES, TASKS, images_per_second
from readers import LMDBDataset, Loader

Epoch = Callable[[], Iterable[int]]


@dataclass(frozen=True)
class Job:
    task: str
    stored: LMDBDataset
    pixels: LMDBDataset
    scratch: Path

    @property
    def batch_size(self) -> int:
        return BATCH_SIZES.get(self.task, BATCH_SIZE)

    def transform(self, image: torch.Tensor) -> torch.Tensor:
        return image if (transform := TASKS[self.task][2]) is None else transform(image)

    def from_jpeg(self, data: bytes) -> torch.Tensor:
        """The quickest way that torchvision has, for loaders that leave decoding to the user."""
        return self.transform(io.decode_jpeg(torch.frombuffer(bytearray(data), dtype=torch.uint8)))

    def sample(self, i: int) -> tuple[bytes, int]:
        return self.stored.encoded(i), self.stored.targets[i]

    def folder(self) -> Path:
        for i in range(len(self.stored)):
            data, target = self.sample(i)
            (self.scratch / str(target)).mkdir(exist_ok=True)
            (self.scratch / f"{target}/{i}.jpg").write_bytes(data)
        return self.scratch


def sizes(loader: Iterable) -> Epoch:
    return lambda: (len(batch[0]) for batch in loader)


def ours(job: Job, cache: str | None = None) -> Epoch:
    return sizes(
        Loader(LMDBDataset(job.stored.root, transform=TASKS[job.task][2]), job.batch_size, True, threads=1, cache=cache)
    )


def ffcv(job: Job) -> Epoch:
    from ffcv import fields, loader, transforms, writer
    from ffcv.fields import decoders

    path = str(job.scratch / "data.beton")
    field = fields.RGBImageField("jpg" if job.stored.pack.header.recipe.codec == "jpeg" else "raw", jpeg_quality=90)
    arrays = LMDBDataset(job.pixels.root, transform=lambda image: image.permute(1, 2, 0).numpy())
    writer.DatasetWriter(path, {"image": field, "label": fields.IntField()}, num_workers=2).from_indexed_dataset(arrays)
    steps = {
        "train": [decoders.RandomResizedCropRGBImageDecoder((224, 224)), transforms.RandomHorizontalFlip()],
        "fixed": [decoders.SimpleRGBImageDecoder()],
        "short epochs": [decoders.SimpleRGBImageDecoder()],
        "32 px": [decoders.SimpleRGBImageDecoder(), transforms.RandomTranslate(4), transforms.RandomHorizontalFlip()],
    }
    pipelines = {
        "image": [*steps[job.task], transforms.ToTensor(), transforms.ToTorchImage()],
        "label": [decoders.IntDecoder(), transforms.ToTensor()],
    }
    return sizes(loader.Loader(path, job.batch_size, 1, order=loader.OrderOption.RANDOM, pipelines=pipelines))


def dali(job: Job) -> Epoch:
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=job.batch_size, num_threads=1, device_id=None)
    def define():
        jpegs, targets = fn.readers.file(file_root=str(job.folder()), shuffle_after_epoch=True)
        if job.task == "fixed":
            return fn.decoders.image(jpegs), targets
        images = fn.resize(fn.decoders.image_random_crop(jpegs), size=[224, 224])
        return fn.flip(images, horizontal=fn.random.coin_flip()), targets

    pipeline = define()
    return lambda: (len(pipeline.run()[0]) for _ in range(len(job.stored) // job.batch_size))


def litdata(job: Job) -> Epoch:
    from litdata import StreamingDataLoader, StreamingDataset, optimize

    optimize(
        job.sample,
        list(range(len(job.stored))),
        str(job.scratch),
        chunk_bytes="64MB",
        num_workers=1,
        start_method="fork",
    )
    dataset = StreamingDataset(str(job.scratch), shuffle=True, transform=lambda pair: (job.from_jpeg(pair[0]), pair[1]))
    return sizes(StreamingDataLoader(dataset, batch_size=job.batch_size))


def webdataset(job: Job) -> Epoch:
    import webdataset as wds

    with wds.ShardWriter(str(job.scratch / "%03d.tar"), maxcount=1024) as shards:
        for i in range(len(job.stored)):
            shards.write({"__key__": str(i), **dict(zip(("jpg", "cls"), job.sample(i), strict=True))})
    dataset = wds.WebDataset(list(map(str, job.scratch.iterdir())), shardshuffle=100).shuffle(1000)
    return sizes(DataLoader(dataset.to_tuple("jpg", "cls").map_tuple(job.from_jpeg, int), job.batch_size))


def spdl(job: Job, *, with_torchvision: bool = False) -> Epoch:
    """SPDL decodes, crops, resizes and flips in one FFmpeg filter graph, or else its pipeline calls torchvision."""
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    files, shapes = datasets.ImageFolder(job.folder()).samples, job.stored.shapes.tolist()

    def decode(file: tuple[str, int]) -> object:
        if with_torchvision:
            return job.from_jpeg(Path(file[0]).read_bytes())
        filters = "format=pix_fmts=rgb24"
        if job.task == "train":
            image = torch.empty(shapes[int(Path(file[0]).stem)], device="meta")
            top, left, height, width = RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3))
            flip = ",hflip" if random.random() < 0.5 else ""
            filters = f"crop={width}:{height}:{left}:{top},scale=224:224:flags=bilinear{flip},{filters}"
        return spdl.io.decode_packets(spdl.io.demux_image(file[0]), filter_desc=filters)

    def stack(images: list) -> torch.Tensor:
        return torch.stack(images) if with_torchvision else spdl.io.to_torch(spdl.io.convert_frames(images))

    def epoch() -> Iterable[int]:
        builder = PipelineBuilder().add_source(random.sample(files, len(files))).pipe(decode).aggregate(job.batch_size)
        pipeline = builder.pipe(stack).add_sink(2)
        with (running := pipeline.build(num_threads=1, max_failures=0)).auto_stop():
            yield from map(len, running)

    return epoch


def imagefolder(job: Job) -> Epoch:
    dataset = datasets.ImageFolder(job.folder(), job.from_jpeg, loader=lambda path: Path(path).read_bytes())
    return sizes(DataLoader(dataset, job.batch_size, True))


LOADERS = {
    "loader": ours,
    "cached": partial(ours, cache="ram"),
    "spdl_torchvision": partial(spdl, with_torchvision=True),
} | {make.__name__: make for make in (ffcv, dali, litdata, webdataset, spdl, imagefolder)}

if __name__ == "__main__":
    name, task, stored, pixels, scratch = sys.argv[1:]
    torch.set_num_threads(1)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    epoch = LOADERS[name](Job(task, LMDBDataset(stored), LMDBDataset(pixels), Path(scratch)))
    print(f"\nfigure {images_per_second(epoch)}", flush=True)
