"""--pair: a second picture, or depth, that follows the first image's geometry."""

import numpy as np
import pytest
import torch
from helpers import build, called_steps, examples, fill, hwc, picture, rebuilt, result_of, run, save, unfused
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import packer
from readers import LMDBDataset, Loader

FLIP = v2.RandomHorizontalFlip()


@pytest.fixture(scope="module")
def scales(tmp_path_factory):
    """Noise, and the same at two and four times its size, so that one pixel out of line shows."""
    root = tmp_path_factory.mktemp("scales")
    for i in range(8):
        noise = np.random.default_rng(i).integers(0, 256, (12 + i, 20, 3), np.uint8)
        for name, factor in ((f"low/{i:04}x4", 1), (f"middle/{i:04}", 2), (f"high/{i:04}", 4)):
            save(Image.fromarray(noise.repeat(factor, 0).repeat(factor, 1)), root / f"{name}.png")
    pairs = f"--pair=low={root / 'low'}", f"--pair=middle={root / 'middle'}"
    build(root / "high", root / "pack", "--codec", "raw", *pairs)
    build(root / "low", root / "upwards", "--codec", "raw", f"--pair=high={root / 'high'}")
    return root


def samples_of(pack, steps, path, **options):
    if path == "after a step of the user's":
        steps = [lambda image, target: (image, target), *steps]
    dataset = LMDBDataset(pack, transform=v2.Compose(steps) if steps else None, fuse=path != "called", **options)
    torch.manual_seed(0)
    if path != "loader":
        return list(dataset)
    loader = Loader(dataset, 3, seed=0, collate_fn=list)
    assert not called_steps(loader)
    return [sample for batch in loader for sample in batch]


PATHS = pytest.mark.parametrize("path", ["loader", "dataset", "called", "after a step of the user's"])


@PATHS
@pytest.mark.parametrize(
    "steps",
    [
        [],
        [v2.RandomCrop((24, 32)), FLIP, v2.RandomVerticalFlip()],
        [FLIP, v2.CenterCrop(20)],
        [v2.RandomCrop(40, padding=8), v2.RandomCrop(16)],
        [v2.Pad((4, 8), padding_mode="edge"), v2.RandomApply([v2.RandomRotation((90, 90), expand=True)])],
    ],
)
def test_crops_stay_in_line_to_the_pixel(scales, path, steps):
    if path == "loader" and any(isinstance(step, v2.Pad) for step in steps):
        steps = steps[:1]
    for high, target in samples_of(scales / "pack", steps, path):
        assert torch.equal(high[:, ::4, ::4], target["low"]) and torch.equal(high[:, 3::4, 3::4], target["low"])
        assert torch.equal(high[:, ::2, ::2], target["middle"])


@PATHS
def test_the_pair_may_be_the_larger_one(scales, path):
    for low, high in samples_of(scales / "upwards", [v2.RandomCrop(7), FLIP], path):
        assert type(high) is torch.Tensor and torch.equal(high[:, ::4, ::4], low)


@PATHS
def test_a_crop_that_would_cut_a_pixel_is_refused(scales, path):
    with pytest.raises(ValueError, match="multiples of that"):
        samples_of(scales / "pack", [v2.RandomCrop(22)], path)


@pytest.fixture(scope="module")
def smooth(tmp_path_factory):
    """Each image has itself at half the size, and its red channel as depth with a hole."""
    root = tmp_path_factory.mktemp("smooth")
    for i in range(6):
        image = picture(96, 128, i)
        save(image, root / f"rgb/{i}.png")
        save(image.reduce(2), root / f"half/{i}.png")
        depth = 1000 + 100 * np.asarray(image)[..., 0].astype(np.uint16)
        depth[30:50, 40:70] = 0
        save(Image.fromarray(depth), root / f"depth/{i}_depth.png")
    packer.build(root / "rgb", root / "pack", codec="raw", pair={"half": root / "half", "depth": root / "depth"})
    return root


def assert_in_line(image, target):
    """Holds for most pixels, since edges and fills differ."""
    halved = torch.nn.functional.interpolate(image[None].float(), target["half"].shape[1:], mode="area")[0]
    assert np.quantile((halved - target["half"]).abs(), 0.85) < 4
    depth = target["depth"][0]
    assert depth.dtype == torch.float32 and depth.shape == image.shape[1:]
    assert ((depth == 0) | ((depth >= 1000) & (depth % 100 == 0))).all()
    assert np.quantile(((depth - 1000) / 100 - image[0])[depth > 0].abs(), 0.9) < 8


@PATHS
@pytest.mark.parametrize(
    "steps",
    [
        [v2.RandomResizedCrop(64, (0.3, 1)), FLIP],
        [v2.Resize(60), v2.RandomCrop(50)],
        [v2.ScaleJitter((128, 128), (0.6, 1.4))],
        [v2.RandomRotation(30, v2.InterpolationMode.BILINEAR)],
        [v2.RandomAffine(20, (0.1, 0.1), (1, 1.3), 5, v2.InterpolationMode.BILINEAR, fill=0)],
        [v2.RandomPerspective(0.2, 1)],
        [v2.RandomZoomOut(0, (1, 1.5), 1)],
    ],
)
def test_pairs_follow_resizes_and_warps_and_depth_is_never_blended(smooth, path, steps):
    for image, target in samples_of(smooth / "pack", steps, path):
        assert_in_line(image, target)


@pytest.mark.parametrize(
    ("size", "fit"), [(64, "crop"), (50, "pad"), (48, "short"), ("40x80", "stretch"), (64, "bucket")]
)
def test_pairs_follow_every_fit_and_survive_an_export_and_a_repack(smooth, out, tmp_path, size, fit):
    options = "--codec", "raw", "--size", size, "--fit", fit
    build(smooth / "rgb", out, *options, f"--pair=half={smooth / 'half'}", f"--pair=depth={smooth / 'depth'}")
    build(smooth / "pack", tmp_path / "repacked", *options)
    for sample in LMDBDataset(out):
        assert_in_line(*sample)
    torch.testing.assert_close(list(LMDBDataset(tmp_path / "repacked")), list(LMDBDataset(out)))
    again = LMDBDataset(rebuilt(out, tmp_path)[1])
    assert again.fields == LMDBDataset(out).fields
    for (_, ours), (_, theirs) in zip(again, LMDBDataset(out), strict=True):
        assert torch.equal(ours["depth"], theirs["depth"]) and (
            fit == "pad" or torch.equal(ours["half"], theirs["half"])
        )
    assert result_of("verify", out, "--deep")["ok"] and result_of("report", out, "-o", tmp_path / "r.html")["ok"]


@PATHS
@pytest.mark.parametrize("normalize", [False, True])
def test_a_picture_is_cast_and_normalized_with_the_image_but_never_recoloured(smooth, path, normalize):
    steps = [
        v2.RandomInvert(1),
        v2.ToDtype(torch.float32, scale=True),
        *[v2.Normalize([0.5], [0.25])] * (not normalize),
    ]
    stored = LMDBDataset(smooth / "pack")
    mean, std = (torch.tensor(v)[:, None, None] for v in ((stored.mean, stored.std) if normalize else ([0.5], [0.25])))
    _, target = samples_of(smooth / "pack", steps, path, normalize=normalize)[0]
    torch.testing.assert_close(target["half"], (stored[0][1]["half"] / 255 - mean) / std)
    assert torch.equal(target["depth"], stored[0][1]["depth"])


def test_loader_batches_pairs_as_dataloader_does(smooth, device):
    dataset = LMDBDataset(smooth / "pack", transform=v2.CenterCrop(32), normalize=True)
    ours, theirs = next(iter(Loader(dataset, 4, device=device))), next(iter(DataLoader(unfused(dataset), 4)))
    torch.testing.assert_close(ours, theirs, check_device=False, check_stride=False)


@pytest.mark.parametrize("step", [v2.RandAugment(), v2.RandomApply([v2.ElasticTransform()])])
def test_steps_that_would_leave_the_pair_behind_are_refused(smooth, step):
    with pytest.raises(ValueError, match="leave the pair 'half' behind"):
        LMDBDataset(smooth / "pack", transform=step)


@pytest.mark.parametrize("suffix", ["npy", "tif"])
def test_floats_are_kept_exactly(raw, out, tmp_path, suffix):
    depth = np.random.default_rng(0).random((48, 64), np.float32) * 1e4
    depth[0, :2] = np.nan, np.inf
    (fill(raw, ["rgb/1.png"]) / "z").mkdir()
    np.save(raw / "z/1.npy", depth) if suffix == "npy" else Image.fromarray(depth).save(raw / "z/1.tif")
    build(raw / "rgb", out, f"--pair=z={raw / 'z'}")
    for pack in (out, rebuilt(out, tmp_path)[1]):
        assert np.array_equal(LMDBDataset(pack)[0][1][0], depth, equal_nan=True)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (None, "it has no 'b' file"),
        (picture(24, 24), "other proportions"),
        (picture(9, 12), "not exactly 5 times"),
        (b"x", "its pair 'b'"),
    ],
)
def test_a_pair_that_does_not_fit_is_a_bad_file(raw, out, other, cause):
    fill(raw, [*(f"a/{i}.png" for i in range(4)), *(f"b/{i}.png" for i in range(3))])
    if other:
        (raw / "b/3.png").write_bytes(other) if isinstance(other, bytes) else save(other, raw / "b/3.png")
    [bad] = build(raw / "a", out, f"--pair=b={raw / 'b'}")["bad_files"]
    assert bad["path"] == "3.png" and cause in bad["reason"]


def test_a_size_that_breaks_the_factor_is_refused(scales, out):
    result = run("build", scales / "high", out, f"--pair=low={scales / 'low'}", "--size", 30)
    assert result.exit_code == 1 and "no multiple of 4" in result.stderr


def test_an_update_prepares_only_the_sample_whose_pair_changed(raw, out):
    fill(raw, [f"{i}_{side}.png" for i in range(4) for side in "ab"])
    build(raw, out, "--pattern", "*_a.png", f"--pair=b={raw}")
    fill(raw, ["2_b.png"], first_seed=50)
    assert result_of("update", out)["updated"]["changed"] == 1
    assert [hwc(b).tobytes() for _, b in LMDBDataset(out)] == [picture(seed=s).tobytes() for s in (1, 3, 50, 7)]


def test_the_manuals_example(scales, tmp_path, monkeypatch):
    for i in range(2):
        fill(tmp_path, [f"HR/{i}.png"], 200, 240)
        fill(tmp_path, [f"LR/{i}x4.png"], 50, 60)
    monkeypatch.chdir(tmp_path)
    build("HR", "out.lmdb", "--pair", "low=LR", "--codec", "raw")
    exec(examples("docs/pairs.md")[0], scope := {})
    assert (scope["high"].shape, scope["low"].shape, scope["low"].dtype) == (
        (2, 3, 192, 192),
        (2, 3, 48, 48),
        torch.float32,
    )


@pytest.mark.parametrize(("name", "is_picture"), [("display", True), ("disp", False), ("left_disparity", False)])
def test_only_a_name_for_depth_makes_8_bits_values(raw, out, name, is_picture):
    build(fill(raw, ["a/1.png", "b/1.png"]) / "a", out, f"--pair={name}={raw / 'b'}")
    assert LMDBDataset(out)[0][1].dtype == (torch.uint8 if is_picture else torch.float32)


def test_images_and_pairs_in_one_folder_need_a_pattern(raw, out):
    assert "--pattern" in run("build", fill(raw, ["1_a.png", "1_b.png"]), out, f"--pair=b={raw}").stderr
