import json
import os
import shutil

import pytest
import torch
from helpers import build, contents, fill, flip_bit, picture, run, save

from readers import LMDBDataset, PackError

# At this size the pack has several shards.
OPTIONS = ("--size", 512)


@pytest.fixture
def pack(raw, out):
    build(fill(raw, [f"{label}/{label}{i:02}.png" for label in "bd" for i in range(20)]), out, *OPTIONS)
    return out


def update(pack, *options):
    result = run("update", pack, "--json", *options)
    assert result.exit_code == 0, result.output
    assert run("verify", pack, "--deep", "--source").exit_code == 0
    return {name: count for name, count in json.loads(result.stdout)["updated"].items() if count}


def samples(pack):
    dataset = LMDBDataset(pack)
    return [(dataset.path(i), dataset.classes[target], dataset.encoded(i)) for i, target in enumerate(dataset.targets)]


def test_with_no_change_no_byte_changes(pack):
    before = contents(pack)
    assert update(pack) == {}
    assert contents(pack) == before


def test_it_ends_as_a_fresh_build_would_but_keeps_ids_statistics_and_shards(pack, raw, tmp_path):
    before, shards = LMDBDataset(pack), set(pack.glob("*.mdb"))
    fill(raw, ["a/new.png"])
    save(picture(seed=77), raw / "b/b03.png")
    (raw / "d/d19.png").unlink()
    (raw / "b/b15.png").rename(raw / "d/b15.png")
    stale = run("verify", pack, "--source")
    assert stale.exit_code == 1
    assert "1 added, 1 changed, 1 removed, 1 relabelled" in stale.stdout.splitlines()[-1]

    assert update(pack) == {"added": 1, "changed": 1, "removed": 1, "relabelled": 1}
    build(raw, tmp_path / "fresh", *OPTIONS)
    assert samples(pack) == samples(tmp_path / "fresh")
    after = LMDBDataset(pack)
    assert (after.classes, after.mean, after.std) == (["b", "d", "a"], before.mean, before.std)
    assert shards < set(pack.glob("*.mdb"))
    assert (after.pack.records["shard"] >= len(shards)).sum() == 2
    update(pack, "--recompute-stats")
    assert LMDBDataset(pack).mean == LMDBDataset(tmp_path / "fresh").mean != before.mean


def test_damaged_and_missing_shards_are_rebuilt(pack):
    before = samples(pack)
    first, second, *_ = sorted(pack.glob("*.mdb"))
    flip_bit(first, 20_000)
    second.unlink()
    assert update(pack) == {"damaged_shards": 2}
    assert samples(pack) == before


def test_many_removals_need_a_flag_and_give_the_space_back(pack, raw):
    before = contents(pack)
    for path in sorted(raw.glob("*/*.png")):
        if int(path.stem[1:]) % 4:
            path.unlink()
    assert "--allow-removals" in run("update", pack).stderr
    assert sorted(path.name for path in pack.iterdir()) == sorted(before)
    assert update(pack, "--allow-removals")["removed"] == 30
    assert sum(map(len, contents(pack).values())) < 0.5 * sum(map(len, before.values()))


def test_a_moved_source_is_remembered(pack, raw, tmp_path):
    shutil.move(raw, tmp_path / "moved")
    assert "--source" in run("update", pack).stderr
    assert update(pack, "--source", tmp_path / "moved") == {}


def test_bad_files_stay_bad_until_they_are_mended(pack, raw):
    (raw / "b/bad.jpg").write_text("no image")
    update(pack)
    assert update(pack, "--max-bad", 0) == {}
    assert LMDBDataset(pack).pack.header.skipped_count == 1
    fill(raw, ["b/bad.jpg"])
    assert update(pack) == {"added": 1}
    assert LMDBDataset(pack).pack.header.skipped_count == 0


@pytest.mark.parametrize("codec", ["raw", "float16"])
def test_a_manifests_labels_change_without_touching_pixels(raw, out, codec):
    fill(raw, ["0.png", "1.png"])
    (raw / "list.csv").write_text("path,n,m,x\n0.png,0,b,\n1.png,1,b;c,1.5\n")
    build(raw / "list.csv", out, "--codec", codec, "--label", "n", "--label", "m:multi-label", "--label", "x")
    shards = set(out.glob("*.mdb"))
    (raw / "list.csv").write_text("path,n,m,x\n0.png,0,b,\n1.png,4,a,1.5\n")
    assert update(out) == {"relabelled": 1}
    target = LMDBDataset(out)[1][1]
    assert (target["n"], target["m"].tolist(), set(out.glob("*.mdb"))) == (4, [0, 0, 1], shards)


def test_a_held_out_split_stays(raw, out):
    def held_out():
        val = LMDBDataset(out, "val")
        return set(map(val.path, range(len(val))))

    build(fill(raw, [f"a/{i}.png" for i in range(20)], 4, 4), out, "--val-fraction", 0.25)
    before = held_out()
    fill(raw, [f"a/new{i}.png" for i in range(8)], 4, 4)
    assert update(out) == {"added": 8}
    assert {path for path in held_out() if "new" not in path} == before
    assert len(held_out()) == 7


def test_a_moved_file_keeps_its_side(raw, out):
    def held_out():
        val = LMDBDataset(out, "val")
        return set(map(val.encoded, range(len(val))))

    build(fill(raw, [f"{label}/{i}.png" for label in "ab" for i in range(10)]), out, "--val-fraction", 0.3)
    before = held_out()
    (raw / "a").rename(raw / "c")
    assert update(out) == {"relabelled": 10}
    assert held_out() == before


def test_a_namesake_of_the_same_size_and_time_is_no_moved_file(raw, out, tmp_path):
    for path in fill(raw, [f"{label}/{i}.bmp" for label in "ab" for i in range(6)]).glob("*/*"):
        os.utime(path, (1, 1))
    build(raw, out)
    (raw / "a/2.bmp").unlink()
    (raw / "c").mkdir()
    shutil.copy2(raw / "b/2.bmp", raw / "c")
    assert update(out) == {"added": 1, "removed": 1}
    build(raw, tmp_path / "fresh")
    assert samples(out) == samples(tmp_path / "fresh")


def test_numeric_classes_stay_numbers(raw, out):
    build(fill(raw, ["0/0.png", "1/0.png"]), out, "--numeric-classes")
    fill(raw, ["10/new.png"])
    update(out)
    assert LMDBDataset(out).targets == [0, 1, 10]
    fill(raw, ["other/x.png"])
    assert "'other' is none" in run("update", out).stderr


def test_an_open_dataset_gets_its_own_samples_or_an_error(pack, raw):
    expected, running = list(LMDBDataset(pack)), LMDBDataset(pack)
    running[0], running.path(0)
    for path in raw.glob("*/*.png"):
        save(picture(seed=99), path)
    update(pack)
    outcomes = set()
    for i, (image, target) in enumerate(expected):
        try:
            outcomes.add(torch.equal(running[i][0], image) and running[i][1] == target)
        except PackError:
            outcomes.add("error")
    assert outcomes == {True, "error"}
