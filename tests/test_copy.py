"""`packer copy`, between folders, a real S3 server and a web server that fails."""

import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import fsspec
import pytest
from helpers import build, fill, result_of, run
from servers import FAULTS, SECRET, web_server

from readers import LMDBDataset
from readers.format.stores import place

pytestmark = pytest.mark.usefixtures("without_waiting")


@pytest.fixture(params=["folder", "bucket"])
def destination(request, tmp_path):
    return request.getfixturevalue("bucket") if request.param == "bucket" else tmp_path / "copy"


@pytest.fixture
def web(packs):
    with web_server(packs["raw"].parent) as server:
        yield server


def fingerprint(pack):
    assert result_of("verify", pack, "--deep")["ok"]
    return result_of("info", pack)["fingerprint"]


def fetched(location, tmp_path):
    shutil.rmtree(tmp_path / "fetched", ignore_errors=True)
    assert result_of("copy", location, tmp_path / "fetched")["ok"]
    return fingerprint(tmp_path / "fetched")


def refusal(*arguments):
    result = run(*arguments)
    assert result.exit_code == 1
    return result.output


@pytest.mark.parametrize("name", ["jpeg", "labels", "spatial", "richer"])
def test_a_pack_of_each_version_comes_back_whole(destination, tmp_path, name):
    pack = Path(__file__).parent / "golden" / name
    result_of("copy", pack, destination)
    assert fetched(destination, tmp_path) == fingerprint(pack)
    assert result_of("copy", pack, destination)["copied_files"] == 0


def test_from_one_url_to_another(web, bucket, packs, tmp_path):
    result_of("copy", f"{web.url}/raw/", bucket)
    result_of("copy", bucket, f"{bucket}-2")
    assert fetched(f"{bucket}-2", tmp_path) == fingerprint(packs["raw"])


def test_after_an_update_it_sends_what_changed_and_removes_the_rest(raw, out, destination, tmp_path):
    build(fill(raw, [f"a/{i}.png" for i in range(8)]), out, "--codec", "raw")
    result_of("copy", out, destination)
    before = set(os.listdir(out))
    fill(raw, ["a/9.png"], first_seed=20)
    result_of("update", out)
    listed = {file.name for file in LMDBDataset(out).pack.header.files}
    assert result_of("copy", out, destination)["copied_files"] == len(listed - before) < len(listed)
    assert set(place.Place(str(destination)).sizes()) == {*listed, "header.json"}
    assert fetched(destination, tmp_path) == fingerprint(out)


def test_a_failed_copy_leaves_the_old_pack_whole_and_resumes(web, packs, destination, tmp_path):
    result_of("copy", packs["jpeg"], destination)
    web.fault_for = lambda path: 500 if "shard" in path else None
    assert "500" in refusal("copy", f"{web.url}/raw", destination, "--overwrite")
    assert fetched(destination, tmp_path) == fingerprint(packs["jpeg"])
    web.fault_for = lambda path: None
    shards = LMDBDataset(packs["raw"]).pack.header.shards
    assert result_of("copy", f"{web.url}/raw", destination, "--overwrite")["copied_files"] == len(shards)
    assert fetched(destination, tmp_path) == fingerprint(packs["raw"])


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_retried_and_a_lasting_one_is_named(web, packs, out, monkeypatch, fault):
    def twice(path):
        requests[path] += 1
        return fault if requests[path] <= 2 and ("shard" in path or "header" in path) else None

    if fault == "silent":
        monkeypatch.setattr(place, "_SILENCE_SECONDS", 0.4)
    web.fault_for = lambda path: fault if "shard" in path else None
    cause = {"damaged": "checksum", "dropped": "disconnected", "short": "not completed", "silent": "Timeout"}
    assert cause.get(fault, str(fault)) in refusal("copy", f"{web.url}/raw", out)
    assert not (out / "header.json").exists()
    requests, web.fault_for = Counter(), twice
    result_of("copy", f"{web.url}/raw", out)
    assert fingerprint(out) == fingerprint(packs["raw"])


def test_damage_is_never_passed_on_and_a_copy_mends_it(pack, destination, tmp_path):
    result_of("copy", pack, good := tmp_path / "good")
    shard = next(pack.glob("shard*"))
    shard.write_bytes(shard.read_bytes()[:-1] + b"!")
    assert "checksum" in refusal("copy", pack, destination)
    assert "header.json" not in place.Place(str(destination)).sizes()
    assert result_of("copy", good, pack, "--overwrite")["copied_files"] == 1
    assert fingerprint(pack) == fingerprint(good)


def test_it_replaces_only_an_earlier_copy(pack, packs, destination, tmp_path):
    result_of("copy", pack, destination)
    assert "--overwrite" in refusal("copy", packs["float16"], destination)
    assert "--overwrite" in refusal("copy", destination, pack)
    assert fetched(destination, tmp_path) == fingerprint(pack)


def test_it_leaves_other_files_alone(pack, destination):
    with fsspec.open(f"{destination}/header.json", "wt") as file:
        file.write("{}")
    assert "is not a pack" in refusal("copy", pack, destination, "--overwrite")
    assert place.Place(str(destination)).sizes() == {"header.json": 2}


def test_a_copy_names_no_local_path_and_asks_for_them_to_update(raw, out, tmp_path):
    fill(raw, [f"{side}/{i}.png" for side in "ab" for i in range(4)])
    (raw / "b/3.png").write_bytes(b"x")
    build(raw / "a", out, f"--pair=b={raw / 'b'}")
    result_of("copy", out, copy := tmp_path / "copy")
    assert not [path.name for path in copy.iterdir() if str(raw).encode() in path.read_bytes()]
    assert "--source, --pair" in refusal("update", copy) and "packer copy" in refusal("verify", copy, "--source")
    assert result_of("update", copy, "--source", raw / "a", f"--pair=b={raw / 'b'}")["ok"]


@pytest.mark.parametrize("fault", [403, 404, 500, "damaged"])
@pytest.mark.parametrize("user", ["me:hunter2", "hunter2"])
def test_messages_hold_no_password(web, out, fault, user):
    url = f"{web.url}/raw".replace("://", f"://{user}@")
    web.fault_for = lambda path: fault
    said = refusal("copy", url, out, "--json") + refusal("copy", f"{url}?key=hunter2", out) + refusal("verify", url)
    web.fault_for = lambda path: None
    assert "hunter2" not in said + str(result_of("copy", url, out)) and web.url in said


@pytest.mark.parametrize("secret", [None, "a-wrong-secret"])
def test_missing_or_wrong_credentials_are_named(pack, bucket, monkeypatch, secret):
    if secret:
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret)
    else:
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    said = refusal("copy", pack, bucket)
    assert "Check your credentials" in said and (secret or SECRET) not in said


def test_a_missing_bucket_or_pack_is_named(pack, bucket, out):
    assert "bucket does not exist" in refusal("copy", pack, "s3://absent/pack")
    assert "has no header.json" in refusal("copy", bucket, out) and not out.exists()


def test_a_missing_extra_is_named(web, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    assert "lmdb-packer[http]" in refusal("copy", f"{web.url}/raw", out)


def test_commands_that_need_a_disk_say_to_copy(source, pack, web, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert "packer copy" in refusal("build", source, f"{web.url}/new") and not list(tmp_path.glob("http*"))
    assert "can only be read" in refusal("copy", pack, f"{web.url}/new")
    url = f"{web.url}/raw".replace("://", "://me:hunter2@")
    for words in ["build", url, "new"], ["build", source, "new", "--like", url], ["update", url], ["tune", url]:
        result = run(*words)
        assert result.exit_code and "packer copy" in result.output and "hunter2" not in result.output
    assert "packer copy" in refusal("verify", url, "--source")


def test_an_older_copy_does_not_replace_a_newer_one(raw, out, destination, tmp_path):
    build(fill(raw, [f"a/{i}.png" for i in range(8)]), out, "--codec", "raw")
    result_of("copy", out, old := tmp_path / "old")
    fill(raw, ["a/9.png"], first_seed=20)
    result_of("update", out)
    result_of("copy", out, destination)
    assert "newer" in refusal("copy", old, destination)
    assert result_of("copy", destination, old)["ok"] and fingerprint(old) == fingerprint(out)


def test_a_doubled_slash_changes_nothing_and_a_missing_one_is_named(pack, bucket, tmp_path):
    result_of("copy", pack, bucket.replace("bucket/", "bucket//", 1) + "/")
    assert fetched(bucket, tmp_path) == fingerprint(pack)
    for url in ("s3:/bucket/a", "s3://"):
        assert "such as s3://bucket/out.lmdb" in refusal("copy", pack, url)
