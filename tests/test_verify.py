import json
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import flip_bit, run

from packer.building import output
from packer.verifying import verify
from readers import LMDBDataset, PackError
from readers.format.header import read_header
from readers.format.index import encode_column
from readers.format.pack import Pack


@pytest.mark.parametrize("codec", ["jpeg", "raw", "float16"])
@pytest.mark.parametrize("depth", [[], ["--quick"], ["--deep"]])
def test_a_whole_pack_passes(packs, codec, depth):
    result = run("verify", packs[codec], *depth)
    assert result.exit_code == 0
    assert result.stdout.splitlines()[-1].startswith("OK")


def test_a_damaged_record_is_named_by_shard_and_source_path(pack):
    shard = next(pack.glob("*.mdb"))
    flip_bit(shard, int(Pack.open(pack).records["offset"][5]) + 300)
    assert [(p.file, p.paths) for p in verify(pack).problems] == [(shard.name, ("bee/1.png",))]
    result = run("verify", pack)
    assert result.exit_code == 1
    assert "bee/1.png" in result.stdout
    assert result.stdout.splitlines()[-1].startswith("FAILED")
    assert run("verify", pack, "--quick").exit_code == 0


@pytest.mark.parametrize("depth", [[], ["--quick"], ["--deep"]])
def test_every_problem_is_listed(pack, depth):
    shard, labels = next(pack.glob("*.mdb")), next(pack.glob("index-field0-*"))
    shard.write_bytes(shard.read_bytes()[:9000])
    labels.unlink()
    result = run("verify", pack, "--json", *depth)
    problems = json.loads(result.stdout)["problems"]
    assert [(p["file"], len(p["paths"])) for p in problems] == [(labels.name, 0), (shard.name, 12)]
    assert result.exit_code == 1


def test_what_is_no_pack_fails(tmp_path, source):
    for path, message in (
        (tmp_path / "nowhere", "does not exist"),
        (source, "not a pack"),
        (source / "ant/0.jpg", "not a pack"),
    ):
        result = run("verify", path)
        assert result.exit_code == 1
        assert message in result.stdout


@pytest.mark.parametrize(("column", "message"), [("key", "disagree"), ("height", "32x32")])
def test_deep_finds_what_checksums_cannot(pack, column, message):
    header, records = read_header(pack), np.array(Pack.open(pack).records)
    records[column][3] += 1
    with output.sole_writer(pack):
        file = output.add_file(pack, "index-records", ".npy", encode_column(records))
        output.publish(pack, replace(header, index={**header.index, "records": file}))
    assert verify(pack).problems == []
    [problem] = verify(pack, "deep").problems
    assert message in problem.message
    assert problem.paths == ("ant/3.png",)


@pytest.mark.parametrize("codec", ["jpeg", "raw"])
def test_any_damage_fails_verify_and_never_gives_a_wrong_sample(packs, tmp_path, codec):
    rng, whole = random.Random(0), LMDBDataset(packs[codec])
    for trial in range(120):
        copy = shutil.copytree(packs[codec], tmp_path / str(trial))
        path = rng.choice([*sorted(copy.iterdir()), *copy.glob("*.mdb"), copy / "header.json"])
        content = path.read_bytes()
        at = rng.randrange(len(content) or 1)
        match rng.choice(["flip", "flip", "flip", "cut", "drop", "grow", "delete"] if content else ["grow", "delete"]):
            case "flip":
                flip_bit(path, at)
            case "cut":
                path.write_bytes(content[:at])
            case "drop":
                path.write_bytes(content[:at] + content[at + 1 :])
            case "grow":
                path.write_bytes(content + b"\n")
            case "delete":
                path.unlink()
        assert verify(copy, rng.choice(["full", "deep"])).problems
        for i, (image, target) in enumerate(whole):
            try:
                dataset = LMDBDataset(copy)
                assert torch.equal(dataset[i][0], image)
                assert (dataset[i][1], dataset.path(i), dataset.mean) == (target, whole.path(i), whole.mean)
            except PackError as error:
                assert str(copy) in str(error)
