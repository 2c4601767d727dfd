import copy
import io
import json
import os
import re
import shlex
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from PIL import Image

from packer.cli import main
from packer.kinds import BUILDERS, label_values
from readers.format.pack import Pack


def picture(height=48, width=64, seed=0):
    """Smooth, colourful and different for every seed."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def encoded(image, format="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def fill(root, names, height=48, width=64, first_seed=0):
    for seed, name in enumerate(names, first_seed):
        save(picture(height, width, seed), root / name)
    return root


def run(*arguments):
    """The command, in this process. An uncaught exception fails the test."""
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def start(*arguments, **options):
    """The command, in a process of its own."""
    command = [sys.executable, "-m", "packer", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def build(source, out, *options):
    result = run("build", source, out, "--json", "--workers", 1, *options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def hwc(tensor):
    return tensor.permute(1, 2, 0).numpy()


def psnr(one, other):
    assert np.shape(one) == np.shape(other)
    error = np.mean((np.asarray(one, float) - np.asarray(other, float)) ** 2)
    return 10 * np.log10(255**2 / max(error, 1e-9))


def flip_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def contents(root):
    return {path.name: path.read_bytes() for path in root.iterdir() if path.is_file()}


def examples(page, heading=""):
    """The Python code blocks of a page of the docs, from a heading on."""
    text = (Path(__file__).parents[1] / page).read_text()
    return re.findall(r"```python\n(.*?)```", text[text.index(f"## {heading}") if heading else 0 :], re.S)


def torchrun(ranks, *arguments):
    """Runs a script on CPU ranks that meet on loopback, and returns what they print."""
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", ranks, "--rdzv-backend", "c10d"]
    launch += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    command = [sys.executable, *map(str, (*launch, *arguments))]
    return subprocess.check_output(command, text=True, timeout=300, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})


def with_startup(home, code):
    """An environment in which every Python process, workers included, first runs `code`."""
    (home / "startup").mkdir(exist_ok=True)
    (home / "startup/sitecustomize.py").write_text(code)
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(home / "startup"), os.environ.get("PYTHONPATH", "")])}


def result_of(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def rebuilt(pack, tmp_path, *options):
    done = result_of("export", pack, tmp_path / "ex ported")
    _, _, source, _, *given = shlex.split(done["command"])
    build(source, tmp_path / "again", *given, *options)
    return done["layout"], tmp_path / "again"


def called_steps(loader):
    """The names of the steps and datasets that the loader calls on each sample."""
    return [
        name
        for dataset in loader.describe()
        for name in ([step.name for step in dataset.steps if not step.is_fused] if dataset.decoders else [dataset.name])
    ]


def unfused(dataset):
    """A copy of the dataset, and of any wrappers around it, that calls torchvision's own transform objects."""
    dataset = copy.copy(dataset)
    if hasattr(dataset, "fuse"):
        dataset.fuse = False
    elif hasattr(dataset, "datasets"):
        dataset.datasets = list(map(unfused, dataset.datasets))
    elif hasattr(dataset, "dataset"):
        dataset.dataset = unfused(dataset.dataset)
    return dataset


def write(path, *lines):
    """A text file with those lines."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def write_tar(path, members):
    """`members` are pairs of a name and its bytes or text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as file:
        for name, content in members:
            data = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size = len(data)
            file.addfile(member, io.BytesIO(data))
    return path


def labels_in(pack):
    """Each sample's split and labels, by its path. Classes go by name, and one label stands alone."""
    opened = Pack.open(pack)
    samples = range(opened.header.samples)
    columns = [
        label_values(opened, i, samples) for i, field in enumerate(opened.header.fields) if BUILDERS[field.kind].is_cell
    ]
    return {opened.path(i): (split, *(own[i] for own in columns)) for i, split in enumerate(opened.split_names())}


def offered(*arguments):
    """The message of a build that stops at a doubt, and a function that runs the offered command with some text."""
    result = run("build", *arguments, "--json")
    assert result.exit_code == 1, result.output
    refusal = json.loads(result.stdout)

    def choose(text):
        command = next(command for command in refusal["commands"] if text in f"{command}\n")
        assert command in result.stderr
        return result_of(*shlex.split(command)[1:], "--overwrite")

    return refusal["error"], choose
