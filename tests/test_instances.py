"""--label instances and --label keypoints: from each source, through each geometry, and back to COCO."""

import copy
import json

import numpy as np
import pytest
import torch
import torchvision
from helpers import build, called_steps, examples, fill, rebuilt, result_of, run, save, unfused, write
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision import tv_tensors
from torchvision.transforms import v2

from packer.sources.boxes.keypoints import keypoint_details
from readers import LMDBDataset, Loader
from readers.format.fields import KINDS
from readers.format.fields.instances import Instances

BOTH = ("--label", "instances", "--label", "keypoints", "--codec", "raw")
HEIGHT, WIDTH = 90, 120
# Two shapes that overlap. Each is painted in the channel of its number.
POLYGONS = [[10, 10, 70, 14, 66, 60, 14, 56], [50, 40, 110, 44, 80, 84]]
NAMES = ["nose", "left_eye", "right_eye"]
# Each point is a spot in the third channel, whose level tells which point it is.
POINTS = [[(40, 44), (56, 24), (24, 24)], [(80, 70), (96, 52), None]]
LEVELS = [250, 170, 90]
UNDO_ORIENTATION = dict(zip(range(2, 9), [0, 3, 1, 5, 2, 6, 4], strict=True))


def filled(polygons, height=HEIGHT, width=WIDTH):
    return coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(polygons, height, width)))


def scene(root, count=1, orientation=1, edit=lambda document: None):
    spots = Image.new("L", (WIDTH, HEIGHT))
    for points in POINTS:
        for point, level in zip(points, LEVELS, strict=True):
            if point:
                ImageDraw.Draw(spots).circle(point, 7, level)
    image = Image.fromarray(np.dstack([*(255 * filled([polygon]) for polygon in POLYGONS), spots]))
    exif = Image.Exif()
    exif[274] = orientation
    image = image.transpose(UNDO_ORIENTATION[orientation]) if orientation > 1 else image
    annotations = [
        {
            "id": 2 * i + n + 1,
            "image_id": i,
            "category_id": n + 1,
            "bbox": coco_mask.toBbox(coco_mask.frPyObjects([polygon], HEIGHT, WIDTH))[0].tolist(),
            "segmentation": [polygon],
            "keypoints": [value for point in points for value in ((*point, 2 - n) if point else (0, 0, 0))],
        }
        for i in range(count)
        for n, (polygon, points) in enumerate(zip(POLYGONS, POINTS, strict=True))
    ]
    document = {
        "images": [{"id": i, "file_name": f"{i}.png", "height": HEIGHT, "width": WIDTH} for i in range(count)],
        "categories": [{"id": n, "name": name, "keypoints": NAMES} for n, name in ((1, "red"), (2, "green"))],
        "annotations": annotations,
    }
    for i in range(count):
        save(image, root / f"images/{i}.png", exif=exif)
    edit(document)
    return write(root / "objects.json", json.dumps(document))


@pytest.fixture(scope="module")
def painted(tmp_path_factory):
    root = tmp_path_factory.mktemp("painted")
    build(scene(root, 12), root / "pack", *BOTH)
    return root / "pack"


def shrunk(region, by):
    padded = np.pad(region, by)  # what lay beyond a crop's edge is not known
    return np.lib.stride_tricks.sliding_window_view(padded, (2 * by + 1,) * 2).all((2, 3))


def assert_on_paint(image, target, is_mirrored=False, slack=2):
    image, count = image.cpu().numpy(), len(target["boxes"])
    masks, points = target["masks"], target["keypoints"]
    assert (type(masks), masks.dtype, masks.shape) == (tv_tensors.Mask, torch.uint8, (count, *image.shape[1:]))
    assert (type(points), points.shape, points.canvas_size) == (tv_tensors.KeyPoints, (count, 3, 2), image.shape[1:])
    assert {len(target[name]) for name in ("labels", "iscrowd", "visibility")} == {count}
    by_label = dict(zip(target["labels"].tolist(), masks.cpu().numpy(), strict=True))
    for label in (1, 2):
        paint, mask = image[label - 1] > 127, by_label.get(label, np.zeros(image.shape[1:]))
        assert mask.max() <= 1 and mask[shrunk(paint, slack)].all() and not mask[shrunk(~paint, slack)].any()
    levels = [LEVELS[i] for i in ((0, 2, 1) if is_mirrored else (0, 1, 2))]
    for label, own, visibilities in zip(target["labels"], points.tolist(), target["visibility"].tolist(), strict=True):
        for (x, y), visibility, level in zip(own, visibilities, levels, strict=True):
            if visibility:
                near = image[2, max(0, int(y) - 1) : int(y) + 2, max(0, int(x) - 1) : int(x) + 2]
                assert visibility == 3 - label and np.abs(near.astype(int) - level).min() < 30
            else:
                assert (x, y) == (0, 0)
    for level in LEVELS:  # a spot that is well within the image has its point
        is_seen = shrunk(np.abs(image[2].astype(int) - level) < 20, 4)[7:-7, 7:-7].any()
        assert not is_seen or target["visibility"][:, levels.index(level)].any()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_they_lie_on_their_paint_in_every_orientation_and_fit(raw, out, orientation):
    source = scene(raw, orientation=orientation)
    for size, fit in (("70", "pad"), ("70", "crop"), ("60", "short"), ("100x70", "stretch"), ("128", "bucket")):
        build(source, out, *BOTH, "--size", size, "--fit", fit, "--overwrite")
        assert_on_paint(*LMDBDataset(out)[0])


FLIP = v2.RandomHorizontalFlip(1)
# name: the steps, and whether they mirror
GEOMETRY = {
    "flip": ([FLIP], True),
    "vertical flip": ([v2.RandomVerticalFlip(1)], True),
    "both flips": ([FLIP, v2.RandomVerticalFlip(1)], False),
    "crop": ([v2.RandomCrop(40)], False),
    "centre crop": ([FLIP, v2.CenterCrop((100, 60))], True),
    "crop, then pad": ([v2.RandomApply([v2.RandomCrop(40), v2.Pad(40, 114), FLIP], 1)], True),
    "resized crop": ([v2.RandomResizedCrop(80, (0.4, 1)), FLIP], True),
    "resize": ([v2.Resize((120, 100))], False),
    "rotation": ([v2.RandomRotation(40)], False),
    "expanding rotation": ([v2.RandomRotation(40, expand=True)], False),
    "affine": ([v2.RandomAffine(20, (0.3, 0.3), (0.9, 1.2), 10)], False),
    "perspective": ([v2.RandomPerspective(0.3, 1)], False),
    "detection": ([v2.RandomZoomOut(0, (1, 2)), v2.RandomIoUCrop(), FLIP, v2.SanitizeBoundingBoxes()], True),
    "scale jitter": ([v2.ScaleJitter((120, 120), (0.9, 1.4)), v2.RandomCrop(70)], False),
    "shortest size": ([v2.RandomShortestSize([80, 110], 140)], False),
}


@pytest.mark.parametrize("name", GEOMETRY)
@pytest.mark.parametrize("path", ["loader", "dataset", "called", "after a step of the user's"])
def test_they_follow_each_step(painted, name, path):
    steps, is_mirrored = GEOMETRY[name]
    if path.startswith("after"):
        steps = [lambda image, target: (image, target), *steps]
    dataset = LMDBDataset(painted, transform=v2.Compose(steps), fuse=path != "called")
    torch.manual_seed(0)
    if path == "loader":
        loader = Loader(dataset, 12, seed=0)
        assert not called_steps(loader)
    for image, target in zip(*next(iter(loader)), strict=True) if path == "loader" else dataset:
        if name == "detection":  # which drops an object whose centre is outside, though some of its paint is not
            image[[label - 1 for label in (1, 2) if label not in target["labels"]]] = 0
            image[2] *= len(target["labels"]) == 2
            target["visibility"] *= len(target["labels"]) == 2
            target["keypoints"].mul_(len(target["labels"]) == 2)
        assert_on_paint(image, target, is_mirrored)


def test_they_reach_the_device(painted, device):
    images, targets = next(iter(Loader(LMDBDataset(painted, transform=FLIP), 4, device=device)))
    assert {value.device.type for value in targets[0].values()} == {device}
    assert_on_paint(images[0], targets[0], is_mirrored=True)


def test_a_flip_inside_the_users_own_step_swaps_too(painted):
    assert_on_paint(*LMDBDataset(painted, transform=lambda image, target: FLIP(image, target))[0], is_mirrored=True)


def test_fused_steps_give_torchvisions_masks_and_points(painted):
    dataset = LMDBDataset(painted, transform=v2.Compose([v2.Resize(70), FLIP, v2.CenterCrop(50), v2.Pad(3)]))
    torch.testing.assert_close(dataset[0][1], unfused(dataset)[0][1])


@given(st.integers(0, 1000), st.integers(0, 12))
@settings(max_examples=30)
def test_overlapping_instances_come_back_from_their_record(seed, count):
    masks = (np.random.default_rng(seed).random((count, 9, 300)) < 0.3).astype(np.uint8)
    record = np.frombuffer(Instances.of_masks(masks, (9, 300)).encode(), np.uint8)
    instances = KINDS["instances"].decode(None, record, (9, 300), (9, 300), None)
    assert [instances.mask(i).tolist() for i in range(count)] == masks.tolist()


@pytest.mark.parametrize("compressed", [False, True])
def test_polygons_and_rle_equal_pycocotools_masks(raw, out, compressed):
    def second_as_rle(document):
        mask = filled([POLYGONS[1]])
        runs = np.diff([0, *np.flatnonzero(np.diff(mask.ravel("F"))) + 1, mask.size]).tolist()
        counts = coco_mask.encode(mask)["counts"].decode() if compressed else runs
        document["annotations"][1]["segmentation"] = {"size": [HEIGHT, WIDTH], "counts": counts}

    build(scene(raw, edit=second_as_rle), out, "--label", "instances")
    assert np.array_equal(LMDBDataset(out)[0][1]["masks"], [filled([polygon]) for polygon in POLYGONS])
    build(raw, out, "--label", "instances", "--size", 45, "--fit", "short", "--overwrite")
    assert np.array_equal(LMDBDataset(out)[0][1]["masks"][0], filled([[v / 2 for v in POLYGONS[0]]], 45, 60))


def test_a_box_that_the_fit_cuts_off_takes_its_mask_and_points(raw, out):
    def add_first(document):
        corner = {"bbox": [0, 0, 5, 5], "segmentation": [[0, 0, 5, 0, 5, 5]], "keypoints": [2, 2, 2] * 3}
        document["annotations"].insert(0, document["annotations"][0] | corner)

    build(scene(raw, edit=add_first), out, *BOTH, "--size", 90, "--fit", "crop")
    image, target = LMDBDataset(out)[0]
    assert len(target["boxes"]) == 2
    assert_on_paint(image, target)


def test_yolo_segments_and_poses(raw, out, painted):
    expected = LMDBDataset(painted)[0][1]
    scene(raw)
    sides = np.array([WIDTH, HEIGHT])
    rows = (f"{n} " + " ".join(map(str, (np.reshape(p, (-1, 2)) / sides).ravel())) for n, p in enumerate(POLYGONS))
    write(raw / "labels/0.txt", *rows)
    build(write(raw / "a.yaml", "train: images", "names: [red, green]"), out, "--label", "instances")
    assert (LMDBDataset(out)[0][1]["masks"] != expected["masks"]).sum() < 5
    for width in (2, 3):
        points = [[(*np.divide(p, sides), 2)[:width] if p else (0,) * width for p in own] for own in POINTS]
        write(raw / "labels/0.txt", *(f"0 0.5 0.5 0.9 0.9 {' '.join(map(str, np.ravel(own)))}" for own in points))
        yaml = write(raw / "a.yaml", "train: images", "names: [a]", f"kpt_shape: [3, {width}]", "flip_idx: [0, 2, 1]")
        build(yaml, out, "--label", "keypoints", "--overwrite")
        target = LMDBDataset(out, transform=FLIP)[0][1]
        torch.testing.assert_close(target["keypoints"], LMDBDataset(painted, transform=FLIP)[0][1]["keypoints"])
        assert target["visibility"].tolist() == [[2, 2, 2], [2, 0, 2]]


@pytest.mark.parametrize("mode", ["L", "P", "I;16", "RGB"])
def test_masks_of_instance_ids_give_their_boxes_also_in_an_update(raw, out, mode):
    ids = np.zeros((48, 64), np.uint8)
    ids[4:20, 8:30], ids[30:40, 40:60], ids[0, :] = 1, 7, 255 * (mode != "RGB")
    forms = {"RGB": np.dstack([ids * 30, ids, ids * 0]), "I;16": ids.astype(np.uint16)}
    mask = Image.fromarray(forms.get(mode, ids)).convert(mode)
    save(mask, fill(raw, ["images/1.png"]) / "masks/1.png")
    build(raw / "images", out, "--masks", raw / "masks", "--label", "instances", "--size", 32)
    save(mask, fill(raw, ["images/2.png"], first_seed=1) / "masks/2.png")
    assert result_of("update", out)["updated"]["added"] == 1
    for _, target in LMDBDataset(out):
        assert target["boxes"].tolist() == [[4, 6, 15, 14], [20, 19, 30, 24]] and target["labels"].tolist() == [1, 1]
        assert torch.equal(
            torchvision.ops.masks_to_boxes(target["masks"]) + torch.tensor([0, 0, 1, 1]), target["boxes"]
        )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"segmentation": []}, "no segmentation"),
        ({"segmentation": [[1, 1, 5, 5, 9]]}, "has 5 numbers"),
        ({"segmentation": [[1, 1, 5, 5, 1e9, 3]]}, "far outside the image"),
        ({"segmentation": [[1, 1, 5, "x", 9, 3]]}, "no list of polygons"),
        ({"segmentation": {"size": [5, 5], "counts": [25]}}, "RLE mask is 5x5"),
        ({"segmentation": {"size": [HEIGHT, WIDTH], "counts": [3, 4]}}, "do not add up"),
        ({"keypoints": [1, 1, 2]}, "each of 3 points"),
        ({"keypoints": [1, 1, 7] * 3}, "0, 1 or 2"),
    ],
)
def test_a_bad_annotation_is_a_bad_file_with_its_cause(raw, out, change, cause):
    [bad] = build(scene(raw, 3, edit=lambda file: file["annotations"][2].update(change)), out, *BOTH)["bad_files"]
    assert bad["path"] == "images/1.png" and cause in bad["reason"]


@pytest.mark.parametrize(
    ("names", "flip"),
    [
        (["nose", "left_eye", "right_eye"], (0, 2, 1)),
        (["LEye", "Neck", "REye"], (2, 1, 0)),
        (["paw_l", "paw_r", "tail"], (1, 0, 2)),
        (["FrontLeftPaw", "FrontRightPaw"], (1, 0)),
        (["left_eye", "tail"], None),
        (["tip", "base"], None),
    ],
)
def test_the_names_tell_which_points_a_flip_swaps(names, flip):
    assert keypoint_details(len(names), names, None)["flip"] == flip


def test_a_flip_is_refused_if_the_source_does_not_say_how(raw, out):
    def unname(document):
        for category in document["categories"]:
            del category["keypoints"]

    build(scene(raw, edit=unname), out, *BOTH)
    with pytest.raises(ValueError, match="which those are"):
        LMDBDataset(out, transform=v2.RandomApply([FLIP]))
    with pytest.raises(ValueError, match="which those are"):
        LMDBDataset(out, transform=lambda image, target: FLIP(image, target))[0]
    assert "keypoints" not in LMDBDataset(out, transform=FLIP, fields="instances")[0][1]


def test_an_update_sees_new_polygons_and_points_and_reuses_the_rest(raw, out, tmp_path):
    def edit(document):
        document["annotations"][0]["segmentation"] = [[1, 1, 30, 1, 30, 30]]
        document["annotations"][2]["keypoints"][0] = 41

    build(scene(raw, 4), out, *BOTH)
    scene(raw, 4, edit=edit)
    assert run("verify", out, "--source").exit_code == 1
    assert result_of("update", out)["updated"].items() >= {"changed": 1, "relabelled": 1}.items()
    build(raw, tmp_path / "fresh", *BOTH)
    assert result_of("info", out)["fingerprint"] == result_of("info", tmp_path / "fresh")["fingerprint"]
    assert result_of("verify", out, "--deep", "--source")["ok"]


@pytest.mark.parametrize("way", ["export", "pack"])
def test_an_export_and_the_pack_itself_build_the_same_again(raw, out, tmp_path, way):
    build(scene(raw, 2), out, *BOTH, "--size", 64, "--pattern", "**/{n}.png", "--label", "n")
    if way == "export":
        _, again = rebuilt(out, tmp_path)
    else:
        build(out, again := tmp_path / "again", "--size", 64, "--codec", "raw")
    torch.testing.assert_close(list(LMDBDataset(again, transform=FLIP)), list(LMDBDataset(out, transform=FLIP)))


def test_a_smaller_pack_from_a_pack_keeps_them_on_their_paint(painted, out):
    build(painted, out, "--size", 70, "--codec", "raw")
    image, target = (dataset := LMDBDataset(out))[0]
    assert_on_paint(image, target)
    with pytest.raises(ValueError, match="another pack"):
        dataset.coco_results([target | {"scores": torch.ones(2)}], [target])


def score(file, rows, kind):
    truth = COCO(file)
    truth.dataset.setdefault("info", {})
    evaluation = COCOeval(truth, truth.loadRes(copy.deepcopy(rows)), kind)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0]


@pytest.mark.parametrize(
    ("file", "label", "kind", "options", "least"),
    [
        ("instances_train2017.json", "instances", "segm", [], 1),
        ("instances_train2017.json", "instances", "segm", ["--size", 1024], 0.95),
        ("instances_train2017.json", "instances", "segm", ["--size", 320], 0.75),
        ("person_keypoints_train2017.json", "keypoints", "keypoints", ["--size", 320], 1),
    ],
)
def test_cocos_own_annotations_score_as_the_resize_allows(data, out, file, label, kind, options, least):
    build(data / "coco/annotations" / file, out, "--label", label, *options)
    dataset = LMDBDataset(out)
    targets = [target for _, target in dataset]
    predictions = [
        target | {"scores": (target.get("visibility", torch.ones(1, 1)) > 0).any(1).expand(len(target["boxes"])) * 1.0}
        for target in targets
    ]
    found = score(data / "coco/annotations" / file, dataset.coco_results(predictions, targets), kind)
    print(f"AP {found:.3f}")
    assert found >= least - 1e-6


@pytest.mark.parametrize("heading", ["Instance masks", "Keypoints"])
def test_the_manuals_models_train_for_a_step(raw, tmp_path, monkeypatch, heading):
    build(scene(raw, 2), tmp_path / "out.lmdb", *BOTH, "--size", 64)
    monkeypatch.chdir(tmp_path)
    exec(examples("docs/instances-and-keypoints.md", heading)[0], scope := {})
    loss = "loss_mask" if heading == "Instance masks" else "loss_keypoint"
    assert 0 < scope["losses"][loss] < float("inf")


def test_the_report_draws_them(painted, tmp_path):
    assert result_of("report", painted, "-o", tmp_path / "r.html")["ok"]
    assert "keypoints (keypoints)" in (tmp_path / "r.html").read_text()


def test_when_every_annotation_is_bad_the_error_names_the_cause(raw, out):
    source = scene(raw, edit=lambda file: file["annotations"][0].update(segmentation=[[1, 1, 5, None, 9, 3]]))
    assert "no list of polygons" in run("build", source, out, *BOTH).stderr


def test_numbers_as_text_and_names_in_another_case_change_nothing(raw, out, painted):
    def retype(document):
        document["categories"][1]["keypoints"] = [f"{name.upper()} " for name in NAMES]
        for annotation in document["annotations"]:
            annotation["segmentation"] = [list(map(str, annotation["segmentation"][0]))]

    build(scene(raw, edit=retype), out, *BOTH)
    torch.testing.assert_close(LMDBDataset(out, transform=FLIP)[0], LMDBDataset(painted, transform=FLIP)[0])


def test_a_loader_times_a_users_step_on_images_without_objects(raw, out):
    build(scene(raw, 4, edit=lambda file: file.update(annotations=file["annotations"][-2:])), out, *BOTH)
    loader = Loader(LMDBDataset(out, transform=lambda image, target: (image, target)), 1)
    assert [len(targets[0]["masks"]) for _, targets in loader] == [0, 0, 0, 2] and "lambda" in repr(loader)


@pytest.mark.parametrize(
    "ids", [np.arange(320, dtype=np.uint16), np.arange(256, dtype=np.uint8), np.eye(3, dtype=np.uint8) * 255]
)
def test_255_is_an_instance_among_many_ids_or_colours(raw, out, ids):
    save(Image.fromarray(ids[None]), fill(raw, ["images/1.png"], 1, len(ids)) / "masks/1.png")
    build(raw / "images", out, "--masks", raw / "masks", "--label", "instances")
    assert LMDBDataset(out)[0][1]["masks"].sum() == len(ids) - (ids.ndim == 1)


@pytest.mark.parametrize(
    ("label", "said"),
    [("instances", "has no polygons or RLE masks"), ("keypoints", "has no keypoints"), ("masks", "--label instances")],
)
def test_asking_for_what_the_source_lacks(raw, out, label, said):
    def strip(document):
        for entry in (*document["annotations"], *document["categories"]):
            entry.update(segmentation=[], keypoints=[])

    assert said in run("build", scene(raw, edit=strip), out, "--label", label).stderr


def test_a_yolo_box_has_no_outline(raw, out):
    write(fill(raw, ["images/0.png"]) / "labels/0.txt", "0 0.5 0.5 0.2 0.2")
    source = write(raw / "a.yaml", "train: images", "names: [a]")
    assert "a box without a polygon" in run("build", source, out, "--label", "instances").stderr
