import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import examples

from readers import LMDBDataset, Loader


@pytest.fixture
def recipe(pack, monkeypatch):
    monkeypatch.chdir(pack.rename(pack.with_name("out.lmdb")).parent)

    def run(number):
        scope = {"__name__": "recipe"}
        exec(examples("docs/recipes.md")[number], scope)
        return scope

    return run


def test_the_training_script_under_torchrun(packs, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script = Path(__file__).parents[1] / "scripts/train.py"
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    launch += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    output = subprocess.check_output([sys.executable, *launch, script, packs["float16"], "--crop", "32"], text=True)
    assert "6 images" in output


def test_the_training_script_with_the_modern_recipe(packs):
    command = [sys.executable, Path(__file__).parents[1] / "scripts/train.py", packs["jpeg"], "--crop", "32"]
    assert "12 images" in subprocess.check_output([*command, "--recipe", "modern"], text=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("stop", [3, 4])
def test_lightning_gets_new_epochs_and_resumes(recipe, stop):
    lightning = pytest.importorskip("lightning")
    seen = []

    class Watched(recipe(0)["Classifier"]):
        def training_step(self, batch):
            seen.append(batch[0].cpu())
            self.loader = self.trainer.train_dataloader
            return super().training_step(batch)

    def fit(steps, checkpoint=None):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(".", "{step}", every_n_train_steps=stop)
        model = Watched()
        lightning.Trainer(max_steps=steps, devices=1, logger=False, callbacks=saver).fit(model, ckpt_path=checkpoint)
        return model

    first = fit(stop)
    fit(9, f"step={stop}.ckpt")
    unbroken = Loader(first.dataset, 4, True, seed=first.loader.seed, device=first.loader.device)
    assert torch.equal(torch.cat(seen), torch.cat([images for images, _ in itertools.chain(*[unbroken] * 3)]).cpu())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("stage", ["fit", "validate", "test", "predict"])
def test_lightning_evaluates(packs, tmp_path, stage):
    lightning = pytest.importorskip("lightning")
    dataset, seen = LMDBDataset(packs["jpeg"], normalize=True), []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            return (self.weight * batch[0]).mean()

        def validation_step(self, batch):
            seen.extend(batch[1].tolist())

        def val_dataloader(self):
            return Loader(dataset, 5, cache="device")

        def train_dataloader(self):
            return Loader(dataset, 5, shuffle=True)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

        test_step = predict_step = validation_step
        test_dataloader = predict_dataloader = val_dataloader

    trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, logger=False, default_root_dir=tmp_path)
    getattr(trainer, stage)(Model())
    sanity_check = dataset.targets[:10]
    assert seen == (sanity_check + dataset.targets * 2 if stage == "fit" else dataset.targets)


def test_dali_is_fed_from_encoded(recipe):
    pytest.importorskip("nvidia.dali")
    scope = recipe(1)
    images = np.array(scope["images"].as_tensor())
    assert images.shape == (4, 3, 224, 224)
    assert abs(images.mean()) < 1 and 0.3 < images.std() < 2
    targets = [scope["targets"].as_array(), *(scope["pipeline"].run()[1].as_array() for _ in range(2))]
    assert sorted(np.concatenate(targets)) == LMDBDataset("out.lmdb").targets
