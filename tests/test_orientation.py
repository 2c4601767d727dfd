"""Masks and boxes on photos that have an EXIF orientation."""

import json

import numpy as np
import pytest
from helpers import build, hwc, result_of, run, save
from painting import assert_on_paint, coco, paint
from PIL import Image

import packer
from readers import LMDBDataset


@pytest.mark.parametrize("labels", ["boxes", "masks"])
def test_the_summary_names_the_photos_whose_labels_fit_either_frame(raw, out, labels):
    painted = [paint(raw, f"{orientation}.jpg", orientation=orientation) for orientation in range(1, 9)]
    painted.append(paint(raw, "square.jpg", (80, 80), orientation=6))
    source = [coco(raw / "list.json", painted)] if labels == "boxes" else [raw / "images", "--masks", raw / "masks"]
    shown = run("build", *source, out).stdout
    assert "--ignore-exif.\n    2.jpg\n    3.jpg\n    4.jpg\n    square.jpg\n" in shown.replace("images/", "")
    assert len(result_of("update", out)["ambiguous_orientation"]) == 4


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_ignore_exif_takes_labels_that_were_drawn_on_the_stored_pixels(raw, out, tmp_path, suffix):
    painted = [paint(raw, f"{orientation}.{suffix}") for orientation in (2, 3, 6)]
    for name, _, _ in painted:
        exif = Image.Exif()
        exif[274] = int(name[0])
        save(Image.open(raw / "images" / name).copy(), raw / "images" / name, exif=exif, quality=98, subsampling=0)
    source, masks = coco(raw / "list.json", painted), ("--masks", raw / "masks")
    assert "--ignore-exif" in build(source, tmp_path / "turned", *masks)["bad_files"][0]["reason"]
    assert build(source, out, *masks, "--ignore-exif", "--strict")["ambiguous_orientation"] == []
    for image, target in LMDBDataset(out):
        assert_on_paint(image, target)
    assert np.array_equal(packer.prepare(raw / f"images/6.{suffix}", like=out).transpose(1, 2, 0), hwc(image))
    versions = [json.loads((pack / "header.json").read_text())["version"] for pack in (tmp_path / "turned", out)]
    assert versions == [1, 2]
