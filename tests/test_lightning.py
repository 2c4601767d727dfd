"""`Loader` under Lightning's `Trainer`."""

import json
import os
import pickle
import subprocess
import sys
from importlib import import_module
from itertools import chain, islice

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import WeightedRandomSampler
from torchvision.transforms import v2

from readers import LMDBDataset, Loader

pytestmark = pytest.mark.filterwarnings("ignore")
QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}


class Recorder(lightning.LightningModule):
    def __init__(self, make_loader, validates):
        super().__init__()
        self.weight, self.seen, self.train_dataloader = torch.nn.Parameter(torch.ones(())), [], make_loader
        self.val_dataloader = make_loader if validates else lambda: []

    def training_step(self, batch):
        self.seen.append(batch[0])
        return (self.weight * batch[0]).mean()

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def test_the_recipe_trains(recipe):
    model = recipe("docs/frameworks.md", "Lightning")["Classifier"]()
    before = model.model.fc.weight.clone()
    lightning.Trainer(max_epochs=1, **QUIET).fit(model)
    assert not torch.equal(before, model.model.fc.weight)


ORDERS = {
    "shuffle": lambda: {"shuffle": True},
    "weighted": lambda: {"sampler": WeightedRandomSampler(torch.arange(1, 13), 12)},
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("end", [{"max_epochs": 4}, {"max_steps": 12}])
@pytest.mark.parametrize(("validates", "reloads"), [(False, 0), (True, 0), (True, 1)])
@pytest.mark.parametrize("every_n_steps", [None, 1], ids=["default checkpoints", "each step"])
def test_every_checkpoint_resumes_as_an_unbroken_run(packs, tmp_path, order, end, validates, reloads, every_n_steps):
    dataset = LMDBDataset(packs["raw"], transform=v2.RandomResizedCrop(8), normalize=True)

    def make_loader():
        return Loader(dataset, 4, seed=3, threads=1, **ORDERS[order]())

    def fit(checkpoint, **options):
        model = Recorder(make_loader, validates)
        lightning.Trainer(reload_dataloaders_every_n_epochs=reloads, **end, **options, **QUIET).fit(
            model, ckpt_path=checkpoint
        )
        return model.seen

    loader = make_loader()
    unbroken = [images for _ in range(5) for images, _ in loader]
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=every_n_steps)
    torch.testing.assert_close(fit(None, callbacks=saver), unbroken[:12])
    # In this one case, Lightning tells every sampler to skip an epoch, DistributedSampler too.
    skipped = 3 if "max_steps" in end and not every_n_steps else 0
    for step in (5, 6, 7) if every_n_steps else (3, 6):
        resumed = fit(tmp_path / f"step={step}.ckpt", enable_checkpointing=False)
        torch.testing.assert_close(resumed, unbroken[step + skipped : 12 + skipped])


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_it_resumes_within_an_epoch_after_a_scheduler_has_counted_the_steps(packs, tmp_path, package):
    library, dataset = import_module(package), LMDBDataset(packs["raw"], normalize=True)

    class Scheduled(library.LightningModule):
        training_step = Recorder.training_step

        def __init__(self):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

        def train_dataloader(self):
            return Loader(dataset, 4, shuffle=True, seed=3, threads=1)

        def configure_optimizers(self):
            assert self.trainer.estimated_stepping_batches == 9
            return torch.optim.SGD(self.parameters())

    def fit(checkpoint, **options):
        model, trainer = Scheduled(), library.Trainer(max_epochs=3, **options, **QUIET)
        assert pickle.loads(pickle.dumps(trainer.callbacks))
        trainer.fit(model, ckpt_path=checkpoint)
        return model.seen

    unbroken = fit(
        None, callbacks=library.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
    )
    for step in (2, 4, 6):
        torch.testing.assert_close(fit(tmp_path / f"step={step}.ckpt", enable_checkpointing=False), unbroken[step:])


def test_the_shorter_of_two_loaders_is_shuffled_afresh_for_each_cycle_and_resumes(tmp_path):
    class Short(Recorder):
        def training_step(self, batch):
            return super().training_step([batch["short"]])

    def fit(checkpoint, **options):
        numbers = torch.arange(24.0)
        model = Short(
            lambda: {"long": Loader(numbers, 6, True, seed=0), "short": Loader(numbers, 12, True, seed=1)}, False
        )
        lightning.Trainer(max_epochs=3, **options, **QUIET).fit(model, ckpt_path=checkpoint)
        return [tuple(batch.tolist()) for batch in model.seen]

    unbroken = fit(None, callbacks=ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1))
    assert len(set(unbroken)) == 12
    for step in (1, 3, 4, 7):
        assert fit(tmp_path / f"step={step}.ckpt", enable_checkpointing=False) == unbroken[step:]


def test_a_position_that_a_peek_put_ahead_of_lightnings_epoch_is_kept():
    original, resumed = (Loader(range(20), 2, True, seed=0, collate_fn=list) for _ in range(2))
    next(iter(original))
    rest = iter(original)
    list(islice(rest, 3))
    resumed.load_state_dict(original.state_dict())
    resumed.sampler.set_epoch(0)
    assert list(resumed) == list(rest)


@pytest.mark.parametrize("stage", ["fit", "validate", "test", "predict"])
def test_it_evaluates(packs, tmp_path, stage):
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


TWO_RANKS = """
import json, sys, lightning, torch
from torch.utils.data import DataLoader, WeightedRandomSampler
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor
from readers import LMDBDataset, Loader, machine

folder, pack, out = sys.argv[1:]
machine._allowed_cores = lambda: set(range(8))
machine._cgroups = lambda controller: ()
datasets = {"ours": LMDBDataset(pack, transform=ToTensor()), "stock": ImageFolder(folder, ToTensor())}
index_of = {image.sum().round().item(): i for i, (image, _) in enumerate(datasets["stock"])}
results = {}


class Model(lightning.LightningModule):
    def __init__(self, kind, weighted):
        super().__init__()
        self.weight, self.kind, self.weighted = torch.nn.Parameter(torch.ones(())), kind, weighted

    def loader(self, ours, **options):
        if self.kind == "stock":
            return DataLoader(datasets["stock"], batch_size=3, **options)
        loader = Loader(torch.utils.data.Subset(datasets["ours"], range(14)), 3, **options, **ours)
        results["threads"] = loader.threads
        return loader

    def train_dataloader(self):
        if not self.weighted:
            return self.loader({}, shuffle=True)
        sampler = WeightedRandomSampler([1] * 10 + [0] * 4, 10, False, torch.Generator().manual_seed(0))
        return self.loader({"world_size": self.trainer.world_size}, sampler=sampler)

    def val_dataloader(self):
        return self.loader({})

    test_dataloader = val_dataloader

    def predict_dataloader(self):
        return self.loader({"pad_ranks": False})

    def training_step(self, batch):
        name = f"{self.kind} {self.trainer.state.stage.value} {self.weighted} {self.current_epoch}"
        results.setdefault(name, []).append([index_of[image.contiguous().sum().round().item()] for image in batch[0]])
        return (self.weight * batch[0]).mean()

    validation_step = test_step = predict_step = training_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


for kind in datasets:
    for weighted in (False, True):
        options = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, num_sanity_val_steps=0)
        trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, **options)
        model = Model(kind, weighted)
        trainer.fit(model)
    trainer.test(model)
    trainer.predict(model)
json.dump(results, open(f"{out}/{trainer.global_rank}.json", "w"))
"""


def test_two_ranks_under_its_own_launcher_read_as_with_a_dataloader(lossless, tmp_path):
    (script := tmp_path / "train.py").write_text(TWO_RANKS)
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "MASTER_ADDR": "127.0.0.1"}
    subprocess.run(
        [sys.executable, script, *lossless, tmp_path], check=True, timeout=300, env=environment, cwd=tmp_path
    )
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    assert [rank["threads"] for rank in ranks] == [4, 4]
    names = [name.removeprefix("stock") for name in ranks[0] if name.startswith("stock")]
    assert len(names) == 10
    for name in names:
        ours, stock = ([rank[kind + name] for rank in ranks] for kind in ("ours", "stock"))
        assert [list(map(len, batches)) for batches in ours] == [list(map(len, batches)) for batches in stock]
        assert sorted(chain(*chain(*ours))) == sorted(chain(*chain(*stock)))
        assert ours == stock or "train" in name
    assert ranks[0]["ours train False 0"] != ranks[0]["ours train False 1"]
