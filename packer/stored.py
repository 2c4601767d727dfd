"""A pack's samples back as plain pixels."""

import numpy as np

from readers.format.index import Array
from readers.format.pack import Pack


def read_pixels(pack: Pack, sample: int) -> Array:
    """Returns [H, W, C] as uint8, or as uint16 from a gray16 pack. Normalization is undone."""
    try:
        return pack.codec.decode_plain(*pack.read(sample))
    except ValueError as error:
        raise pack.undecodable(sample, error) from error


def read_preview(pack: Pack, sample: int, side: int) -> tuple[Array, int]:
    """Returns uint8 [H, W, C] that may be reduced to no less than `side`, and by what factor."""
    try:
        pixels, reduction = pack.codec.decode_preview(*pack.read(sample), side)
    except ValueError as error:
        raise pack.undecodable(sample, error) from error
    if pixels.dtype != np.uint8:  # 16 bits are stretched to show
        pixels = (pixels * (255 / max(1, int(pixels.max())))).astype(np.uint8)
    return pixels, reduction


def distinct_shapes(table: Array) -> tuple[Array, Array, Array]:
    """Returns the distinct (height, width) rows of `records` or `origins`, each entry's row, and each row's count."""
    keys, inverse, counts = np.unique(
        table["height"].astype(np.int64) << 32 | table["width"], return_inverse=True, return_counts=True
    )
    return np.column_stack([keys >> 32, keys & 0xFFFFFFFF]), inverse, counts
