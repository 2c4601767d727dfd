"""Masks and boxes, as they are stored."""

import zlib

import numpy as np

from readers.format.index import Array

BACKGROUND = "__background__"
# `corners` are x1, y1, x2, y2 in pixels of the stored image.
BOX = np.dtype([("corners", "<f4", 4), ("label", "<u4"), ("iscrowd", "u1"), ("difficult", "u1")])


def encode_mask(ids: Array) -> bytes:
    """[H, W] ids, in one byte each if they all fit, and else in two."""
    return zlib.compress(ids.astype("u1" if ids.max() < 256 else "<u2").tobytes(), 4)


def decode_mask(data: Array, height: int, width: int) -> Array:
    """Read-only uint8 or uint16 [H, W]. Raises ValueError unless `data` holds a mask of that shape."""
    try:
        ids = zlib.decompress(data.data, bufsize=height * width + 1)
    except zlib.error as error:
        raise ValueError(str(error)) from error
    return np.frombuffer(ids, "u1" if len(ids) == height * width else "<u2").reshape(height, width)


def finish_mask(ids: Array, canvas: tuple[int, int], *, binary: bool, ignore_index: int) -> Array:
    """A stored mask as training sees it, in the narrowest type that holds it.

    Whether a set of masks is binary is known only once all are written. So they are stored without their padding,
    whose 255 could not be told from a foreground's.
    """
    ids = ids & 1 if binary else ids
    (height, width), (top, left) = ids.shape, ((canvas[0] - ids.shape[0]) // 2, (canvas[1] - ids.shape[1]) // 2)
    if (height, width) == canvas:
        return ids
    padded = np.full(canvas, ignore_index, np.promote_types(ids.dtype, np.min_scalar_type(ignore_index)))
    padded[top : top + height, left : left + width] = ids
    return padded
