"""A label goes to its own image, or to none."""

import json

import pytest
from helpers import build, fill, run, save
from PIL import Image

from readers import LMDBDataset


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def xml(path, name, filename=""):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox>"
    write(path, f"<annotation><filename>{filename}</filename><object><name>{name}</name>{box}</object></annotation>")


def coco(path, names, name):
    categories = [{"id": 1, "name": "day"}, {"id": 2, "name": "night"}]
    boxes = [{"image_id": i, "category_id": 1 + (name == "night"), "bbox": [1, 1, 4, 4]} for i in range(len(names))]
    images = [{"id": i, "file_name": file_name} for i, file_name in enumerate(names)]
    return write(path, json.dumps({"categories": categories, "images": images, "annotations": boxes}))


def packed(source, out, *options):
    """Each sample's path and what its label says, and the paths of the bad files."""
    summary = build(source, out, "--max-bad", 99, "--overwrite", *options)
    found = []
    for split in summary["splits"] or [None]:
        dataset = LMDBDataset(out, split)
        for i, (_, target) in enumerate(dataset):
            if isinstance(target, dict):
                target = dataset.classes[target["labels"][0]]
            elif hasattr(target, "max"):
                target = target.max().item()
            found.append((dataset.path(i), target))
    return sorted(found), [bad["path"] for bad in summary["bad_files"]]


@pytest.mark.parametrize("night", [["1"], ["1", "2"]])
@pytest.mark.parametrize("day_has_its_own", [True, False])
@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("JPEGImages/{}/{}.jpg", "Annotations/{}/{}.xml"),
        ("{}/JPEGImages/{}.jpg", "{}/Annotations/{}.xml"),
        ("set/photos/{}/{}.jpg", "set/annotations/pascal/{}/{}.xml"),
        ("images/{0}/{1}.jpg", "images/{0}/{1}.xml"),
    ],
)
def test_voc_boxes_stay_in_their_folder(raw, out, image, label, night, day_has_its_own):
    labelled = [("day", "3"), *(("night", name) for name in night), *([("day", "1")] if day_has_its_own else [])]
    fill(raw, [image.format(*entry) for entry in [*labelled, ("day", "1")]])
    for folder, name in labelled:
        xml(raw / label.format(folder, name), folder, f"{name}.jpg")
    (raw / image.format("night", "1")).unlink()
    expected = sorted((image.format(*entry), entry[0]) for entry in labelled if entry != ("night", "1"))
    assert packed(raw, out) == (expected, [label.format("night", "1")])
    assert run("build", raw, out, "--overwrite", "--strict").exit_code == 1


@pytest.mark.parametrize("night", [["1"], ["1", "2"]])
@pytest.mark.parametrize("day", [["1"], ["1", "3"]])
@pytest.mark.parametrize(
    ("source", "masks", "image", "mask"),
    [
        ("i", "m", "{}/{}.jpg", "m/{}/{}.png"),
        ("i", "m", "{}_rgb/{}.jpg", "m/{}_ids/{}.png"),
        ("d", "d/masks", "images/{}/{}.jpg", "d/masks/{}/{}.png"),
        ("d", "d", "{}/images/{}.jpg", "d/{}/masks/{}.png"),
    ],
)
def test_masks_stay_in_their_folder(raw, out, source, masks, image, mask, day, night):
    entries = [("dusk", "9"), *(("day", name) for name in day), *(("night", name) for name in night)]
    values = {entry: value for value, entry in enumerate(entries, 1)}
    fill(raw / source, [image.format(*entry) for entry in entries], 4, 4)
    for entry, value in values.items():
        save(Image.new("L", (4, 4), value), raw / mask.format(*entry))
    (raw / source / image.format("night", "1")).unlink()
    (raw / mask.format("day", "1")).unlink()
    expected = sorted((image.format(*entry), value) for entry, value in values.items() if entry[1] != "1")
    assert packed(raw / source, out, "--masks", raw / masks) == (expected, [image.format("day", "1")])


@pytest.mark.parametrize("empty", ["i/night", "m/day"])
def test_the_only_mask_does_not_go_to_the_only_image_of_another_folder(raw, out, empty):
    fill(raw, ["i/day/1.jpg"], 4, 4)
    save(Image.new("L", (4, 4), 1), raw / "m/night/1.png")
    (raw / empty).mkdir()
    assert "No image, such as day/1.jpg, has a mask" in run("build", raw / "i", out, "--masks", raw / "m").stderr


def test_a_thumbnail_does_not_stand_in_for_a_missing_photo(raw, out):
    fill(raw, ["images/1.jpg", "images/2.jpg", *(f"images/small/{i}.jpg" for i in (1, 2, 3))])
    for i in (1, 2, 3):
        xml(raw / f"Annotations/{i}.xml", "a", f"{i}.jpg")
    assert packed(raw, out) == ([("images/1.jpg", "a"), ("images/2.jpg", "a")], ["Annotations/3.xml"])


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (["images/cats/a.jpg", "images/dogs/b.jpg", "images/c.jpg"], ["Annotations"] * 3),
        (["data/a.jpg", "data/b.jpg"], ["annotations/first", "annotations/second"]),
        (["training/x/a.jpg", "valid/y/b.jpg"], ["Annotations/train", "Annotations/val"]),
        (["v/clip1_frames/a.jpg", "v/clip2_frames/a.jpg"], ["v/annotation/clip1_boxes", "v/annotation/clip2_boxes"]),
        (["train/photos/a.jpg", "val/photos/a.jpg"], ["train/annotations", "val/annotations"]),
        (["images/mask_worn/a.jpg", "images/no_mask/a.jpg"], ["annotations/mask_worn", "annotations/no_mask"]),
        (["images/1/2/a.jpg", "images/2/1/a.jpg"], ["annotations/1/2", "annotations/2/1"]),
    ],
    ids=range(7),
)
def test_the_folders_of_images_and_labels_need_not_be_named_alike(raw, out, images, labels):
    fill(raw, [*images, "preview.png", "train/preview.png"])
    for i, (image, folder) in enumerate(zip(images, labels, strict=True)):
        xml(raw / folder / f"{image[-5]}.xml", f"c{i}")
    assert packed(raw, out) == (sorted((image, f"c{i}") for i, image in enumerate(images)), [])


def test_a_stale_filename_does_not_take_the_image_of_another_xml_file(raw, out):
    fill(raw, ["JPEGImages/1.jpg", "JPEGImages/photo.jpg"])
    for stem, name, filename in (("1", "own", "1.jpg"), ("2", "copied", "1.jpg"), ("3", "renamed", "photo.jpg")):
        xml(raw / f"Annotations/{stem}.xml", name, filename)
    expected = [("JPEGImages/1.jpg", "own"), ("JPEGImages/photo.jpg", "renamed")]
    assert packed(raw, out) == (expected, ["Annotations/2.xml"])


def test_filenames_are_not_used_once_one_is_seen_to_be_stale(raw, out):
    fill(raw, ["JPEGImages/1.jpg", "JPEGImages/7.jpg", "JPEGImages/8.jpg"])
    xml(raw / "Annotations/1.xml", "a", "7.jpg")
    xml(raw / "Annotations/2.xml", "b", "8.jpg")
    assert packed(raw, out) == ([("JPEGImages/1.jpg", "a")], ["Annotations/2.xml"])


def test_two_xml_files_for_one_image_are_refused(raw, out):
    fill(raw, ["JPEGImages/1.jpg"])
    for folder in ("day", "night"):
        xml(raw / f"Annotations/{folder}/1.xml", folder)
    assert "could describe JPEGImages/1.jpg" in run("build", raw, out).stderr


@pytest.mark.parametrize("masks", ["annotations/trimaps", "annotations/parts", "annotations/xmls"])
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_masks_among_the_annotations_are_not_the_photos(raw, out, masks, suffix):
    fill(raw, [f"images/{name}.{suffix}" for name in "ab"])
    for name in "abc":
        save(Image.new("L", (64, 48), 1), raw / f"{masks}/{name}.png")
        xml(raw / f"annotations/xmls/{name}.xml", "cat", f"{name}.{suffix}")
    assert packed(raw, out) == ([(f"images/{name}.{suffix}", "cat") for name in "ab"], ["annotations/xmls/c.xml"])


@pytest.mark.parametrize("splits", [("train", "val"), ("day", "night")])
def test_a_row_does_not_take_the_image_of_another_split(raw, out, splits):
    first, second = splits
    fill(raw, [f"{first}/1.jpg", f"{second}/2.jpg"])
    source = write(raw / "list.csv", f"id,label,split\n1,0,{first}\n1,1,{second}\n2,2,{second}\n")
    assert packed(source, out) == ([(f"{first}/1.jpg", 0), (f"{second}/2.jpg", 2)], ["1"])


def test_a_manifest_named_after_a_folder_stays_in_it(raw, out):
    fill(raw, ["day/1.jpg", "night/2.jpg"])
    assert packed(write(raw / "night.csv", "id,label\n1,0\n2,1\n"), out) == ([("night/2.jpg", 1)], ["1"])


def test_a_manifest_of_unique_names_may_divide_split_folders_anew(raw, out):
    fill(raw, [f"{'train' if i < 20 else 'val'}/{i}.jpg" for i in range(40)], 4, 4)
    rows = "".join(f"{i},{i},{'train' if i % 2 else 'val'}\n" for i in range(40))
    assert build(write(raw / "list.csv", f"id,label,split\n{rows}"), out)["splits"] == {"train": 20, "val": 20}


@pytest.mark.parametrize(
    ("listing", "day", "night"),
    [
        ("annotations/instances_val2017.json", "train2017", "val2017"),
        ("annotations/instances_val2017.json", "val2014", "val2017"),
        ("annotations/instances_night.json", "images/day", "images/night"),
        ("night/annotations/instances_default.json", "day/images", "night/images"),
    ],
)
def test_coco_boxes_stay_in_their_folder(raw, out, listing, day, night):
    fill(raw, [f"{day}/1.jpg", f"{night}/2.jpg"])
    coco(raw / listing, ["1.jpg", "2.jpg"], "night")
    assert packed(raw, out) == ([(f"{night}/2.jpg", "night")], ["1.jpg"])


def test_a_coco_file_whose_images_are_all_gone_takes_no_others(raw, out):
    fill(raw, ["day/1.jpg"])
    for folder in ("day", "night"):
        coco(raw / folder / "_annotations.coco.json", ["1.jpg"], folder)
    assert "No image of night/_annotations.coco.json" in run("build", raw, out).stderr


def test_a_yolo_list_stays_in_its_split(raw, out):
    for name in ("train/1", "val/2"):
        fill(raw, [f"images/{name}.jpg"])
        write(raw / f"labels/{name}.txt", "0 0.5 0.5 0.5 0.5")
    write(raw / "val.txt", "1.jpg\n2.jpg\n")
    source = write(raw / "data.yaml", "train: images/train\nval: val.txt\nnames: [a]\n")
    assert packed(source, out) == ([("images/train/1.jpg", "a"), ("images/val/2.jpg", "a")], ["1.jpg"])


def test_a_dot_in_a_folder_name_leads_to_no_sidecar_outside_it(raw, out):
    for name in ("one", "two"):
        save(Image.new("L", (4, 4)), raw / f"v1.0/{name}", format="PNG")
    write(raw / "v1.txt", "release notes")
    write(raw / "v1.0/one.txt", "a caption")
    assert packed(raw, out, "--label", "txt") == ([("v1.0/one", "a caption"), ("v1.0/two", "")], [])
