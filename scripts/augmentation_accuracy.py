"""Trains a small network with a RandAugment recipe, fused and not, and prints both accuracies over several seeds."""

import argparse
import statistics

import torch
from torch import nn
from torch.utils.data import Subset
from torchvision.transforms import v2

from readers import LMDBDataset, Loader

_SIDE, _BATCH_SIZE = 32, 32


def network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def accuracy(pack: str, seed: int, epochs: int, *, fuse: bool) -> float:
    """The seed chooses the quarter of the samples that is held out, the first weights and the order."""
    torch.manual_seed(seed)
    steps = [
        v2.RandomResizedCrop(_SIDE, (0.35, 1)),
        v2.RandomHorizontalFlip(),
        v2.RandAugment(),
        v2.RandomErasing(0.25),
    ]
    train = LMDBDataset(pack, transform=v2.Compose(steps), normalize=True, fuse=fuse)
    test = LMDBDataset(pack, transform=v2.Compose([v2.Resize(_SIDE), v2.CenterCrop(_SIDE)]), normalize=True)
    order, held_out = torch.randperm(len(train)).tolist(), len(train) // 4
    loader = Loader(Subset(train, order[held_out:]), _BATCH_SIZE, True, drop_last=True, seed=seed, threads=1)
    model = network(len(train.classes))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, epochs * len(loader))
    for _ in range(epochs):
        for images, targets in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), targets).backward()
            optimizer.step()
            schedule.step()
    model.eval()
    with torch.no_grad():
        batches = Loader(Subset(test, order[:held_out]))
        return sum(int((model(images).argmax(1) == targets).sum()) for images, targets in batches) / held_out


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", help="a pack with classes and no splits")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--epochs", type=int, default=40)
    options = parser.parse_args()
    for fuse in (True, False):
        results = [accuracy(options.pack, seed, options.epochs, fuse=fuse) for seed in range(options.seeds)]
        error = statistics.stdev(results) / len(results) ** 0.5
        print(f"fuse={fuse}: {statistics.mean(results):.1%}, with a standard error of {error:.1%}", flush=True)
