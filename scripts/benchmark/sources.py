"""Whole builds of the same photos from each kind of source, in images a second."""

import io
import json
import shutil
import tarfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import lmdb

from benchmark.inputs import Inputs, Results, packer

_IMAGES = 8_000


def run(inputs: Inputs) -> Results:
    folder, count = inputs.folder("web", _IMAGES)
    files = sorted(folder.glob("*/*.jpg"))
    out, scratch = inputs.work / "out", inputs.work / "scratch"

    def rate(source: Path) -> float:
        shutil.rmtree(out, ignore_errors=True)
        return count / packer("build", source, out, "--size", 224)

    floor = max(rate(folder) for _ in range(2))
    yield "folder", {"images/s": floor}
    for name, write in WRITERS.items():
        if inputs.wants(name):
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            found = rate(write(files, scratch))
            yield name, {"images/s": found, "% slower": 100 * (floor / found - 1)}


def _name(file: Path) -> str:
    return f"{file.parent.name}/{file.name}"


def _csv(files: list[Path], home: Path) -> Path:
    (home / "list.csv").write_text("path,label\n" + "".join(f"{file},{file.parent.name}\n" for file in files))
    return home / "list.csv"


def _jsonl(files: list[Path], home: Path) -> Path:
    (home / "list.jsonl").write_text(
        "".join(json.dumps({"path": str(f), "label": f.parent.name}) + "\n" for f in files)
    )
    return home / "list.jsonl"


def _zip(files: list[Path], home: Path) -> Path:
    with zipfile.ZipFile(home / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for file in files:
            archive.write(file, _name(file))
    return home / "a.zip"


def _write_tar(path: Path, members: dict[str, Path | bytes], **options: int) -> Path:
    with tarfile.open(path, "w:gz" if options else "w", format=tarfile.GNU_FORMAT, **options) as archive:
        for name, content in members.items():
            data = content if isinstance(content, bytes) else content.read_bytes()
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def _tar(name: str, files: list[Path], home: Path, **options: int) -> Path:
    return _write_tar(home / name, {_name(file): file for file in files}, **options)


def _webdataset(files: list[Path], home: Path) -> Path:
    for start in range(0, len(files), 1000):
        members = {}
        for file in files[start : start + 1000]:
            members |= {file.name: file, f"{file.stem}.cls": b"%d" % (start // 1000)}
        _write_tar(home / f"{start:09}.tar", members)
    return home


def _parquet(files: list[Path], home: Path) -> Path:
    import pyarrow as pa
    import pyarrow.parquet as pq

    for start in range(0, len(files), 4000):
        images = [{"bytes": file.read_bytes(), "path": file.name} for file in files[start : start + 4000]]
        table = pa.table({"image": images, "label": [0] * len(images)})
        pq.write_table(table, home / f"{start:09}.parquet", row_group_size=100, use_dictionary=False)
    return home


def _tfrecord(files: list[Path], home: Path) -> Path:
    import tfrecord

    for start in range(0, len(files), 1000):
        writer = tfrecord.TFRecordWriter(str(home / f"{start:09}.tfrecord"))
        for file in files[start : start + 1000]:
            writer.write({"image": (file.read_bytes(), "byte"), "label": (start // 1000, "int")})
        writer.close()
    return home


def _lmdb(files: list[Path], home: Path) -> Path:
    with lmdb.open(str(home), map_size=1 << 40) as database, database.begin(write=True) as transaction:
        for file in files:
            transaction.put(file.name.encode(), file.read_bytes())
    return home


def _pack(files: list[Path], home: Path) -> Path:
    packer("build", files[0].parents[1], home, "--ignore-icc")  # which stores the files byte for byte
    return home


WRITERS: dict[str, Callable[[list[Path], Path], Path]] = {
    "CSV": _csv,
    "JSONL": _jsonl,
    "zip": _zip,
    "tar": partial(_tar, "a.tar"),
    "tar.gz": partial(_tar, "a.tar.gz", compresslevel=1),
    "WebDataset": _webdataset,
    "Parquet": _parquet,
    "TFRecord": _tfrecord,
    "LMDB": _lmdb,
    "pack": _pack,
}
