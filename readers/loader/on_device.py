"""Runs a program with the batch kernels, within the device's memory."""

from collections.abc import Callable, Sequence

import torch

from readers.augment.images import DeviceImages, FusedImages
from readers.augment.kernels.batch import run_passes
from readers.augment.kernels.batch.pixels import Pixels
from readers.augment.primitives import LENGTH, Edits, Layout, Pass, Stage
from readers.augment.program import Program

_EDIT_COPIES = 4  # An edit needs about this many times the scratch memory of a resize.


def uses_batch_kernels(device: torch.device) -> bool:
    """Whether programs run on the device. The batch kernels' matrix products only pay on a GPU."""
    return device.type == "cuda"


def run_on_device(program: Program, pixels_of: Callable[[slice], Pixels], max_pixels: int) -> FusedImages:
    """Runs the program with the batch kernels.

    `pixels_of` returns some of the first images. A kernel works on no more than about `max_pixels` at once.
    """
    shapes = program.shapes
    parts = _run_in_parts(slice(0, len(shapes)), program.first, program.passes, pixels_of, max_pixels)
    return DeviceImages(parts, shapes)


def _run_in_parts(
    part: slice, first: Layout, passes: Sequence[Pass], pixels_of: Callable[[slice], Pixels], max_pixels: int
) -> list[torch.Tensor]:
    own_first, own_passes = first._replace(shapes=first.shapes[part]), [each.part(part) for each in passes]
    windows = [_pixels_worked_on(each) for each in own_passes if isinstance(each.primitive, Stage | Edits)]
    count = part.stop - part.start
    if count == 1 or not windows or count * max(own_first.shapes.prod(1).mean(), *windows) <= max_pixels:
        return [run_passes(pixels_of(part), own_first, own_passes)]
    middle = part.start + (count + 1) // 2
    halves = slice(part.start, middle), slice(middle, part.stop)
    return [images for half in halves for images in _run_in_parts(half, first, passes, pixels_of, max_pixels)]


def _pixels_worked_on(each: Pass) -> int:
    """Batch kernels pad every window and every result to the largest."""
    result = each.after.shapes.max(0).prod()
    if isinstance(each.primitive, Stage):
        return max(result, each.primitive.table[:, LENGTH].max(0).prod())
    return _EDIT_COPIES * result
