"""Archives, WebDataset shards, Parquet, LMDBs and packs."""

import io
import json
import pickle
import random
import shutil
import tarfile
import zipfile

import lmdb
import pytest
import torch
from helpers import build, contents, encoded, hwc, picture, psnr, run

from readers import LMDBDataset


def png(seed):
    return encoded(picture(seed=seed))


def archive(path, members):
    path.parent.mkdir(exist_ok=True, parents=True)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
            for name, data in members.items():
                file.writestr(name, data)
    else:
        with tarfile.open(path, "w" if path.suffix == ".tar" else f"w:{path.suffix[1:]}") as file:
            for name, data in members.items():
                info = tarfile.TarInfo(name)
                info.size = len(data)
                file.addfile(info, io.BytesIO(data))
    return path


def database(path, values):
    with lmdb.open(str(path), subdir=not path.suffix, map_size=1 << 24) as env, env.begin(write=True) as transaction:
        for key, value in values.items():
            transaction.put(key.encode(), value)
    return path


def samples(pack, split=None):
    """Each sample's picture, by its seed, and its target."""
    seeds = {picture(seed=seed).tobytes(): seed for seed in range(12)}
    return [(seeds[hwc(image).tobytes()], target) for image, target in LMDBDataset(pack, split)]


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.xz"])
@pytest.mark.parametrize("workers", [1, 2])
def test_an_archive_gives_what_its_folder_gives(source, tmp_path, name, workers):
    files = sorted(path for path in source.rglob("*") if path.is_file())
    random.Random(0).shuffle(files)
    members = {f"./photos/{path.relative_to(source).as_posix()}": path.read_bytes() for path in files}
    path = archive(tmp_path / name, members | {"__MACOSX/photos/._0.jpg": b"x", "photos/README.txt": b"\xff"})
    options = ("--size", 800, "--val-fraction", 0.25, "--workers", workers)
    assert build(path, tmp_path / "ours", *options)["shards"] > 2
    build(source, tmp_path / "theirs", "--size", 800)
    theirs = LMDBDataset(tmp_path / "theirs")
    expected = {f"photos/{theirs.path(i)}": (theirs.encoded(i), theirs.targets[i]) for i in range(12)}
    for split, count in (("train", 9), ("val", 3)):
        ours = LMDBDataset(tmp_path / "ours", split)
        found = {ours.path(i): (ours.encoded(i), ours.targets[i]) for i in range(count)}
        assert list(found.items()) == [entry for entry in expected.items() if entry[0] in found]


def test_links_in_a_tar_are_followed(out, tmp_path):
    path = archive(tmp_path / "a.tar", {"a/0.png": png(3)})
    with tarfile.open(path, "a") as file:
        for name, kind, target in (("b/0.png", tarfile.LNKTYPE, "a/0.png"), ("b/1.png", tarfile.SYMTYPE, "../a/0.png")):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, target
            file.addfile(link)
    build(path, out, "--codec", "raw")
    assert samples(out) == [(3, 0), (3, 1), (3, 1)]


@pytest.mark.parametrize(("name", "keep"), [("a.zip", 0.6), ("a.tar", 0.6), ("a.tar.gz", 0.6), ("a.tar", None)])
def test_a_cut_archive_is_refused(out, tmp_path, name, keep):
    path = archive(tmp_path / name, {f"{i}.png": png(i) for i in range(6)})
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * keep) if keep else data.index(b"3.png")])
    assert "cut short or damaged" in run("build", path, out).stderr


def test_a_damaged_zip_member_is_a_bad_file(out, tmp_path):
    path = archive(tmp_path / "a.zip", {f"{i}.png": png(i) for i in range(3)})
    path.write_bytes(path.read_bytes()[:200] + b"oops" + path.read_bytes()[204:])
    assert [bad["path"] for bad in build(path, out)["bad_files"]] == ["0.png"]


@pytest.mark.parametrize(
    ("beside", "options", "targets"),
    [
        (lambda i: {"cls": b"%d\n" % (5 * i)}, [], [5, 0]),
        (lambda i: {"txt": b"no. %d" % i, "json": b"{}"}, [], ["no. 1", "no. 0"]),
        (lambda i: {"json": b'{"url": "x", "label": %d}' % i}, [], [1, 0]),
        (lambda i: {"cls": b"1", "json": b'{"score": %d.5}' % i}, ["--label", "score"], [1.5, 0.5]),
        (lambda i: {"cls": b"%d" % i, "txt": b"a"}, [], [{"cls": 1, "txt": "a"}, {"cls": 0, "txt": "a"}]),
    ],
)
def test_webdataset_shards(raw, out, beside, options, targets):
    for name, seed in (("x-train-0.tar", 1), ("x-train-1.tar", 0), ("x-val-0.tar", 2)):
        archive(raw / name, {f"same.{suffix}": data for suffix, data in {"png": png(seed), **beside(seed)}.items()})
    assert build(raw, out, "--codec", "raw", *options)["splits"] == {"train": 2, "val": 1}
    assert samples(out, "train") == list(zip([1, 0], targets, strict=True))


def write_parquet(path, seeds, labels, **more):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    images = [{"bytes": None if seed is None else png(seed), "path": f"{seed}.png" if seed else None} for seed in seeds]
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": ["zebra", "ant", "bee"]}}
    table = pa.table(
        {"image": images, "label": labels, **more},
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    path.parent.mkdir(exist_ok=True)
    pq.write_table(table, path, row_group_size=40)
    return path


def test_hugging_face_parquet(raw, out):
    write_parquet(raw / "data/train-00000-of-00002.parquet", [i % 12 for i in range(90)], [2] * 90)
    write_parquet(raw / "data/train-00001-of-00002.parquet", [None, 3], [2, 0])
    write_parquet(raw / "data/test-00000-of-00001.parquet", [4], [-1])
    summary = build(raw, out, "--codec", "raw", "--workers", 2)
    assert summary["classes"] == ["zebra", "ant", "bee"]
    assert summary["bad_files"] == [
        {"path": "data/train-00001-of-00002.parquet#0", "reason": "the row holds no image bytes"}
    ]
    assert samples(out, "train") == [*((i % 12, 2) for i in range(90)), (3, 0)]
    assert (samples(out, "test"), LMDBDataset(out, "test").path(0)) == ([(4, -1)], "4.png")


def test_one_parquet_file_with_another_label(raw, out):
    path = write_parquet(raw / "a.parquet", [1, 2], [0, 0], age=[30, 7])
    build(path, out, "--codec", "raw", "--label", "age")
    assert samples(out) == [(1, 30), (2, 7)]
    path.write_bytes(path.read_bytes()[:-9])
    assert "not a whole Parquet" in run("build", path, out, "--overwrite").stderr


def test_a_text_recognition_lmdb(tmp_path, out):
    values = {"num-samples": b"2", "image-000000001": png(1), "image-000000002": png(2)}
    path = database(tmp_path / "db", values | {"label-000000001": b"007", "label-000000002": "\u6f22".encode()})
    before = contents(path)
    build(path, out, "--codec", "raw")
    assert samples(out) == [(1, "007"), (2, "\u6f22")]
    assert contents(path) == before


@pytest.mark.parametrize(
    ("name", "keys", "seeds"),
    [("lsun.mdb", ["b", "a"], [1, 0]), ("stylegan", ["1024-00000", "1024-00001", "256-00000", "256-00001"], [0, 1])],
)
def test_an_lmdb_of_plain_images(tmp_path, out, name, keys, seeds):
    build(
        database(tmp_path / name, {"length": b"2"} | {key: png(i) for i, key in enumerate(keys)}), out, "--codec", "raw"
    )
    assert samples(out) == [(seed, -1) for seed in seeds]


def test_an_lmdb_of_pickles_or_a_cut_one_is_refused(tmp_path, out):
    assert "unsupported layout" in run("build", database(tmp_path / "db", {"0": pickle.dumps((png(0), 1))}), out).stderr
    path = database(tmp_path / "cut.mdb", {str(i): png(i) for i in range(9)})
    path.write_bytes(path.read_bytes()[:20_000])
    assert "cut short" in run("build", path, out).stderr


@pytest.mark.parametrize("codec", ["jpeg", "raw", "float16"])
def test_a_pack_can_be_packed_again(packs, out, codec):
    build(packs[codec], out, "--codec", "raw")
    ours, original = LMDBDataset(out), LMDBDataset(packs["jpeg" if codec == "jpeg" else "raw"])
    assert (ours.classes, ours.targets, ours.path(5)) == (original.classes, original.targets, original.path(5))
    assert all(torch.equal(one[0], other[0]) for one, other in zip(ours, original, strict=True))
    build(packs[codec], out, "--size", 16, "--overwrite")
    assert psnr(hwc(LMDBDataset(out)[0][0]), picture().crop((8, 0, 56, 48)).resize((16, 16))) > 25


def test_a_grey_pack_stays_grey(source, out, tmp_path):
    build(source, tmp_path / "grey", "--mode", "gray16")
    assert build(tmp_path / "grey", out)["recipe"]["mode"] == "gray16"


def test_utf8_names_in_a_zip_that_does_not_flag_them(out, tmp_path):
    path = archive(tmp_path / "a.zip", {"XXt/0.png": png(0), "z/0.png": png(1)})
    path.write_bytes(path.read_bytes().replace(b"XXt/", "\u00e9t/".encode()))
    assert build(path, out)["classes"] == ["z", "\u00e9t"]


def test_archives_can_name_the_classes(source, raw, out):
    for label in ("bee", "ant"):
        shutil.make_archive(raw / label, "gztar", source / label)
    assert "pass --label archive" in build(raw, out)["notes"][0]
    build(raw, out, "--label", "archive", "--overwrite")
    dataset = LMDBDataset(out)
    assert (dataset.classes, sorted(dataset.targets)) == (["ant", "bee"], [0] * 4 + [1] * 4)
    for i, size_bytes in enumerate(dataset.pack.column("origins")["size_bytes"]):
        assert (source / dataset.classes[dataset.targets[i]] / dataset.path(i)).stat().st_size == size_bytes
