"""`LMDBDataset` and `Loader` run one plan. `fuse=False` is the reference."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from helpers import build, called_steps, result_of, save, start, unfused, with_startup
from PIL import Image
from test_loader import FUSED, assert_like_dataloader, joined
from torch.utils.data import ConcatDataset, DataLoader
from torchvision import transforms as v1
from torchvision.transforms import v2

from readers import LMDBDataset, Loader, decode
from readers.augment.ops import OPS
from readers.augment.ops.op import Op
from readers.format.codecs import CODECS
from readers.loader import on_device

RANDOM = v2.Compose([v2.RandomResizedCrop(24), v2.RandomHorizontalFlip()])

TOY_CODEC = """
import zlib
import numpy as np
from readers.format.codecs import CODECS, Codec

class ZlibCodec(Codec):
    def encode(self, pixels):
        return zlib.compress(pixels.tobytes())

    def decode(self, record, shape):
        return np.frombuffer(bytearray(zlib.decompress(record)), self.dtype).reshape(*shape, self.channels)
"""


def test_a_codec_is_one_class_and_one_entry(source, packs, out, tmp_path, device, monkeypatch):
    environment = with_startup(tmp_path, TOY_CODEC + "CODECS['zlib'] = ZlibCodec")
    process = start("build", source, out, "--size", 32, "--codec", "zlib", env=environment)
    assert process.wait() == 0, process.stderr.read()
    exec(TOY_CODEC, scope := {})
    monkeypatch.setitem(CODECS, "zlib", scope["ZlibCodec"])
    assert result_of("verify", out, "--deep")["ok"] and result_of("export", out, tmp_path / "exported")["ok"]
    for cache in (None, "ram", "device"):
        assert_like_dataloader(LMDBDataset(out, normalize=True), device, cache=cache)
        ours, raw = (
            Loader(LMDBDataset(p, transform=RANDOM), seed=0, device=device, cache=cache) for p in (out, packs["raw"])
        )
        assert torch.equal(joined(ours)[0], joined(raw)[0])


class LeftHalf:
    def __call__(self, image):
        return image[..., : image.shape[-1] // 2]


def test_an_op_is_a_few_lines_and_one_entry(packs, device, monkeypatch):
    def draw(program, rng):
        program.crop(program.shapes * 0, program.shapes // (1, 2))

    monkeypatch.setitem(OPS, LeftHalf, lambda step, state: Op(state, draw))
    transform = v2.Compose([v2.RandomHorizontalFlip(1), LeftHalf(), v2.Resize((20, 20))])
    assert called_steps(assert_like_dataloader(LMDBDataset(packs["raw"], transform=transform), device, 2)) == []


def test_the_dataset_follows_torchs_seed_and_draws_nothing_for_a_fixed_transform(packs):
    def images(seed, **options):
        torch.manual_seed(seed)
        return joined(DataLoader(LMDBDataset(packs["raw"], transform=RANDOM), 4, sampler=[0] * 8, **options))[0]

    for options in ({}, {"num_workers": 2}):
        assert torch.equal(images(0, **options), images(0, **options))
        assert len({image.numpy().tobytes() for seed in (0, 1) for image in images(seed, **options)}) > 12
    before = torch.get_rng_state()
    LMDBDataset(packs["raw"], transform=v2.CenterCrop(8), normalize=True)[0]
    assert torch.equal(torch.get_rng_state(), before)


def test_fuse_false_gives_torchvisions_own_draws(packs):
    dataset = LMDBDataset(packs["raw"], transform=RANDOM, fuse=False)
    torch.manual_seed(0)
    expected = RANDOM(LMDBDataset(packs["raw"])[3][0])
    torch.manual_seed(0)
    assert torch.equal(dataset[3][0], expected)
    assert called_steps(Loader(dataset)) == ["RandomResizedCrop", "RandomHorizontalFlip"]


def test_each_op_has_its_own_random_stream(packs):
    def images(first):
        dataset = LMDBDataset(packs["raw"], transform=v2.Compose([first, v2.RandomCrop(8)]))
        return joined(Loader(dataset, seed=0))[0]

    assert torch.equal(images(v2.RandomHorizontalFlip(0)), images(v2.CenterCrop(32)))


@pytest.mark.parametrize("version", [v1, v2])
@pytest.mark.parametrize("own", [lambda image: image, lambda image: image.convert("L"), lambda image: image.rotate(90)])
def test_the_steps_around_a_users_own_stay_fused(packs, device, version, own, monkeypatch):
    steps = [version.CenterCrop(30), own, version.CenterCrop(20), version.ToTensor(), version.Normalize([0.5], [0.2])]
    dataset = LMDBDataset(packs["raw"], transform=version.Compose(steps))
    loader = assert_like_dataloader(dataset, device)
    assert called_steps(loader) == ["<lambda>"]
    for kind in (version.CenterCrop, version.Normalize):
        monkeypatch.setattr(kind, "forward", None)
    assert len(joined(loader)[0]) == len(list(dataset)) == 12


def test_a_resize_to_nothing_names_the_samples_shape(packs):
    dataset = LMDBDataset(packs["raw"], transform=v2.Compose([v2.CenterCrop((30, 1)), v2.Resize(5, max_size=8)]))
    with pytest.raises(ValueError, match="no pixels of a sample of 30x1"):
        dataset[0]


def test_an_edited_step_takes_effect(packs):
    resize = v2.Resize((8, 8))
    dataset = LMDBDataset(packs["raw"], transform=v2.Compose([resize]))
    assert dataset[0][0].shape == (3, 8, 8)
    resize.size, resize.interpolation = [12, 12], v2.InterpolationMode.NEAREST
    assert torch.equal(dataset[0][0], resize(LMDBDataset(packs["raw"])[0][0]))


@pytest.fixture(scope="module")
def gray16(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("gray16"), np.random.default_rng(0)
    for i in range(6):
        save(Image.fromarray(rng.integers(0, 65536, (70 + i, 90 - i), np.uint16)), root / f"raw/{i}.png")
    build(root / "raw", root / "pack", "--mode", "gray16")
    return root / "pack"


@pytest.mark.parametrize("cache", [None, "ram", "device"])
@pytest.mark.parametrize(
    ("steps", "levels"),
    [
        (FUSED["flips"](v2), 0),
        ([v2.CenterCrop(40), v2.RandomCrop(44, 2, fill=0.75)], 0),
        (FUSED["shrink"](v2), 1),
        (FUSED["twice"](v2), 2),
        ([v2.Resize((50, 50), v2.InterpolationMode.BICUBIC)], 1),
    ],
    ids=range(5),
)
def test_gray16_is_fused_and_keeps_its_bits(gray16, device, cache, steps, levels):
    dataset = LMDBDataset(gray16, transform=v2.Compose(steps))
    loader = assert_like_dataloader(dataset, device, levels, cache=cache)
    assert called_steps(loader) == []
    dataset.normalize = True
    both = Loader(ConcatDataset([dataset, unfused(dataset)]), 12, device=device)
    fused, called = joined(both)[0].chunk(2)
    assert (fused - called).abs().max() <= (levels + 0.1) / 65535 / dataset.std[0]


@pytest.mark.parametrize("name", FUSED)
@pytest.mark.parametrize("codec", ["jpeg", "float16", "gray16"])
@pytest.mark.parametrize("cache", [None, "device"])
def test_every_batch_operation_runs_on_the_meta_device(packs, gray16, name, codec, cache, monkeypatch):
    """It raises on `.item()`, which would stall a GPU, and on most mixes of devices."""
    monkeypatch.setattr(on_device, "uses_batch_kernels", lambda device: True)
    steps = [step for step in FUSED[name](v2) if not isinstance(step, v2.Normalize | v2.ToDtype)]
    dataset = LMDBDataset(packs.get(codec, gray16), transform=v2.Compose([*steps, v2.RandomCrop(9, 3)]), normalize=True)
    for whole in (dataset, ConcatDataset([dataset, LMDBDataset(dataset.root, None, dataset.transform, None, True)])):
        images, targets = next(iter(Loader(whole, 5, True, device="meta", dtype=torch.bfloat16, cache=cache)))
        assert (images.is_meta, targets.is_meta, images.shape[2:], images.dtype) == (True, True, (9, 9), torch.bfloat16)


def test_without_torchvisions_decoder_nothing_fails(packs, monkeypatch):
    expected = [image for image, _ in LMDBDataset(packs["jpeg"])]
    monkeypatch.delattr(torchvision.io, "decode_jpeg")
    monkeypatch.setattr(decode, "_decodes_on_cpu", decode._decodes_on_cpu.__wrapped__)
    torch.testing.assert_close([image for image, _ in LMDBDataset(packs["jpeg"])], expected)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_kernels_are_cached_with_a_read_only_install_and_no_home(packs, tmp_path):
    """A file where each cache directory would go stands in for permissions, which do not bind root."""
    shutil.copytree(
        Path(decode.__file__).parent, tmp_path / "site/readers", ignore=shutil.ignore_patterns("__pycache__")
    )
    for package in (tmp_path / "site").rglob("__init__.py"):
        (package.parent / "__pycache__").touch()
    (tmp_path / "home").touch()
    (tmp_path / "temporary").mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "NUMBA_"))}
    environment |= {"HOME": str(tmp_path / "home")}
    environment |= {"TMPDIR": str(tmp_path / "temporary"), "PYTHONPATH": str(tmp_path / "site")}
    code = f"""import readers, readers.augment.kernels.cpu.scale_shift as module
readers.LMDBDataset({str(packs["raw"])!r}, normalize=True)[0]
print(module.__file__, len(module._scale_shift.stats.cache_hits))"""
    for hits in "01":
        shown = subprocess.check_output([sys.executable, "-c", code], env=environment, cwd=tmp_path, text=True)
        assert shown.startswith(str(tmp_path / "site")) and shown.split()[1] == hits
    [cache] = (tmp_path / "temporary").glob("lmdb-packer-kernels-*")
    assert cache.stat().st_mode & 0o777 == 0o700
