"""Accelerate, `Trainer` and image processors, beside `ImageFolder` and `DataLoader`."""

import json
import math
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers
from accelerate import Accelerator, DataLoaderConfiguration
from helpers import build, called_steps, torchrun
from painting import paint
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import readers
from readers import LMDBDataset, Loader

pytestmark = pytest.mark.filterwarnings("ignore")
SMALL = {"height": 16, "width": 16}

# name: a processor's settings, and whether it is fused
PROCESSORS = {
    "ViTImageProcessor": ({"size": {"height": 20, "width": 30}}, True),
    "DeiTImageProcessor": ({"size": {"height": 23, "width": 27}, "crop_size": SMALL}, True),
    "CLIPImageProcessor": ({"size": {"shortest_edge": 21}, "crop_size": {"height": 26, "width": 18}}, True),
    "BitImageProcessor": ({"size": {"shortest_edge": 31}, "crop_size": SMALL, "do_normalize": False}, True),
    "SiglipImageProcessor": ({"size": SMALL}, True),
    "ConvNextImageProcessor": ({"size": {"shortest_edge": 21}}, True),
    "ConvNextImageProcessor, large": ({"size": {"shortest_edge": 384}}, True),
    "ViTImageProcessor, nearest": ({"size": SMALL, "resample": 0}, False),
    "ViTImageProcessor, not rescaled": ({"size": SMALL, "do_rescale": False}, False),
    "MobileViTImageProcessor": ({"size": {"shortest_edge": 20}, "crop_size": SMALL}, False),
}


@pytest.mark.parametrize("name", PROCESSORS)
def test_an_image_processor_gives_its_own_pixel_values(lossless, name, device):
    (folder, pack), (settings, is_fused) = lossless, PROCESSORS[name]
    processor = getattr(transformers, name.partition(",")[0])(**settings)
    expected = processor([image for image, _ in ImageFolder(folder)], return_tensors="pt")["pixel_values"]
    loader = Loader(LMDBDataset(pack, transform=processor), 14, device=device)
    assert (not called_steps(loader)) == is_fused
    two_levels = 2.01 / 255 / (min(processor.image_std) if processor.do_normalize else 1)
    torch.testing.assert_close(next(iter(loader))[0].cpu(), expected, rtol=0, atol=two_levels if is_fused else 0)
    assert torch.equal(LMDBDataset(pack, transform=processor, fuse=False)[3][0], expected[3])


def test_a_processor_follows_augmentation_and_its_own_changes(lossless):
    processor = transformers.ViTImageProcessor(size=SMALL)
    dataset = LMDBDataset(lossless[1], transform=v2.Compose([v2.RandAugment(), processor]))
    assert not called_steps(Loader(dataset)) and dataset[0][0].shape == (3, 16, 16)
    processor.size = {"height": 8, "width": 9}
    assert dataset[0][0].shape == (3, 8, 9)


PROCESSOR = transformers.ViTImageProcessor(size=SMALL)


def _with_a_closure(processor):
    return lambda image: processor(image, return_tensors="pt")["pixel_values"][0]


@pytest.mark.parametrize(
    "transform",
    [
        PROCESSOR,
        v2.Compose([v2.RandomHorizontalFlip(), PROCESSOR]),
        lambda image: PROCESSOR(image, return_tensors="pt")["pixel_values"][0],
        _with_a_closure(PROCESSOR),
        partial(PROCESSOR, return_tensors="pt"),
        PROCESSOR.preprocess,
    ],
)
def test_a_processor_never_normalizes_twice(packs, transform):
    with pytest.raises(ValueError, match="Both normalize=True and the transform's ViTImageProcessor"):
        LMDBDataset(packs["raw"], transform=transform, normalize=True)
    with pytest.raises(ValueError, match="already normalized"):
        LMDBDataset(packs["float16"], transform=transform)


def test_a_processor_is_refused_where_something_would_be_left_behind(packs, raw, out):
    with pytest.raises(ValueError, match="pixel_mask"):
        LMDBDataset(packs["raw"], transform=transformers.DetrImageProcessor(size=SMALL))[0]
    paint(raw, "a.png")
    build(raw / "images", out, "--masks", raw / "masks")
    with pytest.raises(ValueError, match="leave behind"):
        LMDBDataset(out, transform=PROCESSOR)


def test_the_recipes_train(recipe):
    scope = recipe("docs/frameworks.md", "Accelerate")
    assert scope["scheduler"].get_last_lr() == [0] and not called_steps(scope["loader"].loader)
    assert recipe("docs/frameworks.md", "Hugging Face")["metrics"]["eval_loss"] > 0


def test_a_prepared_loader_skips_batches_exactly_and_reshuffles_after_a_break(packs):
    accelerator = Accelerator()
    dataset = LMDBDataset(packs["raw"], transform=v2.RandomResizedCrop(8), normalize=True)
    mix = v2.MixUp(num_classes=3)
    first, second = (
        readers.prepare(accelerator, Loader(dataset, 3, True, seed=0, batch_transform=mix)) for _ in range(2)
    )
    epochs = [list(first), list(first)]
    second.set_epoch(1)
    torch.testing.assert_close(list(accelerator.skip_first_batches(second, 2)), epochs[1][2:])
    starts = [epoch[0][0] for epoch in epochs] + [next(iter(first))[0] for _ in range(3)]
    assert len({images.sum().item() for images in starts}) == 5


def test_what_cannot_be_prepared_is_refused(packs):
    dataset = LMDBDataset(packs["raw"])
    with pytest.raises(ValueError, match="dispatch_batches"):
        readers.prepare(Accelerator(dataloader_config=DataLoaderConfiguration(dispatch_batches=True)), Loader(dataset))
    with pytest.raises(ValueError, match="leave out rank="):
        readers.prepare(Accelerator(), Loader(dataset, pad_ranks=False))


def make_trainer(kind, dataset, out, **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    model = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=16, num_labels=3, **sizes))
    settings = {
        "per_device_train_batch_size": 3,
        "per_device_eval_batch_size": 3,
        "save_steps": 1,
        "learning_rate": 0.01,
    }
    arguments = transformers.TrainingArguments(out, use_cpu=True, disable_tqdm=True, optim="sgd", **settings)
    return kind(model, arguments, train_dataset=dataset, eval_dataset=dataset, **options)


def batches_of(trainer, checkpoint=None):
    seen = []
    compute_loss = trainer.compute_loss

    def record(model, inputs, **options):
        seen.append(tuple(inputs.values()))
        return compute_loss(model, inputs, **options)

    trainer.compute_loss = record
    trainer.train(checkpoint and str(checkpoint))
    return seen


def weights_after(trainer):
    trainer.train()
    return trainer.model.state_dict()


def test_it_trains_and_evaluates_as_the_stock_trainer_on_imagefolder(lossless, tmp_path):
    folder, pack = lossless
    transform = v2.Compose([v2.CenterCrop(16), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    stock = make_trainer(
        transformers.Trainer, ImageFolder(folder, transform), tmp_path, data_collator=readers.collate_dict
    )
    expected = weights_after(stock), stock.evaluate()["eval_loss"], stock.predict(stock.eval_dataset).predictions
    for options in ({}, {"data_collator": lambda samples: readers.collate_dict(samples)}):
        ours = make_trainer(readers.Trainer, LMDBDataset(pack, transform=transform), tmp_path, **options)
        unlabelled = LMDBDataset(pack, transform=transform, fields=[])
        found = weights_after(ours), ours.evaluate()["eval_loss"], ours.predict(unlabelled).predictions
        torch.testing.assert_close(found, expected)
        assert not called_steps(ours.get_train_dataloader().loader)


@pytest.mark.parametrize("step", [5, 7])
def test_it_resumes_as_an_unbroken_run(lossless, tmp_path, step):
    dataset = LMDBDataset(lossless[1], transform=v2.Compose([v2.RandomResizedCrop(16), PROCESSOR]))
    make = partial(make_trainer, readers.Trainer, dataset, tmp_path, batch_transform=v2.MixUp(num_classes=3))
    expected = batches_of(make())
    torch.testing.assert_close(batches_of(make(), tmp_path / f"checkpoint-{step}"), expected[step:])


def test_a_bare_loader_in_the_stock_trainer_resumes_at_the_same_sample(lossless, tmp_path):
    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return Loader(
                self.train_dataset, 3, True, seed=0, batch_transform=lambda x, y: {"pixel_values": x, "labels": y}
            )

    make = partial(make_trainer, Trainer, LMDBDataset(lossless[1], transform=PROCESSOR), tmp_path)
    expected = batches_of(make())
    torch.testing.assert_close(batches_of(make(), tmp_path / "checkpoint-7"), expected[7:])


TWO_RANKS = """
import json, sys, torch, transformers
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2
import readers

folder, pack, out, tests = sys.argv[1:]
sys.path.append(tests)
from test_hugging_face import make_trainer

transform = v2.Compose([v2.CenterCrop(16), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
datasets = {"ours": readers.LMDBDataset(pack, transform=transform), "stock": ImageFolder(folder, transform)}
results = {kind: [] for kind in datasets}
for split_batches in (False, True):
    config = DataLoaderConfiguration(split_batches=split_batches, use_seedable_sampler=True, data_seed=1)
    accelerator = Accelerator(cpu=True, dataloader_config=config, gradient_accumulation_steps=3)
    for kind, dataset in datasets.items():
        make = readers.Loader if kind == "ours" else DataLoader
        train, validation = make(dataset, 2, shuffle=True), make(dataset, 4)
        torch.manual_seed(0)
        model = torch.nn.Linear(16, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 2 * len(train))
        objects = model, optimizer, train, validation, scheduler
        prepared = readers.prepare(accelerator, *objects) if kind == "ours" else accelerator.prepare(*objects)
        model, optimizer, train, validation, scheduler = prepared
        results[kind] += [len(train), len(validation)]
        for epoch in range(2):
            for images, targets in train:
                with accelerator.accumulate(model):
                    accelerator.backward(model(images).mean())
                    optimizer.step(), scheduler.step(), optimizer.zero_grad()
                results[kind] += [*scheduler.get_last_lr(), *targets.tolist(), images.mean().item()]
        for images, _ in validation:
            results[kind] += accelerator.gather_for_metrics(model(images).mean((1, 2, 3))).tolist()

cached = readers.prepare(accelerator, readers.Loader(datasets["ours"], 2, cache="ram"))
results["cached samples"] = len(cached.loader.order.fixed_share())
unprepared = accelerator.prepare(readers.Loader(datasets["ours"], 2))
next(iter(unprepared))
try:
    list(unprepared)
except RuntimeError as error:
    results["error"] = str(error)
results["own share"] = len(list(readers.Loader(datasets["ours"], 1, world_size=2)))

for kind, trainer in {"ours": readers.Trainer, "stock": transformers.Trainer}.items():
    trainer = make_trainer(trainer, datasets[kind], f"{out}/{kind}", data_collator=readers.collate_dict)
    trainer.train()
    results[kind] += [trainer.evaluate()["eval_loss"], *trainer.predict(datasets[kind]).predictions[:, 0].tolist()]
json.dump(results, open(f"{out}/{torch.distributed.get_rank()}.json", "w"))
torch.distributed.destroy_process_group()
"""


def test_two_ranks_get_a_dataloaders_learning_rates_samples_and_metrics(lossless, tmp_path):
    (script := tmp_path / "train.py").write_text(TWO_RANKS)
    torchrun(2, script, *lossless, tmp_path, Path(__file__).parent)
    for rank in range(2):
        results = json.loads((tmp_path / f"{rank}.json").read_text())
        assert results["ours"] == pytest.approx(results["stock"], abs=1e-5) and len(results["ours"]) > 100
        assert "readers.prepare(accelerator" in results["error"]
        assert results["own share"] == results["cached samples"] == 7


def test_trainer_takes_the_default_collator_as_an_object_and_refuses_integer_pixels(packs, tmp_path):
    config = transformers.ViTConfig(image_size=32, num_hidden_layers=1, hidden_size=12, intermediate_size=12)
    model, arguments = transformers.ViTForImageClassification(config), transformers.TrainingArguments(tmp_path)

    def first_batch(**options):
        dataset = LMDBDataset(packs["raw"], **options)
        trainer = readers.Trainer(model, arguments, transformers.DefaultDataCollator(), dataset)
        return next(iter(trainer.get_train_dataloader()))

    assert first_batch(normalize=True).keys() == {"pixel_values", "labels"}
    with pytest.raises(TypeError, match="image processor as transform="):
        first_batch()


def test_trainer_learns_from_mixed_labels_by_cross_entropy_and_then_evaluates(packs, tmp_path):
    config = transformers.ViTConfig(
        image_size=32, num_hidden_layers=1, hidden_size=12, intermediate_size=12, num_labels=3
    )
    model, dataset = transformers.ViTForImageClassification(config), LMDBDataset(packs["raw"], normalize=True)
    arguments = transformers.TrainingArguments(tmp_path, max_steps=2, gradient_accumulation_steps=2)
    trainer = readers.Trainer(model, arguments, None, dataset, dataset, batch_transform=v2.MixUp(num_classes=3))
    assert trainer.train().training_loss == pytest.approx(math.log(3), abs=0.1)
    assert trainer.evaluate()["eval_loss"] == pytest.approx(math.log(3), abs=0.1)
