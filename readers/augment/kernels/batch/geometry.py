"""Crops, pads, resizes and flips."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from readers.augment.kernels.batch.pixels import ALIGN, Pixels, as_floats, upload
from readers.augment.primitives import FLIP, FULL, LENGTH, OFFSET, OUT, START, Layout, Stage
from readers.format.index import Array
from readers.format.recipe import FILTERS


def run_stage(pixels: Pixels, stage: Stage, before: Layout) -> torch.Tensor:
    """Returns [B, H, W, C] at the stage's greatest size. Resized integers come as floats, not yet rounded."""
    return _crop(pixels, stage) if stage.radii is None else _resize(pixels, stage, before.dtype)


def source_positions(wanted: torch.Tensor, length: torch.Tensor, mode: str) -> torch.Tensor:
    """Returns the row or column inside the image that stands for each wanted one."""
    if mode == "reflect":
        wanted = length - 1 - (wanted % (2 * length - 2).clamp(min=1) - (length - 1)).abs()
    elif mode == "symmetric":
        wanted = torch.minimum(wanted % (2 * length), (-1 - wanted) % (2 * length))
    return torch.minimum(wanted.clamp(min=0), length - 1)


def _rows(pixels: Pixels, corners: Array, rows: torch.Tensor, width: int) -> torch.Tensor:
    """Returns [B, C, R, width]: the rows `rows` ([B, R]) of each image, counted from its corner."""
    origins = pixels.start + corners[:, 0] * pixels.row_step + corners[:, 1] * pixels.column_step
    planes = origins[:, None] + pixels.channel_step[:, None] * np.arange(pixels.channels)
    table = upload(np.column_stack([pixels.row_step, planes]), rows.device)[..., None]
    firsts = torch.addcmul(table[:, 1:], table[:, :1], rows[:, None])
    count = len(pixels.flat) - (width - 1) * pixels.column_step
    windows = pixels.flat.as_strided((count, width), (1, pixels.column_step))
    if windows.is_cpu:  # the same, but by memcpy
        return windows.index_select(0, firsts.flatten()).view(*firsts.shape, width)
    return windows[firsts]


def _walk(stage: Stage) -> tuple[Array, Array]:
    """Returns where the first output row and column lie in the resized window, and the step to the next, as [2, B]."""
    return (stage.table[:, OFFSET] + stage.table[:, FLIP] * (stage.table[:, OUT] - 1)).T, 1 - 2 * stage.table[:, FLIP].T


def _crop(pixels: Pixels, stage: Stage) -> torch.Tensor:
    device = pixels.flat.device
    height, width = stage.table[:, OUT].max(0).tolist()
    first, step, length = upload(np.stack([*_walk(stage), stage.table[:, LENGTH].T]), device)[..., None]
    wanted = torch.addcmul(first, step, torch.arange(max(height, width), device=device))
    mode = stage.padding.mode if stage.padding else "edge"
    inside = source_positions(wanted, length, mode)
    # Interleaved images are handled as one plane of single values, which keeps every copy contiguous.
    per_pixel = pixels.column_step
    plane = replace(pixels, channels=pixels.channels // per_pixel, column_step=1)
    rows, columns = inside[0, :, :height], inside[1, :, :width, None]
    if stage.padding or stage.table[:, FLIP, 1].any():
        images = _rows(
            plane, stage.table[:, START] * (1, per_pixel), rows, int(stage.table[:, LENGTH, 1].max()) * per_pixel
        )
        values = (columns * per_pixel + torch.arange(per_pixel, device=device)).flatten(1)
        images = images.gather(3, values[:, None, None].expand(*images.shape[:3], -1))
    else:
        images = _rows(
            plane, (stage.table[:, START] + stage.table[:, OFFSET] * (0, 1)) * (1, per_pixel), rows, width * per_pixel
        )
    if stage.padding and mode == "constant":
        kept = (inside == wanted).to(images.dtype)
        kept = kept[0, :, None, :height, None] * kept[1, :, None, None, :width].repeat_interleave(per_pixel, 3)
        images *= kept
        if any(stage.padding.fill):
            fill = np.tile(np.resize(stage.padding.fill, (plane.channels, 1, per_pixel)), width)
            fill = fill.astype(np.uint16).view(np.int16) if images.dtype == torch.int16 else fill.astype(np.float32)
            images += (1 - kept) * upload(fill, device).to(images.dtype)
    return images.unflatten(3, (width, per_pixel)).permute(0, 2, 3, 1, 4).flatten(3)


def _resize(pixels: Pixels, stage: Stage, stored: torch.dtype) -> torch.Tensor:
    """Two matrix products per image, columns first as in Pillow. Their transposes leave the channels last for free."""
    device = pixels.flat.device
    dtype = torch.float16 if device.type != "cpu" and stored in (torch.uint8, torch.float16) else torch.float32
    count, (height, width) = len(stage.table[:, OUT]), stage.table[:, OUT].max(0).tolist()
    source_height, source_width = (-(-stage.table[:, LENGTH].max(0) // ALIGN) * ALIGN).tolist()
    weights = _weights(stage, max(height, width), max(source_height, source_width), device, dtype)
    last_rows = upload(stage.table[:, LENGTH, :1] - 1, device)
    images = _rows(
        pixels, stage.table[:, START], torch.arange(source_height, device=device).minimum(last_rows), source_width
    )
    images = as_floats(images, dtype)
    for axis, size, source_size in ((1, width, source_width), (0, height, source_height)):
        images = weights[axis, :, :size, :source_size] @ images.reshape(count, -1, source_size).mT
        # Filters other than bilinear overshoot. Pillow clamps 8-bit pixels after each direction.
        if np.max(np.asarray(stage.radii)) > 1 and (stored == torch.uint8 or (stored == torch.uint16 and axis == 0)):
            images.clamp_(0, torch.iinfo(stored).max)
    return images.view(count, height, width, pixels.channels)


def _weights(stage: Stage, size: int, source_size: int, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    """Returns [2, B, size, source_size]: each output row's and column's share of each source row and column."""
    scale = (stage.table[:, LENGTH] / stage.table[:, FULL]).T
    blur = np.maximum(scale, 1)
    radii = np.broadcast_to(np.asarray(stage.radii), blur.shape)
    taps = min(source_size, math.ceil(2 * (radii * blur).max()))
    first, step = _walk(stage)
    table = np.stack([(first + 0.5) * scale - 0.5, step * scale, blur, radii, stage.table[:, LENGTH].T]).astype(
        np.float32
    )
    first_centre, centre_step, blurs, radius, length = upload(table, device)[..., None, None]
    centres = torch.addcmul(first_centre, centre_step, torch.arange(size, device=device)[:, None])
    lowest = torch.addcmul(centres, blurs, radius, value=-1).ceil_().clamp_(0, source_size - taps)
    sources = lowest + torch.arange(taps, device=device)
    distances, (usual, *others) = (sources - centres).div_(blurs).abs_(), np.unique(radii).tolist()
    shares = _KERNELS[usual](distances)
    for other in others:
        shares = torch.where(radius == other, _KERNELS[other](distances), shares)
    shares *= sources < length
    # Rows past a smaller image's end have no source, and must still come out finite.
    shares /= shares.sum(-1, keepdim=True).clamp_(min=0.1)
    weights = torch.zeros((*shares.shape[:3], source_size), dtype=dtype, device=device)
    return weights.scatter_(3, sources.long(), shares.to(dtype))


_KERNELS: dict[int, Callable[[torch.Tensor], torch.Tensor]] = {
    FILTERS["bilinear"]: lambda x: (1 - x).relu_(),
    FILTERS["bicubic"]: lambda x: torch.where(
        x < 1, (1.5 * x - 2.5) * x * x + 1, (((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2)
    ),
    FILTERS["lanczos"]: lambda x: x.sinc() * (x / 3).sinc() * (x < 3),
}
