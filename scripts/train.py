"""Trains a ResNet on a pack: python scripts/train.py PACK"""

import argparse

import torch
import torchvision
from torch.utils.data import DataLoader

from readers import LMDBDataset

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack")
    parser.add_argument("--split")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=1)
    options = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    dataset = LMDBDataset(options.pack, options.split)
    normalizer = dataset.normalizer.to(device)
    model = torchvision.models.resnet18(num_classes=len(dataset.classes)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for epoch in range(options.epochs):
        losses = []
        for images, targets in DataLoader(dataset, options.batch_size, shuffle=True, num_workers=2):
            loss = torch.nn.functional.cross_entropy(model(normalizer(images.to(device))), targets.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        print(f"epoch {epoch}: loss {torch.stack(losses).mean():.3f}")
