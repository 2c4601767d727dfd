"""Affine and perspective warps. `grid_sample` knows neither each image's own edges nor Pillow's cubic."""

import torch

from readers.augment.kernels.batch.group import Group


def warp(group: Group, taps: int) -> torch.Tensor:
    matrix, x, y = group.parameters.split(1, 3), group.columns + 0.5, group.rows + 0.5
    depth = 1 / (x * matrix[6] + (y * matrix[7] + 1))
    xs = (x * matrix[0] + (y * matrix[1] + matrix[2])) * depth
    ys = (x * matrix[3] + (y * matrix[4] + matrix[5])) * depth
    is_inside = (xs >= 0) & (xs < group.width) & (ys >= 0) & (ys < group.height)

    _, _, width, channels = group.images.shape
    pixels, result = group.images.flatten(1, 2), torch.zeros_like(group.images)
    columns = _taps(xs.where(is_inside, 0), group.width, taps)
    for row, down in _taps(ys.where(is_inside, 0), group.height, taps):
        for column, across in columns:
            sources = column.add(row, alpha=width).flatten(1, 2).expand(-1, -1, channels)
            result.addcmul_(pixels.gather(1, sources).view_as(result), down * across)
    return result.where(is_inside, group.fill)


def _taps(points: torch.Tensor, length: torch.Tensor, taps: int) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Returns each tap's positions along one axis, and its weights."""
    if taps == 1:
        return [(points.long(), points.new_ones(1))]
    first = (points - 0.5).floor_()
    t = points - 0.5 - first
    if taps == 2:
        weights = {0: 1 - t, 1: t}
    else:
        weights = {-1: t * (t * (2 - t) - 1), 0: 1 + t * t * (t - 2), 1: t * (1 + t * (1 - t)), 2: t * t * (t - 1)}
    return [((first + tap).clamp_(min=0).minimum(length - 1).long(), shares) for tap, shares in weights.items()]
