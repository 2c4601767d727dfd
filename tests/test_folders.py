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
