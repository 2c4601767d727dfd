import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_installed_outside_the_checkout_it_runs_the_main_job(tmp_path, way):
    def call(*command):
        environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
        return subprocess.check_output([str(part) for part in command], cwd=tmp_path, env=environment, text=True)

    pip = (sys.executable, "-m", "pip", "--quiet")
    clone = tmp_path / "clone"
    shutil.copytree(CHECKOUT, clone, ignore=shutil.ignore_patterns(".*", "demo", "__pycache__"))
    if way == "wheel":
        call(*pip, "wheel", "--no-deps", "--no-build-isolation", clone)
        [package] = tmp_path.glob("*.whl")
    else:
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test"):
            call("git", "-C", clone, *command.split())
        package = f"git+{clone.as_uri()}"
    call(*pip, "install", "--no-deps", "--no-build-isolation", "--target", "site", package)

    assert (
        call(sys.executable, "-c", "import packer, readers; print(packer.__file__, readers.__file__)").count(
            str(tmp_path / "site")
        )
        == 2
    )
    call(sys.executable, clone / "scripts/make_samples.py", "raw")
    call(shutil.which("packer", path=tmp_path / "site/bin"), "build", "raw", "out.lmdb", "--size", 32)
    assert "OK" in call(sys.executable, "-m", "packer", "verify", "out.lmdb")
    assert "loss" in call(sys.executable, clone / "scripts/train.py", "out.lmdb", "--crop", 32)
