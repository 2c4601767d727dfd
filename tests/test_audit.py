import json
import shutil

import numpy as np
import pytest
from helpers import build, fill, picture, run, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from packer.audit.search import MAX_DISTANCE, group_close
from readers import LMDBDataset


def audit(*arguments, code=0):
    result = run("audit", *arguments, "--json")
    assert result.exit_code == code, result.output
    return json.loads(result.stdout)


def paths(found, **flags):
    groups = [group for group in found["duplicates"] if flags.items() <= group.items()]
    return [[sample["path"] for sample in group["samples"]] for group in groups]


def test_a_clean_pack_has_no_findings(packs):
    for pack in packs.values():
        found = audit(pack)
        assert (found["duplicates"], found["blank"], found["enlarged"], found["samples"]) == ([], [], [], 12)


@pytest.mark.parametrize(
    "options", [(), ("--fit", "pad"), ("--codec", "float16"), ("--mode", "gray"), ("--mode", "gray16")], ids=str
)
def test_each_kind_of_finding(raw, out, options):
    fill(raw, [f"{label}/{i}.png" for label in "ab" for i in range(4)], 120, 160)
    shutil.copy(raw / "a/0.png", raw / "a/copy.png")
    save(Image.open(raw / "a/1.png").resize((100, 75)), raw / "a/small.jpg", quality=60)
    save(Image.open(raw / "a/2.png"), raw / "b/wrong.jpg")
    save(picture(12, 16, seed=99), raw / "b/tiny.png")
    for name in ("a/blank.png", "b/blank.png"):
        save(Image.new("RGB", (160, 120), "teal"), raw / name)
    build(raw, out, "--size", 64, *options)
    found = audit(out)
    assert paths(found, exact=True) == [["a/0.png", "a/copy.png"]]
    assert paths(found, exact=False, conflict=False) == [["a/1.png", "a/small.jpg"]]
    assert paths(found, conflict=True) == [["a/2.png", "b/wrong.jpg"]]
    assert [sample["path"] for sample in found["blank"]] == ["a/blank.png", "b/blank.png"]
    assert [sample["path"] for sample in found["enlarged"]] == ["b/tiny.png"]
    assert paths(audit(out, "--exact")) == [["a/0.png", "a/copy.png"]]


def test_a_leak_between_splits_fails_and_gives_dataset_indices(raw, out):
    fill(raw, [f"{split}/a/{i}.png" for split in ("train", "val") for i in range(3)])
    save(Image.open(raw / "train/a/1.png"), raw / "val/a/leak.jpg")
    build(raw, out, "--size", 32)
    [group] = audit(out, code=1)["duplicates"]
    assert group["leak"]
    assert [LMDBDataset(out, s["split"]).path(s["index"]) for s in group["samples"]] == [
        "train/a/1.png",
        "val/a/leak.jpg",
    ]
    assert run("audit", out).stdout.splitlines()[-1] == "FAILED: 1 leak among 7 samples."


@pytest.mark.parametrize("options", ["48 --codec raw", "48 --fit short", "90 --fit pad", "48 --fit stretch", "32x64"])
def test_leaks_are_found_between_packs_of_other_recipes(source, packs, out, options):
    build(source, out, "--like", packs["jpeg"], "--size", *options.split())
    assert "different recipes" in run("audit", packs["jpeg"], out, "--exact").stderr
    found = audit(packs["jpeg"], out, code=1)
    assert paths(found, leak=True) == [[LMDBDataset(out).path(i)] * 2 for i in range(12)]
    assert not found["disagreements"] and not paths(found, conflict=True)


def test_packs_must_agree_on_classes_and_statistics(packs, raw, out):
    for seed, label in enumerate(("ant", "cat"), 50):
        save(picture(seed=seed), raw / label / "0.png")
    build(raw, out, "--size", 32)
    statistics, classes = audit(packs["jpeg"], out, code=1)["disagreements"]
    assert "normalizes with mean" in statistics and "Class 1 is 'bee'" in classes
    build(raw, out, "--like", packs["jpeg"], "--overwrite")
    assert audit(packs["jpeg"], out)["ok"]
    assert run("audit", out, out).exit_code == 2


def test_what_only_resembles_a_picture_is_no_duplicate(raw, out):
    scene = picture(200, 200)
    save(scene, raw / "scene.png")
    save(Image.merge("RGB", scene.split()[::-1]), raw / "recoloured.png")
    ImageDraw.Draw(scene).ellipse((90, 90, 115, 115), "white")
    save(scene, raw / "with-a-ball.png")
    for name, star in (("one", (20, 30)), ("other", (150, 90))):
        sky = Image.new("RGB", (200, 200))
        sky.putpixel(star, (255, 255, 255))
        save(sky, raw / f"{name}.png")
    build(raw, out, "--codec", "raw")
    found = audit(out)
    assert found["duplicates"] == found["blank"] == []


def test_two_captions_of_one_picture_do_not_conflict(raw, out):
    fill(raw, ["a.png"])
    (raw / "list.csv").write_text("path,caption\na.png,a blur\na.png,some colours\n")
    build(raw / "list.csv", out)
    assert paths(audit(out), conflict=False) == [["a.png", "a.png"]]


@given(st.integers(0, 2**32))
def test_the_search_finds_what_comparing_all_pairs_would(seed):
    rng = np.random.default_rng(seed)
    hashes = rng.integers(0, 2**64, 40, np.uint64)
    flips = [sum(1 << int(bit) for bit in rng.choice(64, rng.integers(9), replace=False)) for _ in range(80)]
    hashes = np.concatenate([hashes, np.tile(hashes, 2) ^ np.array(flips, np.uint64)])
    close = np.bitwise_count(hashes[:, None] ^ hashes) <= MAX_DISTANCE
    groups = group_close(hashes, np.zeros(len(hashes)), lambda ones, others: np.ones(len(ones), bool))
    assert groups.tolist() == (close @ close).argmax(1).tolist()


def test_a_crowd_of_equal_hashes_costs_linear_work():
    asked = []

    def refuse(ones, others):
        asked.append(len(ones))
        return np.zeros(len(ones), bool)

    assert len(set(group_close(np.zeros(20_000, np.uint64), np.zeros(20_000), refuse))) == 20_000
    assert sum(asked) < 50 * 20_000


def test_the_photo_in_both_roses_and_tulips(data, out):
    build(data / "flowers", out, "--size", 224)
    found = audit(out)
    assert paths(found) == paths(found, conflict=True)
    assert [[path.split("/")[0] for path in group] for group in paths(found)] == [["roses", "tulips"]]
