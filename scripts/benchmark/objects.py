"""`packer.build` on Python objects, in images a second. No side's time includes its imports or making the object."""

import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from PIL import Image

from benchmark.inputs import Inputs, Results, figure_from

# kind of image: how many, the output size, and the objects to try
ROWS = {
    "web": (6_000, 224, ("ImageFolder", "Hugging Face", "own dataset")),
    "thumbnails": (200_000, 32, ("ImageFolder", "Hugging Face", "arrays", "own dataset of arrays")),
}


def run(inputs: Inputs) -> Results:
    for kind, (count, size, names) in ROWS.items():
        folder, count = inputs.folder(kind, count)

        def rate(tool: str, name: str, folder: Path = folder, count: int = count, size: int = size) -> float:
            shutil.rmtree(inputs.work / "out", ignore_errors=True)
            os.sync()
            return count / figure_from("objects", tool, name, folder, inputs.work / "out", size)

        for name in names:
            if inputs.wants(row := f"{kind}, {name}"):
                figures = {"folder": rate("packer", "folder"), "packer": rate("packer", name)}
                figures["% slower than a folder"] = 100 * (figures["folder"] / figures["packer"] - 1)
                if kind == "thumbnails" and name != "arrays":
                    figures["FFCV"] = rate("ffcv", name)
                    figures["times FFCV"] = figures["packer"] / figures["FFCV"]
                yield row, figures


class Pairs:
    def __init__(self, images: Any, labels: Any) -> None:
        self.images, self.labels = images, labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.images[index], self.labels[index]


class Files(Pairs):
    def __getitem__(self, index: int) -> tuple[Any, int]:
        return Image.open(self.images[index]).convert("RGB"), self.labels[index]


def _listing(folder: Path) -> tuple[list[str], list[int]]:
    files = sorted(folder.glob("*/*"))
    return list(map(str, files)), [int(file.parent.name.removeprefix("class")) for file in files]


def _image_folder(folder: Path) -> Any:
    from torchvision.datasets import ImageFolder

    return ImageFolder(folder)


def _hugging_face(folder: Path) -> Any:
    import datasets

    files, labels = _listing(folder)
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(max(labels) + 1))
    return datasets.Dataset.from_dict({"image": [Path(file).read_bytes() for file in files], "label": labels}, features)


def _arrays(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    files, labels = _listing(folder)
    distinct = np.array([Image.open(file).convert("RGB") for file in files[:1000]])
    return distinct[np.arange(len(files)) % len(distinct)], np.array(labels)


OBJECTS: dict[str, Callable[[Path], Any]] = {
    "folder": lambda folder: folder,
    "ImageFolder": _image_folder,
    "Hugging Face": _hugging_face,
    "arrays": _arrays,
    "own dataset": lambda folder: Files(*_listing(folder)),
    "own dataset of arrays": lambda folder: Pairs(*_arrays(folder)),
}


def _packer(size: int) -> Callable[[Any, Path], Any]:
    from packer import build

    return lambda source, out: build(source, out, size=size, progress=False)


def _ffcv(size: int) -> Callable[[Any, Path], Any]:
    from ffcv.fields import IntField, RGBImageField
    from ffcv.writer import DatasetWriter

    class Rows(Pairs):
        def __getitem__(self, index: int) -> tuple[Any, int]:
            return tuple(self.images[index].values())

    def build(source: Any, out: Path) -> None:
        out.mkdir()
        fields = {"image": RGBImageField("jpg", size, jpeg_quality=90), "label": IntField()}
        dataset = Rows(source, source) if hasattr(source, "features") else source
        DatasetWriter(str(out / "data.beton"), fields, num_workers=joblib.cpu_count()).from_indexed_dataset(dataset)

    return build


if __name__ == "__main__":
    tool, name, folder, out, size = sys.argv[1:]
    build, source = {"packer": _packer, "ffcv": _ffcv}[tool](int(size)), OBJECTS[name](Path(folder))
    started = time.perf_counter()
    build(source, Path(out))
    print("\nfigure", time.perf_counter() - started, flush=True)
