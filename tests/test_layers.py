"""Imports run one way. docs/architecture.md has the same order."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
# A module may import from its own layer and from those above it in its list.
CORE = [["readers.compiled"], ["readers.format", "readers.machine", "readers.launchers", "readers.trial_setup"]]
LAYERS = {
    "readers": [
        *CORE,
        ["readers"],
        ["readers.augment"],
        ["readers.targets"],
        ["readers.spatial", "readers.dataset"],
        ["readers.loader"],
        ["readers.watching", "readers.trials", "readers.frameworks"],
    ],
    "packer": [
        *CORE,
        ["packer.errors", "packer.console", "packer.stored", "packer.options"],
        ["packer.sources"],
        ["packer.labels", "packer.preparation"],
        ["packer.kinds"],
        ["packer.sources.repack", "packer.sources.detect"],
        ["packer.building", "packer.verifying", "packer.inference"],
        ["packer.changes", "packer.updating", "packer.info", "packer.audit", "packer.export", "packer.tune"],
        ["packer.copying", "packer.parsing", "packer.keywords"],
        ["packer.commands"],
        ["packer.report"],
        ["packer.commands.report"],
        ["packer"],
    ],
}
BARRED = {
    "packer": {"torch", "torchvision"},
    "readers": {"packer", "click", "joblib"},
    "readers.format": {"torch", "torchvision"},
    "readers.compiled": {"torch", "torchvision"},
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_within(module, package):
    return f"{module}.".startswith(f"{package}.")


def layer_of(module, layers):
    found = [(len(name), number) for number, names in enumerate(layers) for name in names if is_within(module, name)]
    return max(found)[1] if found else len(layers)


@pytest.mark.parametrize("package", LAYERS)
def test_imports_run_one_way(package):
    wrong, layers = [], LAYERS[package]
    for path in set((CHECKOUT / package).rglob("*.py")) - {CHECKOUT / package / "__init__.py"}:
        module = ".".join(path.relative_to(CHECKOUT).with_suffix("").parts)
        barred = set().union(*(names for owner, names in BARRED.items() if is_within(module, owner)))
        for imported in imports_of(path):
            top = imported.partition(".")[0]
            if top in barred or (top in LAYERS and layer_of(imported, layers) > layer_of(module, layers)):
                wrong.append(f"{module} imports {imported}")
    assert wrong == []


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import packer.cli", {"numpy", "PIL", "joblib", "numba"}),
        ("import packer.building.task", {"torch", "yaml", "jinja2", "numba"}),
        ("import readers.format.pack, readers.format.mapped", {"torch", "numba"}),
        ("from readers import *", {"packer", "click", "joblib", "lmdb"}),
    ],
)
def test_what_starts_often_loads_little(code, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert not unwanted & set(loaded.split())
