"""--pattern, --split, --group, --exclude, and several columns as one label."""

import random
from collections import Counter

import pytest
from helpers import build, encoded, fill, labels_in, picture, result_of, run, write, write_tar

from readers import LMDBDataset

NAMES = ["train/cat.1.png", "train/great_dane.2.png", "val/cat.3.PNG", "val/notes/x.png"]


@pytest.mark.parametrize("kind", ["folder", "archive", "manifest"])
def test_a_pattern_gives_splits_and_labels(raw, out, tmp_path, kind):
    source = fill(raw, NAMES)
    if kind == "archive":
        source = write_tar(tmp_path / "a.tar", [(name, (raw / name).read_bytes()) for name in NAMES])
    elif kind == "manifest":
        source = write(raw / "list.csv", "path", *NAMES)
    done = build(source, out, "--pattern", "{split}/{label}.*.png")
    assert labels_in(out) == dict(zip(NAMES, [("train", "cat"), ("train", "great_dane"), ("val", "cat")], strict=False))
    assert "Images ignored for not matching --pattern: 1, such as val/notes/x.png" in done["notes"]


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["**/*.png"], [("train", "a"), ("train", "b"), ("val", "a")]),
        (["*/{label:**}/*.png"], [("train", "a/x"), ("train", "b/y"), ("val", "a/y")]),
        (["{label}/**/*.png"], [("", "train"), ("", "train"), ("", "val")]),
        (["*/{split:a}/{label}/*", "{split}/*/{label}/*.png"], [("a", "x"), ("train", "y"), ("a", "y")]),
    ],
)
def test_the_folders_keep_the_meanings_that_a_pattern_leaves_them(raw, out, patterns, expected):
    names = ["train/a/x/1.png", "train/b/y/2.png", "val/a/y/3.png"]
    build(fill(raw, [*names, "train/c/4.jpg"]), out, *(f"--pattern={pattern}" for pattern in patterns))
    assert labels_in(out) == dict(zip(names, expected, strict=True))


@pytest.mark.parametrize(("pattern", "code", "message"), [("{label", 2, "not a pattern"), ("*.png", 1, "a/1.png")])
def test_a_wrong_pattern_gets_a_message(raw, out, pattern, code, message):
    result = run("build", fill(raw, ["a/1.png"]), out, "--pattern", pattern)
    assert result.exit_code == code and message in result.stderr


@pytest.mark.parametrize(
    ("rows", "classes"),
    [
        (["a/1", "b/2"], "ab"),
        (["# the training images", "file", "a/1.png", "", "B\\2.PNG"], "ab"),
        (["a/1.png 0", "b/2.png 1"], "ab"),
        (["/old/place/a/1.png 1", "/old/place/b/2.png 0"], "10"),
        (["id,label", "1,x", "2,y"], "xy"),
    ],
)
def test_a_split_file_lists_images_and_perhaps_their_classes(raw, out, tmp_path, rows, classes):
    fill(raw, ["a/1.png", "b/2.png", "b/3.png"])
    done = build(raw, out, "--split", f"train={write(tmp_path / 'list.txt', *rows)}")
    assert labels_in(out) == {"a/1.png": ("train", classes[0]), "b/2.png": ("train", classes[1])}
    assert "Images ignored for being in no --split file: 1, such as b/3.png" in done["notes"]


@pytest.mark.parametrize(
    ("val", "message"), [("train/a/1.png", "both train and val"), ("val/2.png 7", "none of the class folders")]
)
def test_split_files_that_contradict_the_rest_are_refused(raw, out, tmp_path, val, message):
    fill(raw, ["train/a/1.png", "train/b/1.png", "val/2.png"])
    splits = [f"--split=train={write(tmp_path / 'a.txt', 'train/a/1.png')}"] * message.startswith("both")
    assert message in run("build", raw, out, *splits, f"--split=val={write(tmp_path / 'b.txt', val)}").stderr


@pytest.mark.parametrize(
    ("cells", "label", "expected"),
    [
        (["1,0,0", "0,0,1"], None, ["a", "c"]),
        (["1,0,0", "0,0,1", "7,7,7"], "y=a..c", ["a", "c"]),  # the last row has no file, as one of totals
        (["0,1,0", "0,0,1"], "y=b,c", ["b", "c"]),
        (["1,1,-1", "-1,-1,-1"], "y=a..c", [["a", "b"], []]),
        (["Yes,no,no", "no,no,no"], "y=a..c:class", ["a", None]),
        (["1,0,0", "0,0,1"], "y=a..c:vector", [[1, 0, 0], [0, 0, 1]]),
        (["0.5,2,0", "0,0,1"], "y=c,a", [[0, 0.5], [1, 0]]),
        (["1,1,0", "0,0,1"], None, "label=a..c"),
        (["1,1,0", "0,0,1"], "y=a..c:class", "Row 1 has 2 classes"),
        (["1,-1,0", "0,0,1"], "y=a..c:multi-label", "not every cell says yes or no"),
        (["1,0,0", "0,0,0"], "y=a..c", "one class of 'y' or none"),
    ],
)
def test_several_columns_make_one_label(raw, out, cells, label, expected):
    fill(raw, ["0.png", "1.png"])
    manifest = write(raw / "list.csv", "path,a,b,c", *(f"{i}.png,{row}" for i, row in enumerate(cells)))
    result = run("build", manifest, out, "--workers=1", *([f"--label={label}"] if label else []))
    if isinstance(expected, str):
        assert result.exit_code == 1 and expected in result.stderr
    else:
        assert [value for _, value in labels_in(out).values()] == expected


def patients(count, seed):
    generator = random.Random(seed)
    return [f"{'ab'[i % 2]}/p{i}-{n}.png" for i in range(count) for n in range(generator.randint(1, 4))]


def sides_of_patients(pack):
    return {(path[2:].partition("-")[0], split) for path, (split, _) in labels_in(pack).items()}


@pytest.mark.parametrize("seed", range(3))
def test_a_group_stays_on_one_side_also_in_an_update(raw, out, seed):
    names = patients(30, seed)
    fill(raw, names, 8, 8)
    (raw / "a/p0-copy.png").write_bytes((raw / "a/p2-0.png").read_bytes())
    build(raw, out, "--pattern", "{label}/{patient}-*", "--group", "patient", "--val-fraction", 0.3)
    before = sides_of_patients(out)
    assert len(before) == 30 and dict(before)["p0"] == dict(before)["p2"]
    held = Counter(label for split, label in labels_in(out).values() if split == "val")
    assert all(abs(held[label] - 0.3 * sum(name[0] == label for name in names)) <= 2 for label in "ab")
    fill(raw, [f"{'ab'[i % 2]}/p{i}-new.png" for i in range(40)], 8, 8, first_seed=1000)
    result_of("update", out)
    assert before < sides_of_patients(out) and len(sides_of_patients(out)) == 40


def test_a_group_column_is_not_the_label_and_must_be_filled(raw, out):
    rows = [f"{name},{i // 2}{'E+00' * (i % 2)},{'xy'[i % 2]}" for i, name in enumerate(f"{i}.png" for i in range(8))]
    fill(raw, [row.partition(",")[0] for row in rows])
    options = "--group", "patient", "--val-fraction", 0.25, "--overwrite"
    done = build(write(raw / "a.csv", "path,patient,finding", *rows), out, *options)
    assert (done["labels"], done["splits"]) == ({"finding": "class"}, {"train": 6, "val": 2})
    assert len({int(LMDBDataset(out, "val").path(i)[0]) // 2 for i in range(2)}) == 1
    gap = write(raw / "a.csv", "path,patient,finding", "0.png,,x", *rows[1:])
    assert "0.png has no value for --group" in run("build", gap, out, *options).stderr


def test_an_update_remembers_and_reads_again_what_the_build_was_told(raw, out, tmp_path):
    fill(raw, [f"{animal}_{i}.png" for animal in ("cat", "dog") for i in range(12)])
    listed = [f"{animal}_{i}" for animal in ("cat", "dog") for i in range(11)]
    train, excluded = write(tmp_path / "train.txt", *listed), write(tmp_path / "no.txt", "# blurred", raw / "cat_0.png")
    build(raw, out, "--pattern", "{label}_*", "--split", f"train={train}", "--exclude", excluded)
    assert run("verify", out, "--source").exit_code == 0
    write(train, *listed, "dog_11")
    write(excluded, "CAT_0.png", "dog_0.png")
    assert result_of("update", out)["updated"].items() >= {"added": 1, "removed": 1}.items()
    assert labels_in(out) == {f"{name}.png": ("train", name[:3]) for name in [*listed, "dog_11"] if name[4:] != "0"}


def test_exclusions_that_name_nothing_are_refused(source, out, tmp_path):
    assert "No line of" in run("build", source, out, "--exclude", write(tmp_path / "no.txt", "elk/0.jpg")).stderr


@pytest.mark.parametrize("name", ["copy.png", "# 1.png", "=cmd.png", " a\tb.png"])
def test_the_audits_exclusions_remove_leaks_and_duplicates_for_good(raw, out, tmp_path, name):
    fill(raw, [*(f"train/{i}.png" for i in range(30)), "val/0.png"])
    for copy, original in ((name, "val/0.png"), ("z.png", "train/1.png")):
        (raw / "train" / copy).write_bytes((raw / original).read_bytes())
    build(raw, out)
    listing = tmp_path / "surplus.txt"
    assert "packer update" in run("audit", out, "--write-exclusions", listing).stdout
    result_of("update", out, "--exclude", listing)
    assert result_of("audit", out, "--write-exclusions", listing)["duplicates"] == []
    assert result_of("update", out)["splits"] == {"train": 30, "val": 1}


def test_an_exclusion_names_the_split_where_shards_share_a_path(raw, out, tmp_path):
    for split, seeds in (("train", range(12)), ("val", [0])):
        write_tar(raw / f"{split}-0.tar", [(f"{i}.png", encoded(picture(seed=i))) for i in seeds])
    build(raw, out)
    run("audit", out, "--write-exclusions", tmp_path / "surplus.txt")
    result_of("update", out, "--exclude", tmp_path / "surplus.txt")
    assert (LMDBDataset(out, "train").path(0), LMDBDataset(out, "val").path(0)) == ("1.png", "0.png")


def test_with_only_a_list_for_validation_the_rest_is_for_training(source, out, tmp_path):
    assert build(source, out, f"--split=val={write(tmp_path / 'a.txt', 'ant/1')}")["splits"] == {"train": 11, "val": 1}
