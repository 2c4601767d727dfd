"""Different names are different splits."""

import pytest
from helpers import build, fill, run
from test_pairing import coco, xml
from test_sources import archive, png, write_parquet

from packer.sources.splits import is_training
from readers import LMDBDataset


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        ("train-0 test-0 test-1 test_ood-0 id_test-0", {"train": 1, "test": 2, "test_ood": 1, "id_test": 1}),
        ("x-train-0 x-train_unlabeled-0 x-val-0", {"train": 1, "train_unlabeled": 1, "val": 1}),
        ("train_unlabeled-0 test-0", {"train_unlabeled": 1, "test": 1}),
        ("train2014 train2017 val2017", {"train2014": 1, "train2017": 1, "val": 1}),
        ("train-1998 train-1999 train-2000 train-2001 train-2002", {"train": 5}),
        ("train-2014-0 train-2014-1 train-2017-0", {"train-2014": 2, "train-2017": 1}),
        ("test_v1 test_v2 test_1-0 test_1-1", {"test_v1": 1, "test_v2": 1, "test_1": 2}),
        ("test/0 test/1 test_ood/0 train/a", {"test": 2, "test_ood": 1, "train": 1}),
        ("fold1/train-0 fold2/train-0", {"fold1_train": 1, "fold2_train": 1}),
    ],
)
def test_shards_with_different_names_stay_apart(raw, out, names, splits):
    for name in names.split():
        archive(raw / f"{name}.tar", {"0.png": png(0), "0.cls": b"0"})
    assert build(raw, out)["splits"] == splits


@pytest.mark.parametrize(
    "names",
    [
        "x-train-0 x-train-1 x-val-0",
        "train0 train1 val",
        "imagenet1k-train-1899 imagenet1k-train-2014 imagenet1k-val-00",
        "train_part1 train_part2 val_images",
        "train-0-000 train-1-000 val-0-000",
        "0001_train 0002_train 0001_val",
        "train-0-of-2 train-1-of-2 val-0-of-1",
        "train-0a1b2c3d train-9f8e7d6c val",
        "train/cat train/dog val/cat",
        "part1/train-0 part2/train-1 part1/val-0",
        "train/data-00000-of-00002 train/data-00001-of-00002 val/data-00000-of-00001",
        "x-train-00000-of-00002 x-train-00001-of-00002 x-val-00000-of-00001",
    ],
)
def test_one_name_for_each_role_gives_train_and_val(raw, out, names):
    for name in names.split():
        archive(raw / f"{name}.tar", {"0.png": png(0), "0.cls": b"0"})
    assert build(raw, out)["splits"] == {"train": 2, "val": 1}


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        ("data/train data/test data/test_ood data/id_test", ["id_test", "test", "test_ood", "train"]),
        ("train test_ood unsupervised", ["test_ood", "train", "unsupervised"]),
        ("data/seen data/unseen", ["seen", "unseen"]),
        ("train train_unlabeled test_1 test_2", ["test_1", "test_2", "train", "train_unlabeled"]),
        ("en/train en/test fr/train fr/test", ["en_test", "en_train", "fr_test", "fr_train"]),
    ],
)
def test_a_hugging_face_split_is_its_whole_name_within_its_config(raw, out, names, splits):
    for name in names.split():
        for shard in ("00000-of-00002", "00001-of-00002-1f0e3dad99908345"):
            write_parquet(raw / f"{name}-{shard}.parquet", [1], [0])
    assert build(raw, out)["splits"] == dict.fromkeys(splits, 2)


def test_two_editions_of_a_coco_dataset_stay_apart(raw, out):
    names = {"train2014": "1", "val2014": "2", "train2017": "2", "val2017": "3"}
    for split, stem in names.items():
        fill(raw, [f"{split}/{stem}.jpg"])
        coco(raw / f"annotations/instances_{split}.json", [f"{stem}.jpg"], "day")
    assert build(raw, out)["splits"] == dict.fromkeys(names, 1)
    assert {split: LMDBDataset(out, split).path(0) for split in names} == {s: f"{s}/{n}.jpg" for s, n in names.items()}


@pytest.mark.parametrize("label", ["{}/1.xml", "{}/Annotations/1.xml", "Annotations/{}/1.xml"])
def test_voc_folders_with_different_names_stay_apart(raw, out, label):
    names = ["train", "train_unlabeled", "test", "test_ood", "id_test"]
    for name in names:
        fill(raw, [f"{name}/1.jpg"])
        xml(raw / label.format(name), "a")
    assert build(raw, out)["splits"] == dict.fromkeys(names, 1)
    assert [LMDBDataset(out, name).path(0) for name in names] == [f"{name}/1.jpg" for name in names]


def test_one_voc_folder_that_names_no_split_does_not_merge_the_others(raw, out):
    for name in ("train", "val", "old"):
        fill(raw, [f"{name}/1.jpg"])
        xml(raw / f"{name}/Annotations/1.xml", "a")
    assert "but old/Annotations is not" in run("build", raw, out).stderr


def test_unlabelled_images_are_not_the_training_split():
    names = ["train", "train2017", "seg_train", "train_unlabeled", "unlabeled_train", "Unlabelled-Training"]
    assert list(filter(is_training, names)) == names[:3]
