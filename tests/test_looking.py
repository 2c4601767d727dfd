import base64
import io
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest
import torch
from helpers import build, contents, fill, flip_bit, hwc, picture, psnr, rebuilt, result_of, run, save
from PIL import Image

from readers import LMDBDataset

HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;{{7}}"


def test_info_tells_what_is_in_a_pack(raw, out):
    fill(raw, ["train/a/0.png", "train/a/1.png", "train/b/0.png", "val/b/0.png", "test/0.png"])
    (raw / "train/a/bad.png").write_text("no")
    made = build(raw, out, "--size", 24, "--fit", "short")
    facts = result_of("info", out)
    [field] = facts["labels"]
    assert facts["splits"] == {"test": 1, "train": 3, "val": 1}
    assert (field["classes"], field["counts"], field["unlabelled"]) == (["a", "b"], [2, 2], 1)
    assert field["split_counts"] == {"test": [0, 0], "train": [2, 1], "val": [0, 1]}
    assert (facts["shapes"]["commonest"], facts["source_shapes"]["commonest"]) == ([24, 32], [48, 64])
    assert all(facts[name] == made[name] for name in ("mean", "std", "recipe", "bad_files", "pack_bytes"))
    text = run("info", out).stdout
    assert all(part in text for part in ("--fit short", "24x32", "train/a/bad.png", facts["fingerprint"]))


def test_the_fingerprint_follows_the_content_alone(source, packs, tmp_path, out):
    def fingerprint(*options):
        build(copy, out, "--size", 32, "--overwrite", *options)
        return result_of("info", out)["fingerprint"]

    copy = shutil.copytree(source, tmp_path / "elsewhere", copy_function=shutil.copy)
    seen = [fingerprint()]
    assert seen == [result_of("info", packs["jpeg"])["fingerprint"]]
    seen += [fingerprint("--quality", 89), fingerprint("--stats", "imagenet")]
    (copy / "ant/3.png").rename(copy / "bee/0.a.png")  # the same pixels in the same order, with one new label
    assert len({*seen, fingerprint()}) == 4


@pytest.mark.parametrize("command", ["info", "report", "audit", "export", "tune"])
def test_a_folder_that_is_no_pack_gets_a_message(raw, tmp_path, command):
    result = run(command, raw, *[tmp_path / "to"] * (command == "export"), "--json")
    assert result.exit_code == 1
    assert "not a pack" in json.loads(result.stdout)["error"]


@pytest.mark.parametrize("command", ["report", "audit", "export"])
def test_damage_is_reported(pack, tmp_path, command):
    flip_bit(next(pack.glob("*.mdb")), int(LMDBDataset(pack).pack.records["offset"][0]) + 400)
    more = {"export": [tmp_path / "to"], "report": ["-o", tmp_path / "r.html"]}.get(command, [])
    result = run(command, pack, *more)
    assert result.exit_code == 1 and "damaged" in result.stderr
    assert not list(tmp_path.glob("to/*"))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def hostile_report(raw, out, tmp_path):
    fill(raw, [f"{HOSTILE}/{HOSTILE}.png", f"{HOSTILE}/1.png", "plain/0.png", os.fsdecode(b"plain/\xff.png")])
    shutil.copy(raw / "plain/0.png", raw / HOSTILE / "twin.png")
    (raw / f"plain/<script>{HOSTILE}.png").write_text("no")
    build(raw, out, "--size", 32)
    result_of("report", out, "-o", tmp_path / "new/report.html")
    return tmp_path / "new/report.html"


def test_the_report_is_self_contained_and_names_stay_text(hostile_report, tmp_path):
    text = hostile_report.read_text()
    page = Page(text)
    assert not page.tags & {"script", "img", "link", "iframe"}
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))
    assert re.findall(r"url\((.{10})", text) == ["data:image"] * 5
    assert f"plain/<script>{HOSTILE}.png" in page.text and "Duplicates with different labels: 1" in page.text
    assert ("title", f"{HOSTILE}/{HOSTILE}.png ({HOSTILE})") in page.attributes
    assert str(tmp_path) not in text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_sees_names_as_text(hostile_report, tmp_path):
    quiet = "headless no-sandbox disable-gpu no-first-run disable-background-networking disable-component-update"
    options = [f"--{name}" for name in (*quiet.split(), f"user-data-dir={tmp_path}/profile", "dump-dom")]
    page = Page(subprocess.check_output(["chromium", *options, hostile_report.as_uri()], text=True, timeout=60))
    assert HOSTILE in page.text and not page.tags & {"script", "img"}


@pytest.mark.parametrize("codec", ["jpeg", "float16"])
def test_the_report_shows_the_stored_pixels(packs, tmp_path, codec):
    result_of("report", packs[codec], "-o", tmp_path / "r.html")
    pictures = re.findall(r"\.p(\d+) .*base64,(.*)\)", (tmp_path / "r.html").read_text())
    assert len(pictures) == 12
    for sample, data in pictures:
        assert psnr(Image.open(io.BytesIO(base64.b64decode(data))), hwc(LMDBDataset(packs["raw"])[int(sample)][0])) > 22


def test_the_report_stays_small_with_thousands_of_classes(raw, out, tmp_path):
    fill(raw, ["0.png"], 128, 128)
    (raw / "list.csv").write_text("path,label\n" + "".join(f"0.png,class {i}\n" for i in range(2500)))
    build(raw / "list.csv", out, "--label", "label")
    assert result_of("report", out, "-o", tmp_path / "r.html")["size_bytes"] < 3e6
    assert "2,480 classes in between" in (tmp_path / "r.html").read_text()


def test_the_report_replaces_only_an_earlier_report(pack, raw):
    (raw / "index.html").write_text("mine")
    before = contents(pack), contents(raw)
    for output in (pack / "header.json", pack / "report.html", raw / "index.html"):
        assert run("report", pack, "-o", output).exit_code == 1
    assert (contents(pack), contents(raw)) == before
    assert [run("report", pack, "-o", raw / "report.html").exit_code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    "options", ["--codec jpeg", "--codec raw", "--mode gray --codec raw", "--mode gray16", "--fit pad --codec raw"]
)
def test_an_export_builds_the_same_pack(raw, out, tmp_path, options):
    fill(raw, ["train/a/0.png", "train/a/0.jpg", "train/a/sub/0.png", "train/c/0.png", "val/c/0.png", "test/0.png"])
    (raw / "train/b").mkdir()
    build(raw, out, "--size", 32, "--mean", 0.5, "--std", 0.2, *options.split())
    layout, again = rebuilt(out, tmp_path, "--mean", 0.5, "--std", 0.2)
    assert layout == "class folders"
    assert result_of("info", again)["fingerprint"] == result_of("info", out)["fingerprint"]


def test_a_float16_pack_exports_its_exact_pixels(packs, tmp_path):
    _, again = rebuilt(packs["float16"], tmp_path, "--codec", "raw")
    assert all(torch.equal(a[0], b[0]) for a, b in zip(LMDBDataset(again), LMDBDataset(packs["raw"]), strict=True))


def test_every_kind_of_label_comes_back(raw, out, tmp_path):
    fill(raw, ["0.png", "1.png"])
    rows = [
        {"file": "0.png", "part": "fold 1", "path": "007", "n": 2, "v": [1.5, 2], "m": ["b;c", "a"], "split": "=1+1\n"},
        {"file": "1.png", "part": "fold 2", "path": None, "n": None, "v": None, "m": [], "split": "12"},
    ]
    (raw / "list.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (raw / "classes.txt").write_text("unused\n007\n")
    labels = [f"--label={label}" for label in ("path:class", "n:number", "v:vector", "m:multi-label", "split:text")]
    columns = ["--path-column", "file", "--split-column", "part", "--classes", raw / "classes.txt"]
    build(raw / "list.jsonl", out, "--stats", "imagenet", *columns, *labels)
    _, again = rebuilt(out, tmp_path, "--stats", "imagenet")
    assert result_of("info", again)["fingerprint"] == result_of("info", out)["fingerprint"]


@pytest.mark.parametrize(
    "names",
    [("../../up", "/abs"), ("train", "val"), (".hidden", "nul"), ("2", "10"), ("a" * 300, "b\\c")],
    ids=range(5),
)
def test_export_stays_inside_its_directory_whatever_the_names(raw, out, tmp_path, names):
    fill(tmp_path / "outside", ["x.png", "X.jpg"])
    paths = ["../outside/x.png", str(tmp_path / "outside/X.jpg")]
    (raw / "list.jsonl").write_text(
        "\n".join(json.dumps({"path": p, "label": n}) for p, n in zip(paths, names, strict=True))
    )
    build(raw / "list.jsonl", out)
    before = set(tmp_path.rglob("*"))
    result_of("export", out, tmp_path / "a/b/c")
    assert {path.relative_to(tmp_path).parts[:3] for path in set(tmp_path.rglob("*")) - before if path.is_file()} == {
        ("a", "b", "c")
    }
    build(tmp_path / "a/b/c", tmp_path / "again")
    one, other = LMDBDataset(out), LMDBDataset(tmp_path / "again")
    assert one.classes == other.classes
    assert {one.encoded(i): one.targets[i] for i in (0, 1)} == {other.encoded(i): other.targets[i] for i in (0, 1)}


def test_export_overwrites_nothing(pack, raw):
    (raw / "mine.txt").write_text("mine")
    for directory in (raw, raw / "mine.txt", raw / "new/..", pack / "inside"):
        assert run("export", pack, directory).exit_code == 1
    assert contents(raw) == {"mine.txt": b"mine"} and not (pack / "inside").exists()


def test_a_dry_run_writes_nothing_and_predicts_each_size(raw, out):
    for seed in range(60):
        save(picture(150, 200, seed), raw / f"{seed}.png")
    (raw / "bad.png").write_text("no")
    expected = result_of("build", raw, out, "--size", 128, "--dry-run")
    assert not out.exists() and [entry["path"] for entry in expected["bad_files"]] == ["bad.png"]
    assert "will fail" in run("build", raw, out, "--dry-run", "--strict").stdout
    for choice in expected["choices"]:
        made = build(raw, out, "--size", 128, "--overwrite", *choice["options"].split())
        assert choice["size_bytes"] == pytest.approx(made["pack_bytes"], rel=0.1)
    default, better, subsampled, *lossless = (choice["psnr"] for choice in expected["choices"])
    assert better > default > subsampled > 30 and lossless == [None, None]


def test_a_dry_run_says_what_does_not_fit(source, out, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=200_000))
    command = "build", source, out, "--size", 128, "--codec", "raw", "--dry-run"
    assert [choice["fits_disk"] for choice in result_of(*command)["choices"]] == [False, True, True, True, False]
    assert "does not fit the disk" in run(*command).stdout
