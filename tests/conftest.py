import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import fsspec
import numpy as np
import pytest
import torch
from helpers import build, examples, fill
from hypothesis import settings
from servers import s3_server

import packer
from packer.building import plan
from readers.format.stores import blocks, place
from readers.loader import blocks as block_shuffle
from readers.loader import cuda, on_device

os.environ.update(NO_ALBUMENTATIONS_UPDATE="1", HF_HUB_OFFLINE="1", AWS_EC2_METADATA_DISABLED="true")  # to stay offline
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="module", autouse=True)
def small_shards(request):
    """Gives a few images several shards, unless the module compares its builds with those of other processes."""
    with pytest.MonkeyPatch.context() as patch:
        if not getattr(request.module, "USUAL_SHARDS", False):
            patch.setattr(plan, "_MIN_SECONDS", 0.04)
        yield


@pytest.fixture(scope="session")
def data():
    if "PACKER_TEST_DATA" not in os.environ:
        pytest.skip("PACKER_TEST_DATA is not set")
    return Path(os.environ["PACKER_TEST_DATA"])


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """Twelve pictures in three classes. Shared: do not change it."""
    names = [f"{label}/{i}.{'png' if i else 'jpg'}" for label in ("ant", "bee", "cat") for i in range(4)]
    return fill(tmp_path_factory.mktemp("source"), names)


@pytest.fixture(scope="session")
def packs(source, tmp_path_factory):
    """`source` at 32 px in each codec. Shared: do not change them."""
    root = tmp_path_factory.mktemp("packs")
    for codec in ("jpeg", "raw", "float16"):
        build(source, root / codec, "--size", 32, "--codec", codec)
    return {path.name: path for path in root.iterdir()}


@pytest.fixture(scope="session")
def lossless(tmp_path_factory):
    """A folder of 14 PNG files for `ImageFolder`, and a pack with the same pixels. Shared: do not change them."""
    root = tmp_path_factory.mktemp("lossless")
    fill(root / "raw", [f"{'abc'[i % 3]}/{i:02}.png" for i in range(14)], 45, 62)
    build(root / "raw", root / "pack", "--codec", "raw")
    return root / "raw", root / "pack"


@pytest.fixture
def recipe(pack, monkeypatch):
    """Runs one of a page's examples beside an out.lmdb, and returns its variables."""
    monkeypatch.chdir(pack.rename(pack.with_name("out.lmdb")).parent)

    def run(page, heading):
        scope = {"__name__": "recipe"}
        exec(examples(page, heading)[0], scope)
        return scope

    return run


@pytest.fixture
def pack(packs, tmp_path):
    """A JPEG pack to damage."""
    return shutil.copytree(packs["jpeg"], tmp_path / "pack")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.lmdb"


@pytest.fixture
def raw(tmp_path):
    """A place for a test's own source."""
    (tmp_path / "raw").mkdir()
    return tmp_path / "raw"


@pytest.fixture(params=["cpu", "batched", *(pytest.param(name, marks=pytest.mark.cuda) for name in ("cuda", "nvjpeg"))])
def device(request, monkeypatch):
    """Each way that Loader makes a batch: CPU threads, batch operations on the CPU, and on a GPU with each decoder."""
    if request.param == "batched":
        monkeypatch.setattr(on_device, "uses_batch_kernels", lambda device: True)
    if request.param != "cpu":
        monkeypatch.setattr(cuda.Cuda, "nvjpeg_turn", lambda self: nullcontext(request.param == "nvjpeg"))
    return "cpu" if request.param in ("cpu", "batched") else "cuda"


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as variables:
        yield variables


@pytest.fixture
def bucket(s3, monkeypatch, tmp_path):
    """Leads every s3:// URL to the server on loopback, and returns an unused one."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3.items():
        monkeypatch.setenv(name, value)
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    return f"s3://bucket/{tmp_path.name}"


@pytest.fixture
def without_waiting(monkeypatch):
    monkeypatch.setattr(place, "_PAUSES_SECONDS", (0, 0, 0))
    monkeypatch.setattr(place, "_FURTHER_PAUSES_SECONDS", (0,))


@pytest.fixture(scope="session")
def sorted_pack(tmp_path_factory):
    """600 different raw samples of 27 kB, in 20 classes stored in order. Shared: do not change it."""
    out, noise = tmp_path_factory.mktemp("sorted") / "pack", np.random.default_rng(0)
    samples = [(noise.integers(0, 256, (96, 96, 3), np.uint8), i // 30) for i in range(600)]
    packer.build(samples, out, codec="raw", workers=1, progress=False)
    return out


@pytest.fixture
def small_blocks(monkeypatch):
    """Gives `sorted_pack` about 130 blocks, and windows of 16."""
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 128 << 10)
    monkeypatch.setattr(block_shuffle, "WINDOW_BLOCKS", 16)
