import os
import sys

import pytest
from helpers import build, fill, run
from torchvision.datasets import ImageFolder

from readers import LMDBDataset, PackError


def listing(pack, split=None):
    dataset = LMDBDataset(pack, split)
    return [(dataset.path(i), target) for i, target in enumerate(dataset.targets)]


def test_classes_ids_and_order_are_imagefolders(raw, out):
    names = "b/2.png b/10.PNG b/x/1.jpg b/x-y/1.jpg b/x/z/1.bmp b/zz.JPEG B/1.png 10/1.png 2/1.png \u00e9 /1.webp"
    fill(raw, [*names.replace(" /", "/").split(), "loose.png"])
    assert "loose.png" in build(raw, out)["notes"][0]
    expected, dataset = ImageFolder(raw), LMDBDataset(out)
    assert (dataset.classes, dataset.class_to_idx) == (expected.classes, expected.class_to_idx)
    assert [(str(raw / path), target) for path, target in listing(out)] == expected.samples


def test_a_flat_folder_has_no_labels(raw, out):
    (raw / "annotations").mkdir()
    build(fill(raw, ["b.png", "a.png"]), out)
    assert listing(out) == [("a.png", -1), ("b.png", -1)]
    assert (LMDBDataset(out).classes, LMDBDataset(out)[0][1]) == ([], -1)


def test_a_folder_that_is_half_flat_is_refused(raw, out):
    assert "neither flat nor" in run("build", fill(raw, ["0.png", "1.png", "thumbs/0.png"]), out).stderr


def test_an_empty_class_keeps_its_id(raw, out):
    (raw / "b").mkdir()
    assert "hold no images" in build(fill(raw, ["a/0.png", "c/0.png"]), out)["notes"][0]
    assert LMDBDataset(out).targets == [0, 2]


def test_litter_is_neither_class_nor_sample(raw, out):
    litter = [".ipynb_checkpoints/0.png", "__MACOSX/a/0.png", "a/._0.png", "a/@eaDir/0.png"]
    build(fill(raw, ["a/0.png", "b/0.png", *litter]), out)
    assert listing(out) == [("a/0.png", 0), ("b/0.png", 1)]


def test_packs_inside_the_source_are_not_classes(raw):
    fill(raw, ["x/0.png", "y/0.png"])
    for name in ("a.lmdb", "b.lmdb", "a.lmdb"):
        assert build(raw, raw / name, "--overwrite")["classes"] == ["x", "y"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs links, pipes and arbitrary bytes in names")
def test_links_are_followed_loops_end_and_any_name_works(raw, out, tmp_path):
    odd = os.fsdecode(b"a/\xff.png")
    fill(raw, ["a/0.png", odd])
    (raw / "b").symlink_to(fill(tmp_path / "elsewhere", ["0.png"]))
    (raw / "a/loop").symlink_to(raw)
    (raw / "a/gone.jpg").symlink_to("nowhere")
    os.mkfifo(raw / "a/pipe.jpg")
    assert [bad["path"] for bad in build(raw, out)["bad_files"]] == ["a/gone.jpg", "a/pipe.jpg"]
    assert listing(out) == [("a/0.png", 0), (odd, 0), ("b/0.png", 1)]


def test_split_folders_share_one_class_map(raw, out):
    summary = build(fill(raw, ["Train/a/0.png", "Train/b/0.png", "val/b/0.png", "test/0.png"]), out)
    assert "split='Train'" in summary["python"]
    assert listing(out, "train") == [("Train/a/0.png", 0), ("Train/b/0.png", 1)]
    assert listing(out, "VAL") == [("val/b/0.png", 1)]
    assert listing(out, "test") == [("test/0.png", -1)]
    for split in (None, "dev"):
        with pytest.raises(PackError, match="'Train', 'test', 'val'"):
            LMDBDataset(out, split)


def test_a_class_called_train_stays_a_class(raw, out):
    assert build(fill(raw, ["train/0.png", "car/0.png"]), out)["classes"] == ["car", "train"]
    with pytest.raises(PackError, match="no splits"):
        LMDBDataset(out, "train")


def test_a_single_wrapper_folder_is_looked_through(raw, out):
    build(fill(raw, ["photos/a/0.png", "photos/b/0.png"]), out)
    assert listing(out) == [("photos/a/0.png", 0), ("photos/b/0.png", 1)]


@pytest.mark.parametrize(
    ("train", "held_out", "targets"),
    [
        ("train/train", "test/test/b/0.png", [1]),
        ("train", "val/images/0.png", [-1]),
        ("train", "test/test/0.png", [-1]),
        ("train", "val/b/2024/0.png", [1]),
        ("train", "test1/0.png", [-1]),
        ("train", "unlabeled/0.png", [-1]),
        ("seg_train/seg_train", "seg_test/seg_test/a/0.png", [0]),
    ],
)
def test_splits_as_archives_leave_them(raw, out, train, held_out, targets):
    assert build(fill(raw, [f"{train}/a/0.png", f"{train}/b/0.png", held_out]), out)["classes"] == ["a", "b"]
    assert LMDBDataset(out, held_out.split("/")[0]).targets == targets


@pytest.mark.parametrize(
    ("names", "message"),
    [("train/Ant train/Bee val/ant", "spells it 'Ant'"), ("train/a val/a old/a", "look like splits, but old")],
)
def test_an_ambiguous_layout_is_refused(raw, out, names, message):
    assert message in run("build", fill(raw, [f"{name}/0.png" for name in names.split()]), out).stderr


def test_classes_that_only_end_like_splits_stay_classes(raw, out):
    names = ["blood_test", "bullet_train", "freight_train"]
    assert build(fill(raw, [f"{name}/0.png" for name in names]), out)["classes"] == names


def test_a_folder_of_other_files_is_no_rival_to_the_images(raw, out):
    (fill(raw, ["images/a/0.png", "images/b/0.png"]) / "meta").mkdir()
    (raw / "meta/classes.txt").write_text("a")
    assert build(raw, out)["classes"] == ["a", "b"]


def test_a_known_class_is_no_wrapper(packs, raw, out):
    build(fill(raw, ["cat/2023/0.png", "cat/2024/0.png"]), out, "--like", packs["raw"])
    assert LMDBDataset(out).targets == [2, 2]


def test_numbered_folders_keep_imagefolders_ids_unless_asked(raw, out):
    fill(raw, [f"{name}/0.png" for name in (0, 1, 2, 10)])
    assert "--numeric-classes" in build(raw, out)["notes"][0]
    assert LMDBDataset(out).targets == [0, 1, 2, 3]
    assert build(raw, out, "--numeric-classes", "--overwrite")["notes"] == []
    assert listing(out) == [("0/0.png", 0), ("1/0.png", 1), ("10/0.png", 10), ("2/0.png", 2)]


def test_classes_fixes_the_ids(source, out, tmp_path):
    (tmp_path / "classes.txt").write_text("cat\ndog\nbee\nant\n")
    build(source, out, "--classes", tmp_path / "classes.txt")
    assert LMDBDataset(out).targets[::4] == [3, 2, 0]


def test_val_fraction_is_stratified_and_stays_as_files_are_added(raw, out, tmp_path):
    def sides(pack):
        return [{path for path, _ in listing(pack, split)} for split in ("train", "val")]

    fill(raw, [f"a/{i}.png" for i in range(40)] + [f"b/{i}.png" for i in range(10)], 4, 4)
    build(raw, out, "--val-fraction", 0.2)
    assert LMDBDataset(out, "val").targets == [0] * 8 + [1] * 2
    train, val = sides(out)
    fill(raw, [f"a/new{i}.png" for i in range(10)], 4, 4, first_seed=50)
    assert build(raw, out, "--val-fraction", 0.2, "--overwrite")["splits"] == {"train": 48, "val": 12}
    assert train < sides(out)[0] and val < sides(out)[1]
    build(raw, tmp_path / "fresh", "--val-fraction", 0.2)
    assert len((sides(tmp_path / "fresh")[1] & (train | val)) ^ val) <= 2


def test_val_fraction_leaves_test_alone_and_refuses_a_second_val(raw, out):
    fill(raw, ["train/a/0.png", "train/a/1.png", "test/a/0.png"])
    assert build(raw, out, "--val-fraction", 0.5)["splits"] == {"test": 1, "train": 1, "val": 1}
    assert (
        "no validation split"
        in run("build", fill(raw, ["valid/a/0.png"]), out, "--val-fraction", 0.5, "--overwrite").stderr
    )


@pytest.mark.parametrize(
    ("folder", "options", "targets"),
    [
        ("", [], ["one", "two"]),
        ("a/", [], [0, 0]),
        ("a/", ["--label", "txt"], ["one", "two"]),
        ("", ["--label", "none"], [-1, -1]),
    ],
)
def test_captions_beside_the_images(raw, out, folder, options, targets):
    fill(raw, [f"{folder}0.png", f"{folder}1.v2.jpg"])
    (raw / f"{folder}0.txt").write_text("one\n")
    (raw / f"{folder}1.v2.TXT").write_text("two")
    build(raw, out, *options)
    assert LMDBDataset(out).targets == targets


def test_an_image_never_takes_the_caption_of_one_with_a_shorter_name(raw, out):
    for name in "123":
        (fill(raw, [f"{name}.jpg"]) / f"{name}.txt").write_text(f"no. {name}")
    build(fill(raw, ["1.5.jpg"]), out)
    assert LMDBDataset(out).targets == ["", "no. 1", "no. 2", "no. 3"]
