"""Masks and boxes, as they are stored."""

import numpy as np

from readers.format.index import Array

BACKGROUND = "__background__"
# `corners` are x1, y1, x2, y2 in pixels of the stored image.
BOX = np.dtype([("corners", "<f4", 4), ("label", "<u4"), ("iscrowd", "u1"), ("difficult", "u1")])
# A value that a mask's file holds, and its colour as 0xRRGGBB if the file has a palette
MASK_VALUE = np.dtype([("value", "<u2"), ("colour", "<i4")])
NO_COLOUR = -1
_LONGEST_RUN = 255


def encode_mask(ids: Array) -> bytes:
    """[H, W] ids as runs, which decode ten times as fast as zlib: the bytes per id, all lengths, then all ids."""
    flat = ids.ravel()
    changes = np.empty(len(flat), bool)
    np.not_equal(flat[1:], flat[:-1], out=changes[1:])
    changes[::_LONGEST_RUN] = True
    starts = np.flatnonzero(changes)
    width = 1 if flat.max() < 256 else 2
    lengths = np.diff(starts, append=len(flat)).astype("u1")
    return bytes([width]) + lengths.tobytes() + flat[starts].astype(f"<u{width}").tobytes()


def decode_mask(data: Array, height: int, width: int) -> Array:
    """uint8 or uint16 [H, W]. Raises ValueError unless `data` holds a mask of that shape."""
    ids_start = 1 + (len(data) - 1) // (1 + data.item(0))
    return np.repeat(data[ids_start:].view("u1" if data[0] == 1 else "<u2"), data[1:ids_start]).reshape(height, width)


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
