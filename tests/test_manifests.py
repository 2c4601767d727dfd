import json
import math

import pytest
import torch
from helpers import build, fill, run
from torch.utils.data import DataLoader

from readers import LMDBDataset, Loader

EXPECTED = [("img/007.png", "NA"), ("img/a b.jpg", "cat"), ("img/c.png", "NA")]


@pytest.fixture
def manifest(raw):
    fill(raw, [path for path, _ in EXPECTED])

    def write(text, name="list.csv", encoding="utf-8"):
        (raw / name).write_bytes(text.encode(encoding))
        return raw / name

    return write


def labelled(pack, split=None):
    dataset = LMDBDataset(pack, split)
    return [(dataset.path(i), dataset.classes[target]) for i, target in enumerate(dataset.targets)]


def column(*cells):
    return "path\ty\n" + "".join(f"{path}\t{cell}\n" for (path, _), cell in zip(EXPECTED, cells, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nimg/007.png,NA\nimg/a b.jpg,cat\nimg/c.png,NA\n",
        "\ufeffsep=;\r\nFile Name;LABEL\r\nimg\\007.png;NA\r\n;\r\n.\\img\\a b.jpg;cat\r\n\r\nimg\\c.png;NA",
        "My image list,\nExported 2027\n\nid, breed\n007, NA\na b, cat \nc, NA\n",
        "Image\nclass\tpicture\nNA\t007.PNG\ncat\tA B.jpg\nNA\tc.png\n",
        ',image_id,label,\n0,"007","NA",\n1,"a b","cat",\n,image_id,label,\n2,"c","NA",\n',
        "id,filename,width,label\n1,007.png,3,NA\n2,a b.jpg,3,cat\n3,c.png,3,NA\n",
        "img/007.png,NA\nimg/a b.jpg,cat\nimg/c.png,NA\n",
        'img/007.png NA\n"img/a b.jpg" cat\nimg/c.png NA\n',
    ],
)
def test_a_table_as_people_save_it_gives_the_same_samples(manifest, out, text):
    build(manifest(text), out)
    assert labelled(out) == EXPECTED


@pytest.mark.parametrize(
    ("header", "separator"),
    [
        ("3\nBald Young Smiling \n", "  "),
        ("Bald Young Smiling\r\n", " "),
        ("Bald\tYoung\tSmiling\n", "\t"),
        ("Bald\u00a0Young Smiling\n", " "),
    ],
)
def test_a_header_with_no_name_for_the_images_names_the_columns_after_them(manifest, out, header, separator):
    rows = ["007.png 1 -1 -1", "c.png -1 1 -1", "c.png -1 -1 1"]
    source = manifest(header + "\n".join(rows).replace(" ", separator), "list.txt")
    build(source, out, "--label", "Smiling:number")
    assert LMDBDataset(out).targets == [-1, -1, 1]


def test_separators_at_the_ends_of_all_lines_do_not_move_the_header(manifest, out):
    build(manifest("Bald,Smiling,\n007.png,1,0,\nc.png,0,1,\n"), out, "--label", "Smiling")
    assert LMDBDataset(out).targets == [0, 1]


def test_a_missing_cell_between_spaces_is_refused(manifest, out):
    source = manifest('path age label\n007.png "" 1 \nc.png 0 \n', "list.txt")
    assert "line 3: too few cells" in run("build", source, out, "--label", "age").stderr


def test_a_header_that_may_be_one_column_off_is_refused(manifest, out):
    source = manifest("Bald,Young,Smiling,\n007.png,1,0,0\nc.png,0,0,1\n")
    assert "one column off" in run("build", source, out, "--label", "Smiling").stderr
    build(source, out, "--label", "Young", "--path-column", "Bald")
    assert LMDBDataset(out).targets == [1, 0]


def test_bare_ids_without_a_header(manifest, out):
    build(manifest("007,NA\na b,cat\nc,NA\n"), out, "--path-column", 1)
    assert labelled(out) == EXPECTED


def test_integers_that_hardly_look_like_classes_are_remarked_on(manifest, out):
    assert "y:number" in build(manifest(column("31", "78", "9")), out)["notes"][0]


def test_jsonl_with_root_and_splits(manifest, raw, out, tmp_path):
    rows = [
        {"file_name": p[4:], "label": c, "split": s}
        for (p, c), s in zip(EXPECTED, ["Train", "val", "train"], strict=True)
    ]
    (tmp_path / "list.jsonl").write_text("\n\n".join(map(json.dumps, rows)))
    build(tmp_path / "list.jsonl", out, "--root", raw / "img")
    assert labelled(out, "train") == [("007.png", "NA"), ("c.png", "NA")]
    assert labelled(out, "val") == [("a b.jpg", "cat")]


def test_columns_can_be_named(manifest, raw, out):
    text = f"path,shot,fold,y\nimg/c.png,{raw}/img/007.png,0,a\nimg/c.png,{raw}/img/c.png,1,b\n"
    build(manifest(text), out, "--path-column", "Shot", "--split-column", "fold", "--label", "y")
    assert labelled(out, "0") == [((raw / "img/007.png").as_posix(), "a")]


def test_rows_without_files_are_bad_and_files_without_rows_are_counted(manifest, raw, out):
    fill(raw, ["other/gone.png"])
    summary = build(manifest("path,label\nimg/c.png,a\ngone.png,a\nimg/007.png,a\n"), out)
    assert [bad["path"] for bad in summary["bad_files"]] == ["gone.png"]
    assert "no row: 2" in summary["notes"][0]


@pytest.mark.parametrize(
    ("cells", "label", "expected"),
    [
        (["10", "2", "0"], "y", [10, 2, 0]),
        (["3.0", "", "1.0"], "y", [3, -1, 1]),
        (["b", "None", "a"], "y", [2, 0, 1]),
        (["1.5", "-2", "1e3"], "y", [1.5, -2, 1000]),
        (["1,5", "2,125", "3"], "y", [1.5, 2.125, 3]),
        (["1,234.5", "\u22122.5", "n/a"], "y", [1234.5, -2.5, math.nan]),
        (["1.234,5", "1.000", "1\u00a0200,25"], "y", [1234.5, 1000, 1200.25]),
        (["1.234", "2.500", "3.000"], "y", [1.234, 2.5, 3]),
        (["caf\u00e9", "cafe\u0301", "tea"], "y", [0, 0, 1]),
        (["1", "", "3"], "y:number", [1, math.nan, 3]),
        (["007", "caf\u00e9; ok", ""], "y:text", ["007", "caf\u00e9; ok", ""]),
        (["b c;a", "", "a"], "y:multi-label", [[1, 1], [0, 0], [1, 0]]),
        (["2 0", "1", "2"], "y:multilabel", [[1, 0, 1], [0, 1, 0], [0, 0, 1]]),
        (["['a', 'b, c']", "[]", "['a']"], "y:multi-label", [[1, 1], [0, 0], [1, 0]]),
        (["[1, 2.5]", "[0,0]", "3,4"], "y:vector", [[1, 2.5], [0, 0], [3, 4]]),
    ],
)
def test_each_kind_of_label(manifest, out, cells, label, expected):
    build(manifest(column(*cells), "list.tsv"), out, "--label", label)
    targets = [target.tolist() if torch.is_tensor(target) else target for _, target in LMDBDataset(out)]
    assert targets == expected or targets == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (column("1,234", "2,500", "7"), [], "not a plain number"),
        (column("1.5", "2.5", "#DIV/0!"), [], "not a plain number"),
        (column("1.5", "2,5", "3"), [], "not a plain number"),
        (column("1.5", "(2.5)", "3-"), [], "not a plain number"),
        (column("cat", "cat.", "dog"), [], "'cat' and 'cat.'"),
        (column("", "", ""), [], "is empty"),
        (column("0", "0,7", "1,7").replace("\ty", "\tlabels"), [], "multi-label"),
        (column("a", "a rust", "b").replace("\ty", "\tlabels"), [], "multi-label"),
        (column("800", "1.200", "2.000"), [], "thousands separator"),
        (column("a;b", "a", "b"), [], "y:KIND"),
        (column("a b", "a", "b"), [], "y:KIND"),
        (column("Cat", "cat", "dog"), [], "'Cat' and 'cat'"),
        (column("1", "2", "4000000000"), [], "--classes"),
        (column("1 2", "1", "2 3"), ["--label", "y:vector"], "has 1 numbers"),
        (column("a", "b", "c"), ["--label", "z"], "It has: y"),
        ("path,colour,shape\nimg/c.png,a,b\n", [], "colour, shape"),
        ("path,caption\nimg/c.png,one, two\n", [], "line 2"),
        ("picture,caption\nimg/c.png,one, two\nimg/007.png,three\n", [], "could be any of"),
        ('path,caption\nimg/c.png,"open\nimg/007.png,b\n', [], "line 3"),
        ("path,label,split\nimg/c.png,a,train\nimg/007.png,a,\n", [], "row 2"),
        ("path,label\nelsewhere.png,a\n", [], "--root"),
        ("path,label\n", [], "no rows"),
        ("what,label\nnone such,a\n", [], "--path-column"),
    ],
)
def test_what_is_ambiguous_or_broken_gets_a_message(manifest, out, text, options, message):
    result = run("build", manifest(text), out, *options)
    assert (result.exit_code, out.exists()) == (1, False)
    assert message in result.stderr


@pytest.mark.parametrize("values", [[1.125, 2, 3], [1.125, "2,5", 800]])
def test_json_numbers_are_never_ambiguous(manifest, out, values):
    rows = [json.dumps({"path": path, "y": value}) for (path, _), value in zip(EXPECTED, values, strict=True)]
    build(manifest("\n".join(rows), "list.jsonl"), out)
    assert LMDBDataset(out).targets == [2.5 if value == "2,5" else value for value in values]


def test_an_id_that_fits_two_files_is_refused(manifest, raw, out):
    fill(raw, ["other/c.jpg"])
    assert "could mean" in run("build", manifest("id,label\nc,a\n"), out).stderr


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_named(manifest, out, encoding):
    assert "UTF-8" in run("build", manifest(column("caf\u00e9", "a", "b"), encoding=encoding), out).stderr


def test_several_fields_make_a_dict_that_both_loaders_batch_and_a_repack_keeps(manifest, out, tmp_path):
    rows = [{"image": p, "c": c, "n": 0.5, "v": [1.0, 2], "m": ["x", c], "caption": p} for p, c in EXPECTED]
    labels = [part for name in ("c", "n", "v", "m", "caption") for part in ("--label", name)]
    summary = build(manifest("\n".join(map(json.dumps, rows)), "list.jsonl"), out, *labels)
    assert list(summary["labels"].values()) == ["class", "number", "vector", "multi-label", "text"]
    build(out, tmp_path / "again", "--size", 8)
    [(_, expected)] = DataLoader(LMDBDataset(out), 3)
    assert expected.pop("caption") == [path for path, _ in EXPECTED]
    assert expected["m"].tolist() == [[1, 0, 1], [0, 1, 1], [1, 0, 1]]
    for pack in (out, tmp_path / "again"):
        [(_, targets)] = Loader(LMDBDataset(pack), 3)
        assert targets.pop("caption") == [path for path, _ in EXPECTED]
        torch.testing.assert_close(targets, expected)


@pytest.mark.parametrize("cells", [("ant", "CAT", "ant"), ("2", "0", "2")])
def test_classes_fixes_the_ids_of_names_and_names_integers(manifest, out, cells):
    build(manifest(column(*cells)), out, "--classes", manifest("cat\r\nbee\r\nant\r\n\r\n", "classes.txt"))
    assert (LMDBDataset(out).classes, LMDBDataset(out).targets) == (["cat", "bee", "ant"], [2, 0, 2])


def test_the_clothing_dataset(data, out):
    summary = build(data / "clothing/images.csv", out, "--size", 32)
    assert (summary["samples"], len(summary["bad_files"])) == (59, 1)
    assert "no row: 2" in summary["notes"][0]
    assert labelled(out)[0] == ("images/0949e8e0-c807-4b6d-8453-80a05f1b733e.jpg", "Shirt")
