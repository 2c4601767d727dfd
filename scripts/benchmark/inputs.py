"""Datasets of any size, made by repeating real photos through hard links."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image, ImageOps

Results = Iterator[tuple[str, dict[str, float]]]

_FILES_PER_CLASS = 1000


@dataclass(frozen=True)
class Inputs:
    photos: Path
    large: Path | None
    work: Path
    scale: float
    only: str

    def wants(self, row: str) -> bool:
        return bool(re.search(self.only, row))

    def folder(self, kind: str, count: int) -> tuple[Path, int]:
        """Class folders of `count` times `scale` images, and that number."""
        count = round(count * self.scale)
        root = self.work / f"{kind}-{count}"
        if not root.exists():
            draft, originals = root.with_suffix(".draft"), self.originals(kind)
            shutil.rmtree(draft, ignore_errors=True)
            for i in range(count):
                folder = draft / f"class{i // _FILES_PER_CLASS:04}"
                if i % _FILES_PER_CLASS == 0:
                    folder.mkdir(parents=True)
                os.link(original := originals[i % len(originals)], folder / f"{i:08}{original.suffix}")
            draft.rename(root)
        return root, count

    def pack(self, kind: str, count: int, *options: str) -> Path:
        source, _ = self.folder(kind, count)
        out = self.work / f"{source.name}{''.join(options)}.lmdb"
        if not (out / "header.json").exists():
            packer("build", source, out, *options)
        return out

    def originals(self, kind: str) -> list[Path]:
        home = self.work / "originals" / kind
        if not home.exists():
            home.mkdir(parents=True)
            given = self.large if kind in ("large", "12 MP") else self.photos
            for i, path in enumerate(sorted(p for p in given.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))):
                if kind in _VARIANTS:
                    change, suffix, options = _VARIANTS[kind]
                    change(Image.open(path).convert("RGB")).save(home / f"{i:06}.{suffix}", quality=90, **options)
                else:
                    shutil.copyfile(path, home / f"{i:06}.jpg")
        return sorted(home.iterdir())


_ON_ITS_SIDE = Image.Exif()
_ON_ITS_SIDE[ExifTags.Base.Orientation] = 6
# kind: how to change a photo, the suffix, and how to save it
_VARIANTS: dict[str, tuple[Callable[[Image.Image], Image.Image], str, dict]] = {
    "thumbnails": (lambda image: ImageOps.fit(image, (32, 32)), "jpg", {}),
    "oblongs": (lambda image: ImageOps.cover(image, (40, 40)), "jpg", {}),
    "32 px PNG": (lambda image: ImageOps.fit(image, (32, 32)), "png", {"icc_profile": None}),
    "PNG": (Image.Image.copy, "png", {"icc_profile": None}),
    "WebP": (Image.Image.copy, "webp", {}),
    "grey": (ImageOps.grayscale, "jpg", {}),
    "progressive": (Image.Image.copy, "jpg", {"progressive": True}),
    "rotated": (Image.Image.copy, "jpg", {"exif": _ON_ITS_SIDE}),
    "12 MP": (lambda image: image.resize((4032, 3024)), "jpg", {}),
}


def packer(*arguments: object) -> float:
    """Runs the whole command. Returns its seconds."""
    return seconds_of([sys.executable, "-m", "packer", *map(str, arguments)])


def peak_of(*arguments: object) -> tuple[float, float]:
    """The command's seconds, and the megabytes of its largest process.

    A fresh interpreter reports the peak, since a child of this one would start with torch's memory counted.
    """
    code = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
    code += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    started = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", code, sys.executable, "-m", "packer", *map(str, arguments)])
    return time.perf_counter() - started, int(peak) * 1024 / 1e6


def seconds_of(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started


def figure_from(module: str, *arguments: object, simd: bool = False) -> Any:
    """Runs a module of the benchmark in a process of its own, until it prints `figure` and a JSON value."""
    environment = dict(os.environ)
    if simd:
        environment["PYTHONPATH"] += os.pathsep + str(Path(".bench/pillow-simd").absolute())
    command = [sys.executable, "-m", f"benchmark.{module}", *map(str, arguments)]
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    ) as process:
        lines = []
        for line in process.stdout:
            lines.append(line)
            if line.startswith("figure "):
                os.killpg(process.pid, signal.SIGKILL)  # FFCV can hang at exit
                return json.loads(line.removeprefix("figure "))
    raise RuntimeError(f"{' '.join(command)} failed:\n{''.join(lines[-30:])}")
