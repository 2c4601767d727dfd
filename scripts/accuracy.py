"""What packing costs a pretrained model: python scripts/accuracy.py FOLDER

It classifies FOLDER's photos as they are, then through a pack at each of several settings, and prints how often the
answers agree, with the size and the time to read a sample. It needs `pip install timm`, which downloads the model.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import timm
import torch
from PIL import Image, ImageOps
from torchvision.transforms import v2

from readers import LMDBDataset
from readers.format.pack import Pack

SETTINGS = [
    "--size 224",
    "--size 224 --quality 95",
    "--size 224 --chroma 420",
    "--size 224 --quality 75 --chroma 420",
    "--size 224 --codec raw",
    "--size 224 --codec raw --ignore-icc",
    "--size 224 --codec float16",
    "--size 256 --fit short",
]
# The model's own confidence tells which photos are like those it was trained on. On others, near ties flip at a touch.
SURE = 0.5


def classify(model: torch.nn.Module, read: Callable[[int], torch.Tensor], count: int) -> torch.Tensor:
    """Each photo's probabilities. `read` gives one normalized image."""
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
    model = timm.create_model(name, pretrained=True).eval().to("cuda" if torch.cuda.is_available() else "cpu")
    mean, std = (model.pretrained_cfg[key] for key in ("mean", "std"))
    fit = v2.Compose([v2.Resize(224), v2.CenterCrop(224)])
    finish = v2.Compose([fit, v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(mean, std)])
    truth = None
    for number, setting in enumerate(settings):
        out = scratch / str(number)
        statistics = "--mean", ",".join(map(str, mean)), "--std", ",".join(map(str, std))
        build = [sys.executable, "-m", "packer", "build", folder, out, "--label", "none", *statistics, *setting.split()]
        if (result := subprocess.run(build, capture_output=True, text=True)).returncode:
            sys.exit(result.stderr)
        pack = Pack(out)
        splits, count = [split.name for split in pack.header.splits], pack.header.samples
        stored = torch.utils.data.ConcatDataset([LMDBDataset(out, split) for split in splits])
        fitted = torch.utils.data.ConcatDataset([LMDBDataset(out, split, fit, normalize=True) for split in splits])
        if truth is None:
            paths = [folder / pack.path(i) for i in range(count)]

            def original(i: int, paths: list[Path] = paths) -> torch.Tensor:
                return finish(ImageOps.exif_transpose(Image.open(paths[i])).convert("RGB"))

            truth = classify(model, original, count)
            sure = truth.amax(1) >= SURE
            print(f"{count:,} photos; {name} is sure of {sure.sum():,}.\n")
            print(
                "| Setting | Same answer | Where it is sure | Mean change in probability | kB | Read, us |\n"
                + "|---" * 6
                + "|"
            )
            size = sum(path.stat().st_size for path in paths) / count / 1e3
            print(f"| Unpacked | | | | {size:,.0f} | {microseconds(original, count):,.0f} |")
        found = classify(model, lambda i, fitted=fitted: fitted[i][0], count)
        same, change = (found.argmax(1) == truth.argmax(1)).float(), (found - truth).abs().sum(1).mean() / 2
        size, cost = pack.records["length"].mean() / 1e3, microseconds(stored.__getitem__, count)
        row = (
            f"`{setting}`",
            f"{same.mean():.1%}",
            f"{same[sure].mean():.1%}",
            f"{change:.1%}",
            f"{size:,.0f}",
            f"{cost:,.0f}",
        )
        print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="photos, in any folders")
    parser.add_argument("--model", default="hf_hub:timm/resnet50.a1_in1k", help="any timm model that takes 224 px")
    parser.add_argument("--setting", action="append", help="build options to try, as --setting='--size 160'")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.folder, arguments.model, arguments.setting or SETTINGS, Path(scratch))
