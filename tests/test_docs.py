"""The manual's examples run, its links lead somewhere, and it has every option."""

import inspect
import re
import shlex
import shutil
from pathlib import Path

import pytest
import timm
from helpers import build, called_steps, examples, fill, run
from painting import coco, paint, voc, yolo
from test_instances import scene
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import packer
import readers
from packer.cli import main

CHECKOUT = Path(__file__).parents[1]
PAGES = {
    str(path.relative_to(CHECKOUT)): path.read_text() for path in [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")]
}
# A cluster's commands run in test_faults.py, with a real scheduler's address.
COMMANDS = {page: re.findall(r"^packer (?!.*--scheduler).*", text, re.M) for page, text in sorted(PAGES.items())}
del COMMANDS["docs/cookbook.md"]  # whose commands run in test_cookbook.py


@pytest.fixture
def home(source, tmp_path, monkeypatch):
    """A folder with every input that the manual names."""
    monkeypatch.chdir(tmp_path)
    for name in ("raw", "photos"):
        shutil.copytree(source, name)
    for split in ("train", "val"):
        shutil.copytree(source, f"data/{split}")
    shutil.copy(source / "ant/0.jpg", "photo.jpg")
    Path("list.csv").write_text("path,label,breed,weight\nant/0.jpg,ant,red,1.5\nbee/0.jpg,bee,honey,2.5\n")
    painted = paint(tmp_path, "a.png")
    coco(tmp_path / "instances_train.json", [painted])
    yolo(tmp_path / "labels/a.txt", painted[2])
    Path("data.yaml").write_text("train: images\nnames: [red, green]\n")
    voc(tmp_path / "voc/Annotations/a.xml", paint(tmp_path / "voc", "a.png")[2])
    scene(tmp_path / "objects").rename("objects/instances_train.json")
    shutil.copy("objects/instances_train.json", "objects/person_keypoints_train.json")
    fill(tmp_path, ["HR/1.png", "LR/1.png"])
    build("raw", "out.lmdb", "--size", 32)


@pytest.mark.parametrize("page", [page for page, commands in COMMANDS.items() if commands])
def test_its_commands_run(home, page, monkeypatch, request):
    monkeypatch.chdir("objects" if "keypoints" in page else ".")
    for command in COMMANDS[page]:
        words = shlex.split(command, comments=True)[1:]
        if "s3://" in command:
            request.getfixturevalue("bucket")
        if words[0] == "build" and "--dry-run" not in words:
            shutil.rmtree(words[2], ignore_errors=True)
            if words[1] == "list.csv" and "--root" not in words:
                shutil.copytree("photos", ".", dirs_exist_ok=True)
        result = run(*words)
        assert result.exit_code == 0, (command, result.output)


def run_page(page):
    """Runs its build, if that is of a pack of its own, and then its Python. Returns the variables."""
    for command in COMMANDS[page][:1]:
        if "out.lmdb" not in command:
            assert run(*shlex.split(command, comments=True)[1:]).exit_code == 0
    scope = {}
    for code in examples(page):
        exec(code, scope)
    return scope


def test_the_readmes_example_gives_what_its_comment_would(home):
    scope = run_page("README.md")
    ours = {name: scope[name] for name in ("train", "val")}
    before = re.findall(r"^# (?:Before:)? +(.*)", examples("README.md")[0], re.M)
    exec("\n".join(before), scope := scope | {"DataLoader": DataLoader, "ImageFolder": ImageFolder})
    assert ours["train"].dataset.samples[5][1] == scope["train"].dataset.samples[5][1]
    assert scope["images"].shape == (12, 3, 224, 224) and not called_steps(ours["train"])
    [(images, targets)], [(expected, expected_targets)] = ours["val"], scope["val"]
    assert targets.tolist() == expected_targets.tolist() and (images.cpu() - expected).abs().mean() < 0.03


def test_the_tutorial_trains_and_predicts(home, monkeypatch):
    create_model = timm.create_model  # whose weights would be downloaded
    monkeypatch.setattr(
        timm, "create_model", lambda name, pretrained=False, **options: create_model("test_resnet", **options)
    )
    scope = run_page("docs/tutorial.md")
    assert scope["saved"]["classes"] == ["ant", "bee", "cat"] and scope["probabilities"].shape == (3,)


@pytest.mark.parametrize("module", [packer, readers])
def test_the_api_page_has_every_name_with_its_parameters(module):
    page = " ".join(PAGES["docs/api.md"].split())
    for name in module.__all__:
        value = getattr(module, name)
        if isinstance(value, type) and issubclass(value, Exception):
            assert f"`{name}`" in page
            continue
        shown = [re.findall(r"(?:^|, )\**(\w+)", text) for text in re.findall(rf"\b{name}\((.*?)\)", page)]
        assert list(inspect.signature(value).parameters) in shown, name


@pytest.mark.parametrize(
    "page", ["docs/building.md", "docs/dataset.md", "docs/loader.md", "docs/transforms.md", "docs/tuning.md"]
)
def test_its_python_runs(home, page):
    scope = run_page(page)
    assert scope["images" if "images" in scope else "image"].shape[-3] == 3


def test_its_builds_from_python_run(home):
    scope = {}
    for code in examples("docs/python.md"):
        exec(code, scope)
    assert scope["packer"].verify("noise.lmdb").samples == 100


def test_every_page_with_python_is_run_by_a_test():
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    assert [page for page in PAGES if examples(page) and f'"{page}"' not in tests] == []


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            path = (CHECKOUT / page).parent / target if target else CHECKOUT / page
            assert path.exists(), (page, target)
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if heading else [""]
            assert heading in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (page, heading)


def test_every_option_is_in_the_manual_and_has_help():
    manual = "".join(PAGES.values())
    for name, command in main.commands.items():
        shown = run(name, "--help").stdout
        for option in (parameter for parameter in command.params if parameter.param_type_name == "option"):
            assert option.help and option.opts[0] in shown and option.opts[0] in manual, (name, option.opts)
