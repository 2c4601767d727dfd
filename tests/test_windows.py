"""Decoding a window of a JPEG gives exactly the pixels that decoding all of it gives there."""

import ctypes

import numpy as np
import pytest
import simplejpeg
import torch
from helpers import build, encoded, fill, picture, psnr, result_of, run, save
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import v2

from readers import LMDBDataset, Loader
from readers.format.buffers import Records, Scratch
from readers.format.codecs import make_codec
from readers.format.recipe import CHROMAS, Recipe

DRI = b"\xff\xdd\x00\x04"


def windows_of(codec, data, shape, windows):
    records = Records.of_arrays([np.frombuffer(data, np.uint8)] * len(windows))
    images = codec.decode_windows(records, np.array([shape] * len(windows)), np.array(windows), Scratch())
    for address, row_bytes, height, width in images.table.tolist():
        rows = [ctypes.string_at(address + y * row_bytes, width * codec.channels) for y in range(height)]
        yield np.frombuffer(b"".join(rows), np.uint8).reshape(height, width, -1)


def assert_windows_are_exact(codec, data, shape, rng):
    whole = codec.decode(np.frombuffer(data, np.uint8), shape)
    corners = [(0, 0, *shape), (shape[0] - 1, shape[1] - 1, 1, 1), (0, shape[1] - 1, shape[0], 1)]
    for _ in range(30):
        top, left = rng.integers(shape).tolist()
        corners.append((top, left, *rng.integers(1, np.subtract(shape, (top, left)), endpoint=True).tolist()))
    for (top, left, height, width), window in zip(corners, windows_of(codec, data, shape, corners), strict=True):
        assert np.array_equal(window, whole[top : top + height, left : left + width]), (top, left, height, width)


shapes = st.tuples(st.integers(1, 100), st.integers(1, 130))


@pytest.mark.parametrize("markers", [True, False])
@pytest.mark.parametrize("colours", [*CHROMAS, "gray"])
@settings(max_examples=100)
@given(shapes)
def test_for_every_size_chroma_and_window(colours, markers, shape):
    rng = np.random.default_rng(shape)
    codec = make_codec(Recipe(restart_markers=markers, **{"mode" if colours == "gray" else "chroma": colours}))
    data = codec.encode(rng.integers(0, 256, (*shape, codec.channels), np.uint8))
    assert (DRI in data) == markers
    assert_windows_are_exact(codec, data, shape, rng)


@settings(max_examples=200)
@given(shapes, st.integers(0, 2), st.integers(1, 20), st.sampled_from(["restart_marker_blocks", "restart_marker_rows"]))
def test_for_a_sources_own_jpeg_with_any_markers(shape, subsampling, interval, option):
    rng = np.random.default_rng(shape)
    image = Image.fromarray(rng.integers(0, 256, (*shape, 3), np.uint8))
    data = encoded(
        image, "JPEG", subsampling=subsampling, optimize=True, comment=b"\xff\xd0\xff\xda", **{option: interval}
    )
    assert_windows_are_exact(make_codec(Recipe()), data, shape, rng)


@pytest.mark.parametrize("width", [320, 328])
def test_only_the_blocks_of_a_crop_are_decoded(raw, out, monkeypatch, width):
    def decode_and_note(*arguments, **options):
        decoded.append(decode(*arguments, **options))
        return decoded[-1]

    build(fill(raw, ["0.png"], 256, width), out, "--size", 256, "--fit", "short")
    dataset, decode, decoded = LMDBDataset(out, transform=v2.CenterCrop(64)), simplejpeg.decode_jpeg, []
    monkeypatch.setattr(simplejpeg, "decode_jpeg", decode_and_note)
    dataset[0], list(Loader(dataset))
    assert [pixels.size <= 64 * 80 * 3 for pixels in decoded] == [True, True]


@pytest.mark.parametrize(
    ("options", "markers"),
    [
        ("--size 32 --fit short", True),
        ("", True),
        ("--size 32", False),
        ("--size 32 --restart-markers", True),
        ("--size 32 --fit short --no-restart-markers", False),
    ],
)
def test_packs_meant_for_cropping_get_markers_and_stay_version_1(raw, out, tmp_path, options, markers):
    build(fill(raw, ["0.png"]), out, *options.split())
    fill(raw, ["1.png"], first_seed=1)
    result_of("update", out)
    build(raw, tmp_path / "like", "--like", out)
    for dataset in map(LMDBDataset, (out, tmp_path / "like")):
        assert [DRI in dataset.encoded(i) for i in range(2)] == [markers] * 2
    assert result_of("info", out)["format_version"] == 1 and result_of("verify", out, "--deep")["ok"]
    assert "restart" not in (out / "header.json").read_text().partition('"recipe"')[2].partition("}")[0]


def test_markers_cost_no_quality_and_need_jpeg(source, out):
    pixels = np.asarray(picture())
    plain, marked = (make_codec(Recipe(restart_markers=markers)) for markers in (False, True))
    one, other = (plain.decode(np.frombuffer(codec.encode(pixels), np.uint8), (48, 64)) for codec in (plain, marked))
    assert psnr(other, pixels) > psnr(one, pixels) - 0.1
    assert "is for --codec jpeg" in run("build", source, out, "--codec", "raw", "--restart-markers").stderr


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(23, 31), (90, 120), (301, 200)])
def test_a_crop_after_a_resize_reads_all_that_its_filter_reaches(raw, out, interpolation, size):
    save(Image.fromarray(np.random.default_rng(0).integers(0, 256, (140, 170, 3), np.uint8)), raw / "a/0.png")
    build(raw, out)

    def crops(between):
        steps = [v2.Resize(size, v2.InterpolationMode(interpolation)), between, v2.RandomCrop((5, 9))]
        return next(iter(Loader(LMDBDataset(out, transform=v2.Compose(steps)), sampler=[0] * 200, seed=0)))[0]

    # A flip folds with both, and a colour step keeps them apart.
    assert torch.equal(crops(v2.RandomHorizontalFlip(0)), crops(v2.RandomInvert(0)))
