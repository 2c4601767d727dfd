"""What a transform is given, and transforms from timm and Albumentations."""

import albumentations as A
import numpy as np
import pytest
import timm.data
import timm.utils
import torch
from helpers import build, called_steps
from painting import assert_on_paint, coco, paint
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from readers import LMDBDataset, Loader, Views, collate

pytestmark = pytest.mark.filterwarnings("ignore")
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def painted(tmp_path_factory):
    root = tmp_path_factory.mktemp("painted")
    images = [paint(root / "raw", f"{i}.png") for i in range(5)] + [paint(root / "raw", "none.png", boxes=[])]
    build(coco(root / "raw/list.json", images), root / "pack", "--masks", root / "raw/masks", "--codec", "raw")
    return root / "pack"


@pytest.mark.parametrize(("kind", "expected"), [("pil", Image.Image), ("numpy", np.ndarray), ("tensor", torch.Tensor)])
@pytest.mark.parametrize(
    "wrap", [lambda step: step, lambda step: Views([step]), lambda step: v2.Compose([step, v2.ToTensor()])]
)
def test_a_transform_gets_what_was_asked_for(lossless, kind, expected, wrap):
    (folder, pack), given = lossless, []

    def step(image):
        given.append(image)
        return v2.functional.to_image(image)

    dataset = LMDBDataset(pack, transform=wrap(step), transform_input=kind)
    dataset[0], next(iter(Loader(dataset, sampler=[0])))
    for image in given:
        assert isinstance(image, expected)
        assert np.array_equal(image.permute(1, 2, 0) if kind == "tensor" else image, ImageFolder(folder)[0][0])
    assert len(given) == 2


def test_known_steps_stay_fused_on_pil_images_and_other_inputs_are_refused(packs):
    transform = v2.Compose([v2.RandomResizedCrop(8), v2.RandAugment()])
    assert not called_steps(
        Loader(LMDBDataset(packs["raw"], transform=transform, transform_input="pil", normalize=True))
    )
    with pytest.raises(ValueError, match="must be 'pil'"):
        LMDBDataset(packs["raw"], transform_input="PIL image")
    with pytest.raises(ValueError, match="8-bit"):
        LMDBDataset(packs["float16"], transform_input="pil")


@pytest.mark.parametrize(
    "transform",
    [
        np.array,
        lambda image: A.HorizontalFlip()(image=np.asarray(image))["image"],
        v2.Compose([v2.CenterCrop(9), v2.Lambda(np.array), v2.ToImage()]),
        Views([v2.CenterCrop(9), v2.RandomApply([np.array], 1)]),
    ],
)
def test_np_array_never_gets_channels_first_unasked(packs, transform):
    dataset = LMDBDataset(packs["raw"], transform=transform)
    for read in (lambda: dataset[0], lambda: list(Loader(dataset))):
        with pytest.raises(ValueError, match="transform_input='numpy'"):
            read()
    dataset.transform_input = "tensor"
    dataset[0]


def test_np_array_is_left_alone_where_imagefolder_would_give_a_tensor_too(packs, painted):
    assert LMDBDataset(packs["raw"], transform=v2.Compose([v2.ToImage(), np.array]))[0][0].shape == (3, 32, 32)
    assert np.array(LMDBDataset(packs["raw"], transform=lambda image: image)[0][0]).shape == (3, 32, 32)
    with pytest.raises(ValueError, match="transform_input"):
        LMDBDataset(painted, transform=lambda image, target: (np.array(image), target))[0]


@pytest.mark.parametrize(
    "options",
    [
        {"is_training": False},
        {"is_training": True, "auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25},
        {"is_training": True, "auto_augment": "rand-m9", "use_prefetcher": False},
        {"is_training": True, "auto_augment": "augmix-m5-w4-d2", "num_aug_splits": 3},
        {"is_training": True, "auto_augment": "rand-m9", "num_aug_splits": 2, "train_crop_mode": "rkrc"},
        {"is_training": True, "auto_augment": "rand-m9", "input_size_choices": [16]},
    ],
)
def test_timms_loader_gives_what_it_does_from_imagefolder(lossless, options):
    def batches(dataset):
        if splits := options.get("num_aug_splits"):
            dataset = timm.data.AugMixDataset(dataset, splits)
        timm.utils.random_seed(0)
        return list(timm.data.create_loader(dataset, (3, 24, 24), 7, num_workers=0, device=CPU, **options))

    folder, pack = lossless
    kind = "pil" if "input_size_choices" in options else None
    expected, fused = batches(ImageFolder(folder)), batches(LMDBDataset(pack, transform_input=kind))
    torch.testing.assert_close(batches(LMDBDataset(pack, fuse=False, transform_input=kind)), expected)
    assert [(x.shape, x.dtype, y.tolist()) for x, y in fused] == [(x.shape, x.dtype, y.tolist()) for x, y in expected]
    assert abs(fused[0][0].std() - expected[0][0].std()) < 0.4


def test_timms_recipe_is_fused_and_augmix_never_gets_normalized_pixels(recipe):
    scope = recipe("docs/frameworks.md", "timm")
    assert scope["dataset"].plan().is_fused and scope["images"].shape == (4, 3, 224, 224)
    dataset = timm.data.AugMixDataset(LMDBDataset("out.lmdb", normalize=True))
    with pytest.raises(ValueError, match="remove normalize=True"):
        list(timm.data.create_loader(dataset, 24, 4, True, num_aug_splits=2, num_workers=0, device=CPU))


@pytest.mark.parametrize("last", [[], [A.Normalize()], [A.Normalize(), A.ToTensorV2()]])
def test_albumentations_gives_what_it_does_on_imagefolder(lossless, last, device):
    folder, pack = lossless
    pipeline = A.Compose([A.Resize(20, 30), A.HorizontalFlip(p=1), *last])
    stock = ImageFolder(folder, lambda image: v2.functional.to_image(pipeline(image=np.array(image))["image"]))
    dataset = LMDBDataset(pack, transform=pipeline)
    for loader in (DataLoader(dataset, 5), Loader(dataset, 5, device=device, threads=3)):
        torch.testing.assert_close(list(loader), list(DataLoader(stock, 5)), check_device=False)
    if last:
        with pytest.raises(ValueError, match="Both normalize=True"):
            LMDBDataset(pack, transform=pipeline, normalize=True)


def test_albumentations_draws_differ_between_workers_and_epochs_and_repeat_with_torchs_seed(recipe):
    assert recipe("docs/frameworks.md", "Albumentations")["images"].shape == (12, 3, 224, 224)
    dataset = LMDBDataset("out.lmdb", transform=A.Compose([A.GaussNoise(p=1)], seed=5))

    def draws(make):
        torch.manual_seed(0)
        loader = make(dataset, 1, sampler=[0] * 4, num_workers=2)
        return [images.numpy().tobytes() for _ in range(2) for images, _ in loader]

    for make in (DataLoader, Loader):
        assert len(set(draws(make))) == 8 and draws(make) == draws(make)


@pytest.mark.parametrize("box_format", ["pascal_voc", "coco", "yolo", "albumentations"])
@pytest.mark.parametrize("label_fields", [None, ["class_labels"]])
def test_masks_and_boxes_follow_albumentations(painted, box_format, label_fields):
    steps = [A.RandomCrop(30, 40), A.HorizontalFlip(), A.RandomRotate90(p=1), A.ToTensorV2()]
    dataset = LMDBDataset(painted, transform=A.Compose(steps, A.BboxParams(box_format, label_fields)))
    options = {"batch_size": 6, "sampler": list(range(6)) * 15}
    counts = set()
    for images, targets in (
        *Loader(dataset, threads=4, **options),
        *DataLoader(dataset, collate_fn=collate, **options),
    ):
        for image, target in zip(images, targets, strict=True):
            assert_on_paint(image, target)
            assert target["iscrowd"].tolist() == [label == 2 for label in target["labels"].tolist()]
            assert type(target["mask"]) is tv_tensors.Mask and target["mask"].dtype == torch.int64
            counts.add(len(target["boxes"]))
    assert counts == {0, 1, 2}


def test_albumentations_takes_a_mask_alone_and_never_leaves_boxes_behind(painted):
    pipeline = A.Compose([A.HorizontalFlip(p=1), A.Pad(2, fill_mask=255)])
    _, mask = LMDBDataset(painted, transform=pipeline, fields="mask")[0]
    assert torch.equal(mask[2:-2, 2:-2], LMDBDataset(painted, fields="mask")[0][1].flip(1)) and mask[0, 0] == 255
    with pytest.raises(ValueError, match="bbox_params"):
        LMDBDataset(painted, transform=pipeline)[0]
