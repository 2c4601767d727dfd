"""Trains a ResNet on a pack: on a CPU, on one GPU, or on several with `torchrun --nproc-per-node N`."""

import argparse
import os
import time

import torch
import torch.distributed as dist
import torchvision
from torchvision.transforms import v2

from readers import LMDBDataset, Loader, PackError


def main(options: argparse.Namespace) -> None:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    if dist.is_torchelastic_launched():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported()

    dataset = LMDBDataset(options.pack, options.split, normalize=True)
    if not dataset.classes:
        raise SystemExit(f"{options.pack} has no labels to train on.")
    steps, mix = [v2.RandomResizedCrop(options.crop), v2.RandomHorizontalFlip()], None
    if options.recipe == "modern":  # after torchvision's recipe for its ResNet-50
        if dataset.stored_normalized:
            raise SystemExit("--recipe modern changes colours, which a float16 pack has already normalized.")
        steps += [v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR), v2.RandomErasing(0.1)]
        classes = len(dataset.classes)
        mix = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=classes), v2.CutMix(num_classes=classes)])
    dataset.transform = v2.Compose(steps)
    dtype = torch.bfloat16 if bf16 else torch.float32
    loader = Loader(dataset, options.batch_size, shuffle=True, device=device, dtype=dtype, batch_transform=mix)

    model = torchvision.models.get_model(options.model, num_classes=len(dataset.classes))
    model = model.to(device, memory_format=torch.channels_last)
    if dist.is_initialized():
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for epoch in range(options.epochs):
        started, total, count = time.perf_counter(), torch.zeros((), device=device), 0
        for images, targets in loader:
            if len(images) == 1:  # too few for batch normalization
                continue
            with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
                loss = torch.nn.functional.cross_entropy(model(images), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total, count = total + loss.detach() * len(images), count + len(images)
        if not dist.is_initialized() or dist.get_rank() == 0:
            mean_loss = total.item() / max(count, 1)
            rate = count / (time.perf_counter() - started)
            print(f"epoch {epoch}: loss {mean_loss:.3f}, {count:,} images at {rate:,.0f}/s")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack")
    parser.add_argument("--split")
    parser.add_argument("--model", default="resnet18", help="any of torchvision's classifiers")
    parser.add_argument("--crop", type=int, default=224)
    parser.add_argument(
        "--recipe",
        choices=["crop", "modern"],
        default="crop",
        help="modern adds TrivialAugmentWide, erasing, MixUp and CutMix",
    )
    parser.add_argument("--batch-size", type=int, default=256, help="per process")
    parser.add_argument("--epochs", type=int, default=1)
    try:
        main(parser.parse_args())
    except PackError as error:
        raise SystemExit(error) from None
