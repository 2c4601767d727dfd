"""A batch's parts to one batch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import default_collate

from readers.augment.execute import Samples
from readers.augment.images import concatenate
from readers.augment.kernels.batch.pixels import device_dtype, upload
from readers.collation import collate_targets, collate_with
from readers.format.index import Array
from readers.loader.threads import Threads


class Part(NamedTuple):
    """One dataset's share of a batch."""

    positions: Array  # in the batch
    samples: Samples | list[Any]  # a list of what a dataset's own `__getitem__` returned
    name: Callable[[int], str]  # names one of them in a message

    def stacked(self) -> torch.Tensor | None:
        """Returns the images as [B, H, W, C], if they are one tensor already."""
        samples = self.samples
        if isinstance(samples, Samples) and samples.state and not samples.state.is_pil:
            return samples.images.stacked()
        return None

    def each(self) -> list[Any]:
        """Returns the samples as `dataset[i]` gives them."""
        samples = self.samples
        if isinstance(samples, list):
            return samples
        return [(samples.image(i), target) for i, target in enumerate(samples.targets)]


def collate_parts(parts: Sequence[Part], collate_fn: Callable[[list[Any]], Any] | None, threads: Threads) -> Any:
    """Returns what `default_collate` would, with the images channels-last, and targets with boxes as a list."""
    if not collate_fn and (views := _views_of(parts)):
        batches = [collate_parts(view, None, threads) for view in views]
        return [[images for images, _ in batches], batches[0][1]]
    order = np.argsort(np.concatenate([part.positions for part in parts])) if len(parts) > 1 else None
    stacks = [None if collate_fn else part.stacked() for part in parts]
    if all(s is not None and _kind(s[0]) == _kind(stacks[0][0]) for s in stacks):  # type: ignore[index]
        return _join_stacks(stacks, [part.samples.targets for part in parts], order)  # type: ignore[arg-type, union-attr]
    samples = [(sample, part, i) for part in parts for i, sample in enumerate(part.each())]
    if order is not None:
        samples = [samples[position] for position in order]
    whole = [sample for sample, _, _ in samples]
    if collate_fn:
        return threads.call(lambda: collate_fn(whole))

    def name(i: int) -> str:
        _, part, place = samples[i]
        return part.name(place)

    return collate_with(whole, lambda images: _stack_images(images, name, threads))


def _views_of(parts: Sequence[Part]) -> list[list[Part]]:
    """Returns the parts of each view, if all parts have the same number of views."""
    views = [list(_split_views(part)) for part in parts]
    return list(map(list, zip(*views, strict=True))) if len(set(map(len, views))) == 1 else []


def _split_views(part: Part) -> Iterator[Part]:
    if isinstance(samples := part.samples, Samples):
        for view in samples.views:
            yield part._replace(samples=replace(view, targets=samples.targets))


def _kind(image: torch.Tensor) -> tuple[torch.Size, torch.dtype]:
    return image.shape, image.dtype


def _join_stacks(stacks: list[torch.Tensor], targets: list[Any], order: Array | None) -> list[Any]:
    if order is None:
        [images], [joined] = stacks, targets
    else:
        images = concatenate(stacks)
        images = images.view(device_dtype(images.dtype))[upload(order, images.device)].view(images.dtype)
        joined = [target for part_targets in targets for target in part_targets]
        joined = [joined[position] for position in order]
    return [images.permute(0, 3, 1, 2), joined if isinstance(joined, torch.Tensor) else collate_targets(joined)]


def _stack_images(images: list[Any], name: Callable[[int], str], threads: Threads) -> Any:
    if not all(isinstance(image, torch.Tensor) and image.dim() == 3 for image in images):
        return default_collate(images)
    first = images[0]
    for i, image in enumerate(images):
        if image.shape != first.shape:
            one, other = ("x".join(map(str, each.shape)) for each in (first, image))
            raise ValueError(
                f"Samples of unequal shape cannot form a batch: {name(0)} is {one} and {name(i)} is {other}. Give the "
                "dataset a transform with a fixed output size (RandomResizedCrop, or Resize then CenterCrop), build "
                "the pack with --size and --fit crop or pad, batch with readers.BucketSampler, or pass a collate_fn."
            )
        if image.dtype != first.dtype:
            raise ValueError(
                f"{name(0)} is {first.dtype} but {name(i)} is {image.dtype}, so their pixels are on different "
                "scales. Give all datasets the same normalize= and transform, and packs of the same codec."
            )
    channels, height, width = first.shape
    out = threads.empty((len(images), height, width, channels), first.dtype)
    threads.share(lambda part: torch.stack([i.permute(1, 2, 0) for i in images[part]], out=out[part]), len(out), 16)
    return out.permute(0, 3, 1, 2)
