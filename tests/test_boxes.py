import json
import shutil

import pytest
import torch
from helpers import build, rebuilt, result_of, run
from painting import coco, paint, voc, yolo
from torchvision import tv_tensors
from torchvision.transforms import v2

from readers import LMDBDataset, Loader

BOXES = [[10, 5, 30, 25], [40, 30, 70, 55]]


def named(dataset, i):
    target = dataset[i][1]
    return [
        (dataset.classes[label], box)
        for label, box in zip(target["labels"], target["boxes"].round().tolist(), strict=True)
    ]


@pytest.fixture
def painted(raw):
    """The second has no objects, and one of the third's is empty."""
    return [
        paint(raw, "train/a.png"),
        paint(raw, "train/b.png", boxes=()),
        paint(raw, "val/c.jpg", boxes=[(2, 9, 9, 9, 20), (2, 40, 30, 99, 55), (1, 10, 5, 30, 25)], orientation=6),
    ]


@pytest.fixture(params=["coco", "yolo", "yolo lists", "roboflow yolo", "voc", "voc beside"])
def boxed(request, raw, painted):
    """The source, in each format."""
    if request.param == "coco":
        coco(raw / "annotations/instances_train2017.json", [(n.partition("/")[2], *rest) for n, *rest in painted[:2]])
        coco(raw / "annotations/instances_val2017.json", [(n.partition("/")[2], *rest) for n, *rest in painted[2:]])
        return raw
    if request.param.startswith("voc"):
        for name, _, boxes in painted:
            beside = (raw / "images" / name).with_suffix(".xml")
            voc(beside if request.param == "voc beside" else raw / "Annotations" / beside.name, boxes)
        (raw / "ImageSets/Main").mkdir(parents=True)
        for split, ids in {"train": "a\nb\n", "val": "c\r\n\r\n", "trainval": "a\nb\nc", "red_train": "a 1"}.items():
            (raw / f"ImageSets/Main/{split}.txt").write_text(ids)
        return raw if request.param == "voc" else raw / "images"
    for name, _, boxes in painted[::2]:
        yolo((raw / "labels" / name).with_suffix(".txt"), boxes)
    (raw / "train.txt").write_text("./images/train/a.png\nimages\\train\\b.png\n")
    (raw / "data.yaml").write_text(
        {
            "yolo": "path: ../elsewhere\ntrain: images/train\nval: images/val\ntest:\nnames:\n  1: green\n  0: red\n",
            "yolo lists": "train: train.txt\nval: [images/val]\nnames: [red, green]\n",
            "roboflow yolo": "train: ../images/train\nval: ../images/val\ntest: ../test\n"
            "nc: 2\nnames: ['red', 'green']\n",
        }[request.param]
    )
    return raw / "data.yaml"


def test_every_format_gives_the_same_boxes(boxed, out):
    summary = build(boxed, out, "--strict")
    assert (
        "Boxes: 4 kept, 1 of them clipped to their image, 1 dropped for being empty. Images with no objects: 1."
        in summary["notes"]
    )
    train, val = LMDBDataset(out, "train"), LMDBDataset(out, "val")
    assert train.classes[0] == "__background__"
    assert [named(train, 0), named(train, 1)] == [list(zip(("red", "green"), BOXES, strict=True)), []]
    assert named(val, 0) == [("green", [40, 30, 80, 55]), ("red", BOXES[0])]
    boxes = train[1][1]["boxes"]
    assert (type(boxes), boxes.format.name, boxes.shape, boxes.canvas_size) == (
        tv_tensors.BoundingBoxes,
        "XYXY",
        (0, 4),
        (60, 80),
    )
    assert result_of("verify", out, "--deep", "--source")["ok"]


def test_an_export_builds_the_same_boxes(boxed, out, tmp_path):
    build(boxed, out, "--size", 40, "--codec", "raw")
    _, again = rebuilt(out, tmp_path)
    for split in ("train", "val"):
        for (image, target), (other_image, other) in zip(
            LMDBDataset(out, split), LMDBDataset(again, split), strict=True
        ):
            assert image.equal(other_image)
            assert all(
                torch.allclose(target[name], other[name]) for name in ("boxes", "labels", "iscrowd", "difficult")
            )
    assert LMDBDataset(again, "val").fields == LMDBDataset(out, "val").fields


def test_flags_and_ids_are_kept(raw, painted, out):
    source = coco(raw.parent / "list.json", painted, lambda document: document["images"][0].update(id=100.0))
    build(source, out, "--root", raw / "images", "--size", 40)
    dataset = LMDBDataset(out)
    target = dataset[0][1]
    assert (target["labels"].tolist(), target["iscrowd"].tolist(), target["image_id"].item()) == ([1, 2], [0, 1], 100)
    assert dataset.original(2) == {"height": 60, "width": 80, "image_id": 102}
    assert dataset.fields["boxes"].category_ids == (None, 10, 20)
    assert target["boxes"].tolist() == [[5, 7.5, 15, 17.5], [20, 20, 35, 32.5]]  # padded, by default
    voc(raw / "Annotations/a.xml", painted[0][2])
    build(raw, out, "--overwrite")
    assert LMDBDataset(out)[0][1]["difficult"].tolist() == [0, 1]


@pytest.mark.parametrize("options", ["", "--size 50", "--size 30x90 --fit stretch", "--size 100 --fit short"])
def test_perfect_predictions_map_back_to_a_perfect_coco_score(raw, out, options):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    source = coco(raw / "list.json", [paint(raw, f"{i}.jpg", (60 + 9 * i, 80), orientation=1 + i) for i in range(8)])
    build(source, out, *options.split())
    dataset, results = LMDBDataset(out), []
    for _, targets in Loader(dataset, 3, shuffle=True):
        results += dataset.coco_results([{**t, "scores": torch.ones(len(t["labels"]))} for t in targets], targets)
    truth = COCO(source)
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1) and len(results) == 16
    _, resized = LMDBDataset(out, transform=v2.Resize((20, 20)))[0]
    with pytest.raises(ValueError, match="cannot be mapped back"):
        dataset.coco_results([resized], [resized])
    with pytest.raises(ValueError, match="moves pixels"):
        LMDBDataset(out, transform=v2.RandomHorizontalFlip()).coco_results([], [])


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda d: d["images"][0].update(width=40, height=30), "says 30x40, but the image is 60x80"),
        (lambda d: d["images"][0].update(width=60, height=80), "on its side"),
        (lambda d: d["images"][0].update(file_name="gone.png"), "no such file"),
        (lambda d: d["annotations"][0].update(category_id=3), "no category has the id 3"),
        (lambda d: d["annotations"][0].update(bbox=[1, 2, float("nan"), 4]), "not finite"),
        (lambda d: d["annotations"][0].pop("bbox"), "bbox must be"),
    ],
    ids=range(6),
)
def test_a_wrong_annotation_makes_a_bad_file(raw, painted, out, edit, reason):
    [bad] = build(coco(raw / "list.json", painted, edit), out)["bad_files"]
    assert reason in bad["reason"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: d.pop("categories"), "'categories' is missing"),
        (lambda d: d["images"][0].update(id=101), "two images have the same id"),
        (lambda d: [image.update(file_name="x.png") for image in d["images"]], "--root"),
        (lambda d: [box.update(bbox=[0.1, 0.1, 0.5, 0.5]) for box in d["annotations"]], "not fractions"),
    ],
    ids=range(4),
)
def test_a_wrong_coco_file_is_refused(raw, painted, out, edit, message):
    assert message in run("build", coco(raw / "list.json", painted, edit), out).stderr


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("1 0.125 0.25 0.5 0.25 0.25 0.5", [("no", [10, 15, 40, 30])]),
        ("1.0\t0.5\t0.5\t0.5\t0.5", [("no", [20, 15, 60, 45])]),
        ("2 0.5 0.5 0.5 0.5", "no class 2"),
        ("0 40 30 20 20", "no fraction"),
        ("0 0.5 0.5 0.5 0.5 0.9", "6 numbers"),
        ("0 0,5 0,5 0,5 0,5", [("007", [20, 15, 60, 45])]),
        ("car 0.5 0.5 0.5 0.5", "malformed"),
    ],
)
def test_yolo_rows(raw, painted, out, row, expected):
    (raw / "images/train/a.txt").write_text(row)
    (raw / "data.yaml").write_text("train: images/train\nnames: [007, no]\n")
    assert "data.yaml as the source" in run("build", raw, out).stderr
    bad = build(raw / "data.yaml", out)["bad_files"]
    assert expected in bad[0]["reason"] if bad else named(LMDBDataset(out), 0) == expected


def test_new_boxes_cost_no_pixel_work_and_keep_class_ids(raw, painted, out):
    def edit(document):
        document["categories"].append({"id": 1, "name": "blue"})
        document["annotations"][0].update(category_id=1, bbox=[0, 0, 40, 30])

    build(coco(raw / "list.json", painted), out, "--size", 40)
    shards = set(out.glob("*.mdb"))
    coco(raw / "list.json", painted, edit)
    assert run("verify", out, "--source").exit_code == 1
    assert result_of("update", out)["updated"]["relabelled"] == 1
    dataset = LMDBDataset(out)
    assert set(out.glob("*.mdb")) == shards and dataset.classes == ["__background__", "red", "green", "blue"]
    assert named(dataset, 0)[0] == ("blue", [0, 5, 20, 20])


def test_like_and_classes_fix_the_ids(raw, painted, out, tmp_path):
    (raw / "classes.txt").write_text("blue\nGreen\nred\n")
    build(source := coco(raw / "list.json", painted), out, "--classes", raw / "classes.txt")
    build(source, tmp_path / "val", "--like", out)
    assert LMDBDataset(tmp_path / "val")[0][1]["labels"].tolist() == [3, 2]
    (raw / "classes.txt").write_text("red\n")
    assert "no class 'green'" in run("build", source, out, "--overwrite", "--classes", raw / "classes.txt").stderr


def test_a_crop_counts_the_boxes_that_it_cuts_off(raw, out):
    source = coco(raw / "list.json", [paint(raw, "a.png", (20, 80), [(1, 0, 0, 9, 9), (2, 25, 0, 40, 9)])])
    assert "Boxes: 1 kept, 1 cut off" in " ".join(build(source, out, "--size", 20, "--fit", "crop")["notes"])
    assert named(LMDBDataset(out), 0) == [("green", [0, 0, 10, 9])]


def test_class_folders_with_xml_files_stay_class_folders(raw, out):
    for label in "ab":
        voc(raw / f"images/{label}/0.xml", paint(raw, f"{label}/0.png")[2])
    assert build(raw / "images", out)["labels"] == {"label": "class"}


def test_voc_masks_take_the_segmentation_lists(raw, out):
    for name in "abc":
        voc(raw / f"Annotations/{name}.xml", paint(raw, f"{name}.png")[2])
    for path, ids in {"Main/train": "a\nb\nc", "Segmentation/train": "b", "Segmentation/val": "a"}.items():
        (raw / "ImageSets" / path).parent.mkdir(parents=True, exist_ok=True)
        (raw / f"ImageSets/{path}.txt").write_text(ids)
    summary = build(raw, out, "--masks", raw / "masks")
    assert (summary["splits"], summary["labels"]) == ({"train": 1, "val": 1}, {"mask": "mask"})
    assert result_of("verify", out, "--source")["ok"]
    assert list(build(raw, out, "--masks", raw / "masks", "--label", "boxes", "--overwrite")["labels"]) == [
        "boxes",
        "mask",
    ]


def test_boxes_are_never_lost_in_silence(boxed, raw, out, tmp_path):
    shutil.rmtree(raw / "masks")
    archive = shutil.make_archive(tmp_path / "all", "zip", raw)
    assert "Unpack it first" in run("build", archive, out).stderr
    if boxed.suffix == ".yaml":
        (raw / "labels/val").rename(raw / "labels/valid")
        assert "No image of val" in run("build", boxed, out).stderr
        boxed.unlink()
        assert "YOLO's label files" in run("build", raw, out).stderr


def test_real_voc_boxes(data, out):
    notes = build(data / "bccd", out, "--size", 320)["notes"]
    assert notes == ["Boxes: 353 kept, 1 dropped for being empty. Images with no objects: 0."]
    assert named(LMDBDataset(out), 0)[0] == ("WBC", [130, 128, 246, 228])
    assert json.dumps(result_of("info", out)["labels"][0]["counts"]) == "[0, 17, 315, 21]"
