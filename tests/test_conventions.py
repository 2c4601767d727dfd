"""Conventions that many datasets share: TFRecord, Hugging Face's folders, WebDataset, COCO, arrays, DICOM and lists."""

import gzip
import io
import json
import shutil

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pydicom
import pytest
import tfrecord
from helpers import build, encoded, fill, flip_bit, hwc, labels_in, picture, result_of, run, write, write_tar
from painting import coco

from readers import LMDBDataset

PNGS = [encoded(picture(seed=seed)) for seed in range(4)]
STACK = np.array([picture(seed=seed) for seed in range(4)])


def pixels_in(pack, split=None):
    return np.array([hwc(image) for image, _ in LMDBDataset(pack, split)])


def write_records(path, image_key, label_key, seeds=range(4)):
    writer = tfrecord.TFRecordWriter(str(path))
    for seed in seeds:
        writer.write({image_key: (PNGS[seed], "byte"), label_key: (seed % 2, "int"), "weight": (seed / 2, "float")})
    writer.close()
    return path


@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.parametrize(
    ("name", "keys", "options"),
    [
        ("{}-00000-of-00001", ("image/encoded", "image/class/label"), []),
        ("pets-{}.tfrecord-00000-of-00001", ("image", "label"), []),
        ("{}00.tfrec", ("photo", "kind"), ["--label", "kind"]),
    ],
)
def test_tfrecords(raw, out, gzipped, name, keys, options):
    for split, seeds in (("train", range(3)), ("validation", [3])):
        path = write_records(raw / name.format(split), *keys, seeds)
        path.write_bytes(gzip.compress(path.read_bytes()) if gzipped else path.read_bytes())
    assert build(raw, out, "--codec", "raw", *options)["splits"] == {"train": 3, "validation": 1}
    assert np.array_equal(pixels_in(out, "train"), STACK[:3]) and list(LMDBDataset(out, "train").targets) == [0, 1, 0]


def test_tensorflow_datasets_name_their_classes(raw, out):
    write(write_records(raw / "a-train.tfrecord-00000-of-00001", "image", "label").with_name("label.labels.txt"), *"yx")
    build(raw, out, "--label", "label", "--label", "weight")
    assert list(labels_in(out).values()) == [("train", "yx"[i % 2], i / 2) for i in range(4)]


def test_damaged_tfrecords(raw, out):
    path = write_records(raw / "a.tfrecord", "image", "label")
    flip_bit(path, path.stat().st_size - 200)
    assert build(path, out)["bad_files"] == [{"path": "a.tfrecord#3", "reason": "its record fails its checksum"}]
    path.write_bytes(path.read_bytes()[:-9])
    assert "cut short" in run("build", path, out, "--overwrite").stderr


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("folder", ["", "images/"])
def test_an_imagefolder_gives_what_hugging_face_reads(raw, out, tmp_path, kind, folder):
    for split, texts in (("train", ["a fern", "a, b"]), ("test", ["moss", "c"])):
        table = {"file_name": [f"{folder}2.png", f"{folder}1.png"], "text": texts}
        fill(raw / split, table["file_name"])
        save = getattr(datasets.Dataset.from_dict(table), f"to_{kind.removesuffix('l')}")
        save(raw / split / f"metadata.{kind}")
    build(raw, out)
    theirs = datasets.load_dataset("imagefolder", data_dir=str(raw), cache_dir=tmp_path / "cache")
    assert labels_in(out) == {
        row["image"].filename.removeprefix(f"{raw}/"): (split, row["text"]) for split in theirs for row in theirs[split]
    }


@pytest.mark.parametrize("has_splits", [False, True])
def test_a_saved_dataset(raw, out, has_splits):
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["z", "a"]))
    dataset = datasets.Dataset.from_dict({"image": PNGS, "label": [1, 0, 0, 1]}, features)
    if has_splits:
        datasets.DatasetDict(train=dataset, holdout=dataset.select([3])).save_to_disk(raw, num_shards={"train": 2})
        shutil.copy(next(raw.glob("train/*.arrow")), raw / "train/cache-0123.arrow")
    else:
        dataset.save_to_disk(raw)
    done = build(raw, out, "--codec", "raw")
    assert (done["classes"], done["splits"]) == (["z", "a"], {"holdout": 1, "train": 4} if has_splits else {})
    split = "train" if has_splits else None
    assert np.array_equal(pixels_in(out, split), STACK) and list(LMDBDataset(out, split).targets) == [1, 0, 0, 1]


@pytest.mark.parametrize("kind", ["texts", "structs", "mixed"])
def test_parquet_rows_that_hold_paths_follow_their_files(raw, out, kind):
    names = [f"images/{i}.png" for i in range(4)]
    structs = [{"bytes": PNGS[0] if kind == "mixed" and i == 0 else None, "path": n} for i, n in enumerate(names)]
    images = names if kind == "texts" else pa.array(structs, pa.struct({"bytes": pa.binary(), "path": pa.string()}))
    pq.write_table(pa.table({"image": images, "label": list("abab")}), fill(raw, names) / "a.parquet")
    build(raw / "a.parquet", out, "--codec", "raw")
    assert np.array_equal(pixels_in(out), STACK) and list(LMDBDataset(out).targets) == [0, 1, 0, 1]
    fill(raw, names[3:], first_seed=9)
    assert result_of("update", out)["updated"]["changed"] == 1


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("image_field", "label_field", "options"),
    [("input.png", "output.cls", []), ("picture", "answer", ["--label", "answer"]), ("npy", "cls", [])],
)
def test_webdataset_fields_may_have_any_names(tmp_path, out, image_field, label_field, options):
    images = list(map(npy, STACK)) if image_field == "npy" else PNGS
    members = [m for i in range(4) for m in ((f"k{i}.{image_field}", images[i]), (f"k{i}.{label_field}", str(i % 2)))]
    build(write_tar(tmp_path / "0.tar", members), out, "--codec", "raw", *options)
    assert np.array_equal(pixels_in(out), STACK) and list(LMDBDataset(out).targets) == [0, 1, 0, 1]


@pytest.mark.parametrize("as_tars", [True, False])
def test_img2datasets_output(raw, out, as_tars):
    for shard in ("00000", "00001"):
        files = {"png": PNGS[int(shard)], "txt": f"fern {shard}".encode(), "json": b'{"status": "success"}'}
        write(raw / f"{shard}_stats.json", "{}")
        pq.write_table(pa.table({"key": [f"{shard}0"], "caption": [f"fern {shard}"]}), raw / f"{shard}.parquet")
        tar = write_tar(raw / f"{shard}.tar", [(f"{shard}0.{suffix}", data) for suffix, data in files.items()])
        if not as_tars:
            shutil.unpack_archive(tar, raw / shard, filter="data")
            tar.unlink()
    build(raw, out)
    assert [caption for _, caption in LMDBDataset(out)] == ["fern 00000", "fern 00001"]


def test_caption_files(raw, out):
    write(fill(raw, ["1.png"]) / "1.caption", "a fern")
    assert build(raw, out)["labels"] == {"caption": "text"} and LMDBDataset(out)[0][1] == "a fern"


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ([(100, {"category_id": 20})], ["green", None]),
        ([(100, {"category_id": 20}), (100, {"category_id": 10})], [["red", "green"], []]),
        ([(101, {"caption": "A fern.\n"}), (101, {"caption": "Green."})], ["", "A fern.\nGreen."]),
    ],
)
def test_a_coco_file_of_any_name_with_only_classes_or_captions(raw, out, annotations, expected):
    rows = [{"image_id": image_id, **rest} for image_id, rest in annotations]
    painted = [(f"../../upload/3/{i}.png", (48, 64), []) for i in range(2)]
    coco(fill(raw, ["images/0.png", "images/1.png"]) / "result.json", painted, lambda f: f.update(annotations=rows))
    build(raw, out)
    assert [value for _, value in labels_in(out).values()] == expected


def test_polygons_and_keypoints_that_are_left_out_are_counted(raw, out):
    def add(document):
        document["annotations"][0] |= {"segmentation": [[1, 1, 5, 5, 1, 5]], "keypoints": [2, 2, 1]}

    notes = build(coco(fill(raw, ["1.png"]) / "a.json", [("1.png", (48, 64), [(1, 1, 1, 9, 9)] * 2)], add), out)[
        "notes"
    ]
    assert any(note.endswith("1 polygons or RLE masks, 1 sets of keypoints") for note in notes)


def test_yolo_labels_mirror_images_at_any_depth(raw, out):
    fill(raw, ["images/site/images/1.png"])
    for name in "12":
        write(raw / f"labels/site/images/{name}.txt", "0 0.5 0.5 0.25 0.25")
    notes = build(write(raw / "a.yaml", "train: images", "names: [fox]"), out)["notes"]
    assert LMDBDataset(out)[0][1]["boxes"].tolist() == [[24, 18, 40, 30]]
    assert any(note.startswith("Label files ignored for having no image: 1") for note in notes)


@pytest.mark.parametrize("kind", ["npz", "folder", "channels first", "floats"])
def test_arrays_of_many_images(raw, out, kind):
    images = {"channels first": STACK.transpose(0, 3, 1, 2), "floats": STACK / 255}.get(kind, STACK)
    arrays = {"trainX": images[:3], "y_train": [[1], [0], [1]], "test_images": images[3:], "test_labels": [0]}
    if kind == "folder":
        for name, array in arrays.items():
            np.save(raw / name, array)
    else:
        np.savez(raw / "a.npz", **arrays)
    assert build(raw if kind == "folder" else raw / "a.npz", out, "--codec", "raw")["splits"] == {"test": 1, "train": 3}
    assert np.array_equal(pixels_in(out, "train"), STACK[:3]) and list(LMDBDataset(out, "train").targets) == [1, 0, 1]


def test_pickled_arrays_are_never_loaded(raw, out):
    np.savez(raw / "a.npz", x=np.array([{}, {}]))
    assert "never loaded" in run("build", raw / "a.npz", out).stderr


def test_npy_files_are_images_only_where_they_are_not_beside_photos(raw, out):
    for i, image in enumerate(STACK):
        (raw / "ab"[i // 2]).mkdir(exist_ok=True)
        np.save(raw / "ab"[i // 2] / f"{i}.npy", image)
    assert build(raw, out, "--codec", "raw")["classes"] == ["a", "b"] and np.array_equal(pixels_in(out), STACK)
    build(fill(raw, ["a/0.png", "b/2.png"]), out, "--overwrite")
    assert list(labels_in(out)) == ["a/0.png", "b/2.png"]


@pytest.mark.parametrize(
    ("tags", "options", "expected"),
    [
        ({}, [], [0, 62, 125, 255]),
        ({"PhotometricInterpretation": "MONOCHROME1"}, [], [255, 193, 130, 0]),
        ({"RescaleSlope": 2, "RescaleIntercept": -1000}, ["--range", -1000, 3000], [0, 128, 255, 255]),
        ({"RescaleSlope": 1, "RescaleIntercept": -1000, "WindowCenter": 0, "WindowWidth": 401}, [], [0, 128, 255, 255]),
        ({"RescaleSlope": 2, "RescaleIntercept": 10}, ["--mode", "gray16"], [10, 2010, 4010, 8200]),
    ],
)
@pytest.mark.parametrize("name", ["1.dcm", "IM0001"])
def test_dicom_slices_are_rescaled_and_inverted(raw, out, name, tags, options, expected):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.CTImageStorage
    file.set_pixel_data(np.array([[0, 1000, 2000, 4095]], np.uint16), "MONOCHROME2", 12)
    file.update(tags)
    file.save_as(raw / name, enforce_file_format=True)
    build(raw, out, "--codec", "raw", *options)
    assert LMDBDataset(out)[0][0][0, 0].tolist() == pytest.approx(expected, abs=1 if "--mode" not in options else 0)


@pytest.mark.parametrize(
    "lines",
    [
        ["my photos/a b.png 1", "my photos/c.png 0"],
        ["1 my photos/a b.png", "0 my photos/c.png"],
        ["#Image CLASS ID", "#ID: 0:1", "a b.png 1", "# c.png 1", "c.png 0"],
        ["# path,label", "# made on Monday", "/my photos/a b.png,1", "#2,old", "/my photos/c.png,0"],
        ["#Image CLASS ID", "#ID: 0:1", "my photos/a b.png 1", "my photos/c.png 0"],
        ["/home/me/my photos/a b.png 1", "/home/me/my photos/c.png 0"],
        ["picture;y", "a b;1", "c;0"],
        ["path,label", r"C:\data\my photos\a b.png,1", r"C:\data\my photos\c.png,0"],
        ["path,label", "dataset/v2/my photos/a b.png,1", "dataset/v2/my photos/c.png,0"],
        ["path,label", "a b.png,1", "c.png,-1"],
    ],
)
def test_lists_as_people_write_them(raw, out, lines):
    build(write(fill(raw, ["my photos/a b.png", "my photos/c.png"]) / "list.txt", *lines), out, "--strict")
    dataset = LMDBDataset(out)
    assert [(dataset.path(i), dataset.targets[i]) for i in range(2)] == [
        ("my photos/a b.png", 1),
        ("my photos/c.png", 0),
    ]


@pytest.mark.parametrize("row", ["night/1.png", "/old/night/1.png", "/old/train/day/1.png"])
def test_a_stale_path_never_leads_to_a_namesake_elsewhere(raw, out, row):
    result = run("build", write(fill(raw, ["val/day/1.png"]) / "a.csv", "path,label", f"{row},x"), out)
    assert result.exit_code == 1 and "--root" in result.stderr


def test_a_row_may_start_with_a_hash(raw, out):
    build(write(fill(raw, ["1.png", "2.png"]) / "a.csv", "label,path", "#ff0000,1.png", "# 1 fan,2.png"), out)
    assert labels_in(out) == {"1.png": ("", "#ff0000"), "2.png": ("", "# 1 fan")}


@pytest.mark.parametrize(("cells", "expected"), [("-1 1 1", [0, 1, 1]), ("-1 0 1", [-1, 0, 1])])
def test_minus_one_is_missing_only_where_it_cannot_mean_no(raw, out, cells, expected):
    fill(raw, [f"{i}.png" for i in range(3)])
    rows = (json.dumps({"path": f"{i}.png", "label": int(cell)}) for i, cell in enumerate(cells.split()))
    classes = write(raw / "classes.txt", "# in the order of their ids", "class_name", "no", "yes")
    assert build(write(raw / "a.jsonl", *rows), out, "--classes", classes)["classes"] == ["no", "yes"]
    assert list(LMDBDataset(out).targets) == expected
