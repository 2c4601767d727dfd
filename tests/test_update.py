import json
import os
import pickle
import shutil
from dataclasses import replace

import pytest
import torch
from helpers import build, contents, encoded, fill, flip_bit, picture, run, save
from painting import coco, paint
from PIL import Image

from packer.building import output
from readers import LMDBDataset, Loader, PackError
from readers.format.header import read_header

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
    fill(raw, ["a/new.png"], first_seed=50)
    save(picture(seed=77), raw / "b/b03.png")
    (raw / "d/d19.png").unlink()
    (raw / "b/b15.png").rename(raw / "d/b15.png")
    stale = run("verify", pack, "--source")
    assert stale.exit_code == 1
    assert "1 added, 1 changed, 1 removed, 1 relabelled" in stale.stdout.splitlines()[-1]

    assert update(pack) == {"added": 1, "changed": 1, "removed": 1, "relabelled": 1, "class_changes": 1}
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
    assert update(pack) == {}
    assert "0 are allowed" in run("update", pack, "--max-bad", 0).stderr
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
    assert update(out) == {"relabelled": 1, "class_changes": 4}
    target = LMDBDataset(out)[1][1]
    assert (target["n"], target["m"].tolist(), set(out.glob("*.mdb"))) == (4, [0, 0, 1], shards)


def test_a_held_out_split_stays(raw, out):
    def held_out():
        val = LMDBDataset(out, "val")
        return set(map(val.path, range(len(val))))

    build(fill(raw, [f"a/{i}.png" for i in range(20)], 4, 4), out, "--val-fraction", 0.25)
    before = held_out()
    fill(raw, [f"a/new{i}.png" for i in range(8)], 4, 4, first_seed=50)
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
    assert update(out) == {"relabelled": 10, "class_changes": 1}
    assert held_out() == before


def test_a_namesake_of_the_same_size_and_time_is_no_moved_file(raw, out, tmp_path):
    for path in fill(raw, [f"{label}/{i}.bmp" for label in "ab" for i in range(6)]).glob("*/*"):
        os.utime(path, (1, 1))
    build(raw, out)
    (raw / "a/2.bmp").unlink()
    (raw / "c").mkdir()
    shutil.copy2(raw / "b/2.bmp", raw / "c")
    assert update(out) == {"added": 1, "removed": 1, "class_changes": 1}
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


def refusal(pack, *options):
    before = contents(pack)
    result = run("update", pack, *options)
    assert (result.exit_code, contents(pack)) == (1, before)
    return result.stderr


def write_list(raw, *cells):
    (raw / "list.csv").write_text("path,label\n" + "".join(f"{i}.png,{cell}\n" for i, cell in enumerate(cells)))
    return raw / "list.csv"


def as_version_0_1(pack):
    """Leaves out of the pack all that the first release did not write."""
    header = read_header(pack)
    source = {k: v for k, v in header.source.items() if k not in ("label_options", "max_bad", "mask_palette")}
    index = {k: v for k, v in header.index.items() if not k.startswith(("contents", "mask-values"))}
    with output.sole_writer(pack):
        output.publish(pack, replace(header, source=source, index=index))


@pytest.fixture(params=["current", "0.1"])
def release(request):
    return as_version_0_1 if request.param == "0.1" else lambda pack: None


def test_given_classes_stay_in_force(raw, out, release):
    (fill(raw, ["0.png", "1.png", "2.png"]) / "classes.txt").write_text("cat\ndog\n")
    build(write_list(raw, 0, 1, 1), out, "--classes", raw / "classes.txt")
    release(out)
    write_list(raw, 0, "?", 1)
    assert "no class '?'. It has" in refusal(out)
    write_list(raw, 0, 2, 1)
    (raw / "classes.txt").write_text("bird\ncat\ndog\n")
    assert "with those first" in refusal(out, "--classes", raw / "classes.txt")
    (raw / "classes.txt").write_text("cat\ndog\nbird\n")
    update(out, "--classes", raw / "classes.txt")
    assert (LMDBDataset(out).classes, LMDBDataset(out).targets) == (["cat", "dog", "bird"], [0, 2, 1])


@pytest.mark.parametrize(("old", "new"), [("a b", "A B"), ("cat dog", "Cat")])
def test_classes_in_another_letter_case_are_new_classes(raw, out, old, new):
    build(fill(raw, [f"{name}/0.png" for name in old.split()]), out)
    fill(raw, [f"{name}/0.png" for name in new.split()], first_seed=9)
    update(out)
    assert LMDBDataset(out).classes == f"{old} {new}".split()
    assert all(path == f"{label}/0.png" for path, label, _ in samples(out))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (("", "", ""), "is empty"),
        (("a", "", ""), "remove 'label' from 2 of the 3"),
        (("a", "a;b", "b"), "could be class"),
        ((0.5, 1.5, 2), "now gives the label label (number)"),
        ((0, 1, 1), "whose ids never shift"),
    ],
)
def test_a_spoiled_label_column_is_refused(raw, out, cells, message):
    build(write_list(fill(raw, ["0.png", "1.png", "2.png"]), "a", "b", "b"), out)
    write_list(raw, *cells)
    assert message in refusal(out)


def test_a_coco_file_that_lost_its_annotations_is_refused(raw, out, release):
    painted = [paint(raw, "a.png"), paint(raw, "b.png")]
    build(coco(raw / "list.json", painted), out)
    release(out)
    coco(raw / "list.json", painted, lambda document: document.pop("annotations"))
    assert "remove 'boxes' from 2 of the 2" in refusal(out)
    assert update(out, "--allow-removals") == {"relabelled": 2}


def same_time(root):
    for path in root.glob("*/*"):
        os.utime(path, (1, 1))
    return root


@pytest.mark.parametrize("others", [0, 3])
def test_another_file_of_the_same_name_size_and_time_is_no_moved_file(raw, out, tmp_path, release, others):
    fill(raw, [f"{label}/{i}.png" for label in ("cat", "dog") for i in range(others)], first_seed=5)
    build(same_time(fill(raw, ["cat/0.bmp"])), out)
    release(out)
    (raw / "cat/0.bmp").unlink()
    same_time(fill(raw, ["dog/0.bmp"], first_seed=1))
    update(out, "--allow-removals")
    build(raw, tmp_path / "fresh")
    assert samples(out) == samples(tmp_path / "fresh")


def test_swapped_class_folders_are_noticed(raw, out, tmp_path, release):
    build(same_time(fill(raw, ["cat/0.bmp", "dog/0.bmp"])), out)
    release(out)
    assert run("verify", out, "--source").exit_code == 0
    for old, new in (("cat", "x"), ("dog", "cat"), ("x", "dog")):
        (raw / old).rename(raw / new)
    assert update(out) == {"relabelled": 2}
    build(raw, tmp_path / "fresh")
    assert samples(out) == samples(tmp_path / "fresh")


def sides(pack):
    return [
        set(map(dataset.encoded, range(len(dataset)))) for s in ("train", "val") for dataset in [LMDBDataset(pack, s)]
    ]


def test_renamed_bitmaps_keep_their_sides(raw, out, release):
    build(same_time(fill(raw, [f"a/{i}.bmp" for i in range(20)])), out, "--val-fraction", 0.3)
    release(out)
    before = sides(out)
    for i in range(20):
        (raw / f"a/{i}.bmp").rename(raw / f"a/renamed{i}.bmp")
    assert update(out) == {"renamed": 20}
    assert sides(out) == before


@pytest.mark.parametrize("command", ["update", "overwrite"])
def test_the_rows_of_a_parquet_file_keep_their_sides(raw, out, release, command):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    table = pa.table({"image": [encoded(picture(seed=i)) for i in range(30)], "label": [0, 1] * 15})
    pq.write_table(table, raw / "all.parquet")
    build(raw / "all.parquet", out, "--val-fraction", 0.3)
    release(out)
    train, val = sides(out)
    pq.write_table(table[1:], raw / "all.parquet")
    if command == "update":
        assert update(out)["removed"] == 1
    else:
        build(raw / "all.parquet", out, "--val-fraction", 0.3, "--overwrite")
    assert sides(out)[0] <= train and sides(out)[1] <= val


def test_the_limit_on_bad_files_is_remembered(raw, out):
    build(fill(raw, ["0.png", "1.png"]), out, "--strict")
    (raw / "bad.jpg").write_text("no image")
    assert "0 are allowed" in run("update", out).stderr
    update(out, "--max-bad", 1)
    assert update(out) == {}


def test_a_new_class_or_order_is_a_change(raw, out):
    build(fill(raw, ["a/0.png", "b/0.png"]), out)
    (raw / "c").mkdir()
    assert run("verify", out, "--source").exit_code == 1
    assert update(out) == {"class_changes": 1}
    (raw / "list.csv").write_text("a/0.png,x\nb/0.png,y\n")
    build(raw / "list.csv", out, "--overwrite")
    (raw / "list.csv").write_text("b/0.png,y\na/0.png,x\n")
    assert update(out) == {"reordered": 2}


@pytest.mark.parametrize("masks", [False, True])
def test_small_shards_are_merged_and_a_running_job_outlives_that(raw, out, tmp_path, masks):
    options = ("--size", 16, *(("--masks", raw / "masks") if masks else ()))
    for i in range(3):
        paint(raw, f"{i}.png", boxes=[(1, i, 5, 30, 25)])
    build(raw / "images", out, *options)
    expected = list(LMDBDataset(out))
    running, loader = LMDBDataset(out), Loader(LMDBDataset(out))
    for i in range(3, 20):
        pickled = pickle.dumps(running)
        paint(raw, f"{i}.png", boxes=[(1, i, 5, 30, 25)])
        update(out)
        assert len(list(out.glob("*.mdb"))) <= 6
        torch.testing.assert_close(list(pickle.loads(pickled)), expected)
    assert not (out / running.pack.header.shards[0].name).exists()
    torch.testing.assert_close(list(running), expected)
    torch.testing.assert_close(next(iter(loader))[0], torch.stack([image for image, _ in expected]))
    assert running.path(2) == "2.png"
    build(raw / "images", tmp_path / "fresh", *options)
    torch.testing.assert_close(list(LMDBDataset(out)), list(LMDBDataset(tmp_path / "fresh")))


def test_a_job_that_lost_its_samples_is_not_told_to_rebuild_the_pack(pack, raw):
    running, pickled = LMDBDataset(pack), pickle.dumps(LMDBDataset(pack))
    fill(raw, [path.relative_to(raw) for path in raw.glob("*/*.png")], first_seed=100)
    update(pack)
    for read in (lambda: running[0], lambda: pickle.loads(pickled)[0]):
        with pytest.raises(PackError, match=r"was updated .* Open it again\.$"):
            read()


def test_copies_that_were_on_both_sides_are_placed_anew(raw, out):
    fill(raw, [f"a/{i}.png" for i in range(20)])
    build(fill(raw, [f"a/copy{i}.png" for i in range(20)], first_seed=20), out, "--val-fraction", 0.2)
    fill(raw, [f"a/copy{i}.png" for i in range(20)])
    update(out)
    train, val = sides(out)
    assert len(val) >= 4 and not train & val


def test_a_split_does_not_vanish_unasked(raw, out):
    build(fill(raw, ["train/a/0.png", "val/a/0.png"]), out)
    (raw / "val").rename(raw / "test")
    assert "remove the split 'val'" in refusal(out)


def test_a_first_release_pack_with_a_mask_of_only_void_can_be_updated(raw, out):
    for name, value in (("a", 2), ("b", 255)):
        save(Image.new("L", (4, 4), value), fill(raw, [f"images/{name}.png"], 4, 4, value) / f"masks/{name}.png")
    build(raw / "images", out, "--masks", raw / "masks", "--ignore-index", 255)
    as_version_0_1(out)
    assert update(out) == {}
