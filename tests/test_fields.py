"""`fields=`, `samples`, `imgs` and `shapes`."""

import os
import pickle

import pytest
import torch
from helpers import build, called_steps, fill
from painting import coco, paint
from torch.utils.data import DataLoader, Subset
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from readers import LMDBDataset, Loader, Views, collate, collate_dict


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """A pack with three labels, whose second split has the images 2 to 6."""
    root = tmp_path_factory.mktemp("table")
    fill(root, [f"{i}.png" for i in range(7)])
    rows = [f"{i}.png,{'train' if i < 2 else 'val'},{'ab'[i % 2]},{'xyz'[i % 3]},{i}.5" for i in range(7)]
    (root / "list.csv").write_text("\n".join(["path,split,kind,breed,weight", *rows]))
    build(root / "list.csv", root / "pack", "--size", 16, *(f"--label={name}" for name in ("kind", "breed", "weight")))
    return root / "pack"


@pytest.mark.parametrize(
    ("fields", "last", "classes"),
    [
        (None, {"kind": 0, "breed": 0, "weight": 6.5}, "ab"),
        ("breed", 0, "xyz"),
        ("index", 4, "ab"),
        ("path", "6.png", "ab"),
        (["weight"], {"weight": 6.5}, ""),
        (("path", "breed", "index"), {"path": "6.png", "breed": 0, "index": 4}, "xyz"),
        ([], {}, "ab"),
    ],
)
@pytest.mark.parametrize("transform", [v2.CenterCrop(8), Views([v2.CenterCrop(8), v2.CenterCrop(4)])])
def test_fields_choose_the_target_on_the_fast_path(table, fields, last, classes, transform, device):
    dataset = LMDBDataset(table, "val", transform, fields=fields)
    assert dataset[4][1] == dataset.targets[4] == dataset.samples[4][1] == last and dataset.classes == list(classes)
    assert pickle.loads(pickle.dumps(dataset))[4][1] == last
    subset = Subset(dataset, [4, 0, 3, 1, 2])
    loader = Loader(subset, 2, device=device)
    assert not called_steps(loader)
    for (images, targets), (expected_images, expected) in zip(
        loader, DataLoader(subset, 2, collate_fn=collate), strict=True
    ):
        torch.testing.assert_close(images, expected_images, check_device=False, atol=2, rtol=0)
        assert plain(targets) == plain(expected)


def plain(targets):
    if isinstance(targets, dict):
        return {name: plain(values) for name, values in targets.items()}
    return targets.tolist() if isinstance(targets, torch.Tensor) else list(targets)


def test_an_unknown_field_is_refused_with_the_known_ones(table):
    with pytest.raises(ValueError, match=r"no field 'label'. It has: 'kind', 'breed', 'weight', 'index', 'path'"):
        LMDBDataset(table, "val", fields=["label"])


def test_masks_and_boxes_can_be_chosen_or_left_out(raw, out):
    build(coco(raw / "list.json", [paint(raw, f"{i}.png") for i in range(3)]), out, "--masks", raw / "masks")
    flip = v2.RandomHorizontalFlip(1)
    image, whole = LMDBDataset(out, transform=flip)[2]

    def last_target(fields):
        loader = Loader(LMDBDataset(out, transform=flip, fields=fields), collate_fn=list)
        assert not called_steps(loader)
        return next(iter(loader))[2][1]

    assert torch.equal(last_target("mask"), whole["mask"])
    torch.testing.assert_close(last_target(["index", "boxes"]), {n: v for n, v in whole.items() if n != "mask"})
    assert last_target(["mask", "path"])["path"].endswith("2.png")
    assert torch.equal(LMDBDataset(out, transform=lambda image: image.flip(2), fields="index")[2][0], image)
    assert torch.equal(LMDBDataset(out).samples[-1][1]["mask"].flip(1), whole["mask"])


def test_samples_and_shapes_are_imagefolders_and_read_only(lossless):
    folder, pack = lossless
    dataset, stock = LMDBDataset(pack), ImageFolder(folder)
    assert dataset.samples == dataset.imgs == [(os.path.relpath(path, folder), label) for path, label in stock.samples]
    assert dataset.shapes.tolist() == [[image.height, image.width] for image, _ in stock]
    for edit in (dataset.samples.pop, lambda: setattr(dataset, "imgs", []), lambda: dataset.shapes.fill(0)):
        with pytest.raises((TypeError, AttributeError, ValueError), match=r"Subset|read-only"):
            edit()
    assert len(pickle.dumps(dataset)) == len(pickle.dumps(LMDBDataset(pack)))


def test_collate_dict_gives_a_models_arguments(packs):
    for fields, names in ((None, {"labels"}), (["label", "index"], {"labels", "index"}), ([], set())):
        dataset = LMDBDataset(packs["raw"], fields=fields, normalize=True)
        assert collate_dict([dataset[0], dataset[9]]).keys() == {"pixel_values", *names}
