"""A source that speaks against the guess stops the build, and each command that it then prints gives that meaning."""

import json
import zipfile

import numpy as np
import pytest
from helpers import build, encoded, fill, labels_in, offered, picture, run, save, write, write_tar
from painting import coco, voc
from PIL import Image

from readers import LMDBDataset


def mask(path, size=(64, 48)):
    image = Image.new("L", size)
    image.paste(255, (8, 8, 32, 24))
    return save(image, path)


def test_split_folders_within_classes(raw, out):
    names = {f"{label}/{split}/1.png": (split, label) for label in "ab" for split in ("train", "test")}
    message, choose = offered(fill(raw, names), out)
    assert "look like splits" in message and not out.exists()
    choose("--pattern")
    assert labels_in(out) == names
    assert choose("--label label")["splits"] == {}


@pytest.mark.parametrize("form", ["{split}{label}", "{label}_{split}", "set_{split}_{label}"])
def test_classes_that_all_carry_a_splits_name(raw, out, form):
    names = {form.format(split=s, label=label) + "/1.png": (s, label) for label in "AB" for s in ("train", "test")}
    _, choose = offered(fill(raw, names), out)
    choose("{label}")
    assert labels_in(out) == names


def test_splits_beside_other_folders(raw, out):
    _, choose = offered(fill(raw, ["train/a/1.png", "val/a/1.png", "junk/b/1.png"]), out)
    assert choose("{split:")["splits"] == {"train": 1, "val": 1}
    assert choose("{split}")["splits"] == {"junk": 1, "train": 1, "val": 1}
    assert choose("'{label}")["classes"] == ["junk", "train", "val"]


def test_loose_images_beside_folders(raw, out):
    _, choose = offered(fill(raw, ["1.png", "2.png", "3.png", "a/1.png", "b/1.png"]), out)
    assert [choose(text)["samples"] for text in ("{label}", "'*'", "none")] == [2, 3, 5]


@pytest.mark.parametrize(
    ("photo", "its_mask"),
    [("{c}/{i}.png", "{c}/{i}_mask.png"), ("photos/{c}{i}_rgb.png", "gtCoarse/{c}{i}_gt_ids.png")],
)
def test_masks_among_the_images(raw, out, photo, its_mask):
    places = [{"c": c, "i": i} for c in "ab" for i in range(3)]
    fill(raw, [photo.format(**place) for place in places])
    for place in places:
        mask(raw / its_mask.format(**place))
    message, choose = offered(raw, out)
    assert "look like masks" in message
    assert choose("--masks")["labels"] == {"mask": "mask"} and len(LMDBDataset(out)) == 6
    assert choose("--label label\n")["samples"] == 12


@pytest.mark.parametrize("suffix", ["txt", "csv"])
def test_unread_lists_of_splits(raw, out, suffix):
    fill(raw, ["images/a/1.png", "images/a/2.png", "images/b/3.png"])
    write(raw / f"meta/train.{suffix}", "a/1", "b/3")
    write(raw / f"meta/test.{suffix}", "a/2")
    message, choose = offered(raw, out)
    assert f"meta/train.{suffix}" in message
    assert choose("--split")["splits"] == {"test": 1, "train": 2}


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "json"])
def test_an_unread_table_with_other_labels(raw, out, kind):
    names, labels = [f"part{i // 3}/{i}.png" for i in range(6)], ["red", "green"] * 3
    table = raw / f"labels.{kind}"
    if kind == "csv":
        write(table, "path,label", *map(",".join, zip(names, labels, strict=True)))
    elif kind == "jsonl":
        write(table, *(json.dumps({"path": name, "label": label}) for name, label in zip(names, labels, strict=True)))
    elif kind == "parquet":
        pytest.importorskip("pyarrow.parquet").write_table(
            pytest.importorskip("pyarrow").table({"path": names, "label": labels}), table
        )
    else:
        annotations = [{"image_id": 100 + i, "category_id": 10 + i % 2 * 10} for i in range(6)]
        coco(table, [(name, (48, 64), []) for name in names], lambda file: file.update(annotations=annotations))
    _, choose = offered(fill(raw, names), out)
    choose(table.name)
    assert labels_in(out) == {name: ("", label) for name, label in zip(names, labels, strict=True)}


@pytest.mark.parametrize(
    "extra",
    [
        {"README.txt": ["Photos of a and b, such as a/1.png"]},
        {"costs.csv": ["month,euros", "1,2"]},
        {"metadata.csv": ["camera,lens", "x,y"]},
        {"index.csv": ["path,label", "a/1.png,0", "a/x/2.png,0", "b/3.png,1"]},
        {"sizes.csv": ["path,bytes", "a/1.png,10", "a/x/2.png,20", "b/3.png,10"]},
        {"sample_submission.csv": ["id,label", "1,0", "2,0", "3,0"]},
        {"config.json": ['{"images": [1, 2]}']},
    ],
)
def test_files_that_contradict_nothing_stop_nothing(raw, out, extra):
    [(name, lines)] = extra.items()
    write(fill(raw, ["a/1.png", "a/x/2.png", "b/3.png"]) / name, *lines)
    notes = "\n".join(build(raw, out)["notes"])
    assert list(LMDBDataset(out).targets) == [0, 0, 1]
    assert name in notes and "--pattern '{label:**}/*'" in notes


@pytest.mark.parametrize("classes", [("bullet_train", "blood_test"), ("with_mask", "without_mask"), ("mask", "face")])
def test_classes_that_only_sound_like_splits_or_masks_stop_nothing(raw, out, classes):
    assert build(fill(raw, [f"{c}/{i}.png" for c in classes for i in range(3)]), out)["classes"] == sorted(classes)


def test_an_archive_that_gives_nothing(raw, out):
    write_tar(raw / "train.tar", [("inner.tar", b"x")])
    write_tar(raw / "val.tar", [("1.png", encoded(picture()))])
    message, choose = offered(raw, out)
    assert "train.tar gives no images" in message
    assert "Archives that hold no images: 1, such as train.tar" in choose("--label none")["notes"]


def test_several_images_for_each_webdataset_key(tmp_path, out):
    members = [(f"{i}.{field}", encoded(picture(seed=i))) for i in range(4) for field in ("left.png", "right.png")]
    _, choose = offered(write_tar(tmp_path / "0.tar", members + [(f"{i}.cls", str(i % 2)) for i in range(4)]), out)
    choose("--path-column right.png")
    assert labels_in(out) == {f"{i}.right.png": ("", str(i % 2)) for i in range(4)}
    choose("--pattern")
    assert list(LMDBDataset(out).targets) == [0, 0, 1, 1] * 2


def test_a_class_for_nearly_every_row(raw, out):
    fill(raw, [f"{i}.png" for i in range(6)])
    message, choose = offered(write(raw / "a.csv", "path,remark", *(f"{i}.png,fern{i}" for i in range(6))), out)
    assert "6 classes for 6 images" in message
    assert [choose(text)["labels"] for text in (":text", "none")] == [{"remark": "text"}, {}]
    assert len(choose(":class")["classes"]) == 6


def test_boxes_that_mostly_run_past_the_edge(raw, out):
    names = [f"{i}.png" for i in range(10)]
    file = coco(fill(raw, names) / "a.json", [(name, (48, 64), [(1, 30, 24, 80, 64)]) for name in names])
    message, choose = offered(file, out)
    assert "10 of 10 boxes" in message
    assert any("10 of them clipped" in note for note in choose("--label boxes")["notes"])


def test_a_voc_folder_where_most_images_have_no_xml(raw, out):
    fill(raw, [f"Data/{label}/{label}{i}.png" for label in "ab" for i in range(4)], 60, 80)
    voc(raw / "Annotations/a/a0.xml", [(1, 1, 1, 9, 9)])
    _, choose = offered(raw, out)
    assert (choose("--label boxes")["samples"], choose("/Data")["classes"]) == (1, ["a", "b"])


@pytest.mark.parametrize(
    ("row", "shape"),
    [
        ("0 0.75 0.25 0.125 0.25 0.76 0.30 0.72 0.22", "[2, 2]"),
        ("0 0.5 0.5 0.4 0.4 0.5 0.5 2 0 0 0", "[2, 3]"),
        ("0 0.6 0.6 0.7 0.6 0.7 0.7 0.6 0.7", None),
    ],
)
def test_yolo_rows_that_look_like_keypoints(raw, out, row, shape):
    write(fill(raw, ["images/1.png"]) / "labels/1.txt", row)
    if shape:
        assert f"kpt_shape: {shape}" in offered(write(raw / "a.yaml", "train: images", "names: [a]"), out)[0]
    notes = build(write(raw / "a.yaml", "train: images", "names: [a]", f"kpt_shape: {shape or ''}"), out)["notes"]
    assert any(note.endswith("1 sets of keypoints" if shape else "1 polygons") for note in notes)


def test_masks_that_together_have_soft_edges(raw, out):
    fill(raw / "images", [f"{i}.png" for i in range(8)])
    for i in range(8):
        pixels = np.zeros((48, 64), np.uint8)
        pixels[10:], pixels[9, :4] = 255, [10 + i, 80 + i, 150 + i, 220 + i]
        save(Image.fromarray(pixels), raw / f"masks/{i}.png")
    assert "--mask-threshold 128" in run("build", raw / "images", out, "--masks", raw / "masks").stderr
    assert len(build(raw / "images", out, "--masks", raw / "masks", "--mask-threshold", 128)["classes"]) == 2


def test_joined_tars_are_named_as_such(tmp_path, out):
    part = write_tar(tmp_path / "a.tar", [("1.png", encoded(picture()))]).read_bytes()
    (tmp_path / "a.tar").write_bytes(part * 2)
    assert "several tar files joined" in run("build", tmp_path / "a.tar", out).stderr


def test_a_guessed_encoding_of_names_is_noted(tmp_path, out):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as file:
        file.writestr("AAAA/1.png", encoded(picture()))
    path.write_bytes(path.read_bytes().replace(b"AAAA/", "猫咪/".encode("gbk")))
    assert any("encoding is a guess" in note for note in build(path, out)["notes"])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("scan.nii.gz", b"x", "a NIfTI volume"),
        ("data.h5", b"\x89HDF", "an HDF5 file"),
        ("train-images-idx3-ubyte", b"x", "an IDX file"),
        ("photos.rar", b"Rar!", "Unpack it first"),
    ],
)
def test_what_cannot_be_read_is_named(raw, out, name, content, cause):
    (raw / name).write_bytes(content)
    assert cause in run("build", raw, out).stderr and cause in run("build", raw / name, out).stderr


def test_xml_in_another_encoding_is_named(raw, out):
    write(fill(raw, ["1.png"]) / "1.xml", '<?xml version="1.0" encoding="gb2312"?><annotation></annotation>')
    assert "encoding gb2312" in run("build", raw, out).stderr


def test_images_that_imagefolder_would_skip_are_counted(raw, out):
    notes = build(fill(raw, ["a/1.png", "b/1.gif"]), out)["notes"]
    assert "Images that are packed, but that ImageFolder would skip: 1, such as b/1.gif" in notes


def test_numbered_parts_are_no_classes_beside_a_table_of_labels(raw, out):
    fill(raw, [f"images_part_{i // 3}/ISIC_{i}.png" for i in range(6)])
    write(raw / "meta.csv", "image_id,dx", *(f"ISIC_{i},{'mel' if i % 2 else 'nv'}" for i in range(6)))
    assert offered(raw, out)[1]("meta.csv")["classes"] == ["mel", "nv"]


def test_classes_whose_folders_hold_images_and_masks(raw, out):
    for name in ("a/{}/1.png", "b/{}/2.png"):
        mask(fill(raw, [name.format("images")]) / name.format("masks"))
    _, choose = offered(raw, out)
    assert choose("--label label")["labels"] == {"label": "class", "mask": "mask"}
    choose("--pattern")
    assert labels_in(out) == {"a/images/1.png": ("", "a"), "b/images/2.png": ("", "b")}
