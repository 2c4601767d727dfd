"""Images made one by one to a batch, and batches to their device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.data import default_collate
from torchvision import tv_tensors

from readers.loader.batched import upload
from readers.loader.sources import Context


def unequal_shapes(*examples: tuple[str, Sequence[int]]) -> ValueError:
    found = " and ".join(f"{name} is {'x'.join(map(str, shape))}" for name, shape in examples)
    return ValueError(
        f"Samples of unequal shape cannot form a batch: {found}. Give the dataset a transform with a fixed output "
        "size (RandomResizedCrop, or Resize then CenterCrop), build the pack with --size and --fit crop or pad, "
        "or pass a collate_fn."
    )


def check_alike(images: Sequence[torch.Tensor], name: Callable[[int], str]) -> None:
    for i, image in enumerate(images):
        if image.shape != images[0].shape:
            raise unequal_shapes((name(0), images[0].shape), (name(i), image.shape))
        if image.dtype != images[0].dtype:
            raise ValueError(
                f"{name(0)} is {images[0].dtype} but {name(i)} is {image.dtype}, so their pixels are on different "
                "scales. Give all datasets the same normalize= and transform, and packs of the same codec."
            )


def collate_images(images: list[Any], name: Callable[[int], str], context: Context) -> Any:
    """What `default_collate` gives, with [C, H, W] tensors stacked channels-last."""
    if not all(isinstance(image, torch.Tensor) and image.dim() == 3 for image in images):
        return default_collate(images)
    check_alike(images, name)
    channels, height, width = images[0].shape
    out = context.buffers.empty((len(images), height, width, channels), images[0].dtype)
    context.threads.share(
        lambda part: torch.stack([i.permute(1, 2, 0) for i in images[part]], out=out[part]), len(out), 16
    )
    return out.permute(0, 3, 1, 2)


def deliver(batch: Any, device: torch.device, dtype: torch.dtype | None) -> Any:
    """`batch` with its tensors on `device`, and its images (its first part) channels-last and in `dtype`."""

    def move(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_cpu or device.type == "cpu":
            return tensor
        moved = upload(tensor, device)
        return tv_tensors.wrap(moved, like=tensor) if isinstance(tensor, tv_tensors.TVTensor) else moved

    def shape(images: torch.Tensor) -> torch.Tensor:
        layout = torch.channels_last if images.dim() == 4 else torch.preserve_format
        return images.to(dtype if dtype and images.is_floating_point() else images.dtype, memory_format=layout)

    batch = tree_map_only(torch.Tensor, move, batch)
    is_sequence = type(batch) in (list, tuple) and len(batch) > 0
    images = tree_map_only(_is_image, shape, batch[0] if is_sequence else batch)
    if dtype and not any(_is_image(leaf) and leaf.dtype == dtype for leaf in tree_leaves(images)):
        raise needs_floats(dtype)
    return type(batch)([images, *batch[1:]]) if is_sequence else images


def needs_floats(dtype: torch.dtype) -> ValueError:
    return ValueError(
        f"dtype={dtype} needs normalized images, but these are integers. "
        "Pass normalize=True to the dataset, or leave out dtype."
    )


def _is_image(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and leaf.dim() >= 3
