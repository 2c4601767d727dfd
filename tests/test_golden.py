"""These packs must open in every later release, so never rebuild them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import hwc, result_of

from readers import LMDBDataset, Loader

GOLDEN = Path(__file__).parent / "golden"
FINGERPRINTS = {
    "jpeg": "c621dbcad674f272cf0d012fae4c8213",
    "raw": "7348f4ec13d21ed1e1e762c2acad453c",
    "float16": "0087d80825e6558089e64d25bde08392",
    "labels": "6185996470b603b7208100296a1365f5",
    "spatial": "dbb6ca53262ceecf781120fa9755513d",
    "unturned": "7d10cdc1cd32c9dc96f560c2e2267add",
    "richer": "1ee64c6f9b588414afe323ffc96a236a",
    "bucket": "5a5c442f20f45a67a539cb2420189435",
}


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_each_is_whole_and_keeps_its_fingerprint(name):
    assert result_of("verify", GOLDEN / name, "--deep")["ok"]
    assert result_of("info", GOLDEN / name)["fingerprint"] == FINGERPRINTS[name]


@pytest.mark.parametrize("codec", ["jpeg", "raw", "float16"])
def test_each_codec(codec):
    """Built with `--size 8 --stats imagenet` from red/0.png and blue/0.png, each of that plain colour."""
    dataset = LMDBDataset(GOLDEN / codec, normalize=True)
    assert (dataset.classes, dataset.targets, dataset.path(1)) == (["blue", "red"], [0, 1], "red/0.png")
    expected = (np.array([1, 0, 0]) - dataset.mean) / dataset.std
    [(images, _)] = Loader(dataset)
    for image in (dataset[1][0], images[1]):
        assert np.allclose(hwc(image), np.tile(expected, (8, 8, 1)), atol=0.03)


def test_labels_splits_and_bad_files():
    """Built with `--mode gray16` from a manifest with every kind of label."""
    image, target = LMDBDataset(GOLDEN / "labels", "train")[0]
    assert image.dtype == torch.uint16 and image.tolist() == [[[0, 1000], [40_000, 65_535]]]
    plain = {name: value.tolist() if torch.is_tensor(value) else value for name, value in target.items()}
    assert plain == {"kind": 0, "tags": [1, 1], "weight": 1.5, "vector": [0.5, 2], "caption": "caf\u00e9"}
    assert LMDBDataset(GOLDEN / "labels", "val")[0][1]["kind"] == -1
    assert [entry["path"] for entry in result_of("info", GOLDEN / "labels")["bad_files"]] == ["gone.png"]


def test_masks_and_boxes():
    """Built with `--size 4` from a COCO file and a binary mask, for an image of 4 x 8."""
    dataset = LMDBDataset(GOLDEN / "spatial")
    target = dataset[0][1]
    assert target["mask"].tolist() == [[255] * 4, [0, 1, 1, 0], [0] * 4, [255] * 4]
    assert (target["boxes"].tolist(), target["labels"].tolist(), target["iscrowd"].tolist()) == (
        [[1, 1, 3, 2]],
        [1],
        [1],
    )
    [row] = dataset.coco_results([{**target, "scores": torch.ones(1)}], [target])
    assert row == {"image_id": 42, "category_id": 7, "bbox": [2, 0, 4, 2], "score": 1}


def test_version_2_ignores_exif():
    """Built with `--ignore-exif --codec raw` from a PNG of a red and a blue pixel, with EXIF orientation 6."""
    dataset = LMDBDataset(GOLDEN / "unturned")
    assert hwc(dataset[0][0]).tolist() == [[[255, 0, 0], [0, 0, 255]]]
    assert dataset.pack.header.recipe.ignore_exif and result_of("info", dataset.root)["format_version"] == 2


def test_version_2_has_instances_keypoints_and_pairs():
    """Built with `--codec raw` from a red image of 4 x 8 with two objects, a blue one of 2 x 4, and 16-bit depth."""
    target = LMDBDataset(GOLDEN / "richer")[0][1]
    masks = np.zeros((2, 4, 8))
    masks[0, :2, :4] = masks[1, :, 2:6] = 1
    assert np.array_equal(target["masks"], masks)
    assert target["keypoints"].tolist() == [[[1, 1], [0, 0]], [[3, 2], [5, 3]]]
    assert target["visibility"].tolist() == [[2, 0], [1, 2]]
    assert hwc(target["low"]).tolist() == [[[0, 0, 255]] * 4] * 2
    assert target["depth"].ravel().tolist() == list(range(0, 64_000, 2000))


def test_version_2_has_buckets():
    """Built with `--size 128 --fit bucket` from an image of 20 x 90."""
    image, target = LMDBDataset(GOLDEN / "bucket", fields=["original_size", "crop_top_left"])[0]
    assert image.shape == (3, 64, 256)
    assert (target["original_size"].tolist(), target["crop_top_left"].tolist()) == ([20, 90], [0, 16])
