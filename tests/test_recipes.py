import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import called_steps, torchrun

from readers import LMDBDataset


def test_the_training_script_under_torchrun(packs):
    assert "6 images" in torchrun(2, Path(__file__).parents[1] / "scripts/train.py", packs["float16"], "--crop", 32)


def test_the_training_script_with_the_modern_recipe(packs):
    command = [sys.executable, Path(__file__).parents[1] / "scripts/train.py", packs["jpeg"], "--crop", "32"]
    assert "12 images" in subprocess.check_output([*command, "--recipe", "modern"], text=True)


def test_no_group_is_on_both_sides_of_a_fold(recipe):
    scope = recipe("docs/recipes.md", "Grouped")
    sides = [{scope["groups"][i] for i in scope[name].dataset.indices} for name in ("train", "validation")]
    assert not sides[0] & sides[1] and sides[0] | sides[1] == set("0123") and all(sides)
    assert [called_steps(scope[name]) for name in ("train", "validation")] == [[], []]


def test_each_embedding_is_beside_its_path(recipe):
    model, saved = recipe("docs/recipes.md", "Embeddings")["model"].cpu(), torch.load("embeddings.pt")
    dataset = LMDBDataset("out.lmdb", normalize=True)
    assert saved["paths"] == [dataset.path(i) for i in range(12)]
    torch.testing.assert_close(saved["embeddings"][7], model(dataset[7][0][None])[0], atol=0.02, rtol=0.02)


def test_dali_is_fed_from_encoded(recipe):
    pytest.importorskip("nvidia.dali")
    scope = recipe("docs/recipes.md", "DALI")
    images = np.array(scope["images"].as_tensor())
    assert images.shape == (4, 3, 224, 224)
    assert abs(images.mean()) < 1 and 0.3 < images.std() < 2
    targets = [scope["targets"].as_array(), *(scope["pipeline"].run()[1].as_array() for _ in range(2))]
    assert sorted(np.concatenate(targets)) == LMDBDataset("out.lmdb").targets
