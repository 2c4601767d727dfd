"""An export from start to end."""

import io
import os
import posixpath
import shlex
from dataclasses import dataclass
from pathlib import Path

import joblib
from PIL import Image

from packer.console import Progress
from packer.errors import BuildError
from packer.export.layouts import choose_layout
from packer.stored import read_pixels
from readers.format.index import Array
from readers.format.pack import Pack

_TASK_SAMPLES = 128


@dataclass(frozen=True, kw_only=True)
class Exported:
    directory: str
    samples: int
    layout: str
    command: str  # that packs it again


def export(pack: Pack, directory: Path, progress: Progress) -> Exported:
    if directory.resolve().is_relative_to(pack.root.resolve()):
        raise BuildError(f"{directory} is inside the pack. Choose another directory.")
    if os.path.lexists(directory) and not (directory.is_dir() and not os.listdir(directory)):
        raise BuildError(f"{directory} is not an empty directory, and nothing is overwritten. Choose a new one.")
    recipe, count = pack.header.recipe, pack.header.samples
    layout = choose_layout(pack, ".jpg" if recipe.codec == "jpeg" else ".png")
    for folder in layout.folders | set(map(posixpath.dirname, layout.images)):
        (directory / folder).mkdir(parents=True, exist_ok=True)

    def write(samples: range) -> int:
        for sample in samples:
            data = pack.read(sample)[0].data if recipe.codec == "jpeg" else _png(read_pixels(pack, sample))
            with open(os.path.join(directory, layout.images[sample]), "xb") as file:
                file.write(data)
        return samples.stop

    progress(0, count)
    runs = (range(count)[start : start + _TASK_SAMPLES] for start in range(0, count, _TASK_SAMPLES))
    # Compressing releases the GIL. Copying JPEGs is quicker without threads.
    parallel = joblib.Parallel(1 if recipe.codec == "jpeg" else -1, backend="threading", return_as="generator")
    for done in parallel(map(joblib.delayed(write), runs)):
        progress(done, count)
    for path, lines in layout.texts.items():
        with (directory / path).open("x", encoding="utf-8") as file:
            file.writelines(lines)
    command = ["packer", "build", str(directory.absolute()), "new.lmdb"]
    command += ["--mode", recipe.mode] * (recipe.mode != "rgb")
    return Exported(directory=str(directory), samples=count, layout=layout.name, command=shlex.join(command))


def _png(pixels: Array) -> memoryview:
    stream = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(stream, "PNG", compress_level=1)
    return stream.getbuffer()
