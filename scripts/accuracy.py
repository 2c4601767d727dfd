"""What packing costs a pretrained model: python scripts/accuracy.py FOLDER

It classifies FOLDER's photos as they are, then through a pack at each of several settings, and prints how often the
answers agree, with the size and the time to read a sample. Both sides are resized to the setting's --size and
centre-cropped to 224. It needs `pip install timm`, which downloads the model.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import torch
from PIL import Image, ImageOps
from torch.utils.data import ConcatDataset
from torchvision.transforms import v2

from readers import LMDBDataset
from readers.format.pack import Pack

SETTINGS = [
    "--size 224",
    "--size 224 --quality 95",
    "--size 224 --chroma 420",
    "--size 224 --codec raw",
    "--size 224 --codec float16",
    "--size 256 --fit short",
    "--size 256 --codec raw --ignore-icc",
]
CROP = 224
# The model's own confidence tells which photos are like those it was trained on. On others, near ties flip at a touch.
SURE = 0.5

Read = Callable[[int], torch.Tensor]


def build(folder: Path, out: Path, setting: str, config: dict) -> Pack:
    statistics = [f"--{name}={','.join(map(str, config[name]))}" for name in ("mean", "std")]
    options = ["--label", "none", *statistics * ("--stats" not in setting), *shlex.split(setting)]
    result = subprocess.run(
        [sys.executable, "-m", "packer", "build", folder, out, *options], capture_output=True, text=True
    )
    if result.returncode:
        sys.exit(f"With {setting}: {result.stderr.splitlines()[-1]}")
    pack = Pack.open(out)
    if pack.header.source["kind"] != "folder" or not pack.header.recipe.size:
        sys.exit("Give a folder of image files, and a --size in every setting.")
    return pack


def samples_of(pack: Pack, **options: object) -> ConcatDataset:
    return ConcatDataset([LMDBDataset(pack.root, split.name, **options) for split in pack.header.splits])


def unpacked(paths: Sequence[Path], side: int, config: dict) -> Read:
    fit = v2.Resize(side), v2.CenterCrop(CROP), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)
    transform = v2.Compose([*fit, v2.Normalize(config["mean"], config["std"])])
    return lambda i: transform(ImageOps.exif_transpose(Image.open(paths[i])).convert("RGB"))


def classify(model: torch.nn.Module, read: Read, count: int) -> torch.Tensor:
    """Each photo's probabilities."""
    device = next(model.parameters()).device
    with torch.inference_mode():
        batches = (torch.stack([read(i) for i in batch.tolist()]) for batch in torch.arange(count).split(32))
        return torch.cat([model(batch.to(device).float()).softmax(1).cpu() for batch in batches])


def microseconds(read: Callable[[int], object], count: int) -> float:
    """On one core, as in a DataLoader's worker."""
    threads, started = torch.get_num_threads(), time.perf_counter()
    torch.set_num_threads(1)
    for i in range(count):
        read(i)
    torch.set_num_threads(threads)
    return (time.perf_counter() - started) / count * 1e6


def main(folder: Path, name: str, settings: Sequence[str], scratch: Path) -> None:
    import timm

    model = timm.create_model(name, pretrained=True).eval().to("cuda" if torch.cuda.is_available() else "cpu")
    config = model.pretrained_cfg
    truth_for = cache(lambda paths, side: classify(model, unpacked(paths, side, config), len(paths)))
    print("| Setting | Same answer | Where it is sure | Change in probability | kB | Read, us |\n" + "|---" * 6 + "|")
    for number, setting in enumerate(settings):
        pack = build(folder, scratch / str(number), setting, config)
        paths, side = tuple(folder / path for path in pack.ragged("paths").texts()), min(pack.header.recipe.size)
        if not number:
            size, cost = (
                pack.column("origins")["size_bytes"].mean(),
                microseconds(unpacked(paths, side, config), len(paths)),
            )
            print(f"| Unpacked, {len(paths):,} photos | | | | {size / 1e3:,.0f} | {cost:,.0f} |")
        cropped = samples_of(pack, transform=v2.CenterCrop(CROP), normalize=True)
        truth, found = truth_for(paths, side), classify(model, partial(_image, cropped), len(paths))
        same, sure = (found.argmax(1) == truth.argmax(1)).float(), truth.amax(1) >= SURE
        row = [
            f"`{setting}`",
            f"{same.mean():.1%}",
            f"{same[sure].mean():.1%} of {sure.sum():,}",
            f"{(found - truth).abs().sum(1).mean() / 2:.1%}",
            f"{pack.records['length'].mean() / 1e3:,.0f}",
            f"{microseconds(samples_of(pack).__getitem__, len(paths)):,.0f}",
        ]
        print("| " + " | ".join(row) + " |", flush=True)


def _image(dataset: ConcatDataset, i: int) -> torch.Tensor:
    return dataset[i][0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="photos, in any folders")
    parser.add_argument("--model", default="hf_hub:timm/resnet50.a1_in1k", help="any timm model that takes 224 px")
    parser.add_argument("--setting", action="append", help="build options to try, as --setting='--size 256'")
    arguments = parser.parse_args()
    if not arguments.folder.is_dir():
        parser.error(f"{arguments.folder} is not a folder")
    if not find_spec("timm"):
        parser.error("it needs timm: pip install timm")
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.folder, arguments.model, arguments.setting or SETTINGS, Path(scratch))
