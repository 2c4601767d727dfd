"""Runs each sample's edits in place. A kernel is given one edit for each image, and skips those of other kinds."""

from collections.abc import Callable
from typing import Any

import numpy as np

from readers.augment import edits as kinds
from readers.augment.edits import ERASE, FILL, KIND, NOISE_LENGTH, PARAMETERS, noise
from readers.augment.kernels.cpu.colour import adjust_colours, equalize
from readers.augment.kernels.cpu.filters import blur, sharpen
from readers.augment.kernels.cpu.kernel import LIKE, Kernel
from readers.augment.kernels.cpu.warp import warp
from readers.augment.primitives import Edits, Layout, white_of
from readers.compiled.jit import kernel
from readers.compiled.memory import advance, pointer, start_of
from readers.compiled.vectors import convert
from readers.format.index import Array


def prepare_edits(primitive: Edits, before: Layout, after: Layout) -> Kernel:
    options, calls = (before.channels, float(white_of(before.dtype)), LIKE[before.dtype]), []
    for slot in range(primitive.table.shape[1]):
        edits = primitive.table[:, slot].copy()
        calls += [(each, edits) for each in {_KERNELS[kind] for kind in set(edits[:, KIND].tolist()) if kind}]

    def run_edits(run: slice, sources: Array, outputs: Array) -> None:
        for each, edits in calls:
            each(outputs, edits[run], *options)

    return run_edits


def _erase(images: Array, edits: Array, channels: int, white: float, like: Array) -> None:
    _erase_with(noise(), images, edits, channels, like)


@kernel
def _erase_with(noise: Array, images: Array, edits: Array, channels: int, like: Array) -> None:
    for i in range(len(edits)):
        if edits[i, KIND] != ERASE:
            continue
        top, left, height, width, position, step = edits[i, PARAMETERS : PARAMETERS + 6].astype(np.int64)
        row = np.empty(width * channels, np.float32)
        for at in range(len(row)):
            row[at] = edits[i, FILL + at % channels]
        for y in range(top, top + height):
            if step:
                for at in range(len(row)):
                    row[at] = noise[(position + at * step) & (NOISE_LENGTH - 1)]
                position += len(row) * step
            convert(advance(pointer(images[i, 0] + y * images[i, 1], like), left * channels), start_of(row), len(row))


_KERNELS: dict[float, Callable[..., Any]] = {
    **dict.fromkeys(range(kinds.BRIGHTNESS, kinds.PERMUTE + 1), adjust_colours),
    **dict.fromkeys((kinds.GAUSSIAN_BLUR, kinds.BOX_BLUR), blur),
    **dict.fromkeys(kinds.WARPS.values(), warp),
    kinds.EQUALIZE: equalize,
    kinds.SHARPNESS: sharpen,
    kinds.ERASE: _erase,
}
