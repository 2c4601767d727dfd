"""Each command and reader beside its floor: the bare library calls, or reading the bytes. Give it photos of its own."""

import json
import os
import shutil
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import simplejpeg
import torch
from torch.utils.data import DataLoader
from torchvision.io import decode_jpeg

from benchmark.inputs import Inputs, Results, figure_from, packer, seconds_of
from readers import LMDBDataset, Loader

# the kind of image, how many, size, fit, codec
BUILDS = [
    *((kind, 6000, 224, "crop", "jpeg") for kind in ("web", "grey", "rotated")),
    *((kind, 2000, 224, "crop", "jpeg") for kind in ("progressive", "PNG", "WebP")),
    *(("web", 6000, 224, fit, "jpeg") for fit in ("short", "pad", "stretch")),
    *(("web", 6000, 224, "crop", codec) for codec in ("raw", "float16")),
    ("12 MP", 300, 224, "crop", "jpeg"),
    ("12 MP", 150, 1024, "crop", "jpeg"),
    ("32 px PNG", 60_000, 32, "crop", "jpeg"),
    ("oblongs", 100_000, 32, "crop", "jpeg"),
    ("thumbnails", 500_000, 32, "crop", "jpeg"),
]
LABELS = {
    "class": lambda i: f"class {i % 100}",
    "multi-label": lambda i: [f"tag {i % 100}", f"tag {i % 7}"],
    "number": lambda i: i / 7,
    "vector": lambda i: [i / 7] * 8,
    "text": lambda i: f"A photo of thing number {i}",
}
_BATCH_SIZE = 256


def run(inputs: Inputs) -> Results:
    out = inputs.work / "out"
    for kind, count, size, fit, codec in BUILDS:
        if inputs.wants(row := f"build {kind} to {size}, {fit}, {codec}"):
            source, count = inputs.folder(kind, count)
            ours = _build(source, out, "--size", size, "--fit", fit, "--codec", codec)
            yield row, _beside(ours / count * 1e6, _bare(source, out, size, fit, codec) / count * 1e6, "us")
    yield from _labels(inputs, out)
    yield from _reading(inputs)
    for kind, count in (("web", 50), ("thumbnails", 500_000)):
        if inputs.wants(f"commands on {count:,}"):
            yield from _commands(inputs, inputs.folder(kind, count)[0], out, f"on {count:,}")


def _build(source: Path, out: Path, *options: object) -> float:
    shutil.rmtree(out, ignore_errors=True)
    os.sync()
    return packer("build", source, out, *options)


def _bare(source: Path, out: Path, *options: object) -> float:
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    os.sync()
    return figure_from("bare", source, *options, out)


def _beside(ours: float, floor: float, unit: str) -> dict[str, float]:
    return {f"ours, {unit}": ours, f"floor, {unit}": floor, "times": ours / floor}


def _best(work: Callable[[], object], count: int) -> float:
    """Microseconds for each of `count`."""
    times = []
    for _ in range(4):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times) / count * 1e6


def _labels(inputs: Inputs, out: Path) -> Results:
    """On thumbnails, where labels weigh most. The floor is the same manifest with no labels."""
    floors: dict[str, float] = {}
    for kind, value in {"none": None, **LABELS}.items():
        if not inputs.wants("labels"):
            return
        (source, count), manifest = inputs.folder("thumbnails", 100_000), inputs.work / "list.jsonl"
        rows = (
            {"path": str(path.relative_to(source)), "y": value and value(i)}
            for i, path in enumerate(source.glob("*/*"))
        )
        manifest.write_text("\n".join(map(json.dumps, rows)))
        figures = {
            "build": _build(manifest, out, "--root", source, "--label", f"y:{kind}" if value else kind) / count * 1e6
        }
        figures |= _read_figures(LMDBDataset(out), 20_000)
        floors = floors or figures
        yield f"labels, {kind} (times none)", {name: figures[name] / floors[name] for name in figures}


def _read_figures(dataset: LMDBDataset, count: int) -> dict[str, float]:
    torch.set_num_threads(1)
    order = np.random.default_rng(0).permutation(len(dataset))[:count].tolist()
    loaders = {
        "Loader": Loader(dataset, _BATCH_SIZE, sampler=order, threads=1),
        "DataLoader": DataLoader(dataset, _BATCH_SIZE, sampler=order),
    }
    figures = {"getitem": _best(lambda: all(dataset[i] for i in order), len(order))}
    return figures | {name: _best(lambda loader=loader: all(loader), len(order)) for name, loader in loaders.items()}


def _reading(inputs: Inputs) -> Results:
    """One core. The floor decodes a JPEG that is in memory, or reads a record's bytes into a new array.

    `getitem` is set beside the decoder that it uses, and `DataLoader` beside that and stacking a batch.
    """
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", DeprecationWarning)
    for kind, size, options in [
        *(("web", 224, f"--codec {codec}") for codec in ("jpeg", "raw", "float16")),
        *(("web", 224, f"--mode {mode}") for mode in ("gray", "gray16")),
        ("web", 224, "--fit pad"),
        *(("thumbnails", 32, f"--codec {codec}") for codec in ("jpeg", "raw")),
    ]:
        if inputs.wants(row := f"read {size} px, {options}"):
            dataset = LMDBDataset(
                inputs.pack(kind, 2048 if size > 32 else 10_000, "--size", str(size), *options.split())
            )
            floor = own = _best(_bare_reader(dataset), len(dataset))
            if dataset.pack.header.recipe.codec == "jpeg":
                records = [torch.from_numpy(dataset.pack.read(i)[0]) for i in range(len(dataset))]
                own = _best(
                    lambda records=records: all(decode_jpeg(record).numel() for record in records), len(records)
                )
            images = [dataset[i][0].contiguous() for i in range(_BATCH_SIZE)]
            floors = {
                "getitem": own,
                "Loader": floor,
                "DataLoader": own + _best(partial(torch.stack, images), len(images)),
            }
            ours = _read_figures(dataset, len(dataset))
            yield (
                row,
                {f"{name}, us": us for name, us in ours.items()} | {name: ours[name] / floors[name] for name in ours},
            )


def _bare_reader(dataset: LMDBDataset) -> Callable[[], object]:
    pack, order = dataset.pack, np.random.default_rng(0).permutation(len(dataset))
    if pack.header.recipe.codec == "jpeg":
        records, colours = list(map(dataset.encoded, order)), "RGB" if len(dataset.mean) == 3 else "GRAY"
        return lambda: all(simplejpeg.decode_jpeg(record, colours).size for record in records)
    files = [os.open(pack.root / shard.name, os.O_RDONLY) for shard in pack.header.shards]
    places = [(files[shard], offset, length) for shard, _, offset, length, *_ in pack.records[order].tolist()]
    return lambda: all(os.preadv(file, [np.empty(length, np.uint8)], offset) for file, offset, length in places)


def _commands(inputs: Inputs, source: Path, out: Path, name: str) -> Results:
    """Whole commands, in seconds. Each floor includes starting Python with numpy and Pillow."""
    size, copy = 224 if "web" in source.name else 32, inputs.work / "scratch"
    start = min(seconds_of([sys.executable, "-c", "import numpy, PIL.Image"]) for _ in range(3))
    decoding = _bare(source, out, size, "crop", "jpeg")
    yield f"build {name}", _beside(_build(source, out, "--size", size), start + decoding, "s")
    reading = seconds_of(["sh", "-c", 'cat "$0"/* >/dev/null', str(out)])
    listing = seconds_of(["find", str(source), "-printf", "%s %T@\n"])
    shutil.rmtree(copy, ignore_errors=True)
    copying = seconds_of(["cp", "-r", str(source), str(copy)])
    shutil.rmtree(copy)
    for command, floor in {
        ("info",): 0,
        ("verify",): reading,
        ("verify", "--deep"): decoding,
        ("update",): listing + reading,
        ("audit",): decoding,
        ("report", "-o", inputs.work / "report.html"): decoding,
        ("export", copy): copying,
    }.items():
        if command[0] in ("audit", "report") and size == 32:  # which skip repeats; the suite `looking` has none
            continue
        title = " ".join(word for word in command if isinstance(word, str) and word != "-o")
        yield f"{title} {name}", _beside(packer(command[0], out, *command[1:]), start + floor, "s")
    shutil.rmtree(copy)
