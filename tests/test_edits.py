"""Given the same parameters, each fused op gives the library's own pixels. A range of one value fixes a parameter."""

import numpy as np
import pytest
import torch
from helpers import build, called_steps, picture, save, unfused
from PIL import Image
from timm.data import auto_augment as timm_policies
from torchvision import transforms as v1
from torchvision.models import ResNet50_Weights
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights
from torchvision.models.segmentation import DeepLabV3_ResNet50_Weights
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional

from readers import LMDBDataset, Loader
from readers.augment.ops import warps
from readers.augment.rng import SampleRng
from readers.loader import on_device

NEAREST, BILINEAR, BICUBIC = InterpolationMode.NEAREST, InterpolationMode.BILINEAR, InterpolationMode.BICUBIC
SHAPES = [(37, 53), (64, 41), (40, 40), (23, 70), (5, 7)]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Raw packs of noisy pictures in several shapes, by mode. Their one box lets a batch hold unequal shapes."""
    root, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for i, shape in enumerate(SHAPES):
        pixels = np.asarray(picture(*shape, seed=i)) * 0.7 + rng.integers(10, 50, (*shape, 3))
        save(Image.fromarray(pixels.astype(np.uint8)), root / f"raw/a/{i}.png")
    for mode in ("rgb", "gray", "gray16"):
        build(root / "raw", root / mode, "--mode", mode, "--codec", "raw")
    return root


def each_image(dataset, device, monkeypatch):
    """The images of one batch of unequal shapes, which are kept apart as those with boxes are."""
    monkeypatch.setattr("readers.collation._stay_apart", lambda images, targets: True)
    loader = Loader(dataset, len(dataset), device=device, seed=0)
    assert called_steps(loader) == []
    return [image.cpu() for image in next(iter(loader))[0]]


def levels_apart(ours, theirs):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    white = 1 if ours.is_floating_point() else torch.iinfo(ours.dtype).max
    return (ours.double() - theirs.double()).abs().amax(0) * 255 / white


def pipeline(version, step, kind):
    if kind == "pil":
        return version.Compose([step, version.PILToTensor()])
    return version.Compose([v2.ToDtype(torch.float32, scale=True), step]) if kind == "float" else step


COLOUR = {
    "brightness": lambda v: v.ColorJitter(brightness=(1.6, 1.6)),
    "less contrast": lambda v: v.ColorJitter(contrast=(0.4, 0.4)),
    "more contrast": lambda v: v.ColorJitter(contrast=(1.9, 1.9)),
    "saturation": lambda v: v.ColorJitter(saturation=(1.9, 1.9)),
    "hue": lambda v: v.ColorJitter(hue=(0.13, 0.13)),
    "hue back": lambda v: v.ColorJitter(hue=(-0.4, -0.4)),
    "grey": lambda v: v.Grayscale(),
    "grey in three": lambda v: v.Grayscale(3),
    "random grey": lambda v: v.RandomGrayscale(1),
    "invert": lambda v: v.RandomInvert(1),
    "autocontrast": lambda v: v.RandomAutocontrast(1),
    "sharpen": lambda v: v.RandomAdjustSharpness(2, 1),
    "soften": lambda v: v.RandomAdjustSharpness(0.1, 1),
    "blur": lambda v: v.GaussianBlur(9, (0.8, 0.8)),
    "uneven blur": lambda v: v.GaussianBlur((7, 3), (2, 2)),
    "never": lambda v: v.RandomInvert(0),
    "pad": lambda v: v.Pad((1, 2, 3, 4), padding_mode="reflect"),
    "apply": lambda v: v.RandomApply([v.RandomInvert(1), v.Pad(2)], 1),
    "choice": lambda v: v.RandomChoice([v.RandomInvert(1), v.RandomAutocontrast(1)], [0, 3]),
}
ONLY_V2_ON_FLOATS = {"posterize": lambda v: v.RandomPosterize(3, 1), "equalize": lambda v: v.RandomEqualize(1)}
# The version of torchvision, what the step is given, and the pack's mode
INPUTS = [
    (v2, "uint8", "rgb"),
    (v2, "float", "rgb"),
    (v2, "pil", "rgb"),
    (v1, "uint8", "rgb"),
    (v1, "pil", "rgb"),
    (v2, "uint8", "gray"),
    (v2, "uint16", "gray16"),
    (v1, "pil", "gray"),
]


@pytest.mark.parametrize("name", [*COLOUR, *ONLY_V2_ON_FLOATS, "solarize"])
def test_colour_steps_and_filters_are_within_two_levels(photos, name, device, monkeypatch):
    for version, kind, mode in INPUTS:
        threshold = 0.6 if kind in ("float", "uint16") else 150
        step = (
            version.RandomSolarize(threshold, 1) if name == "solarize" else (COLOUR | ONLY_V2_ON_FLOATS)[name](version)
        )
        dataset = LMDBDataset(photos / mode, transform=pipeline(version, step, kind))
        for ours, (theirs, _) in zip(each_image(dataset, device, monkeypatch), unfused(dataset), strict=True):
            apart = levels_apart(ours, theirs)
            if "hue" in name and kind == "pil":  # a hue that falls on one of Pillow's 255 steps may round either way
                assert (apart > 2).double().mean() < 0.03 and apart.max() <= 7
            else:
                assert apart.max() <= 2, (version.__name__, kind, mode)


WARPS = {
    "rotate": lambda v, **options: v.RandomRotation((31, 31), **options),
    "about a point": lambda v, **options: v.RandomRotation((-100, -100), center=(9, 14), **options),
    "expand": lambda v, **options: v.RandomRotation((62, 62), expand=True, **options),
    "affine": lambda v, **options: v.RandomAffine((17, 17), scale=(1.3, 1.3), shear=(11, 11, -7, -7), **options),
    "off centre": lambda v, **options: v.RandomAffine((-8, -8), shear=(20, 20), center=(3, 5), **options),
}


def assert_same_warp(ours, theirs, inside, interpolation):
    """`inside` is the library's warp of a white image. Near its edges, the library may blend in the fill."""
    edges = torch.nn.functional.max_pool2d(torch.stack([inside, -inside]), 5, 1, 2).sum(0) > 0
    wrong = (levels_apart(ours, theirs) > 2) & ~edges[0]
    wrong = wrong[1:-1, 1:-1]
    # A point on the border between two pixels may take either.
    assert wrong.double().mean() <= (0.005 if interpolation == NEAREST else 0)


@pytest.mark.parametrize("interpolation", [NEAREST, BILINEAR, BICUBIC])
@pytest.mark.parametrize("name", WARPS)
def test_warps_are_within_two_levels_away_from_their_edges(photos, name, interpolation, device, monkeypatch):
    for version, kind, mode in INPUTS:
        if interpolation == BICUBIC and kind != "pil":
            continue
        fill = 0.25 if kind in ("float", "uint16") else (10, 200, 90) if mode == "rgb" else 77
        step = WARPS[name](version, interpolation=interpolation, fill=fill)
        dataset = LMDBDataset(photos / mode, transform=pipeline(version, step, kind))
        images = each_image(dataset, device, monkeypatch)
        for ours, (theirs, _), shape in zip(images, unfused(dataset), SHAPES, strict=True):
            assert_same_warp(ours, theirs, WARPS[name](v2)(torch.ones(1, *shape)), interpolation)


def test_a_perspective_is_torchvisions_for_the_same_corners(photos, device, monkeypatch):
    inwards = np.array([[3, 1], [0, 2], [1, 0], [2, 1]])
    monkeypatch.setattr(SampleRng, "up_to", lambda self, highest: np.minimum(inwards.ravel(), highest))
    dataset = LMDBDataset(photos / "rgb", transform=v2.RandomPerspective(0.5, 1, fill=99))
    for ours, (image, _) in zip(each_image(dataset, device, monkeypatch)[:-1], LMDBDataset(photos / "rgb")):  # noqa: B905
        right, bottom = image.shape[2] - 1, image.shape[1] - 1
        starts = [[0, 0], [right, 0], [right, bottom], [0, bottom]]
        ends = [[3, 1], [right, 2], [right - 1, bottom], [2, bottom - 1]]
        inside = functional.perspective(torch.ones(1, *image.shape[1:]), starts, ends, NEAREST)
        assert_same_warp(ours, functional.perspective(image, starts, ends, fill=99), inside, BILINEAR)


def test_corners_on_one_line_do_not_stop_a_batch():
    rng = SampleRng(lambda: np.arange(5000), 0)
    assert warps._perspectives(v2.RandomPerspective(1), np.full((5000, 2), 4), rng).shape == (5000, 8)


@pytest.mark.parametrize("name", timm_policies.NAME_TO_OP)
@pytest.mark.parametrize("magnitude", [3, 9])
def test_each_of_timms_ops_is_within_two_levels(photos, name, magnitude, device, monkeypatch):
    for sign in (0.2, 0.8):
        monkeypatch.setattr(SampleRng, "uniform", lambda self, count, at=sign: np.full((len(self._keys()), count), at))
        monkeypatch.setattr(timm_policies.random, "uniform", lambda low, high, at=sign: low + (high - low) * at)
        # timm's translations take the opposite sign, and it negates above one half.
        monkeypatch.setattr(timm_policies.random, "random", lambda at=sign: at if "Translate" in name else 1 - at)
        hparams = {"translate_const": 9, "img_mean": (124, 116, 104), "interpolation": Image.Resampling.BICUBIC}
        step = timm_policies.AugmentOp(name, 1, magnitude, hparams)
        dataset = LMDBDataset(photos / "rgb", transform=v1.Compose([step, v1.PILToTensor()]))
        for ours, (theirs, _) in zip(each_image(dataset, device, monkeypatch), unfused(dataset), strict=True):
            on_the_border = 0.01 if name.startswith(("Shear", "Translate", "Rotate")) else 0
            assert (levels_apart(ours, theirs) > 2).double().mean() <= on_the_border


@pytest.mark.parametrize("weights", [ResNet50_Weights, DeepLabV3_ResNet50_Weights, FasterRCNN_ResNet50_FPN_Weights])
def test_a_models_own_transforms_are_fused(photos, weights, device, monkeypatch):
    dataset = LMDBDataset(photos / "rgb", transform=weights.DEFAULT.transforms())
    for ours, (theirs, _) in zip(each_image(dataset, device, monkeypatch), unfused(dataset), strict=True):
        assert levels_apart(ours, theirs).max() <= 2 / 0.224


@pytest.mark.parametrize(
    ("step", "problem"),
    [
        (v2.RandomRotation(10, BICUBIC), "bicubic"),
        (v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.RandomSolarize(128, 1)]), "Threshold"),
        (v1.Compose([v1.ToTensor(), v1.RandomEqualize(1)]), "uint8"),
        (v2.RandomErasing(1, value=(1, 2)), "value"),
    ],
)
def test_what_torchvision_refuses_is_still_refused(photos, step, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        LMDBDataset(photos / "rgb", transform=step)[0]


@pytest.mark.parametrize("name", ["random grey", "hue", "sharpen", "equalize"])
@pytest.mark.parametrize(
    "before", [v2.Normalize([0.5], [0.25]), lambda image: image * 3 - 1, v2.Pad(2, fill=9)], ids=range(3)
)
def test_colour_steps_on_floats_outside_the_unit_range_are_the_librarys(photos, name, before):
    step = v2.Compose([before, (COLOUR | ONLY_V2_ON_FLOATS)[name](v2)])
    dataset = LMDBDataset(photos / "rgb", transform=pipeline(v2, step, "float"))
    assert (levels_apart(dataset[0][0], unfused(dataset)[0][0]) > 2).double().mean() < 0.001


@pytest.mark.parametrize("degrees", [90, -90, 180])
def test_a_right_angle_expands_exactly(photos, degrees):
    dataset = LMDBDataset(photos / "rgb", transform=v2.RandomRotation((degrees, degrees), expand=True))
    torch.testing.assert_close(list(dataset), list(unfused(dataset)))


def test_every_edit_runs_on_the_meta_device(photos, monkeypatch):
    """It raises on `.item()`, which would stall a GPU, and on most mixes of devices."""
    monkeypatch.setattr(on_device, "uses_batch_kernels", lambda device: True)
    steps = [make(v2) for name, make in (COLOUR | ONLY_V2_ON_FLOATS).items() if name != "grey"]
    steps += [v2.RandomChannelPermutation(), v2.RandomAffine(9), v2.RandomPerspective(p=1), v2.Resize((9, 9))]
    on_pil = [timm_policies.AugmentOp(name, 1) for name in ("SolarizeAdd", "GaussianBlur", "Rotate")]
    ending = [v2.ToPILImage(), *on_pil, v2.ColorJitter(hue=0.1), v1.ToTensor(), v2.RandomErasing(1, value="random")]
    loader = Loader(
        LMDBDataset(photos / "rgb", transform=v2.Compose(steps + ending)), device="meta", dtype=torch.bfloat16
    )
    images, _ = next(iter(loader))
    assert (called_steps(loader), images.is_meta, images.shape, images.dtype) == (
        [],
        True,
        (5, 3, 9, 9),
        torch.bfloat16,
    )
