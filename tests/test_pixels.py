import io
import struct
import zlib

import numpy as np
import pytest
import torch
from helpers import build, encoded, hwc, picture, psnr, run, save, start, with_startup
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps, PngImagePlugin
from torchvision import transforms
from torchvision.transforms import v2

import packer
from packer.errors import BadFile
from packer.preparation import resample
from packer.preparation.sample import prepare_sample
from readers import LMDBDataset, Loader
from readers.format.recipe import FILTERS, FITS, Recipe

sides = st.integers(1, 90)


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
    size = (128, 128) if fit == "bucket" else (30, 30)
    assert psnr(prepared(stored, size=size, fit=fit), prepared(upright, size=size, fit=fit)) > least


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


def png_of(width, height, depth, rows):
    """An RGB PNG that Pillow could not write."""
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0),
        b"IDAT": zlib.compress(rows),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks.items()
    )


def test_12_bit_colour_is_refused_or_scaled_by_range():
    data = png_of(1, 1, 16, b"\0" + struct.pack(">3H", 4095, 2048, 100))
    with pytest.raises(BadFile, match="--range"):
        prepared(data)
    assert prepared(data, range=(0, 4095)).tolist() == [[[255, 128, 6]]]


def test_floats_are_scaled_and_refused_if_clipped():
    assert prepared(encoded(Image.new("F", (1, 1), 0.2), "TIFF")).tolist() == [[[51] * 3]]
    with pytest.raises(BadFile, match="--range"):
        prepared(encoded(Image.new("F", (1, 1), 200), "TIFF"))


@pytest.mark.parametrize("format", ["PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "MPO", "HEIF"])
@pytest.mark.parametrize("name", ["a.jpg", "no suffix"])
def test_the_content_chooses_the_decoder_and_the_first_frame_is_taken(raw, out, format, name):
    if format == "HEIF":
        pytest.importorskip("pillow_heif").register_heif_opener()
    Image.init()
    if format not in Image.SAVE:
        pytest.skip(f"this Pillow lacks {format}")
    frames = {"save_all": True, "append_images": [picture(seed=1)]} if format in Image.SAVE_ALL else {}
    try:
        (raw / name).write_bytes(encoded(picture(), format, **frames))
    except OSError:
        pytest.skip(f"this Pillow lacks {format}")
    build(raw, out, "--codec", "raw")
    assert psnr(hwc(LMDBDataset(out)[0][0]), picture()) > 24


@pytest.mark.parametrize("format", ["WEBP", "TIFF", "AVIF", "HEIF"])
def test_other_formats_are_turned_once(format):
    if format == "HEIF":
        pytest.importorskip("pillow_heif").register_heif_opener()
    Image.init()
    if format not in Image.SAVE:
        pytest.skip(f"this Pillow lacks {format}")
    exif = Image.Exif()
    exif[0x0112] = 6
    quality = {"quality": 95} if format == "HEIF" else {}  # older encoders lose too much at their default
    data = encoded(picture(), format, exif=exif.tobytes(), **quality)
    assert psnr(prepared(data), picture().rotate(-90, expand=True)) > 24


def test_a_missing_extra_stops_the_build(raw, out, tmp_path):
    (raw / "a.HEIC").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    assert (
        "a.HEIC: reading HEIC needs the `heif` extra"
        in start(
            "build", raw, out, env=with_startup(tmp_path, "import sys; sys.modules['pillow_heif'] = None")
        ).communicate()[1]
    )


def test_each_bad_file_has_its_own_reason(raw, out):
    files = {
        "empty": b"",
        "web page": b"\n<!DOCTYPE html><html>",
        "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
        "truncated": encoded(noise(64, 64), "JPEG")[:2000],
        "--max-megapixels": png_of(20_000, 20_000, 8, b""),
    }
    for name, data in {**files, "good": encoded(picture(1100, 1000))}.items():
        (raw / f"{name}.jpg").write_bytes(data)
    reasons = {bad["path"]: bad["reason"] for bad in build(raw, out, "--max-bad", 5)["bad_files"]}
    assert all(name in reasons[f"{name}.jpg"] for name in files)
    assert "nothing to pack" in run("build", raw, out, "--overwrite", "--max-megapixels", 1).stderr


def test_200_megapixels_pass():
    assert prepared(encoded(Image.new("L", (16_320, 12_240), 90), "JPEG"), size=(2, 2)).tolist() == [[[90] * 3] * 2] * 2


@pytest.mark.parametrize("colour", ["navy", "#000080", "0,0,128"])
def test_background_shows_through_and_is_counted(raw, out, colour):
    save(Image.new("LA", (4, 4), (255, 0)), raw / "a.png")
    summary = build(raw, out, "--background", colour, "--codec", "raw", "--size", 8)
    assert LMDBDataset(out)[0][0][:, 0, 0].tolist() == [0, 0, 128]
    assert (summary["changes"]["flattened"], summary["changes"]["enlarged"]) == (1, 1)


@pytest.mark.parametrize("codec", ["jpeg", "raw", "float16"])
def test_gray_has_one_channel(raw, out, codec):
    save(picture(), raw / "a.jpg", quality=99, subsampling=0)
    build(raw, out, "--mode", "gray", "--codec", codec)
    dataset = LMDBDataset(out, normalize=True)
    assert psnr((dataset[0][0][0].float() * dataset.std[0] + dataset.mean[0]) * 255, picture().convert("L")) > 40
    assert run("verify", out, "--deep").exit_code == 0


def test_gray16_keeps_all_bits(raw, out, tmp_path):
    values = np.random.default_rng(0).integers(0, 4096, (20, 30), np.uint16)
    save(Image.fromarray(values), raw / "a.png")
    summary = build(raw, out, "--mode", "gray16")
    assert summary["mean"] + summary["std"] == pytest.approx([values.mean() / 65535, values.std() / 65535], abs=1e-9)
    build(out, tmp_path / "again", "--mode", "gray16")
    [(images, _)] = Loader(LMDBDataset(tmp_path / "again", transform=v2.RandomHorizontalFlip(1)))
    assert images.dtype == torch.uint16
    assert (images[0, 0].numpy() == values[:, ::-1]).all()
    expected = torch.tensor((values - values.mean()) / values.std()).float()[None]
    for transform in (None, transforms.ToTensor(), v2.ToDtype(torch.float32, scale=True)):
        torch.testing.assert_close(LMDBDataset(out, transform=transform, normalize=True)[0][0], expected)
    torch.testing.assert_close(LMDBDataset(out).normalizer(LMDBDataset(out)[0][0]), expected)

    build(raw, out, "--mode", "gray16", "--size", "10x15", "--overwrite")
    resized = Image.fromarray(values.astype(np.float32)).resize((15, 10), Image.Resampling.BILINEAR)
    assert np.abs(LMDBDataset(out)[0][0][0].numpy() - np.asarray(resized)).max() < 1.5
    assert run("build", raw, out, "--mode", "gray16", "--codec", "jpeg").exit_code == 2


@pytest.mark.parametrize("codec", ["jpeg", "raw", "float16"])
@pytest.mark.parametrize("normalize", [False, True])
def test_prepare_gives_what_training_saw(source, packs, codec, normalize):
    dataset = LMDBDataset(packs[codec], normalize=normalize)
    image = packer.prepare(source / dataset.path(5), like=packs[codec], normalize=normalize)
    torch.testing.assert_close(torch.from_numpy(image), dataset[5][0])
    with pytest.raises(ValueError, match="not an image"):
        packer.prepare(b"junk", like=packs[codec])


@pytest.mark.parametrize(
    ("one", "other", "least"),
    [
        ("orientation/Landscape_1.jpg", "orientation/Landscape_5.jpg", 28),
        ("orientation/Landscape_1.jpg", "orientation/Landscape_6.jpg", 28),
        ("avif/kimono.avif", "avif/kimono.rotate90.avif", 35),
        ("pillow/g4_orientation_1.tif", "pillow/g4_orientation_6.tif", 35),
        ("pngsuite/tbbn0g04.png", "pngsuite/tbwn0g16.png", 22),
        ("pillow/hopper.png", "pillow/hopper.Lab.tif", 35),
        ("pillow/hopper.png", "pillow/hopper_orientation_6.webp", 30),
        ("pillow/tiff_16bit_RGB.tiff", "pillow/tiff_16bit_RGB_target.png", 45),
    ],
)
def test_real_files_that_a_viewer_shows_alike(data, one, other, least):
    if one.endswith("avif") and ".avif" not in Image.registered_extensions():
        pytest.skip("this Pillow lacks AVIF")
    assert (
        psnr(
            *(
                prepared((data / "formats" / name).read_bytes(), size=(48, 48), background=(0, 0, 99))
                for name in (one, other)
            )
        )
        > least
    )


def test_gray16_shows_the_background_too():
    data = encoded(Image.fromarray(np.array([[7, 300]], np.uint16)), transparency=7)
    assert prepared(data, mode="gray16", codec="raw").ravel().tolist() == [65535, 300]


@pytest.mark.parametrize("chunk", ["icc", "xmp"])
def test_a_png_may_have_megabytes_of_metadata(chunk):
    def png(size_bytes):
        text = PngImagePlugin.PngInfo()
        text.add_text("XML:com.adobe.xmp", "x" * size_bytes, zip=True)
        return encoded(picture(), **({"icc_profile": bytes(size_bytes)} if chunk == "icc" else {"pnginfo": text}))

    assert (prepared(png(5_000_000)) == np.asarray(picture())).all()
    with pytest.raises(BadFile, match="over the limit of 64 MiB"):
        prepared(png(70_000_000))
