import io

import numpy as np
import pytest
from helpers import build, hwc, picture, psnr, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps
from torchvision import transforms

from packer.errors import BadFile
from packer.preparation.sample import prepare_sample
from readers import LMDBDataset
from readers.format import resample
from readers.format.recipe import FILTERS, FITS, Recipe

sides = st.integers(1, 90)


def encoded(image, format="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def prepared(data, **recipe):
    return prepare_sample(data, Recipe(**recipe)).pixels()


def noise(height, width):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def in_srgb(image):
    if profile := image.info.get("icc_profile"):
        try:
            return ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"))
        except ImageCms.PyCMSError:
            pass
    return image


@pytest.mark.parametrize("folder", ["flowers", "camera"])
@pytest.mark.parametrize("ignore_icc", [False, True])
def test_real_photos_match_torchvision(data, out, folder, ignore_icc):
    build(data / folder, out, "--size", 224, "--codec", "raw", *["--ignore-icc"] * ignore_icc)
    dataset, scores = LMDBDataset(out), []
    for i, (image, _) in enumerate(dataset):
        expected = transforms.CenterCrop(224)(transforms.Resize(224)(Image.open(data / folder / dataset.path(i))))
        scores.append(psnr(hwc(image), expected if ignore_icc else in_srgb(expected)))
    assert np.median(scores) >= 50
    assert np.mean(np.array(scores) >= 44) >= 0.98


@given(height=sides, width=sides, size=st.integers(1, 40), crop=st.booleans())
def test_crop_and_short_have_torchvisions_geometry(height, width, size, crop):
    image = noise(height, width)
    expected = transforms.Resize(size)(image)
    expected = transforms.CenterCrop(size)(expected) if crop else expected
    assert psnr(prepared(encoded(image), size=(size, size), fit="crop" if crop else "short"), expected) > 44


@given(height=sides, width=sides, size=st.tuples(sides, sides), fit=st.sampled_from(["crop", "pad", "stretch"]))
def test_a_fixed_fit_gives_the_size_and_only_pad_leaves_borders(height, width, size, fit):
    pixels = prepared(encoded(Image.new("RGB", (width, height), "white")), size=size, fit=fit)
    assert pixels.shape == (*size, 3)
    rows, columns = np.nonzero(pixels[..., 0])
    content = (np.ptp(rows) + 1, np.ptp(columns) + 1)
    scale = min(size[0] / height, size[1] / width)
    assert content == pytest.approx((height * scale, width * scale) if fit == "pad" else size, abs=1)
    assert (rows.min(), columns.min()) == ((size[0] - content[0]) // 2, (size[1] - content[1]) // 2)
    assert set(np.unique(pixels)) <= {0, 255}


@pytest.mark.parametrize("name", FILTERS)
def test_each_filter_is_pillows(raw, out, name):
    image = noise(200, 300)
    save(image, raw / "a.png")
    build(raw, out, "--size", "50x40", "--fit", "stretch", "--filter", name, "--codec", "raw")
    assert psnr(hwc(LMDBDataset(out)[0][0]), image.resize((40, 50), Image.Resampling[name.upper()])) > 48


@pytest.mark.parametrize("name", FILTERS)
def test_resizing_agrees_with_and_without_the_simd_wheel(monkeypatch, name):
    arguments = np.asarray(noise(300, 400)), (90.5, 40.25, 310, 260), 50, 60
    fast = resample.Resampler(name)(*arguments)
    monkeypatch.setattr(resample, "simd", None)
    assert np.abs(fast - resample.Resampler(name)(*arguments).astype(int)).max() <= 2


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize(("format", "least"), [("JPEG", 42), ("PNG", 48)])
def test_images_are_turned_upright_before_the_fit(orientation, fit, format, least):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = encoded(picture(301, 413), format, exif=exif.tobytes(), quality=98)
    upright = encoded(ImageOps.exif_transpose(Image.open(io.BytesIO(stored))))
    assert psnr(prepared(stored, size=(30, 30), fit=fit), prepared(upright, size=(30, 30), fit=fit)) > least


def test_broken_metadata_costs_no_image():
    clean = prepared(encoded(picture(), "JPEG"))
    assert (prepared(encoded(picture(), "JPEG", exif=b"Exif\0\0junk", icc_profile=b"junk")) == clean).all()


def test_transparency_shows_white():
    image = Image.new("RGBA", (2, 1), (255, 0, 0, 255))
    image.putpixel((1, 0), (0, 0, 0, 0))
    assert prepared(encoded(image)).tolist() == [[[255, 0, 0], [255, 255, 255]]]


def test_16_bit_grey_is_scaled_and_refused_if_nearly_black():
    assert prepared(encoded(Image.fromarray(np.array([[0, 32896, 65535]], np.uint16))))[0, :, 0].tolist() == [
        0,
        128,
        255,
    ]
    with pytest.raises(BadFile, match=r"0\.\.4095"):
        prepared(encoded(Image.fromarray(np.array([[0, 4095]], np.uint16))))


@pytest.mark.parametrize("mode", ["L", "CMYK"])
def test_grey_and_cmyk_jpegs_become_rgb(mode):
    image = picture().convert(mode)
    assert psnr(prepared(encoded(image, "JPEG", quality=98)), image.convert("RGB")) > 40


@pytest.mark.parametrize("options", [{"format": "JPEG"}, {"format": "JPEG", "progressive": True}, {"format": "PNG"}])
@pytest.mark.parametrize("share", [0.02, 0.6, 0.95])
def test_a_truncated_image_is_bad(options, share):
    data = encoded(noise(64, 64), **options)
    with pytest.raises(BadFile, match=r"truncated|damaged"):
        prepared(data[: int(len(data) * share)])


@pytest.mark.parametrize(
    "spoil", [lambda data: data[:-2], lambda data: data + b"trailing", lambda d: d[:-2] + b"\0" * 40 + d[-2:]]
)
def test_a_harmless_flaw_in_a_jpeg_is_no_fault(raw, out, spoil):
    data = encoded(picture(), "JPEG", quality=95)
    (raw / "a.jpg").write_bytes(spoil(data))
    build(raw, out)
    assert psnr(hwc(LMDBDataset(out)[0][0]), prepared(data)) > 38


def test_range_sets_black_and_white(raw, out):
    save(Image.fromarray(np.array([[0, 100, 612, 1120, 4095]], np.uint16)), raw / "a.png")
    build(raw, out, "--range", 100, 1120, "--codec", "raw")
    assert LMDBDataset(out)[0][0][0].tolist() == [[0, 0, 128, 255, 255]]
