"""An export from start to end."""

import io
import os
import posixpath
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import joblib
from PIL import Image

from packer.console import Progress
from packer.errors import BuildError
from packer.export.layouts import choose_layout
from packer.preparation.jpeg import strip_metadata
from packer.stored import read_pixels
from readers.format.index import Array
from readers.format.pack import Pack
from readers.format.recipe import Recipe

_TASK_SAMPLES = 128
_MASKS, _MASK_CLASSES = "masks", "mask-classes.txt"


@dataclass(frozen=True, kw_only=True)
class Exported:
    directory: str
    samples: int
    layout: str
    command: str  # that packs it again


def export(pack: Pack, directory: Path, progress: Progress) -> Exported:
    directory = directory.resolve()
    if directory.is_relative_to(pack.root.resolve()):
        raise BuildError(f"{directory} is inside the pack. Choose another directory.")
    if directory.exists() and not (directory.is_dir() and not os.listdir(directory)):
        raise BuildError(f"{directory} is not an empty directory, and nothing is overwritten. Choose a new one.")
    recipe, has_masks = pack.header.recipe, pack.header.has_masks
    # Padding is no part of a picture, and cutting it from a JPEG without loss takes a PNG.
    layout = choose_layout(pack, (recipe.fit != "pad" and pack.codec.file_suffix) or ".png")
    texts = layout.texts | (
        {_MASK_CLASSES: [f"{name}\n" for name in pack.header.fields[-1].classes]} if has_masks else {}
    )
    folders = layout.folders | set(map(posixpath.dirname, [*layout.images, *texts]))
    folders |= {f"{_MASKS}/{posixpath.dirname(path)}" for path in layout.images if has_masks}
    try:
        for folder in folders:
            (directory / folder).mkdir(parents=True, exist_ok=True)
        _write_samples(pack, directory, layout.images, progress)
        for path, lines in texts.items():
            with (directory / path).open("x", encoding="utf-8") as file:
                file.writelines(lines)
    except BaseException:  # half an export would build as if it were whole
        for name in {path.partition("/")[0] for path in (*layout.images, *texts, *folders)} - {""}:
            shutil.rmtree(directory / name) if (directory / name).is_dir() else (directory / name).unlink(True)
        raise
    name = layout.name + f", with {_MASKS}/" * has_masks
    return Exported(
        directory=str(directory), samples=pack.header.samples, layout=name, command=_command(pack, directory, name)
    )


def _write_samples(pack: Pack, directory: Path, paths: list[str], progress: Progress) -> None:
    has_masks, copies = pack.header.has_masks, paths[0].endswith(".jpg")

    def write(path: str, data: bytes | memoryview) -> None:
        with open(os.path.join(directory, path), "xb") as file:
            file.write(data)

    def write_run(samples: range) -> None:
        for sample in samples:
            if copies:
                write(paths[sample], strip_metadata(pack.read(sample)[0].tobytes()))
            else:
                write(paths[sample], _png(read_pixels(pack, sample)[pack.geometry(sample).window]))
            if has_masks:
                ids = pack.mask(sample)[pack.geometry(sample).window]
                write(
                    f"{_MASKS}/{paths[sample][:-4]}.png", _png(ids.astype("u1" if ids.max() < 256 else "u2")[..., None])
                )

    # Compressing releases the GIL. Copying JPEGs is quicker without threads.
    threads = 1 if copies and not has_masks else joblib.cpu_count()
    runs = [range(len(paths))[start : start + _TASK_SAMPLES] for start in range(0, len(paths), _TASK_SAMPLES)]
    progress(0, len(paths))
    with ThreadPoolExecutor(threads) as pool:
        for run, _ in zip(runs, pool.map(write_run, runs), strict=True):
            progress(run.stop, len(paths))


def _png(pixels: Array) -> memoryview:
    stream = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(stream, "PNG", compress_level=1)
    return stream.getbuffer()


def _command(pack: Pack, directory: Path, layout: str) -> str:
    recipe, fields = pack.header.recipe, pack.header.fields
    words = ["packer", "build", str(directory), "new.lmdb"]
    if recipe.fit == "pad" and recipe.size:
        words += ["--size", "{}x{}".format(*recipe.size), "--fit", "pad"]
    for name in ("codec", "mode"):
        if getattr(recipe, name) != getattr(Recipe(), name):
            words += [f"--{name}", getattr(recipe, name)]
    if pack.header.has_masks:
        words += ["--masks", str(directory / _MASKS), "--ignore-index", str(recipe.ignore_index)]
        words += [f"--label={f.name}" + f":{f.kind}" * (f.kind != "boxes") for f in fields[:-1]]
        words += ["--classes", str(directory / _MASK_CLASSES)] * (not any(field.classes for field in fields[:-1]))
    elif layout in ("class folders", "plain folders"):  # whose names may look like those of splits or masks
        words += ["--label", "label" if fields else "none"]
    return shlex.join(words)
