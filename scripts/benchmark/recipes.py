"""Training recipes on one core: microseconds for each sample of normalized float32 batches.

"stock" is a `DataLoader` that runs the library's own transform objects on the same pack, and "ImageFolder" runs them on
the original photos. Each figure has a process of its own, which this module starts as: RECIPE LOADER PACK SCRATCH.
"""

import os
import shutil
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Subset
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import pil_loader
from torchvision.io import decode_image

import readers
from benchmark import annotated
from benchmark.inputs import Inputs, Results, figure_from, packer
from benchmark.recipe_peers import PEERS
from benchmark.recipe_transforms import RECIPES
from benchmark.tasks import images_per_second, pack_for

_BATCH_SIZE = 64
_SPATIAL = ("detection", "segmentation")
# recipe: the samples in an epoch, and the batch size
_SIZES = {"SimCLR": (256, 64), "DINO": (128, 32), "detection": (192, 16), "segmentation": (192, 16)}


def run(inputs: Inputs) -> Results:
    scratch = inputs.work / "scratch"
    for recipe in RECIPES:
        if not inputs.wants(recipe):
            continue
        pack, (source, _), figures = _pack(inputs, recipe), inputs.folder("web", 4096), {}
        names = ["Loader", "DataLoader", "stock", *(name for name, peer in PEERS.items() if recipe in peer)]
        for name in names if recipe in _SPATIAL else [*names, "ImageFolder"]:
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            figures[name] = figure_from("recipes", recipe, name, source if name == "ImageFolder" else pack, scratch)
        ratios = {f"{name} times stock": figures["stock"] / figures[name] for name in ("Loader", "DataLoader")}
        yield recipe, figures | ratios
    if inputs.wants(row := "a step that holds the GIL, on all cores"):
        yield row, _with_python_step(_pack(inputs, "ColorJitter"))


def _pack(inputs: Inputs, recipe: str) -> Path:
    if recipe not in _SPATIAL:
        return pack_for(inputs, "train", "default JPEG", 4096)
    root, out = annotated.originals(inputs), inputs.work / f"{recipe}.lmdb"
    if not out.exists():
        source = [root / "boxes.json"] if recipe == "detection" else [root / "images", "--masks", root / "masks"]
        packer("build", source[0], out, *source[1:], "--size", 512, "--fit", "short")
    return out


def _python_step(image: torch.Tensor) -> torch.Tensor:
    sum(number * number for number in range(40_000))
    return image


def _with_python_step(pack: Path) -> dict[str, float]:
    """In images a second. Both `Loader` and `DataLoader` start their workers for each epoch."""
    transform, workers = RECIPES["ColorJitter"](), len(os.sched_getaffinity(0))
    transform.transforms.insert(2, _python_step)
    fused, called = (readers.LMDBDataset(pack, transform=transform, fuse=fuse) for fuse in (True, False))
    loaders = {
        "Loader": readers.Loader(fused, _BATCH_SIZE, True),
        "Loader on threads": readers.Loader(fused, _BATCH_SIZE, True, threads=workers),
        "DataLoader": DataLoader(fused, _BATCH_SIZE, True, num_workers=workers),
        "stock": DataLoader(called, _BATCH_SIZE, True, num_workers=workers),
    }
    return {name: images_per_second(lambda each=each: (len(b[1]) for b in each), 1) for name, each in loaders.items()}


def _read(path: str) -> torch.Tensor:
    return decode_image(path, "RGB")


def _microseconds(recipe: str, name: str, pack: str, scratch: str) -> float:
    count, batch_size = _SIZES.get(recipe, (768, _BATCH_SIZE))
    if name in PEERS:
        epoch = PEERS[name][recipe](readers.LMDBDataset(pack), count, batch_size, Path(scratch))
        return 1e6 / images_per_second(epoch, 2)
    if name == "ImageFolder":
        dataset = Subset(
            ImageFolder(pack, RECIPES[recipe](), loader=pil_loader if "timm" in recipe else _read), range(count)
        )
    else:
        dataset = Subset(readers.LMDBDataset(pack, transform=RECIPES[recipe](), fuse=name != "stock"), range(count))
    if name == "Loader":
        loader = readers.Loader(dataset, batch_size, True, threads=1)
    else:
        loader = DataLoader(dataset, batch_size, True, collate_fn=readers.collate)
    return 1e6 / images_per_second(lambda: (len(targets) for _, targets in loader), 2)


if __name__ == "__main__":
    torch.set_num_threads(1)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    print(f"\nfigure {_microseconds(*sys.argv[1:])}", flush=True)
