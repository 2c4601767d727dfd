"""The recipes that other libraries can express. Each peer reads the pack's own JPEGs, apart from FFCV."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, Subset

from benchmark.loaders import Epoch
from benchmark.recipe_transforms import MEAN, STD, VIEWS
from readers import LMDBDataset

# The probability of jitter and of grey, beside the arguments of `view`
_VIEWS = {name: [(0.8, 0.2, *each) for each in views] for name, views in VIEWS.items()}
_VIEWS["ColorJitter"] = [(1, 0, 224, (0.08, 1), (0.4, 0.4, 0.4, 0.1), 0, 0)]
_VIEWS["timm's default"] = [(1, 0, 224, (0.08, 1), (0.4, 0.4, 0.4, 0), 0, 0)]


def _stock(transform: Callable, dataset: LMDBDataset, count: int, batch_size: int) -> Iterable:
    return DataLoader(Subset(LMDBDataset(dataset.root, transform=transform), range(count)), batch_size, True)


def albumentations(recipe: str, dataset: LMDBDataset, count: int, batch_size: int, scratch: Path) -> Epoch:
    import albumentations as library
    import cv2

    def view(jitters, greys, size, scale, jitter, blur, solarize):
        steps = [
            library.RandomResizedCrop((size, size), scale),
            library.HorizontalFlip(),
            library.ColorJitter(*jitter, p=jitters),
            library.ToGray(p=greys),
            library.GaussianBlur(sigma_limit=(0.1, 2), p=blur),
            library.Solarize(p=solarize),
            library.Normalize(MEAN, STD),
            library.ToTensorV2(),
        ]
        return library.Compose([step for step in steps if step.p])

    cv2.setNumThreads(0)
    views = [view(*each) for each in _VIEWS[recipe]]

    def transform(image: torch.Tensor) -> list[torch.Tensor]:
        pixels = image.permute(1, 2, 0).numpy()
        return [each(image=pixels)["image"] for each in views]

    loader = _stock(transform, dataset, count, batch_size)
    return lambda: (len(targets) for _, targets in loader)


def kornia(recipe: str, dataset: LMDBDataset, count: int, batch_size: int, scratch: Path) -> Epoch:
    """It works on whole batches, so our fused crops feed it."""
    from kornia import augmentation
    from torchvision.transforms import v2

    from readers import Views

    def view(jitters, greys, size, scale, jitter, blur, solarize):
        steps = [
            augmentation.ColorJitter(*jitter, p=jitters),
            augmentation.RandomGrayscale(p=greys),
            augmentation.RandomGaussianBlur(size // 10 | 1, (0.1, 2), p=blur),
            augmentation.RandomSolarize(0, 0, p=solarize),
        ]
        return [step for step in steps if step.p]

    if recipe in _VIEWS:
        crops, views = [each[2:4] for each in _VIEWS[recipe]], [view(*each) for each in _VIEWS[recipe]]
    elif recipe == "RandAugment":
        crops, views = [(224,)], [[augmentation.auto.RandAugment(2, 9), augmentation.RandomErasing(p=0.25)]]
    else:
        crops, views = [(176,)], [[augmentation.auto.TrivialAugment(), augmentation.RandomErasing(p=0.1)]]
    views = [torch.nn.Sequential(*steps, augmentation.Normalize(MEAN, STD)) for steps in views]
    transform = Views([v2.Compose([v2.RandomResizedCrop(*crop), v2.RandomHorizontalFlip()]) for crop in crops])
    loader = _stock(transform, dataset, count // 2, batch_size)

    @torch.no_grad()
    def epoch() -> Iterable[int]:
        for batches, targets in loader:
            for each, images in zip(views, batches, strict=True):
                each(images / 255)
            yield len(targets)

    return epoch


def dali(recipe: str, dataset: LMDBDataset, count: int, batch_size: int, scratch: Path) -> Epoch:
    from nvidia.dali import fn, pipeline_def
    from nvidia.dali.auto_aug import rand_augment, trivial_augment

    (scratch / "0").mkdir()
    for i in range(count):
        (scratch / f"0/{i}.jpg").write_bytes(dataset.encoded(i))

    def around(middle, reach):
        return fn.random.uniform(range=[middle - reach, middle + reach]) if reach else middle

    def normalized(images):
        mean, std = ([255 * value for value in values] for values in (MEAN, STD))
        return fn.crop_mirror_normalize(images, mean=mean, std=std, mirror=fn.random.coin_flip(), output_layout="HWC")

    def view(images, jitters, greys, size, jitter, blur):
        """It leaves out DINO's solarizing, as the policies below leave out erasing."""
        if fn.random.coin_flip(probability=jitters):
            factors = {name: around(1.0, jitter[i]) for i, name in enumerate(("brightness", "contrast", "saturation"))}
            images = fn.color_twist(images, hue=around(0.0, 360 * jitter[3]), **factors)
        if fn.random.coin_flip(probability=greys):
            images = fn.hsv(images, saturation=0.0)
        if fn.random.coin_flip(probability=blur):
            images = fn.gaussian_blur(images, sigma=around(1.05, 0.95))
        return normalized(images)

    @pipeline_def(batch_size=batch_size, num_threads=1, device_id=None, enable_conditionals=True)
    def define():
        jpegs, targets = fn.readers.file(file_root=str(scratch), shuffle_after_epoch=True)
        if recipe in VIEWS:
            images, views = fn.decoders.image(jpegs), []
            for jitters, greys, size, scale, jitter, blur, _ in _VIEWS[recipe]:
                crop = fn.random_resized_crop(images, size=size, random_area=list(scale))
                views.append(view(crop, jitters, greys, size, jitter, blur))
            return targets, *views
        size = 176 if recipe == "TrivialAugmentWide" else 224
        images = fn.resize(fn.decoders.image_random_crop(jpegs), size=[size, size])
        if recipe == "RandAugment":
            return targets, normalized(rand_augment.rand_augment(images, 2, 9, shape=(size, size)))
        if recipe == "TrivialAugmentWide":
            return targets, normalized(trivial_augment.trivial_augment_wide(images))
        return targets, view(images, 1, 0, size, _VIEWS[recipe][0][4], 0)

    pipeline = define()
    return lambda: (len(pipeline.run()[0]) for _ in range(count // batch_size))


def ffcv(dataset: LMDBDataset, count: int, batch_size: int, scratch: Path) -> Epoch:
    """timm's default is the one recipe without hue, blur or a policy."""
    from ffcv import fields, loader, transforms, writer
    from ffcv.fields import decoders

    path = str(scratch / "data.beton")
    arrays = Subset(LMDBDataset(dataset.root, transform=lambda image: image.permute(1, 2, 0).numpy()), range(count))
    written = {"image": fields.RGBImageField("jpg", jpeg_quality=90), "label": fields.IntField()}
    writer.DatasetWriter(path, written, num_workers=1).from_indexed_dataset(arrays)
    jitter = (transforms.RandomBrightness, transforms.RandomContrast, transforms.RandomSaturation)
    steps = [decoders.RandomResizedCropRGBImageDecoder((224, 224)), transforms.RandomHorizontalFlip()]
    steps += [make(0.4, p=1) for make in jitter]
    steps += [transforms.NormalizeImage(255 * np.array(MEAN), 255 * np.array(STD), np.float32), transforms.ToTensor()]
    pipelines = {"image": steps, "label": [decoders.IntDecoder(), transforms.ToTensor()]}
    batches = loader.Loader(path, batch_size, 1, order=loader.OrderOption.RANDOM, pipelines=pipelines)
    return lambda: (len(targets) for _, targets in batches)


_POLICIES = ("RandAugment", "TrivialAugmentWide")
# peer: recipe: a function of the dataset, the samples in an epoch, the batch size and a scratch directory
PEERS: dict[str, dict[str, Callable[..., Epoch]]] = {
    "Albumentations": {recipe: partial(albumentations, recipe) for recipe in _VIEWS},
    "DALI": {recipe: partial(dali, recipe) for recipe in (*_VIEWS, *_POLICIES)},
    "Kornia": {recipe: partial(kornia, recipe) for recipe in (*_VIEWS, *_POLICIES)},
    "FFCV": {"timm's default": ffcv},
}
