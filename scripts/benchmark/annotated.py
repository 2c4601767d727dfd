"""512 px samples with masks or boxes from 2 MP originals, on one core, in images a second."""

import itertools
import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import io, tv_tensors
from torchvision.transforms import v2

import readers
from benchmark.inputs import Inputs, Results, packer
from benchmark.tasks import images_per_second

_WIDTH, _HEIGHT, _IMAGES, _BATCH_SIZE = 1632, 1224, 192, 16
# task: the --fit that suits it, and the steps ahead of a flip
TASKS = {
    "letterboxed": ("pad", [v2.Resize(None, max_size=512), v2.CenterCrop(512)]),
    "random crop": ("short", [v2.Resize(512), v2.RandomCrop(512)]),
    "random resized crop": ("short", [v2.RandomResizedCrop(512, (0.5, 1))]),
}


class Stock(Dataset):
    """As torchvision's tutorials write it, with torchvision's own decoders."""

    def __init__(self, root: Path, kind: str, transform: v2.Compose) -> None:
        self.root, self.kind, self.transform = root, kind, transform
        self.boxes = [[] for _ in range(_IMAGES)]
        for entry in json.loads((root / "boxes.json").read_text())["annotations"]:
            x, y, width, height = entry["bbox"]
            self.boxes[entry["image_id"]].append([x, y, x + width, y + height])

    def __len__(self) -> int:
        return _IMAGES

    def __getitem__(self, i: int) -> tuple:
        image = tv_tensors.Image(io.decode_image(self.root / f"images/{i}.jpg"))
        if self.kind == "masks":
            image, mask = self.transform(image, tv_tensors.Mask(io.decode_image(self.root / f"masks/{i}.png")[0]))
            return image, mask.long()
        boxes = tv_tensors.BoundingBoxes(self.boxes[i], format="XYXY", canvas_size=image.shape[1:], dtype=torch.float32)
        return self.transform(image, {"boxes": boxes, "labels": torch.ones(len(boxes), dtype=torch.int64)})


def run(inputs: Inputs) -> Results:
    root, out, cores = originals(inputs), inputs.work / "out", os.sched_getaffinity(0)
    sources = {"masks": (root / "images", "--masks", root / "masks"), "boxes": (root / "boxes.json",)}
    torch.set_num_threads(1)
    shutil.rmtree(out, ignore_errors=True)
    for kind, task in itertools.product(sources, TASKS):
        if not inputs.wants(row := f"{kind}, {task}"):
            continue
        (fit, steps), (source, *options), loaders = TASKS[task], sources[kind], {}
        transform = v2.Compose([*steps, v2.RandomHorizontalFlip()])
        for codec in ("jpeg", "raw"):
            packer("build", source, out / codec, *options, "--size", 512, "--fit", fit, "--codec", codec)
            dataset = readers.LMDBDataset(out / codec, transform=transform)
            loaders[f"Loader, {codec}"] = readers.Loader(dataset, _BATCH_SIZE, True, threads=1)
            loaders[f"DataLoader, {codec}"] = DataLoader(dataset, _BATCH_SIZE, True, collate_fn=readers.collate)
        loaders["stock"] = DataLoader(Stock(root, kind, transform), _BATCH_SIZE, True, collate_fn=readers.collate)
        os.sched_setaffinity(0, [max(cores)])
        rates = {name: images_per_second(lambda each=each: (len(b[0]) for b in each)) for name, each in loaders.items()}
        os.sched_setaffinity(0, cores)
        shutil.rmtree(out)
        yield row, rates | {f"times stock, {c}": rates[f"Loader, {c}"] / rates["stock"] for c in ("jpeg", "raw")}


def originals(inputs: Inputs) -> Path:
    """Parts of the large photos at half scale. A mask is its picture's blurred brightness, in eight steps."""
    root, rng = inputs.work / "annotated", random.Random(0)
    if not (root / "boxes.json").exists():
        for name in ("images", "masks"):
            (root / name).mkdir(parents=True, exist_ok=True)
        photos = [Image.open(path).reduce(2) for path in inputs.originals("large")]
        document = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "thing"}]}
        for i in range(_IMAGES):
            photo = rng.choice(photos)
            x, y = rng.randint(0, photo.width - _WIDTH), rng.randint(0, photo.height - _HEIGHT)
            (image := photo.crop((x, y, x + _WIDTH, y + _HEIGHT))).save(root / f"images/{i}.jpg", quality=90)
            blurred = image.convert("L").reduce(64).resize(image.size, Image.Resampling.BICUBIC)
            Image.fromarray(np.asarray(blurred) // 32).save(root / f"masks/{i}.png")
            document["images"].append({"id": i, "file_name": f"{i}.jpg", "height": _HEIGHT, "width": _WIDTH})
            boxes = ([rng.randrange(limit) + 9 for limit in (1200, 900, 400, 300)] for _ in range(8))
            document["annotations"] += [{"image_id": i, "category_id": 1, "bbox": box} for box in boxes]
        (root / "boxes.json").write_text(json.dumps(document))
    return root
