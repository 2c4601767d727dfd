"""The commands that look inside a pack, on many distinct samples; what `audit` finds; and what `watch` costs."""

import io
import json
import random
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

from PIL import Image, ImageOps

import readers
from benchmark.inputs import Inputs, Results, packer, peak_of

_CLASSES = 1000
_COPIES = {
    "saved again at quality 50": lambda image: image,
    "halved": lambda image: image.reduce(2),
    "shrunk to 100 px": lambda image: ImageOps.cover(image, (100, 100)),
}


def run(inputs: Inputs) -> Results:
    out = inputs.work / "out"
    photos = [Image.open(path).convert("RGB") for path in inputs.originals("web")]
    for count in (100_000, 1_000_000):
        if inputs.wants(row := f"{count:,} distinct thumbnails"):
            pack = _distinct(inputs, photos, count)
            figures = {"info, s": packer("info", pack)}
            figures["audit, s"], figures["audit, peak MB"] = peak_of("audit", pack)
            figures["report, s"] = packer("report", pack, "-o", page := inputs.work / "report.html")
            shutil.rmtree(out, ignore_errors=True)
            yield row, {**figures, "report, MB": page.stat().st_size / 1e6, "export, s": packer("export", pack, out)}
    for name, copy in _COPIES.items():
        if inputs.wants(row := f"audit finds photos {name}"):
            yield row, _found(inputs, out, [(photo, copy(photo)) for photo in photos])
    for kind, count, size in (("web", 12_000, 224), ("large", 640, 224), ("thumbnails", 100_000, 32)):
        if inputs.wants(row := f"dry run against the build, {kind}") and (inputs.large or kind != "large"):
            shutil.rmtree(out, ignore_errors=True)
            build = "build", inputs.folder(kind, count)[0], out, "--size", size
            expected, real = _json(*build, "--dry-run")["choices"][0], _json(*build)
            ratios = {
                "time": expected["seconds"] / real["seconds"],
                "size": expected["size_bytes"] / real["pack_bytes"],
            }
            yield row, ratios
    if inputs.wants("watch"):
        started = time.perf_counter()
        count = sum(1 for _ in readers.watch(range(10**6), report=None))
        yield "watch", {"us for each batch": (time.perf_counter() - started) / count * 1e6}


def _distinct(inputs: Inputs, photos: list[Image.Image], count: int) -> Path:
    """Random crops. So many from so few photos include true near duplicates, which the audit has to group."""
    pack, source, rng = inputs.work / f"distinct-{count}.lmdb", inputs.work / "distinct.zip", random.Random(0)
    if not pack.exists():
        with zipfile.ZipFile(source, "w") as archive:
            for i in range(count):
                photo, side = rng.choice(photos), rng.randint(32, 96)
                x, y = rng.randrange(photo.width - side), rng.randrange(photo.height - side)
                crop = photo.resize((32, 32), Image.Resampling.BILINEAR, (x, y, x + side, y + side))
                crop.transpose(rng.randrange(7)).save(stream := io.BytesIO(), "JPEG", quality=90)
                archive.writestr(f"class{i % _CLASSES:04}/{i}.jpg", stream.getvalue())
        packer("build", source, pack)
        source.unlink()
    return pack


def _found(inputs: Inputs, out: Path, pairs: list[tuple[Image.Image, Image.Image]]) -> dict[str, float]:
    source = inputs.work / "scratch"
    for folder in (source, out):
        shutil.rmtree(folder, ignore_errors=True)
    source.mkdir()
    for i, (photo, copy) in enumerate(pairs):
        photo.save(source / f"{i}.png", compress_level=1)
        copy.save(source / f"{i}.jpg", quality=50)
    packer("build", source, out, "--size", 224)
    groups = [[Path(s["path"]).stem for s in group["samples"]] for group in _json("audit", out)["duplicates"]]
    found = sum(len(stems) - len(set(stems)) for stems in groups)
    return {"%": 100 * found / len(pairs), "groups of different files": sum(len(set(stems)) > 1 for stems in groups)}


def _json(*arguments: object) -> dict:
    command = [sys.executable, "-m", "packer", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
