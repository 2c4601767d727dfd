"""The primitives on a whole batch, in device-neutral torch: a GPU runs what the tests check on a CPU.

Between passes, a batch is one [B, H, W, C] tensor at the greatest of its shapes. Integer pixels may be held as floats.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from readers.augment import folding
from readers.augment.kernels.batch.edits import run_edits
from readers.augment.kernels.batch.geometry import run_stage
from readers.augment.kernels.batch.pixels import Pixels, as_floats, upload
from readers.augment.primitives import Edits, FirstChannel, Layout, Pass, ScaleShift, Stage


def run_passes(pixels: Pixels, first: Layout, passes: Sequence[Pass]) -> torch.Tensor:
    """Returns a contiguous [B, H, W, C] batch at the greatest of its shapes, which shares no memory with a cache."""
    layout = first
    if passes and isinstance(stage := passes[0].primitive, Stage):
        images, layout, passes = run_stage(pixels, stage, first), passes[0].after, passes[1:]
    elif (stacked := pixels.as_batch(first.shapes)) is not None:
        images = stacked
    else:
        images = run_stage(pixels, Stage(folding.identity(first.shapes)), first)
    for primitive, before, layout in passes:
        images = KERNELS[type(primitive)](images, primitive, before, layout)
    if images.dtype == torch.int16:
        images = images.view(torch.uint16)
    elif images.is_floating_point() and not layout.dtype.is_floating_point:
        images = images.round_()
    if images.dtype == layout.dtype:
        return images.contiguous()
    return images.to(layout.dtype, memory_format=torch.contiguous_format)


def _stage(images: torch.Tensor, stage: Stage, before: Layout, after: Layout) -> torch.Tensor:
    return run_stage(Pixels.of_batch(images), stage, before)


def _scale_shift(images: torch.Tensor, primitive: ScaleShift, before: Layout, after: Layout) -> torch.Tensor:
    scale, shift = upload(torch.tensor(primitive, dtype=torch.float32, device="cpu"), images.device)
    out = torch.empty(images.shape, dtype=after.dtype, device=images.device)
    return torch.addcmul(shift, as_floats(images) if images.dtype == torch.int16 else images, scale, out=out)


KERNELS: dict[type, Callable[[torch.Tensor, Any, Layout, Layout], torch.Tensor]] = {
    Stage: _stage,
    ScaleShift: _scale_shift,
    Edits: run_edits,
    FirstChannel: lambda images, primitive, before, after: images[..., :1].repeat(1, 1, 1, after.channels),
}
