"""An export from start to end."""

import os
import posixpath
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import joblib

from packer.console import Progress
from packer.errors import BuildError
from packer.export.layouts import choose_layout
from packer.kinds import BUILDERS
from packer.kinds.drawing import png_of
from packer.preparation.jpeg import strip_metadata
from packer.stored import read_pixels
from readers.format.pack import Pack
from readers.format.recipe import Recipe

_TASK_SAMPLES = 128
_REMOTE_THREADS, _REMOTE_TASK_BYTES = 8, 2 << 20


@dataclass(frozen=True, kw_only=True)
class Exported:
    directory: str
    samples: int
    layout: str
    command: str  # that packs it again


def export(pack: Pack, directory: Path, progress: Progress) -> Exported:
    directory = directory.resolve()
    if pack.contains(directory):
        raise BuildError(f"{directory} is inside the pack. Choose another directory.")
    if directory.exists() and not (directory.is_dir() and not os.listdir(directory)):
        raise BuildError(f"{directory} is not an empty directory, and nothing is overwritten. Choose a new one.")
    pack.store.preload_columns(pack.header.index)
    recipe, builders = pack.header.recipe, [BUILDERS[field.kind] for field in pack.header.fields]
    # Padding is no part of a picture, and cutting it from a JPEG without loss takes a PNG.
    layout = choose_layout(pack, (recipe.fit != "pad" and pack.codec.file_suffix) or ".png")
    texts = dict(layout.texts)
    for number, builder in enumerate(builders):
        texts |= builder.export_texts(pack, number)
    folders = layout.folders | set(map(posixpath.dirname, [*layout.images, *texts]))
    firsts = (builder.export_file(pack, number, 0, "") for number, builder in enumerate(builders))
    field_folders = [first[0].partition("/")[0] for first in firsts if first]
    folders |= {f"{folder}/{inner}" for folder in field_folders for inner in set(map(posixpath.dirname, layout.images))}
    try:
        for folder in folders:
            (directory / folder).mkdir(parents=True, exist_ok=True)
        _write_samples(pack, directory, layout.images, progress)
        for path, lines in texts.items():
            with (directory / path).open("x", encoding="utf-8") as file:
                file.writelines(lines)
    except BaseException:  # half an export would build as if it were whole
        for name in {path.partition("/")[0] for path in (*layout.images, *texts, *folders, *field_folders)} - {""}:
            shutil.rmtree(directory / name) if (directory / name).is_dir() else (directory / name).unlink(True)
        raise
    name = layout.name + "".join(f", with {folder}/" for folder in field_folders)
    return Exported(
        directory=str(directory),
        samples=pack.header.samples,
        layout=name,
        command=_command(pack, directory, layout.name),
    )


def _write_samples(pack: Pack, directory: Path, paths: list[str], progress: Progress) -> None:
    builders, copies = [BUILDERS[field.kind] for field in pack.header.fields], paths[0].endswith(".jpg")

    def write(path: str, data: bytes) -> None:
        with open(os.path.join(directory, path), "xb") as file:
            file.write(data)

    def write_sample(sample: int) -> None:
        if copies:
            write(paths[sample], strip_metadata(pack.read(sample)[0].tobytes()))
        else:
            write(paths[sample], png_of(read_pixels(pack, sample)[pack.geometry(sample).window]))
        for number, builder in enumerate(builders):
            if file := builder.export_file(pack, number, sample, paths[sample][:-4]):
                write(*file)

    def write_run(samples: range) -> None:
        with pack.preloaded(samples):
            for sample in samples:
                write_sample(sample)

    # Compressing releases the GIL. Copying JPEGs is quicker without threads.
    threads = 1 if copies and len(pack.header.record_columns) == 1 else joblib.cpu_count()
    step = _TASK_SAMPLES
    if pack.store.is_remote:  # where each run waits for the server once
        threads, step = (
            max(threads, _REMOTE_THREADS),
            max(step, int(_REMOTE_TASK_BYTES / pack.records["length"].mean())),
        )
    runs = [range(len(paths))[start : start + step] for start in range(0, len(paths), step)]
    progress(0, len(paths))
    with ThreadPoolExecutor(threads) as pool:
        for run, _ in zip(runs, pool.map(write_run, runs), strict=True):
            progress(run.stop, len(paths))


def _command(pack: Pack, directory: Path, layout: str) -> str:
    recipe, fields = pack.header.recipe, pack.header.fields
    words = ["packer", "build", str(directory), "new.lmdb"]
    if recipe.fit in ("pad", "bucket") and recipe.size:
        words += ["--size", "{}x{}".format(*recipe.size), "--fit", recipe.fit]
    for name in ("codec", "mode"):
        if getattr(recipe, name) != getattr(Recipe(), name):
            words += [f"--{name}", getattr(recipe, name)]
    if len(pack.header.record_columns) > 1 or (pack.header.is_spatial and len(fields) > 1):
        for number, field in enumerate(fields):
            words += BUILDERS[field.kind].export_options(pack, number, directory)
    elif layout in ("class folders", "plain folders"):  # whose names may look like those of splits or masks
        words += ["--label", "label" if fields else "none"]
    return shlex.join(words)
