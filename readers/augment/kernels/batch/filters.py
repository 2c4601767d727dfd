"""Blurring and sharpening."""

import numpy as np
import torch

from readers.augment.edits import blur_weights
from readers.augment.kernels.batch.geometry import source_positions
from readers.augment.kernels.batch.group import Group
from readers.augment.kernels.batch.pixels import upload


def blur(group: Group, mode: str) -> torch.Tensor:
    """Two matrix products for each image, since each has its own weights and its own edges."""
    count, height, width, _ = group.images.shape
    images = _matrices(group, 0, mode) @ group.images.view(count, height, -1)
    columns = images.view(count, height, width, -1).transpose(1, 2).reshape(count, width, -1)
    return (_matrices(group, 1, mode) @ columns).view(count, width, height, -1).transpose(1, 2)


def _matrices(group: Group, axis: int, mode: str) -> torch.Tensor:
    """Returns [N, size, size]: each result's share of each source row or column."""
    each = [blur_weights(edit, axis) for edit in group.edits]
    radius, size = max(map(len, each)) - 1, group.images.shape[1 + axis]
    weights = np.zeros((len(each), radius + 1), np.float32)
    for row, sample_taps in zip(weights, each, strict=True):
        row[: len(sample_taps)] = sample_taps
    shares = upload(np.concatenate([weights[:, :0:-1], weights], 1), group.device)[:, None].expand(-1, size, -1)
    wanted = torch.arange(size, device=group.device)[:, None] + torch.arange(-radius, radius + 1, device=group.device)
    sources = source_positions(wanted, (group.height, group.width)[axis][..., 0].long(), mode)
    return shares.new_zeros((len(each), size, size)).scatter_add_(2, sources, shares)


def sharpen(group: Group) -> torch.Tensor:
    """Blends with a smoothed image. The outermost pixels stay as they are."""
    images = group.images
    sums = images + images.roll(1, 1) + images.roll(-1, 1)
    smooth = (sums + sums.roll(1, 2) + sums.roll(-1, 2)).add_(images, alpha=4).div_(13)
    if group.dtype == torch.uint8:
        smooth.round_()
    rows, columns = group.rows, group.columns
    is_inner = ((rows > 0) & (rows < group.height - 1)) & ((columns > 0) & (columns < group.width - 1))
    return torch.where(is_inner, group.finish(torch.addcmul(images, smooth - images, 1 - group.amount)), images)
