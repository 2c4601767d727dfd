"""Operations on a whole batch, in device-neutral torch: the GPU runs what the CPU tests check."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from readers.format.index import Array
from readers.format.resample import RADII
from readers.loader.plan import Finish
from readers.loader.stages import Stage

# Tensor cores want sizes that are a multiple of this.
_ALIGN = 8


@dataclass(frozen=True)
class Pixels:
    """Images of any sizes in one flat tensor, with `slack` finite values after the last.

    Value (y, x, c) of image i is flat[start[i] + y * row_step[i] + x * column_step + c * channel_step[i]].
    """

    flat: torch.Tensor
    channels: int
    start: Array
    row_step: Array
    channel_step: Array
    column_step: int

    @classmethod
    def interleaved(cls, flat: torch.Tensor, channels: int, start: Array, shapes: Array) -> "Pixels":
        return cls(flat, channels, start, shapes[:, 1] * channels, np.ones_like(start), channels)

    @classmethod
    def planar(cls, flat: torch.Tensor, channels: int, start: Array, shapes: Array) -> "Pixels":
        return cls(flat, channels, start, shapes[:, 1], shapes[:, 0] * shapes[:, 1], 1)

    @classmethod
    def of_batch(cls, images: torch.Tensor) -> "Pixels":
        count, height, width, channels = images.shape
        shapes = np.tile([height, width], (count, 1))
        flat = torch.nn.functional.pad(images.flatten(), (0, slack(shapes, channels)))
        return cls.interleaved(flat, channels, np.arange(count) * images[0].numel(), shapes)

    def image(self, i: int, height: int, width: int) -> torch.Tensor:
        """A [C, H, W] view."""
        steps = int(self.channel_step[i]), int(self.row_step[i]), self.column_step
        return self.flat.as_strided((self.channels, height, width), steps, int(self.start[i]))


def slack(shapes: Array, channels: int) -> int:
    """Rows are fetched at the batch's greatest width, so the last may be read past its end."""
    return (int(shapes[:, 1].max()) + _ALIGN) * channels


def upload(array: Array | torch.Tensor, device: torch.device) -> torch.Tensor:
    tensor = torch.as_tensor(array, device="cpu")
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=device.type == "cuda")


def run_stages(pixels: Pixels, stages: list[Stage]) -> torch.Tensor:
    """[B, H, W, C] at the greatest size of the last stage. Resized uint8 pixels come as floats, not yet rounded."""
    is_uint8 = pixels.flat.dtype == torch.uint8
    for stage in stages:
        images = _resize(pixels, stage, is_uint8) if stage.filter else _crop(pixels, stage)
        if stage is not stages[-1]:
            pixels = Pixels.of_batch(images)
    return images


def finish_into(out: torch.Tensor, images: torch.Tensor, finish: Finish) -> None:
    """Both are [B, H, W, C], and `out` is contiguous. `finish` is on their device."""
    if finish.scale is None or finish.shift is None:
        out.copy_(images.round_() if images.is_floating_point() and not out.is_floating_point() else images)
    elif out.is_cpu:  # where whole rows vectorize, and a broadcast over three channels does not
        width = out.shape[2]
        torch.addcmul(finish.shift.repeat(width), images.flatten(2), finish.scale.repeat(width), out=out.flatten(2))
    else:
        torch.addcmul(finish.shift, images, finish.scale, out=out)


def _rows(pixels: Pixels, corners: Array, rows: torch.Tensor, width: int) -> torch.Tensor:
    """[B, C, R, width]: the rows `rows` ([B, R]) of each image, counted from its corner."""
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
    """[2, B] each: where the first output row and column lie in the resized window, and the step to the next."""
    return (stage.offset + stage.flip * (stage.out - 1)).T, 1 - 2 * stage.flip.T


def _crop(pixels: Pixels, stage: Stage) -> torch.Tensor:
    device = pixels.flat.device
    height, width = stage.out.max(0).tolist()
    first, step, length = upload(np.stack([*_walk(stage), stage.length.T]), device)[..., None]
    wanted = torch.addcmul(first, step, torch.arange(max(height, width), device=device))
    mode = stage.padding.mode if stage.padding else "edge"
    if mode == "reflect":
        wanted = length - 1 - (wanted % (2 * length - 2).clamp(min=1) - (length - 1)).abs()
    elif mode == "symmetric":
        wanted = torch.minimum(wanted % (2 * length), (-1 - wanted) % (2 * length))
    inside = torch.minimum(wanted.clamp(min=0), length - 1)
    # Interleaved images are handled as one plane of single values, which keeps every copy contiguous.
    per_pixel = pixels.column_step
    plane = replace(pixels, channels=pixels.channels // per_pixel, column_step=1)
    rows, columns = inside[0, :, :height], inside[1, :, :width, None]
    if stage.padding or stage.flip[:, 1].any():
        images = _rows(plane, stage.start * (1, per_pixel), rows, int(stage.length[:, 1].max()) * per_pixel)
        values = (columns * per_pixel + torch.arange(per_pixel, device=device)).flatten(1)
        images = images.gather(3, values[:, None, None].expand(*images.shape[:3], -1))
    else:
        images = _rows(plane, (stage.start + stage.offset * (0, 1)) * (1, per_pixel), rows, width * per_pixel)
    if stage.padding and mode == "constant":
        kept = (inside == wanted).to(images.dtype)
        kept = kept[0, :, None, :height, None] * kept[1, :, None, None, :width].repeat_interleave(per_pixel, 3)
        images *= kept
        if any(stage.padding.fill):
            fill = np.tile(np.resize(stage.padding.fill, (plane.channels, 1, per_pixel)), width)
            images += (1 - kept) * upload(fill, device).to(images.dtype)
    return images.unflatten(3, (width, per_pixel)).permute(0, 2, 3, 1, 4).flatten(3)


def _resize(pixels: Pixels, stage: Stage, is_uint8: bool) -> torch.Tensor:
    """Two matrix products per image, columns first as in Pillow. Their transposes leave the channels last for free."""
    device = pixels.flat.device
    dtype = torch.float32 if device.type == "cpu" else torch.float16
    count, (height, width) = len(stage.out), stage.out.max(0).tolist()
    source_height, source_width = (-(-stage.length.max(0) // _ALIGN) * _ALIGN).tolist()
    weights = _weights(stage, max(height, width), max(source_height, source_width), device, dtype)
    last_rows = upload(stage.length[:, :1] - 1, device)
    images = _rows(pixels, stage.start, torch.arange(source_height, device=device).minimum(last_rows), source_width)
    images = images.to(dtype)
    for axis, size, source_size in ((1, width, source_width), (0, height, source_height)):
        images = weights[axis, :, :size, :source_size] @ images.reshape(count, -1, source_size).mT
        if is_uint8 and stage.filter != "bilinear":  # the others overshoot
            images.clamp_(0, 255)
    return images.view(count, height, width, pixels.channels)


def _weights(stage: Stage, size: int, source_size: int, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    """[2, B, size, source_size]: each output row's and column's share of each source row and column."""
    scale = (stage.length / stage.full).T
    blur = np.maximum(scale, 1)
    radius = RADII[str(stage.filter)]
    taps = min(source_size, math.ceil(2 * radius * blur.max()))
    first, step = _walk(stage)
    table = np.stack([(first + 0.5) * scale - 0.5, step * scale, blur, stage.length.T]).astype(np.float32)
    first_centre, centre_step, blurs, length = upload(table, device)[..., None, None]
    centres = torch.addcmul(first_centre, centre_step, torch.arange(size, device=device)[:, None])
    lowest = torch.add(centres, blurs, alpha=-radius).ceil_().clamp_(0, source_size - taps)
    sources = lowest + torch.arange(taps, device=device)
    shares = _KERNELS[str(stage.filter)]((sources - centres).div_(blurs).abs_()).mul_(sources < length)
    # Rows past a smaller image's end have no source, and must still come out finite.
    shares /= shares.sum(-1, keepdim=True).clamp_(min=0.1)
    weights = torch.zeros((*shares.shape[:3], source_size), dtype=dtype, device=device)
    return weights.scatter_(3, sources.long(), shares.to(dtype))


_KERNELS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "bilinear": lambda x: (1 - x).relu_(),
    "bicubic": lambda x: torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2)),
    "lanczos": lambda x: x.sinc() * (x / 3).sinc() * (x < 3),
}
