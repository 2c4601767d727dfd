"""Masks and boxes stay on their paint through the build, the transform and every way of loading."""

import base64
import io
import re

import numpy as np
import pytest
import torch
from helpers import build, called_steps, examples, result_of, unfused
from hypothesis import given, settings
from hypothesis import strategies as st
from painting import assert_on_paint, coco, paint
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

import readers
from packer.kinds.drawing import class_colour
from readers import LMDBDataset, Loader

FILL = {tv_tensors.Image: 0, tv_tensors.Mask: 255}


def paint_at_random(root, seed, count=8):
    """One image in each orientation, with a rectangle in each half."""
    rng, painted = np.random.default_rng(seed), []
    for i in range(count):
        height, width = rng.integers(60, 160, 2).tolist()
        boxes = [
            (label, x, y, x + int(rng.integers(12, width // 4)), y + int(rng.integers(12, height // 2)))
            for label, start in ((1, 0), (2, width // 2))
            for x, y in [(start + int(rng.integers(width // 4)), int(rng.integers(height // 2)))]
        ]
        painted.append(paint(root, f"{i}.{rng.choice(['png', 'jpg'])}", (height, width), boxes, 1 + i % 8))
    return coco(root / "list.json", painted)


@pytest.fixture(scope="module")
def painted(tmp_path_factory):
    """Packs of masks and boxes in each codec, of unequal shapes, and of masks alone."""
    root = tmp_path_factory.mktemp("painted")
    source, masks = paint_at_random(root / "raw_", 0), ("--masks", root / "raw_/masks")
    for codec in ("jpeg", "raw", "float16"):
        build(source, root / codec, *masks, "--size", 96, "--codec", codec, "--mean", 0, "--std", 1)
    build(source, root / "short", *masks, "--size", 80, "--fit", "short")
    build(root / "raw_/images", root / "masks", *masks, "--size", 96)
    return root


@pytest.mark.parametrize("fit", ["crop", "short", "pad", "stretch"])
@settings(max_examples=6)
@given(st.integers(0, 999), st.integers(30, 110), st.integers(30, 110))
def test_the_build_keeps_them_on_their_paint(tmp_path_factory, fit, seed, height, width):
    root = tmp_path_factory.mktemp("build")
    size = height if fit == "short" else f"{height}x{width}"
    build(
        paint_at_random(root, seed), root / "out", "--masks", root / "masks", "--size", size, "--fit", fit, "--strict"
    )
    for image, target in LMDBDataset(root / "out"):
        assert_on_paint(image, target)
        assert set(target["mask"].unique().tolist()) <= {0, 1, 2, 255 * (fit == "pad")}


TRANSFORMS = {
    "crop and flips": [v2.RandomResizedCrop(48, (0.3, 1)), v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()],
    "flip, then crops": [v2.RandomHorizontalFlip(), v2.Resize(70), v2.RandomCrop(64, 9, fill=FILL), v2.CenterCrop(70)],
    "sanitized": [v2.ToImage(), v2.RandomCrop(50), v2.SanitizeBoundingBoxes(2)],
    "detection": [v2.RandomZoomOut(FILL, (1, 1.3)), v2.SanitizeBoundingBoxes(), v2.RandomCrop(70)],
    "any order": [v2.RandomOrder([v2.RandomVerticalFlip(), v2.Pad(3), v2.RandomApply([v2.RandomCrop(60)])])],
    "per sample": [
        v2.RandomCrop(70),
        lambda *sample: sample,
        v2.RandomHorizontalFlip(1),
        v2.Pad(3),
        v2.ClampBoundingBoxes(),
    ],
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("pack", ["jpeg", "raw", "float16", "short"])
def test_the_loader_keeps_them_on_their_paint(painted, device, pack, name):
    dataset = LMDBDataset(painted / pack, transform=v2.Compose(TRANSFORMS[name]))
    caches = [None, "ram"] + ["device"] * (name != "per sample")
    loaders = [Loader(dataset, 5, True, device=device, seed=seed, cache=cache) for seed, cache in enumerate(caches)]
    loaders += [
        Loader(ConcatDataset([dataset, LMDBDataset(dataset.root, transform=dataset.transform)]), 5, True, device=device)
    ]
    loaders += [make(dataset, 5, collate_fn=readers.collate) for make in (Loader, DataLoader)]
    assert bool(called_steps(loaders[0])) == (name == "per sample")
    torch.manual_seed(0)
    for images, targets in (batch for loader in loaders for batch in loader):
        assert isinstance(targets, list) and images[0].device == targets[0]["boxes"].device
        for image, target in zip(images, targets, strict=True):
            assert_on_paint(image * (255 if pack == "float16" else 1), target)
            assert len({len(target[name]) for name in ("boxes", "labels", "iscrowd", "difficult")}) == 1
            assert target["iscrowd"].tolist() == (target["labels"] - 1).tolist()


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [v2.RandomHorizontalFlip(1), v2.Resize((51, 130)), v2.CenterCrop((60, 40)), v2.RandomVerticalFlip(1)],
        [v2.Resize((40, 40)), v2.RandomCrop(46, 3, fill=FILL), v2.Resize(33)],
        [v2.Resize((40, 40)), v2.RandomCrop(46, 3, padding_mode="reflect"), v2.ToPureTensor()],
        [
            v2.Resize((40, 40)),
            v2.ToDtype({tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int32, "others": None}, True),
        ],
        [
            v2.ToDtype({tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}, True),
            v2.ConvertBoundingBoxFormat("XYXY"),
            v2.CenterCrop(40),
            v2.ToPureTensor(),
        ],
        [v2.Resize(None, max_size=50), v2.CenterCrop(18)],
        [v2.Resize(40, max_size=50), v2.CenterCrop(18)],
        [v2.Resize((40, 40)), v1.ToTensor(), v1.Normalize([0.5] * 3, [0.5] * 3)],
    ],
    ids=range(9),
)
@pytest.mark.parametrize("pack", ["masks", "jpeg", "short"])
def test_the_loader_yields_what_a_dataloader_would(painted, device, pack, steps):
    dataset = LMDBDataset(painted / pack, transform=v2.Compose(steps) if steps else None)
    loader = Loader(dataset, 3, device=device)
    if "reflect" in repr(steps) and pack != "masks":
        with pytest.raises(ValueError, match="not supported with bounding boxes"):
            list(loader)
        return
    assert called_steps(loader) == []
    for ours, theirs in zip(loader, DataLoader(unfused(dataset), 3, collate_fn=readers.collate), strict=True):
        assert isinstance(ours[0], list) == isinstance(theirs[0], list) == (pack == "short" and not steps)
        level = 1 if theirs[0][0].dtype == torch.uint8 else 1 / 255
        if "Normalize" in repr(steps):
            level /= 0.5
        torch.testing.assert_close(ours[0], theirs[0], atol=3 * level, rtol=0, check_device=False)
        torch.testing.assert_close(ours[1], theirs[1], atol=1e-4, rtol=0, check_device=False)


@pytest.mark.parametrize("steps", [[], [v2.Resize(50), v2.RandomHorizontalFlip()]])
@pytest.mark.parametrize("inference", [False, True])
def test_a_device_cache_serves_boxes_of_unequal_shapes(painted, device, steps, inference):
    dataset = LMDBDataset(painted / "short", transform=v2.Compose(steps) if steps else None)
    with torch.inference_mode(inference):
        cached, plain = (Loader(dataset, 3, seed=0, device=device, cache=cache) for cache in ("device", None))
        for _ in range(2):
            for (images, targets), (wanted, wanted_targets) in zip(cached, plain, strict=True):
                assert isinstance(images, list)
                levels = 2 * bool(steps) + (device == "cuda")
                torch.testing.assert_close(images, wanted, atol=levels, rtol=0)
                torch.testing.assert_close(targets, wanted_targets)


def test_masks_batch_with_a_stock_dataloader_and_follow_random_crops(painted, device):
    dataset = LMDBDataset(painted / "masks", transform=v2.Compose(TRANSFORMS["crop and flips"]))
    for images, masks in (*DataLoader(dataset, 4, num_workers=1), *Loader(dataset, 4, device=device)):
        assert masks.shape == (4, 48, 48) and masks.dtype == torch.int64
        assert ((images[:, 0] > 127) != (masks == 1)).float().mean() < 0.02


@pytest.mark.parametrize(
    "step",
    [
        v2.RandomRotation((25, 25), fill=FILL),
        v2.RandomAffine((-40, -40), scale=(1.4, 1.4), shear=(10, 10), fill={"others": 0, tv_tensors.Mask: -100}),
        v2.Pad((1, 2, 3, 4), FILL),
        v2.ColorJitter((0.5, 0.5)),
        v2.RandomSolarize(0, 1),
        v2.GaussianBlur(5),
        v2.RandomShortestSize(99, 130),
        v2.RandomResize(57, 58),
        v2.ScaleJitter((90, 110), (0.777, 0.777)),
    ],
    ids=range(9),
)
def test_masks_and_boxes_are_torchvisions_after_warps_and_colour_steps(painted, device, step):
    dataset = LMDBDataset(painted / "short", transform=step)
    loader = Loader(dataset, 8, device=device)
    assert called_steps(loader) == []
    for ours, (_, theirs) in zip(next(iter(loader))[1], unfused(dataset), strict=True):
        torch.testing.assert_close(ours["boxes"].cpu(), theirs["boxes"], atol=1e-3, rtol=0)
        assert (ours["mask"].cpu() != theirs["mask"]).float().mean() < 0.001


@pytest.mark.parametrize(
    "step", [v2.RandomPerspective(0.4, 1, "nearest"), v2.RandomRotation(40, expand=True)], ids=range(2)
)
def test_a_warped_mask_lies_on_its_paint_and_within_its_box(painted, device, step):
    for images, targets in Loader(LMDBDataset(painted / "raw", transform=step), 8, device=device, seed=0):
        for image, target in zip(images, targets, strict=True):
            for (left, top, right, bottom), label in zip(target["boxes"].tolist(), target["labels"], strict=True):
                rows, columns = (target["mask"] == label).nonzero().T
                assert left - 2 < columns.min() < left + 5 and right - 6 < columns.max() < right + 1
                assert top - 2 < rows.min() < top + 5 and bottom - 6 < rows.max() < bottom + 1
                colours = image[:, rows, columns].float()
                assert ((colours - colours.median(1, keepdim=True).values).abs().amax(0) < 9).float().mean() > 0.5


def test_a_transform_cannot_leave_them_behind(painted):
    with pytest.raises(ValueError, match="Views cannot be used with masks"):
        LMDBDataset(painted / "raw", transform=readers.Views([v2.Pad(1)]))
    with pytest.raises(ValueError, match="v1 transform RandomHorizontalFlip"):
        LMDBDataset(painted / "masks", transform=v2.RandomApply([v1.RandomHorizontalFlip()]))
    with pytest.raises(TypeError, match=r"given \(image, target\)"):
        LMDBDataset(painted / "masks", transform=lambda image: image.flip(2))[0]
    with pytest.raises(TypeError, match=r"must return \(image, target\)"):
        LMDBDataset(painted / "masks", transform=lambda image, target: image.flip(2))[0]


def test_the_report_draws_them(painted, tmp_path):
    for pack in ("masks", "raw"):
        result_of("report", painted / pack, "-o", tmp_path / "r.html")
        sample, data = re.search(r"\.p(\d+) .*base64,(.*)\)", (tmp_path / "r.html").read_text()).groups()
        shown = np.asarray(Image.open(io.BytesIO(base64.b64decode(data))), int)
        left, top, right, bottom = LMDBDataset(painted / "raw").targets[int(sample)]["boxes"][1].int().tolist()
        colour = np.array(class_colour(2))
        assert np.abs(shown[(top + bottom) // 2, (left + right) // 2] - (0.55 * colour + (0, 115, 0))).max() < 25
        assert pack == "masks" or np.abs(shown[top, (left + right) // 2] - colour).max() < 50


@pytest.mark.parametrize(("pack", "numbers"), [("masks", [0]), ("jpeg", [1, 2])])
def test_the_docs_train_a_torchvision_model(painted, tmp_path, monkeypatch, pack, numbers):
    (tmp_path / "out.lmdb").symlink_to(painted / pack)
    monkeypatch.chdir(tmp_path)
    scope = {}
    for number in numbers:
        exec(examples("docs/masks-and-boxes.md")[number], scope)
    assert scope["loss"].isfinite()
    assert any(parameter.grad is not None and parameter.grad.any() for parameter in scope["model"].parameters())
    assert pack == "masks" or {row["image_id"] for row in scope["results"]} <= set(range(100, 108))
