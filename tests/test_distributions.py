"""Fused steps draw from the library's own distributions. Each is compared with `fuse=False` on thousands of draws."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import build, called_steps, picture, save, unfused
from painting import coco, paint
from PIL import Image
from timm.data import create_transform
from timm.data.random_erasing import RandomErasing as TimmErasing
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from readers import LMDBDataset, Loader
from readers.augment.kernels.batch import run_passes
from readers.augment.kernels.batch.pixels import Pixels
from readers.augment.primitives import Layout
from readers.format.buffers import offsets_of

DRAWS = 2000
# Two samples of one distribution have a Kolmogorov-Smirnov distance above this about once in 100,000 times.
MAX_DISTANCE = 2.5 * (2 / DRAWS) ** 0.5
FLOAT = v2.ToDtype(torch.float32, scale=True)


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    root = tmp_path_factory.mktemp("photo")
    pixels = np.asarray(picture(31, 40)) * 0.7 + np.random.default_rng(0).integers(10, 40, (31, 40, 3))
    save(Image.fromarray(pixels.astype(np.uint8)), root / "raw/a/0.png")
    build(root / "raw", root / "pack", "--codec", "raw")
    return root / "pack"


def both_ways(dataset):
    """Returns DRAWS fused samples, and as many from the library."""
    loader = Loader(dataset, 500, sampler=[0] * DRAWS, seed=0, collate_fn=list, threads=1)
    assert called_steps(loader) == []
    torch.manual_seed(0), np.random.seed(0), random.seed(0)
    reference = unfused(dataset)
    return [sample for batch in loader for sample in batch], [reference[0] for _ in range(DRAWS)]


def statistics(image):
    """Its size, and in levels: each channel's mean, the contrast, the detail, and where the light is."""
    pixels = image.double().numpy() * (255 if image.is_floating_point() else 1)
    _, height, width = pixels.shape
    halves = (
        pixels[:, : height // 2].mean(),
        pixels[:, :, : width // 2].mean(),
        pixels[:, height // 2 :, width // 2 :].mean(),
    )
    return [4 * height, 4 * width, *pixels.mean((1, 2)), pixels.std(), 4 * np.abs(np.diff(pixels)).mean(), *halves]


def assert_same_distribution(ours, theirs, slack):
    """`slack` allows for rounding, which moves every sample that shares one value."""
    for column, (one, other) in enumerate(zip(np.sort(ours, 0).T, np.sort(theirs, 0).T, strict=True)):
        for a, b in ((one, other), (other, one)):
            distance = (np.arange(1, len(a) + 1) / len(a) - b.searchsorted(a + slack, "right") / len(b)).max()
            assert distance < MAX_DISTANCE, f"statistic {column}"


def simclr(version):
    jitter = version.RandomApply([version.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8)
    blur = version.RandomApply([version.GaussianBlur(5)])
    return [version.RandomResizedCrop(24), version.RandomHorizontalFlip(), jitter, version.RandomGrayscale(0.2), blur]


RECIPES = {
    "jitter": [v2.ColorJitter(0.4, (0.2, 1.9), 0.6, 0.3)],
    "distort": [v2.RandomPhotometricDistort(hue=(-0.2, 0.1), p=0.4)],
    "blur": [v2.GaussianBlur(7, (0.3, 1.5))],
    "rotation": [v2.RandomRotation((-20, 70), expand=True)],
    "affine": [v2.RandomAffine((-5, 30), (0.1, 0.3), (0.6, 1.2), (0, 20, -30, 5))],
    "perspective": [v2.RandomPerspective(0.7, 0.8, InterpolationMode.NEAREST)],
    "erasing": [v2.RandomErasing(0.7, (0.1, 0.6), (0.2, 1.5), (255, 0, 9))],
    "erasing with noise": [FLOAT, v1.RandomErasing(0.7, value="random")],
    "timm's erasing": [FLOAT, TimmErasing(0.8, mode="rand", max_count=3, device="cpu")],
    "choice": [
        v2.RandomChoice([v2.RandomInvert(0.5), v2.Resize(9), v2.Compose([v2.Pad(3), v2.RandomCrop(33)])], [1, 2, 4])
    ],
    "order": [v1.RandomOrder([v1.RandomInvert(0.8), v1.Pad(4), v1.RandomPosterize(1), v1.RandomResizedCrop(20)])],
    "zoom out": [v2.RandomZoomOut(99, (1.2, 2), 0.6)],
    "scale jitter": [v2.ScaleJitter((20, 45), (0.5, 1.5))],
    "shortest size": [v2.RandomShortestSize([10, 17, 40], 45)],
    "random resize": [v2.RandomResize(10, 14)],
    "SimCLR": simclr(v2),
    "SimCLR on PIL": [*simclr(v1), v1.ToTensor()],
    "RandAugment": [v2.RandomResizedCrop(24), v2.RandAugment(3, 15), FLOAT, v2.RandomErasing(0.25)],
    "TrivialAugmentWide on floats": [FLOAT, v2.TrivialAugmentWide()],
    "AutoAugment": [v2.AutoAugment(fill=128)],
    "AutoAugment on PIL": [v1.AutoAugment(v1.AutoAugmentPolicy.SVHN), v1.ToTensor()],
}
TIMM = {
    "default": {"interpolation": "random"},
    "DeiT": {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.25, "re_mode": "pixel"},
    "any magnitude": {"auto_augment": "rand-m12-mmax15-mstd101-n3-p0.8", "interpolation": "random"},
    "weighted": {"auto_augment": "rand-n3-t3aw-p0.9"},
    "AutoAugment": {"auto_augment": "original-mstd0.5", "normalize": False},
}
for name, options in TIMM.items():
    RECIPES[f"timm, {name}"] = [create_transform(24, is_training=True, mean=(0.4,) * 3, std=(1,) * 3, **options)]


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipes_results_follow_the_librarys_distribution(photo, name):
    fused, called = both_ways(LMDBDataset(photo, transform=v2.Compose(RECIPES[name])))
    assert_same_distribution(*([statistics(image) for image, _ in samples] for samples in (fused, called)), slack=1.5)


@pytest.mark.parametrize(
    "step",
    [v2.RandAugment(1, 19), v1.RandAugment(1, 7), v2.TrivialAugmentWide(3), v1.TrivialAugmentWide(3)],
    ids=range(4),
)
def test_a_policy_gives_the_librarys_own_pictures_as_often(photo, step):
    fused, called = (
        torch.stack([image for image, _ in each]) for each in both_ways(LMDBDataset(photo, transform=step))
    )
    pictures = called.unique(dim=0).float()

    def shares(images):
        counts = Counter()
        for image, count in zip(*images.unique(dim=0, return_counts=True), strict=True):
            # A nearest warp may take either of two pixels on the border between them.
            matches = ((pictures - image).abs() > 2).float().mean((1, 2, 3)) < 0.02
            assert matches.any()
            counts[int(matches.nonzero()[0])] += int(count)
        return np.array([counts[number] for number in range(len(pictures))])

    ours, theirs = shares(fused), shares(called)
    assert (np.abs(ours - theirs) <= 4.5 * np.sqrt(ours + theirs)).all()


def test_the_detection_recipe_follows_torchvisions_distribution(raw, out):
    boxes = [(1, 4, 5, 30, 25), (2, 40, 10, 70, 55), (1, 33, 40, 37, 44)]
    build(coco(raw / "list.json", [paint(raw, "a.png", boxes=boxes)]), out, "--codec", "raw", "--size", "60x80")
    fill = {tv_tensors.Image: (123, 117, 104), "others": 0}
    steps = [v2.RandomZoomOut(fill, (1, 2)), v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes(5), v2.RandomHorizontalFlip()]

    def described(image, target):
        corners = target["boxes"].numpy()
        return [*image.shape[1:], len(corners), target["labels"].sum(), *corners.sum(0).round(2)]

    fused, called = both_ways(LMDBDataset(out, transform=v2.Compose(steps)))
    assert_same_distribution(*([described(*sample) for sample in each] for each in (fused, called)), slack=0.01)


@pytest.mark.parametrize("name", ["SimCLR", "RandAugment", "timm, DeiT", "timm, default", "timm, weighted"])
def test_a_sample_does_not_depend_on_its_batch_or_its_device(packs, name, device):
    def images(batch_size, **options):
        loader = Loader(LMDBDataset(packs["raw"], transform=v2.Compose(RECIPES[name])), batch_size, seed=1, **options)
        return torch.cat([images.cpu() for images, _ in loader]).float()

    whole, single = images(12, device=device), images(1, device=device, threads=1)
    assert torch.equal(whole, images(12, device=device, cache="device"))
    for other in (single, images(12)):
        level = 1 if name == "SimCLR" else 1 / 255
        assert ((whole - other).abs() > 2.1 * level).float().mean() <= (
            0 if device == "cpu" and other is single else 0.02
        )


class CountOperations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += 1
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("name", ["SimCLR", "RandAugment", "timm, DeiT"])
def test_batch_operations_do_not_grow_with_the_batch(photo, name):
    counts = []
    for size in (1000, 4000):
        first = Layout(np.tile([31, 40], (size, 1)), torch.uint8, 3)
        segment = LMDBDataset(photo, transform=v2.Compose(RECIPES[name])).plan().first
        flat = torch.empty(size * 4000, dtype=torch.uint8, device="meta")
        pixels = Pixels.interleaved(flat, 3, offsets_of(first.shapes, 3)[:-1], first.shapes)
        with CountOperations() as operations:
            run_passes(pixels, first, segment.draw(first, lambda size=size: np.arange(size)).passes)
        counts.append(operations.count)
    assert counts[1] < 1.01 * counts[0]
