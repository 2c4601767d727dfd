"""Lays out and copies runs of records and images in one call, without the GIL."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from readers.compiled.jit import kernel
from readers.compiled.memory import advance, copy, pointer, start_of


@kernel
def concatenate(addresses: NDArray[Any], lengths: NDArray[Any], out: NDArray[Any]) -> None:
    """Copies the bytes at each address into the uint8 array `out`, one run after another."""
    written = 0
    for i in range(len(addresses)):
        if written + lengths[i] > len(out):
            raise ValueError("the records do not fit")
        copy(advance(start_of(out), written), pointer(addresses[i], out), lengths[i])
        written += lengths[i]


@kernel
def size_of(shapes: NDArray[Any], pixel_bytes: int) -> int:
    """Returns the bytes that images of `shapes` ([N, 2]) take together."""
    pixels = 0
    for i in range(len(shapes)):
        pixels += shapes[i, 0] * shapes[i, 1]
    return pixels * pixel_bytes


@kernel
def lay_out(memory: NDArray[Any], shapes: NDArray[Any], pixel_bytes: int) -> NDArray[Any]:
    """Returns the table of `Images` that lie one after another in the uint8 array `memory`."""
    table, offset = np.empty((len(shapes), 4), np.int64), 0
    for i in range(len(shapes)):
        table[i, 0], table[i, 1] = np.int64(memory.ctypes.data) + offset, shapes[i, 1] * pixel_bytes
        table[i, 2], table[i, 3] = shapes[i, 0], shapes[i, 1]
        offset += shapes[i, 0] * table[i, 1]
    if offset > len(memory):
        raise ValueError("the images do not fit")
    return table


@kernel
def windows_within(table: NDArray[Any], outer: NDArray[Any], inner: NDArray[Any], pixel_bytes: int) -> NDArray[Any]:
    """Returns the table of the `inner` windows, given that of the `outer`. A window is top, left, height and width."""
    within = np.empty_like(table)
    for i in range(len(table)):
        offset = (inner[i, 0] - outer[i, 0]) * table[i, 1] + (inner[i, 1] - outer[i, 1]) * pixel_bytes
        within[i, 0], within[i, 1] = table[i, 0] + offset, table[i, 1]
        within[i, 2], within[i, 3] = inner[i, 2], inner[i, 3]
    return within
