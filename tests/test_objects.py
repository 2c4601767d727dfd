"""What belongs to a box stays with it, and predictions map back only where no pixel has moved."""

import numpy as np
import pytest
import torch
from helpers import build
from painting import coco, paint
from torchvision import tv_tensors
from torchvision.transforms import v2

from readers import LMDBDataset, Loader

# The first lies outside a centre crop of 2 x 40, which has as many rows as the sample has boxes.
BOXES = [(1, 0, 0, 10, 10), (2, 30, 20, 50, 40)]
CROP = v2.CenterCrop((2, 40))


@pytest.fixture(scope="module")
def boxed(tmp_path_factory):
    """Images of 60 x 80 with masks, and with two boxes, three and none."""
    root = tmp_path_factory.mktemp("boxed")
    each = [BOXES, [*BOXES, (1, 52, 25, 58, 35)], []]
    painted = [paint(root / "raw", f"{i}.png", boxes=boxes) for i, boxes in enumerate(each)]
    build(coco(root / "raw/list.json", painted), root / "pack", "--masks", root / "raw/masks", "--codec", "raw")
    return root / "pack"


def add_values(image, target):
    """Each per-object value is the object's number, and each per-image value has a length of two."""
    numbers = torch.arange(len(target["boxes"]))
    per_object = {
        "masks": tv_tensors.Mask(numbers.view(-1, 1, 1).expand(-1, *image.shape[1:])),
        "keypoints": numbers.view(-1, 1, 1).expand(-1, 5, 3),
        "area": numbers,
        "track": numbers.numpy(),
        "names": numbers.tolist(),
        "extras": {"depth": numbers, "camera": torch.tensor([7, 8])},
    }
    per_image = {"orig_size": torch.tensor([60, 80]), "weather": torch.ones(2), "tags": ["a", "b"], "city": "NY"}
    return image, target | per_object | per_image


ENDINGS = {
    "emptied": [],
    "sanitized": [v2.SanitizeBoundingBoxes()],
    "sanitized in a container": [v2.RandomApply([v2.Compose([v2.SanitizeBoundingBoxes()])], 1)],
    "sanitized by a getter": [v2.SanitizeBoundingBoxes(labels_getter=lambda sample: sample[1]["labels"])],
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("steps", [[add_values, CROP], [CROP, add_values]], ids=["before the crop", "after it"])
@pytest.mark.parametrize("through_loader", [False, True])
def test_a_dropped_box_takes_its_own_values_and_no_others(boxed, steps, ending, through_loader):
    dataset = LMDBDataset(boxed, transform=v2.Compose([*steps, *ENDINGS[ending]]))
    targets = next(iter(Loader(dataset)))[1] if through_loader else [target for _, target in dataset]
    for target, kept in zip(targets, [[1], [1, 2], []], strict=True):
        assert len(target["boxes"]) == len(target["labels"]) == len(target["iscrowd"]) == len(kept)
        assert isinstance(target["masks"], tv_tensors.Mask)
        assert target["masks"][:, 0, 0].tolist() == target["keypoints"][:, 0, 0].tolist() == kept
        assert target["area"].tolist() == target["track"].tolist() == target["extras"]["depth"].tolist() == kept
        assert target["names"] == kept
        assert target["mask"].shape == (2, 40)
        assert [len(target[name]) for name in ("orig_size", "weather", "tags", "city")] == [2] * 4
        assert target["extras"]["camera"].tolist() == [7, 8]


def test_names_decide_where_every_sample_has_as_many_boxes(raw, out):
    build(coco(raw / "list.json", [paint(raw, "a.png", boxes=BOXES)]), out, "--masks", raw / "masks")
    _, target = LMDBDataset(out, transform=v2.Compose([add_values, CROP]))[0]
    assert (target["track"].tolist(), target["orig_size"].tolist(), len(target["mask"])) == ([1], [60, 80], 2)


def results_of(dataset, index):
    target = dataset[index][1]
    prediction = {"boxes": torch.tensor([[1.0, 2, 4, 8]]), "labels": torch.tensor([1]), "scores": torch.ones(1)}
    return dataset.coco_results([prediction], [target])


def on_image(function):
    return lambda image, target: (function(image), target)


class OwnFlip(v2.RandomHorizontalFlip):
    pass


MOVING = {
    "resize": [v2.Resize((30, 40)), v2.ToPureTensor()],
    "slight enlargement": [v2.Resize((62, 82)), v2.ToPureTensor()],
    "pad": [v2.Pad(1), v2.ToPureTensor()],
    "crop and resize back": [v2.CenterCrop((54, 72)), v2.Resize((60, 80))],
    "subclass": [OwnFlip(0.01)],
    "own flip": [on_image(lambda image: image.flip(2))],
    "own flip at random": [on_image(lambda image: image.flip(2) if torch.rand(()) < 0.5 else image)],
    "own shift": [on_image(lambda image: image.roll(1, 1))],
    "own resize, to PIL": [v2.ToPILImage(), on_image(lambda image: image.resize((100, 100)))],
}
STILL = {
    "pure": [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.2] * 3), v2.ToPureTensor()],
    "same size": [v2.Resize((60, 80))],
    "colours": [v2.ColorJitter(0.4, 0.4), v2.RandomInvert(), v2.RandomSolarize(128), v2.Grayscale()],
    "blur": [v2.GaussianBlur(9, 2.0)],
    "box format": [v2.ConvertBoundingBoxFormat("CXCYWH"), v2.SanitizeBoundingBoxes(15)],
    "padded below": [on_image(lambda image: torch.nn.functional.pad(image, (0, 16, 0, 4)))],
    "numpy": [v2.ToPILImage(), on_image(np.array)],
}


@pytest.mark.parametrize("name", MOVING)
@pytest.mark.parametrize("index", [0, 2], ids=["boxes", "no boxes"])
def test_coco_results_refuse_any_transform_that_moves_pixels(boxed, name, index):
    dataset = LMDBDataset(boxed, transform=v2.Identity())
    results_of(dataset, index)
    dataset.transform = v2.Compose(MOVING[name])
    with pytest.raises(ValueError, match="cannot be mapped back"):
        results_of(dataset, index)


@pytest.mark.parametrize("name", STILL)
def test_coco_results_take_any_transform_that_moves_none(boxed, name):
    rows = results_of(LMDBDataset(boxed, transform=v2.Compose(STILL[name])), 0)
    assert rows == [{"image_id": 100, "category_id": 10, "bbox": [1, 2, 3, 6], "score": 1}]


def test_spatial_targets_refuse_edits(boxed):
    with pytest.raises(TypeError, match="target_transform"):
        LMDBDataset(boxed).targets[0] = 3
