"""Listing takes work in proportion to what the build needs, shows its progress, and refuses what is past its limits."""

import gzip
import json
import os
import subprocess
import sys
import tarfile
import tracemalloc

import pytest
from helpers import build, fill, run, start
from test_archives import write as write_archive
from test_pairing import coco, write, xml
from test_sources import png, write_parquet

from packer.options import LabelSpec, Options
from packer.sources.detect import open_source

needs_pipes = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
DEEP_JSON = "[" * 100_000 + "]" * 100_000


def listed(path, **options):
    return open_source(Options(source=path, out=path.parent / "out.lmdb", **options))


def calls_in(function):
    """Counts calls of Python's and C's functions, which unlike seconds are the same on every run."""
    count = 0

    def profile(frame, event, argument):
        nonlocal count
        count += event in ("call", "c_call")

    sys.setprofile(profile)
    try:
        function()
    finally:
        sys.setprofile(None)
    return count


def voc_clips(root, count):
    for i in range(count):
        write(root / f"JPEGImages/clip{i}/0.jpg", "x")
        xml(root / f"Annotations/clip{i}/0.xml", "a")
    return root


def voc_clips_sorted_more_finely(root, count):
    for i in range(count):
        write(root / f"JPEGImages/clip{i}/take{i}/0.jpg", "x")
        xml(root / f"Annotations/clip{i}/0.xml", "a")
    return root


def csv_clips(root, count):
    for i in range(count):
        write(root / f"images/clip{i}/0.jpg", "x")
    return write(root / "list.csv", "path,label\n" + "".join(f"clip{i}/0.jpg,a\n" for i in range(count)))


def csv_splits(root, count):
    for i in range(count):
        write(root / f"images/site{i}/0.jpg", "x")
    return write(root / "list.csv", "id,split\n" + "".join(f"0,site{i}\n" for i in range(count)))


@pytest.mark.parametrize("make", [voc_clips, voc_clips_sorted_more_finely, csv_clips, csv_splits])
def test_names_that_repeat_across_folders_take_linear_work(tmp_path, make):
    small, large = make(tmp_path / "small", 20), make(tmp_path / "large", 200)
    assert [item.locator for item in listed(large).items] == [None] * 200
    assert calls_in(lambda: listed(large)) < 12 * calls_in(lambda: listed(small))


@pytest.mark.parametrize("kind", [tarfile.LNKTYPE, tarfile.SYMTYPE])
def test_links_do_not_make_a_compressed_tar_start_afresh(tmp_path, monkeypatch, kind):
    read, decompressed = gzip._GzipReader.read, []

    def counting_read(self, size=-1):
        decompressed.append(len(data := read(self, size)))
        return data

    monkeypatch.setattr(gzip._GzipReader, "read", counting_read)
    contents = {"png": png(0) + bytes(20_000), "txt": b"a long caption " * 1000}
    members = [(f"{i}.{suffix}", data) for i in range(40) for suffix, data in contents.items()]
    links = [(f"link{name}", (kind, name)) for name, _ in reversed(members)]
    path = write_archive(tmp_path / "a.tar.gz", members + links)
    size_bytes = len(gzip.decompress(path.read_bytes()))
    decompressed.clear()
    source = listed(path)
    assert size_bytes <= sum(decompressed) < 3.5 * size_bytes  # its names, a look for YOLO's rows, and the captions
    decompressed.clear()
    for item in sorted(source.items, key=lambda item: item.locator):
        assert source.read(item.path, item.size_bytes, item.locator) == contents["png"]
    assert (len(source.items), sum(decompressed) < 1.1 * size_bytes) == (80, True)


@pytest.mark.parametrize("kind", ["folder", "zip", "tar", "csv", "jsonl", "voc", "yolo", "coco", "parquet"])
def test_listing_reports_its_progress_as_it_goes(raw, kind):
    names = [f"{i}.png" for i in range(600)]
    source, least = raw, 1200
    if kind in ("zip", "tar"):
        source, least = write_archive(raw / f"a.{kind}", [(name, b"x") for name in names]), 600
    elif kind == "parquet":
        source, least = write_parquet(raw / "a.parquet", [None] * 600, [0] * 600), 600
    else:
        for name in names:
            write(raw / name, "x")
    if kind == "folder":
        least = 600
    elif kind == "csv":
        source = write(raw / "a.csv", "\n".join(names))
    elif kind == "jsonl":
        source = write(raw / "a.jsonl", "\n".join(json.dumps({"path": name}) for name in names))
    elif kind == "coco":
        source = coco(raw / "a.json", names, "day")
    elif kind == "yolo":
        write(raw / "0.txt", "0 0.5 0.5 0.5 0.5")
        source = write(raw / "data.yaml", "train: .\nnames: [a]")
    elif kind == "voc":
        least = 1800
        for i in range(600):
            xml(raw / f"{i}.xml", "a")
    counts = []
    listed(source, on_listed=counts.append)
    assert sum(counts) >= least and max(counts) < 600 and len(counts) < 30


def finished(*arguments):
    """The exit code and the messages of a command that must not hang."""
    process = start(*arguments, "--workers", 1)
    try:
        output = "".join(process.communicate(timeout=30))
    except subprocess.TimeoutExpired:
        process.kill()
        raise
    return process.returncode, output


@needs_pipes
def test_pipes_that_the_build_does_not_need_are_passed_over(raw, out):
    fill(raw, ["a/0.png", "b/0.png"])
    for name in ("notes.txt", "notes.xml", "notes.json", "notes.csv", "notes.tar", "a/0.txt"):
        os.mkfifo(raw / name)
    assert finished("build", raw, out, "--label", "label")[0] == 0


@needs_pipes
@pytest.mark.parametrize(
    ("pipe", "source", "files"),
    [
        *((name, name, {}) for name in ("a.csv", "a.json", "a.yaml", "a.tar")),
        ("a.zip", "", {}),
        ("a.parquet", "", {}),
        ("0.txt", "", {"0.png": "x"}),
        ("instances_train.json", "", {"0.png": "x"}),
        ("a.csv.fields.json", "a.csv", {"0.png": "x", "a.csv": "0.png"}),
        ("1.xml", "", {"0.png": "x", "1.png": "x", "0.xml": None}),
        ("ImageSets/train.txt", "", {"0.png": "x", "0.xml": None}),
        ("0.txt", "data.yaml", {"0.png": "x", "data.yaml": "train: .\nnames: [a]"}),
        ("train.txt", "data.yaml", {"0.png": "x", "data.yaml": "train: train.txt\nnames: [a]"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pipe_that_the_build_needs_is_named(raw, out, pipe, source, files):
    if pipe.endswith(".parquet"):
        pytest.importorskip("pyarrow")
    for name, text in files.items():
        if text is None:
            xml(raw / name, "a")
        else:
            write(raw / name, text)
    (raw / pipe).parent.mkdir(exist_ok=True)
    os.mkfifo(raw / pipe)
    code, output = finished("build", raw / source, out)
    assert code == 1 and f"{pipe} is not a regular file" in output


@pytest.mark.parametrize("entries", ["names: *a5\ntrain: .", "names: [a]\ntrain: *a5", "names: [a]\npath: *a5"])
def test_yaml_aliases_within_aliases_are_refused(raw, out, entries):
    aliases = "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(5))
    assert "lists or mappings within it" in run("build", write(raw / "data.yaml", aliases + entries), out).stderr


def peak_bytes_in(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def grown(path, size_bytes):
    with path.open("ab") as file:
        file.truncate(size_bytes)
    return path


@pytest.mark.parametrize(("name", "labels"), [("log.txt", ()), ("dump.xml", ()), ("a/0.txt", (LabelSpec("label"),))])
def test_a_large_file_that_the_build_does_not_need_is_not_read(raw, name, labels):
    grown(fill(raw, ["a/0.png", "b/0.png"]) / name, 100 << 20)
    assert peak_bytes_in(lambda: listed(raw, labels=labels)) < 4 << 20


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_json_files_that_the_build_does_not_need_are_not_read_from_an_archive(tmp_path, name):
    members = [("0.png", png(0)), *((f"logs/{i}.json", bytes(500_000)) for i in range(20))]
    path = write_archive(tmp_path / name, members)
    assert peak_bytes_in(lambda: listed(path)) < 4 << 20


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("0.txt", "", "0.txt has 68,157,440 bytes, over the limit"),
        ("data.yaml", "data.yaml", "data.yaml has 68,157,440 bytes, over the limit"),
        ("list.jsonl", "list.jsonl", "line 1, is longer than the limit"),
    ],
)
def test_a_file_past_its_limit_is_refused(raw, out, name, source, message):
    grown(fill(raw, ["0.png"]) / name, 65 << 20)
    assert message in run("build", raw / source, out).stderr


def test_a_sidecar_past_its_limit_is_refused_in_an_archive_too(tmp_path, out):
    path = write_archive(tmp_path / "a.zip", [("0.png", png(0)), ("0.txt", bytes(65 << 20))])
    assert f"0.txt in {path} has 68,157,440 bytes" in run("build", path, out).stderr


@pytest.mark.parametrize(
    ("name", "source", "text"),
    [
        ("0.json", "", DEEP_JSON),
        ("0.json", "", '{"label": ' + "[" * 200 + "]" * 200 + "}"),
        ("a.jsonl", "a.jsonl", DEEP_JSON),
        ("a.json", "a.json", DEEP_JSON),
        ("a.yaml", "a.yaml", "- " * 5000),
    ],
    ids=range(5),
)
def test_deep_nesting_is_refused(raw, out, name, source, text):
    write(fill(raw, ["0.png"]) / name, text)
    message = run("build", raw / source, out).stderr
    assert name in message and "more than 100 levels deep" in message


def test_deep_folders_are_refused_on_disk_and_in_archives(raw, out, tmp_path):
    build(fill(raw, ["d/" * 100 + "0.png"]), tmp_path / "deepest")
    archives = [write_archive(tmp_path / name, [("d/" * 2000 + "0.png", png(0))]) for name in ("a.zip", "a.tar")]
    for source in (fill(raw, ["d/" * 101 + "0.png"]), *archives):
        message = run("build", source, out).stderr
        assert str(source) in message and "more than 100 levels deep" in message


@pytest.mark.parametrize("line", [2, 200])
def test_a_cell_past_its_limit_is_refused(raw, out, line):
    text = "path,caption\n" + "0.png,a\n" * (line - 2) + "0.png," + "x" * 20_000_000
    assert f"line {line}: a cell is over the limit" in run("build", write(raw / "a.csv", text), out).stderr


def test_jsonl_with_a_new_key_on_each_line_is_refused(raw, out, monkeypatch):
    monkeypatch.setattr("packer.sources.table.MAX_JSONL_KEYS", 50)
    text = "".join(f'{{"{i}.png": "cat"}}\n' for i in range(60))
    assert "more than 50 different keys by line 51" in run("build", write(raw / "a.jsonl", text), out).stderr
