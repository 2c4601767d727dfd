import gc
import json
import random
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import lmdb
import numpy as np
import pytest
import xxhash
from helpers import examples, hwc
from hypothesis import given
from hypothesis import strategies as st

from readers import LMDBDataset, PackError
from readers.format.fields.mask import decode_mask, encode_mask
from readers.format.header import Header, read_header
from readers.format.index import RECORD, Ragged, decode_column, encode_column
from readers.format.shard import read_shard, write_shard


@given(st.lists(st.integers(1, 3000) | st.integers(1, 900_000), min_size=1, max_size=30), st.booleans())
def test_values_lie_at_their_offsets(tmp_path_factory, lengths, alike):
    values = [bytes(length) if alike else random.Random(length).randbytes(length) for length in lengths]
    path = tmp_path_factory.mktemp("shard") / "draft"
    file, places = write_shard(path, "shard-0", values)
    content = path.read_bytes()
    assert (file.size_bytes, file.checksum) == (len(content), xxhash.xxh3_64_hexdigest(content))
    assert [content[offset : offset + length] for offset, length, _ in places] == values
    assert list(read_shard(path, range(len(values)))) == values
    path.unlink()


@given(st.integers(1, 40), st.integers(1, 700), st.sampled_from([1, 2, 256, 65536]), st.integers(1, 2000))
def test_masks_come_back(height, width, values, run):
    ids = np.random.default_rng(run).integers(values, size=height * width // run + 1).repeat(run)[: height * width]
    data = np.frombuffer(encode_mask(ids.reshape(height, width)), np.uint8)
    assert (decode_mask(data, height, width).ravel() == ids).all()
    with pytest.raises(ValueError):
        decode_mask(data, height + 1, width)


@given(st.lists(st.text()))
def test_texts_come_back(texts):
    ragged = Ragged.of_texts(texts)
    assert [ragged.text(i) for i in range(len(texts))] == texts


def test_the_header_covers_each_of_its_bytes(pack):
    path = pack / "header.json"
    content = path.read_bytes()
    assert Header.decode(content).encode() == content
    for at in range(len(content)):
        path.write_bytes(content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :])
        with pytest.raises(PackError):
            read_header(pack)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"version": 1', b'"version": 99', "Upgrade"),
        (b'"name": "shard', b'"name": "../shard', "not the name of a file"),
        (b'"size_bytes": 0', b'"size_bytes": -1', "not the size"),
        (b'"samples": 12', b'"samples": 10000000000000000000000', "absurd"),
        (b'"samples": 12', b'"samples": 1200000000', "indexes 12 samples"),
        (b'"codec": "jpeg"', b'"codec": "zip"', "the codec 'zip', which this release cannot read. Upgrade"),
        (b'"kind": "class"', b'"kind": "pose"', "the kind 'pose', which this release cannot read. Upgrade"),
        (b'"fit": "crop"', b'"fit": "zip"', "not one of"),
    ],
)
def test_a_header_that_matches_its_checksum_is_still_checked(pack, old, new, message):
    body = (pack / "header.json").read_bytes().partition(b"\n")[2].replace(old, new)
    (pack / "header.json").write_bytes(b'{"checksum": "%s",\n' % xxhash.xxh3_64_hexdigest(body).encode() + body)
    with pytest.raises(PackError, match=message):
        LMDBDataset(pack)


def test_shards_are_standard_lmdb_files(pack):
    [shard] = json.loads((pack / "header.json").read_text())["shards"]
    path = pack / shard["name"]
    assert shard["checksum"] in path.name
    with lmdb.open(str(path), subdir=False, readonly=True, lock=False, lib_version=0) as database:
        assert database.stat()["entries"] == 12
    if shutil.which("mdb_stat"):
        assert "Entries: 12" in subprocess.check_output(["mdb_stat", "-n", path], text=True)


def test_the_spec_reads_a_sample_with_no_code_of_ours(pack, monkeypatch):
    [code] = examples("docs/format.md")
    monkeypatch.chdir(pack.rename(pack.with_name("out.lmdb")).parent)
    scope = {}
    exec(code, scope)
    image, target = LMDBDataset("out.lmdb")[scope["i"]]
    assert (np.asarray(scope["image"]) == hwc(image)).all()
    assert scope["label"] == LMDBDataset("out.lmdb").classes[target]


def test_threads_may_decode_columns_at_once():
    """A finalizer that a collection runs lets another thread in, in the middle of parsing."""

    class Cycle:
        def __init__(self):
            self.itself = self

        def __del__(self):
            time.sleep(1e-5)

    def decode(depth):
        if depth:
            return decode(depth - 1)
        for _ in range(100):
            Cycle()
            column = decode_column(content)
        return len(column)

    content, thresholds = np.frombuffer(encode_column(np.zeros(3, RECORD)), np.uint8), gc.get_threshold()
    gc.set_threshold(20)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(decode, range(4))) == [3] * 4
    finally:
        gc.set_threshold(*thresholds)
