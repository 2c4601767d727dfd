import io
import json
import os
import shutil
import signal
import sys
import time

import numpy as np
import pytest
from helpers import build, contents, fill, flip_bit, hwc, picture, psnr, run, save, start
from PIL import Image, JpegImagePlugin

from packer import console
from readers import LMDBDataset, Loader, PackError

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def spoil(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("no image")


def test_summary_tells_what_was_packed_and_how_to_open_it(source, out):
    result = run("build", source, out, "--size", 32)
    assert result.exit_code == 0
    for expected in ("12 samples", "3: ant, bee, cat", "before", "cut off 24%", "--fit short"):
        assert expected in result.stdout
    assert "12/12 images" in result.stderr
    assert "\r" not in result.stderr
    scope = {}
    exec("\n".join(line.strip() for line in result.stdout.splitlines()[-2:]), scope)
    assert len(scope["dataset"]) == 12


def test_quality_and_chroma_reach_the_jpeg(source, tmp_path):
    def stored(name, *options):
        build(source, tmp_path / name, "--size", 32, *options)
        return Image.open(io.BytesIO(LMDBDataset(tmp_path / name).encoded(0)))

    default, rough = stored("default"), stored("rough", "--quality", 50, "--chroma", 420)
    assert (JpegImagePlugin.get_sampling(default), default.quantization[0][0]) == (0, 3)
    assert (JpegImagePlugin.get_sampling(rough), rough.quantization[0][0]) == (2, 16)


@pytest.mark.parametrize(
    ("saved", "options", "kept"),
    [
        ({}, [], True),
        ({}, ["--size", "48x64"], True),
        ({}, ["--size", 48, "--fit", "short"], True),
        ({}, ["--size", 48], False),
        ({}, ["--size", 64, "--fit", "pad"], False),
        ({}, ["--quality", 90], False),
        ({}, ["--chroma", 444], False),
        ({"progressive": True}, [], False),
        ({"exif": b"Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x03\0\0\0\0\0\0\0"}, [], False),
    ],
)
def test_a_jpeg_that_needs_no_work_is_not_encoded_again(raw, out, saved, options, kept):
    original = save(picture(), raw / "a.jpg", **saved).read_bytes()
    build(raw, out, *options)
    assert (LMDBDataset(out).encoded(0) == original) == kept


def test_statistics_are_exact_and_leave_out_padding(raw, out):
    fill(raw, [f"{i}.png" for i in range(9)], 100, 200)
    summary = build(raw, out, "--size", 200, "--fit", "pad", "--codec", "raw")
    pixels = np.stack([picture(100, 200, seed) for seed in range(9)]).reshape(-1, 3) / 255
    assert summary["mean"] == pytest.approx(pixels.mean(0), abs=1e-9)
    assert LMDBDataset(out).std == pytest.approx(pixels.std(0), abs=1e-9)


@pytest.mark.parametrize("codec", ["raw", "float16"])
def test_statistics_come_from_the_training_split(raw, out, codec):
    save(Image.new("RGB", (8, 8), (51, 102, 153)), raw / "Train/a/0.png")
    save(Image.new("RGB", (8, 8), "white"), raw / "test/a/0.png")
    summary = build(raw, out, "--codec", codec)
    assert summary["mean"] == pytest.approx([0.2, 0.4, 0.6])
    assert summary["std"] == [1, 1, 1]


@pytest.mark.parametrize(
    ("options", "mean", "std"),
    [
        (["--stats", "ImageNet"], [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        (["--mean", "0.1,0.2,0.3", "--std", "0.5"], [0.1, 0.2, 0.3], [0.5] * 3),
        (["--mean", 0.1, 0.2, 0.3, "--std", "[0.4,", "0.5,", "0.6]"], [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]),
        (["--mean", 0, "--std", 1, "--codec", "float16"], [0] * 3, [1] * 3),
    ],
)
def test_statistics_can_be_given(source, out, options, mean, std):
    summary = build(source, out, *options)
    assert (summary["mean"], summary["std"]) == (mean, std)


def test_like_takes_recipe_class_ids_and_statistics(packs, raw, out):
    build(fill(raw, ["cat/0.png", "bee/0.png"]), out, "--like", packs["float16"])
    train, val = LMDBDataset(packs["float16"]), LMDBDataset(out)
    assert (val.classes, val.targets, val.mean, val.std) == (train.classes, [1, 2], train.mean, train.std)
    assert val.pack.header.recipe == train.pack.header.recipe
    build(raw, out, "--like", packs["raw"], "--size", 16, "--overwrite")
    assert len(LMDBDataset(out).encoded(0)) == 16 * 16 * 3


def test_like_refuses_a_class_that_the_other_pack_lacks(packs, raw, out):
    result = run("build", fill(raw, ["cat/0.png", "dog/0.png"]), out, "--like", packs["raw"])
    assert result.exit_code == 1
    assert "no class 'dog'" in result.stderr


@pytest.mark.parametrize("codec", ["jpeg", "float16"])
def test_any_number_of_workers_gives_the_same_bytes(raw, tmp_path, codec):
    fill(raw, [f"{i % 3}/{i}.jpg" for i in range(24)])
    for workers in (1, 3):
        summary = build(raw, tmp_path / str(workers), "--size", 512, "--codec", codec, "--workers", workers)
    assert summary["shards"] > 1
    assert contents(tmp_path / "1") == contents(tmp_path / "3")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--size 0", "HxW"),
        ("--size 224x", "HxW"),
        ("--size 99999", "16,384"),
        ("--fit pad", "needs --size"),
        ("--filter lanczos", "needs --size"),
        ("--size 8x9 --fit short", "one number"),
        ("--codec raw --quality 80", "--codec jpeg"),
        ("--quality 101", "101"),
        ("--mean 124,116,104", "by 255"),
        ("--mean nan", "one number or three"),
        ("--std 0", "one number or three"),
        ("--stats imagenet --mean 0.5", "not both"),
        ("--strict --max-bad 0", "not both"),
        ("--max-bad 0.5", "percentage"),
        ("--workers 0", "--workers"),
    ],
)
def test_a_senseless_option_is_wrong_usage(source, out, options, message):
    result = run("build", source, out, *options.split())
    assert (result.exit_code, out.exists()) == (2, False)
    assert message in result.stderr


def test_a_missing_or_empty_source_is_named(raw, out):
    assert "does not exist" in run("build", raw / "nowhere", out).stderr
    result = run("build", raw, out, "--json")
    assert (result.exit_code, out.exists()) == (1, False)
    assert "holds no images" in json.loads(result.stdout)["error"]


def test_overwrite_replaces_only_what_the_pack_owns(source, pack):
    before = contents(pack)
    assert "--overwrite" in run("build", source, pack).stderr
    assert contents(pack) == before
    (pack / "notes.txt").write_text("mine")
    build(source, pack, "--size", 8, "--overwrite")
    dataset = LMDBDataset(pack)
    assert dataset[0][0].shape == (3, 8, 8)
    assert set(os.listdir(pack)) == {"header.json", "notes.txt", *(file.name for file in dataset.pack.header.files)}


def test_overwrite_replaces_a_damaged_pack(source, pack):
    (pack / "header.json").write_bytes(b"")
    assert build(source, pack, "--overwrite")["samples"] == 12


def test_overwrite_refuses_what_is_not_a_pack(raw, tmp_path):
    fill(raw, ["a.png"])
    (tmp_path / "other").mkdir()
    (tmp_path / "other/header.json").write_text("{}")
    before = sorted(tmp_path.rglob("*"))
    for target in (raw, tmp_path, raw / "a.png", tmp_path / "other"):
        assert run("build", raw, target, "--overwrite").exit_code == 1
    assert sorted(tmp_path.rglob("*")) == before


def test_a_failed_overwrite_keeps_the_old_pack(raw, pack):
    spoil(raw, ["a.jpg"])
    assert run("build", raw, pack, "--overwrite").exit_code == 1
    assert run("verify", pack).exit_code == 0


def test_bad_files_are_skipped_named_and_recorded(raw, out):
    spoil(fill(raw, ["a/0.png", "a/2.png", "b/0.png"]), ["a/1.jpg"])
    result = run("build", raw, out)
    assert "a/1.jpg: not an image" in result.stdout
    dataset = LMDBDataset(out)
    assert [(dataset.path(i), target) for i, (_, target) in enumerate(dataset)] == [
        ("a/0.png", 0),
        ("a/2.png", 0),
        ("b/0.png", 1),
    ]
    assert psnr(hwc(dataset[1][0]), picture(seed=1)) > 35
    assert json.loads(next(out.glob("skipped-*")).read_text())["path"] == "a/1.jpg"
    assert "skipped 1 file" in run("verify", out).stdout


@pytest.mark.parametrize(
    ("bad", "options", "message"),
    [
        ([f"a/bad{i}.jpg" for i in range(10)], [], None),
        ([f"a/bad{i}.jpg" for i in range(11)], [], "over 1%"),
        ([f"a/bad{i}.jpg" for i in range(11)], ["--max-bad", 11], None),
        ([f"a/bad{i}.jpg" for i in range(11)], ["--max-bad", "40%"], None),
        ([f"a/bad{i}.jpg" for i in range(11)], ["--max-bad", "30%"], "9 are allowed"),
        (["a/bad.jpg"], ["--strict"], "0 are allowed"),
        (["b/bad0.jpg", "b/bad1.jpg"], [], "class 'b' would lose 2 of its 3"),
    ],
)
def test_too_many_bad_files_fail_the_build(raw, out, bad, options, message):
    spoil(fill(raw, [*(f"a/{i}.png" for i in range(20)), "b/0.png"], 8, 8), bad)
    result = run("build", raw, out, *options)
    assert result.exit_code == bool(message)
    if message:
        assert message in result.stderr
        assert bad[0] in result.stderr
        assert run("verify", out).exit_code == 1
        with pytest.raises(PackError, match="unfinished"):
            LMDBDataset(out)


def test_a_rerun_keeps_finished_shards_unless_something_changed(raw, out, tmp_path):
    spoil(fill(raw, [f"{i:02}.png" for i in range(40)]), ["99.jpg"])
    assert run("build", raw, out, "--size", 512, "--strict", "--workers", 1).exit_code == 1
    first, second, *rest = sorted(out.glob("*.mdb"))
    written = [path.stat().st_mtime_ns for path in rest]
    save(picture(seed=99), raw / "00.png")
    flip_bit(second, -5000)
    build(raw, out, "--size", 512)
    assert rest
    assert [path.stat().st_mtime_ns for path in rest] == written
    assert not first.exists()
    build(raw, tmp_path / "fresh", "--size", 512)
    assert contents(out) == contents(tmp_path / "fresh")


def test_a_rerun_with_other_options_mixes_nothing_in(raw, out):
    spoil(fill(raw, ["0.png", "1.png"]), ["2.jpg"])
    assert run("build", raw, out, "--size", 16, "--strict").exit_code == 1
    build(raw, out, "--size", 8)
    assert [image.shape for image, _ in LMDBDataset(out)] == [(3, 8, 8)] * 2


@posix
@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_an_interrupted_build_resumes_to_the_same_bytes(raw, out, tmp_path, name):
    fill(raw, ["000.jpg"])
    for i in range(1, 200):
        shutil.copy(raw / "000.jpg", raw / f"{i:03}.jpg")
    options = ("--size", 1024, "--workers", 2)
    process = start("build", raw, out, *options)
    while not any(out.glob("*.mdb")):
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(signal.SIGSTOP)
    assert "Another packer" in run("build", raw, out, *options).stderr
    process.send_signal(signal.Signals[name])
    process.send_signal(signal.SIGCONT)
    _, errors = process.communicate(timeout=30)  # the pipes close only once the workers have ended too
    assert "Traceback" not in errors
    assert run("verify", out).exit_code == 1
    build(raw, out, *options)
    build(raw, tmp_path / "unbroken", *options)
    assert contents(out) == contents(tmp_path / "unbroken")


@posix
def test_a_write_error_stops_the_build_and_is_no_bad_file(source, out):
    import resource

    process = start(
        "build",
        source,
        out,
        "--codec",
        "raw",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000,) * 2),
    )
    _, errors = process.communicate()
    assert process.returncode == 1
    assert "disk full" in errors
    assert "Traceback" not in errors
    assert build(source, out, "--codec", "raw")["bad_files"] == []


def test_file_names_print_as_text(raw, out):
    spoil(fill(raw, ["a.png", "b.png"]), ["\x1b[2J\n.jpg"])
    assert "\\x1b[2J\\n.jpg" in run("build", raw, out).stdout


def test_like_a_labelled_pack_needs_labels(source, packs, out):
    assert "--label none" in run("build", source / "ant", out, "--like", packs["raw"]).stderr
    assert build(source / "ant", out, "--like", packs["raw"], "--label", "none")["labels"] == {}


@pytest.mark.parametrize(
    ("classes", "names", "options", "message"),
    [
        ("a b", "a b A B", [], "no class 'A', 'B'"),
        ("cat dog", "cat Cat", [], "no class 'Cat'"),
        ("0 1 2 10", "2 10", ["--numeric-classes"], "build both packs with it"),
    ],
)
def test_like_neither_merges_classes_nor_ignores_an_option(raw, out, tmp_path, classes, names, options, message):
    build(fill(tmp_path / "train", [f"{name}/0.png" for name in classes.split()]), tmp_path / "like")
    fill(raw, [f"{name}/0.png" for name in names.split()])
    assert message in run("build", raw, out, "--like", tmp_path / "like", *options).stderr


def test_like_with_numeric_classes_takes_the_numbers(packs, raw, out):
    build(fill(raw, ["00/0.png", "2/0.png"]), out, "--like", packs["raw"], "--numeric-classes")
    assert LMDBDataset(out).targets == [0, 2]
    fill(raw, ["cat/0.png"])
    assert "is none" in run("build", raw, out, "--like", packs["raw"], "--numeric-classes", "--overwrite").stderr


@pytest.mark.parametrize(("cells", "message"), [(("", ""), "is empty"), (("cat", "Cat"), "no class 'Cat'")])
def test_like_refuses_the_columns_that_a_build_refuses(packs, raw, out, cells, message):
    (fill(raw, ["0.png", "1.png"]) / "list.csv").write_text("path,label\n0.png,{}\n1.png,{}\n".format(*cells))
    assert message in run("build", raw / "list.csv", out, "--like", packs["raw"]).stderr


def test_a_rerun_notices_swapped_files_of_one_size_and_time(raw, out, tmp_path):
    for path in fill(raw, ["a/0.bmp", "b/0.bmp"]).glob("*/*"):
        os.utime(path, (1, 1))
    spoil(raw, ["a/bad.jpg"])
    assert run("build", raw, out, "--strict").exit_code == 1
    for old, new in (("a/0.bmp", "x"), ("b/0.bmp", "a/0.bmp"), ("x", "b/0.bmp")):
        (raw / old).rename(raw / new)
    build(raw, out)
    build(raw, tmp_path / "fresh")
    assert contents(out) == contents(tmp_path / "fresh")


@pytest.mark.skipif(sys.platform != "linux", reason="needs arbitrary bytes in names")
def test_the_output_may_have_any_name(source, tmp_path):
    out = tmp_path / os.fsdecode(b"caf\xe9.lmdb")
    assert "caf\\udce9" in run("build", source, out, "--size", 8).stdout
    assert [run(*words).exit_code for words in (("verify", out, "--deep"), ("update", out), ("info", out))] == [0] * 3
    assert len(list(LMDBDataset(out))) == len(next(iter(Loader(LMDBDataset(out))))[0]) == 12


def test_a_long_listing_shows_progress(source, out, monkeypatch):
    monkeypatch.setattr(console, "_PLAIN_INTERVAL_SECONDS", 0)
    assert "Listing the source: " in run("build", source, out).stderr
