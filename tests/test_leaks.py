"""Nothing leaks between splits, and nothing private leaks out of a source."""

import io
import shutil
import tarfile
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import build, encoded, fill, hwc, picture, result_of, run
from PIL import ExifTags, Image, PngImagePlugin

import packer
from packer.preparation.jpeg import strip_metadata
from readers import LMDBDataset


def records(pack, split):
    dataset = LMDBDataset(pack, split)
    return [dataset.encoded(i) for i in range(len(dataset))]


def test_val_fraction_takes_its_share_of_archives_whose_names_repeat(raw, out):
    for label in range(3):
        with tarfile.open(raw / f"class{label}.tar", "w") as archive:
            for i in range(10):
                member = tarfile.TarInfo(f"{i}.png")
                member.size = len(data := encoded(picture(seed=10 * label + i)))
                archive.addfile(member, io.BytesIO(data))
    build(raw, out, "--label", "archive", "--val-fraction", 0.2)
    assert sorted(LMDBDataset(out, "val").targets) == [0, 0, 1, 1, 2, 2]


def test_val_fraction_keeps_copies_on_one_side(raw, out):
    for path in list(fill(raw, [f"a/{i}.png" for i in range(30)] + ["b/0.png", "b/1.png"]).glob("a/*")):
        shutil.copy(path, raw / ("b" if path.name < "2" else "a") / f"copy of {path.name}")
    summary = build(raw, out, "--val-fraction", 0.2)
    assert summary["splits"]["val"] >= 12 and summary["shared_between_splits"] == 0
    assert not set(records(out, "train")) & set(records(out, "val"))


def test_the_summary_counts_what_the_users_splits_share(raw, out):
    fill(raw, ["train/a/0.png", "train/a/1.png", "train/a/2.png"])
    fill(raw, ["val/a/same.png", "val/a/same pixels.bmp", "val/a/other.png"], first_seed=1)
    assert build(raw, out)["shared_between_splits"] == 4
    assert f"another split too: 4. That leaks between the splits. `packer audit {out}`" in run("update", out).stdout


def private_jpeg():
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "secret artist"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSAreaInformation] = b"secret place"
    data = encoded(picture(), "JPEG", exif=exif, comment="secret \xff\xd9 comment", xmp=b"secret xmp", quality=80)
    return data + encoded(picture(seed=1), "JPEG") + b"secret video"


def test_a_jpeg_keeps_its_pixels_and_loses_its_metadata(raw, out, tmp_path):
    (raw / "a.jpg").write_bytes(private_jpeg())
    assert build(raw, out)["changes"]["kept"] == 1
    result_of("export", out, tmp_path / "exported")
    assert (
        LMDBDataset(out).encoded(0)
        == (tmp_path / "exported/a.jpg").read_bytes()
        == encoded(picture(), "JPEG", quality=80)
    )
    assert (hwc(LMDBDataset(out)[0][0]) == np.asarray(Image.open(raw / "a.jpg"))).all()


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}, {"keep_rgb": True}])
def test_stripping_keeps_all_that_a_decoder_needs(options):
    plain = encoded(picture(), "JPEG", **options)
    assert strip_metadata(encoded(picture(), "JPEG", comment="secret", **options) + b"more") == plain


def test_a_report_shows_no_absolute_path(raw, out, tmp_path):
    fill(raw, ["0.png", "1.png"])
    (tmp_path / "list.csv").write_text(f"path,label\n{raw}/0.png,a\n{raw}/1.png,a\n{raw}/0.png,a\n{raw}/gone.png,a\n")
    build(tmp_path / "list.csv", out)
    result_of("report", out, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert str(tmp_path.parent) not in page and "gone.png" in page and "0.png" in page


def test_prepare_leaves_the_process_as_it_was(packs, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    text = PngImagePlugin.PngInfo()
    text.add_text("XML:com.adobe.xmp", "x" * 2_000_000, zip=True)
    images = [encoded(picture(20, 20)), encoded(picture(300, 300), "TIFF"), encoded(picture(20, 20), pnginfo=text)]
    before = list(warnings.filters), PngImagePlugin.MAX_TEXT_CHUNK
    with ThreadPoolExecutor(8) as threads:
        shapes = {
            image.shape for image in threads.map(lambda data: packer.prepare(data, like=packs["raw"]), images * 40)
        }
    assert shapes == {(3, 32, 32)}
    assert (Image.MAX_IMAGE_PIXELS, list(warnings.filters), PngImagePlugin.MAX_TEXT_CHUNK) == (1000, *before)
