"""Runs a program with the batch kernels, within the device's memory."""

from collections.abc import Callable, Sequence

import torch

from readers.augment.images import DeviceImages, FusedImages
from readers.augment.kernels.batch import run_passes
from readers.augment.kernels.batch.pixels import Pixels
from readers.augment.primitives import LENGTH, Layout, Pass, Stage
from readers.augment.program import Program


def uses_batch_kernels(device: torch.device) -> bool:
    """Whether programs run on the device. The batch kernels' matrix products only pay on a GPU."""
    return device.type == "cuda"


def run_on_device(program: Program, pixels_of: Callable[[slice], Pixels], max_pixels: int) -> FusedImages:
    """`pixels_of` returns some of the first images. A kernel works on no more than about `max_pixels` at once."""
    shapes = program.shapes
    parts = _run_in_parts(slice(0, len(shapes)), program.first, program.passes, pixels_of, max_pixels)
    return DeviceImages(parts, shapes)


def _run_in_parts(
    part: slice, first: Layout, passes: Sequence[Pass], pixels_of: Callable[[slice], Pixels], max_pixels: int
) -> list[torch.Tensor]:
    own_first, own_passes = first._replace(shapes=first.shapes[part]), [each.part(part) for each in passes]
    # Batch kernels pad every window to the largest.
    windows = [
        each.primitive.table[:, LENGTH].max(0).prod() for each in own_passes if isinstance(each.primitive, Stage)
    ]
    count = part.stop - part.start
    if count == 1 or not windows or count * max(own_first.shapes.prod(1).mean(), *windows) <= max_pixels:
        return [run_passes(pixels_of(part), own_first, own_passes)]
    middle = part.start + (count + 1) // 2
    halves = slice(part.start, middle), slice(middle, part.stop)
    return [images for half in halves for images in _run_in_parts(half, first, passes, pixels_of, max_pixels)]
