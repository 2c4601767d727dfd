"""Instance masks, image pairs and buckets beside their stock datasets, on one core, in images a second."""

import json
import os
import random
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader, Dataset
from torchvision import datasets, io, tv_tensors
from torchvision.transforms import v2

import readers
from benchmark.inputs import Inputs, Results, packer
from benchmark.tasks import images_per_second
from readers.format.geometry import plan_geometry

_BATCH_SIZE, _SCALE, _CROP = 16, 4, 192
_ENDING = [v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)]
# Three of the recipes of torchvision's detection reference.
INSTANCE_TASKS = {
    "flip": [],
    "multi-scale": [v2.RandomShortestSize(list(range(480, 801, 32)), 1333)],
    "zoom out and IoU crop": [v2.RandomZoomOut(), v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes()],
}


class Files(Dataset):
    def __init__(self, folder: Path, read: Callable[[Path], Any]) -> None:
        self.paths, self.read = sorted(folder.iterdir()), read

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, i: int) -> Any:
        return self.read(self.paths[i])


def run(inputs: Inputs) -> Results:
    torch.set_num_threads(1)
    out = inputs.work / "out"
    for task, steps in INSTANCE_TASKS.items():
        if inputs.wants(row := f"instances, {task}"):
            yield row, instances(inputs, out, v2.Compose([*steps, *_ENDING]))
    for row, measure in (("4x super-resolution", pairs), ("buckets", buckets)):
        if inputs.wants(row):
            yield row, measure(inputs, out)


def instances(inputs: Inputs, out: Path, transform: v2.Compose) -> dict[str, float]:
    root = outlined(inputs)
    stock = datasets.CocoDetection(root / "images", root / "a.json", transforms=v2.Compose([v2.ToImage(), transform]))
    stock = datasets.wrap_dataset_for_transforms_v2(stock, target_keys=("boxes", "labels", "masks"))
    loader = DataLoader(stock, _BATCH_SIZE, True, collate_fn=lambda samples: tuple(zip(*samples, strict=True)))
    return compare(loader, out, transform, root / "a.json", "--label", "instances")


def pairs(inputs: Inputs, out: Path) -> dict[str, float]:
    root, ending = scaled(inputs), v2.Compose(_ENDING)

    def read(path: Path) -> tuple:
        high, low = io.decode_image(path), io.decode_image(root / "low" / path.name)
        box = v2.RandomCrop.get_params(low, (_CROP // _SCALE,) * 2)
        high, low = v2.functional.crop(high, *(_SCALE * value for value in box)), v2.functional.crop(low, *box)
        return ending(tv_tensors.Image(high), tv_tensors.Image(low))

    stock = DataLoader(Files(root / "high", read), _BATCH_SIZE, True)
    transform = v2.Compose([v2.RandomCrop(_CROP), *_ENDING])
    return compare(stock, out, transform, root / "high", "--pair", f"low={root / 'low'}")


def buckets(inputs: Inputs, out: Path) -> dict[str, float]:
    root, transform = oblongs(inputs), v2.Compose([*_ENDING, v2.Normalize([0.5] * 3, [0.5] * 3)])

    def read(path: Path) -> tuple:
        image = io.decode_image(path)
        bucket = plan_geometry(tuple(image.shape[1:]), (512, 512), "bucket").canvas
        scale = max(np.divide(bucket, image.shape[1:]))
        resized = v2.functional.resize(image, [round(side * scale) for side in image.shape[1:]])
        return transform(v2.functional.center_crop(resized, bucket)), 0

    stock = Files(root, read)
    stock.shapes = np.array([image.shape[1:] for image, _ in map(read, stock.paths)])
    loader = DataLoader(stock, batch_sampler=readers.BucketSampler(stock, _BATCH_SIZE, True))
    return compare(loader, out, transform, root, "--size", 512, "--fit", "bucket")


def compare(stock: DataLoader, out: Path, transform: v2.Compose, source: Path, *options: object) -> dict[str, float]:
    loaders, cores = {}, os.sched_getaffinity(0)
    shutil.rmtree(out, ignore_errors=True)
    for codec in ("jpeg", "raw"):
        packer("build", source, out / codec, *options, "--codec", codec)
        dataset = readers.LMDBDataset(out / codec, transform=transform)
        loaders[f"Loader, {codec}"] = readers.Loader(dataset, _BATCH_SIZE, True, threads=1)
        order = {"batch_size": _BATCH_SIZE, "shuffle": True}
        if "bucket" in options:
            order = {"batch_sampler": readers.BucketSampler(dataset, **order)}
        loaders[f"DataLoader, {codec}"] = DataLoader(dataset, collate_fn=readers.collate, **order)
    loaders["stock"] = stock
    os.sched_setaffinity(0, [max(cores)])
    rates = {name: images_per_second(lambda each=each: (len(b[0]) for b in each)) for name, each in loaders.items()}
    os.sched_setaffinity(0, cores)
    shutil.rmtree(out)
    return rates | {f"times stock, {codec}": rates[f"Loader, {codec}"] / rates["stock"] for codec in ("jpeg", "raw")}


def outlined(inputs: Inputs) -> Path:
    """Photos of 640 x 480, each with seven polygons of 24 corners, which is about COCO's mean."""
    root, rng = inputs.work / "outlined", np.random.default_rng(0)
    if not (root / "a.json").exists():
        (root / "images").mkdir(parents=True, exist_ok=True)
        document = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "thing"}]}
        angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        for i, path in enumerate(inputs.originals("web")[:128]):
            ImageOps.fit(Image.open(path).convert("RGB"), (640, 480)).save(root / f"images/{i}.jpg", quality=90)
            document["images"].append({"id": i, "file_name": f"{i}.jpg", "height": 480, "width": 640})
            for radius in rng.uniform(10, 120, 7):
                centre = rng.uniform(radius, (640 - radius, 480 - radius))
                corners = (centre + circle * rng.uniform(0.7 * radius, radius, (24, 1))).round(2)
                entry = {"id": len(document["annotations"]), "image_id": i, "category_id": 1, "iscrowd": 0}
                entry["bbox"] = [*corners.min(0).tolist(), *np.ptp(corners, 0).tolist()]
                document["annotations"].append(entry | {"segmentation": [corners.ravel().tolist()]})
        (root / "a.json").write_text(json.dumps(document))
    return root


def scaled(inputs: Inputs) -> Path:
    """PNGs of 2040 x 1356, as DIV2K's are, and each at a quarter of that."""
    root = inputs.work / "scaled"
    if not root.exists():
        for name in ("high", "low"):
            (root / name).mkdir(parents=True)
        for i, image in enumerate(parts_of_photos(inputs, [(2040, 1356)] * 32)):
            image.save(root / f"high/{i}.png", icc_profile=None, compress_level=3)
            image.reduce(_SCALE).save(root / f"low/{i}.png", icc_profile=None)
    return root


def oblongs(inputs: Inputs) -> Path:
    """JPEGs of 2 MP in four aspect ratios."""
    root = inputs.work / "oblongs"
    if not root.exists():
        root.mkdir(parents=True)
        sizes = [(1632, 1224), (1224, 1632), (1414, 1414), (1886, 1060)] * 32
        for i, image in enumerate(parts_of_photos(inputs, sizes)):
            image.save(root / f"{i}.jpg", quality=90)
    return root


def parts_of_photos(inputs: Inputs, sizes: list[tuple[int, int]]) -> Any:
    rng, photos = random.Random(0), [Image.open(path).convert("RGB") for path in inputs.originals("large")]
    for width, height in sizes:
        photo = rng.choice(photos)
        x, y = rng.randint(0, photo.width - width), rng.randint(0, photo.height - height)
        yield photo.crop((x, y, x + width, y + height))
