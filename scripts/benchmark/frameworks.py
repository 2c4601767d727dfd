"""What each interface costs on one core, in microseconds for each sample of normalized float32 batches."""

import os
import tempfile
from collections.abc import Iterable

import torch
import transformers
from accelerate import Accelerator
from torch.utils.data import DataLoader, Subset
from torchvision.transforms import v2

import readers
from benchmark.inputs import Inputs, Results
from benchmark.tasks import TASKS, images_per_second, pack_for


def run(inputs: Inputs) -> Results:
    cores, threads = os.sched_getaffinity(0), torch.get_num_threads()
    os.sched_setaffinity(0, [max(cores)])
    torch.set_num_threads(1)
    for task, count, batch_size in (("train", 1024, 64), ("32 px", 8192, 128)):
        pack = pack_for(inputs, task, "default JPEG", 4096 if task == "train" else 200_000)
        side = 224 if task == "train" else 32
        transforms = {"crops": TASKS[task][2], "processor": transformers.ViTImageProcessor(size=side)}
        for name, transform in transforms.items():
            if inputs.wants(row := f"{task}, {name}"):
                ours, stock = (
                    Subset(
                        readers.LMDBDataset(pack, None, transform, normalize=name == "crops", fuse=fuse), range(count)
                    )
                    for fuse in (True, False)
                )
                loaders = _loaders(ours, stock, batch_size)
                yield row, {name: _microseconds(loader, count) for name, loader in loaders.items()}
    os.sched_setaffinity(0, cores)
    torch.set_num_threads(threads)


def _loaders(ours: Subset, stock: Subset, batch_size: int) -> dict[str, Iterable]:
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(folder, use_cpu=True, per_device_train_batch_size=batch_size)
        trainer = readers.Trainer(torch.nn.Linear(1, 1), arguments, train_dataset=ours)
    mix = v2.MixUp(num_classes=len(ours.dataset.classes))
    return {
        "Loader": readers.Loader(ours, batch_size, True),
        "with MixUp": readers.Loader(ours, batch_size, True, batch_transform=mix),
        "Accelerate": readers.prepare(Accelerator(cpu=True), readers.Loader(ours, batch_size, True)),
        "Trainer": trainer.get_train_dataloader(),
        "DataLoader": DataLoader(ours, batch_size, True),
        "stock": DataLoader(stock, batch_size, True),
    }


def _microseconds(loader: Iterable, samples: int) -> float:
    def epoch() -> list[int]:
        for _ in loader:
            pass
        return [samples]

    return 1e6 / images_per_second(epoch, 1)
