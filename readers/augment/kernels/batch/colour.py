"""Edits that change each pixel on its own."""

import torch

from readers.augment.edits import BLUE_SHARE, GREEN_SHARE, RED_SHARE
from readers.augment.kernels.batch.group import Group


def brightness(group: Group) -> torch.Tensor:
    return group.finish(group.images * group.amount)


def contrast(group: Group) -> torch.Tensor:
    total = group.without_padding(_grey(group), 0).sum((1, 2), keepdim=True)
    return _blend(group, total / (group.height * group.width))


def saturation(group: Group) -> torch.Tensor:
    return _blend(group, _grey(group))


def _blend(group: Group, other: torch.Tensor) -> torch.Tensor:
    return group.finish(torch.addcmul(other * (1 - group.amount), group.images, group.amount))


def _grey(group: Group) -> torch.Tensor:
    if group.images.shape[3] == 1:
        return group.images
    red, green, blue = group.images.split(1, 3)
    grey = (red * RED_SHARE).add_(green, alpha=GREEN_SHARE).add_(blue, alpha=BLUE_SHARE)
    return grey.floor_() if group.dtype == torch.uint8 else grey


def shift_hue(group: Group, as_pillow: bool) -> torch.Tensor:
    """Hues are in sixths of a turn."""
    red, green, blue = group.images.split(1, 3)
    least, value = group.images.aminmax(dim=3, keepdim=True)
    chroma = value - least
    unless_red = torch.where(green < value, (red - green).add_(chroma, alpha=4), (blue - red).add_(chroma, alpha=2))
    hue = torch.where(red < value, unless_red, green - blue) / chroma.clamp(min=1e-12)
    if as_pillow:
        hue = (((hue % 6) * 42.5 + 1e-4).floor_() + (group.amount * 255).trunc()) % 256 / 42.5
        chroma = (chroma * 255 / value.clamp(min=1) + 1e-4).floor_() * value / 255
    else:
        hue += 6 * group.amount
    hues = (hue + torch.arange(5, 0, -2, device=group.device)).remainder_(6)
    return torch.addcmul(value, chroma, torch.minimum(hues, 4 - hues).clamp_(0, 1), value=-1).clamp_(0, group.white)


def permute(group: Group) -> torch.Tensor:
    return group.images.gather(3, group.parameters[..., :3].long().expand_as(group.images))


def posterize(group: Group) -> torch.Tensor:
    levels = 2**group.amount
    step = (256 if group.dtype == torch.uint8 else group.white) / levels
    return (group.images / step).floor_().clamp_(min=0).minimum(levels - 1) * step


def solarize(group: Group) -> torch.Tensor:
    return torch.where(group.images < group.amount, group.images, group.white - group.images)


def solarize_add(group: Group) -> torch.Tensor:
    return torch.where(group.images < group.white / 2, group.images + group.amount, group.images)


def autocontrast(group: Group) -> torch.Tensor:
    low = group.without_padding(group.images, torch.inf).amin((1, 2), keepdim=True)
    high = group.without_padding(group.images, -torch.inf).amax((1, 2), keepdim=True)
    scale = torch.where(high > low, group.white / (high - low), 1)
    return group.finish(torch.addcmul(torch.where(high > low, -low * scale, 0), group.images, scale))


def equalize(group: Group) -> torch.Tensor:
    levels = (group.images * (255.999 / group.white)).clamp_(0, 255).long()
    ones = group.without_padding(levels.new_ones(1, dtype=torch.int32).expand_as(levels), 0).flatten(1, 2)
    levels = levels.flatten(1, 2)
    counts = ones.new_zeros((len(levels), 256, levels.shape[2])).scatter_add_(1, levels, ones)
    below = counts.cumsum(1) - counts
    step = (below * (counts > 0)).amax(1, keepdim=True) // 255  # from the pixels below the brightest level
    unchanged = torch.arange(256, device=group.device)[:, None]
    table = torch.where(step > 0, ((below + step // 2) // step.clamp(min=1)).clamp_(max=255), unchanged)
    return (table.float() * (group.white / 255)).gather(1, levels).view_as(group.images)
