"""Semantic masks: a class id for each pixel."""

from typing import Any

import numpy as np

from readers.format.fields.kind import Field
from readers.format.fields.plain import ListKind
from readers.format.geometry import Size
from readers.format.index import Array
from readers.format.recipe import Recipe

# A value that a mask's file holds, and its colour as 0xRRGGBB if the file has a palette
MASK_VALUE = np.dtype([("value", "<u2"), ("colour", "<i4")])
NO_COLOUR = -1
_LONGEST_RUN = 255


def encode_mask(ids: Array) -> bytes:
    """Encodes [H, W] ids as runs: the bytes per id, all lengths, then all ids.

    Runs decode ten times as fast as zlib.
    """
    flat = ids.ravel()
    changes = np.empty(len(flat), bool)
    np.not_equal(flat[1:], flat[:-1], out=changes[1:])
    changes[::_LONGEST_RUN] = True
    starts = np.flatnonzero(changes)
    width = 1 if flat.max() < 256 else 2
    lengths = np.diff(starts, append=len(flat)).astype("u1")
    return bytes([width]) + lengths.tobytes() + flat[starts].astype(f"<u{width}").tobytes()


def decode_mask(data: Array, height: int, width: int) -> Array:
    """Returns uint8 or uint16 [H, W]. Raises ValueError unless `data` holds a mask of that shape."""
    ids_start = 1 + (len(data) - 1) // (1 + data.item(0))
    return np.repeat(data[ids_start:].view("u1" if data[0] == 1 else "<u2"), data[1:ids_start]).reshape(height, width)


class MaskKind(ListKind):
    """The index has the classes that occur in each mask."""

    is_spatial = has_record = True
    facts_dtype = MASK_VALUE

    def records_column(self, number: int) -> str:
        return "masks"

    def facts_column(self, number: int) -> str:
        return "mask-values"

    def decode(self, field: Field, record: Array, shape: Size, canvas: Size, recipe: Recipe) -> Any:
        """Returns [H, W] class ids, in the narrowest integer type that holds them.

        Whether a set of masks is binary is known only once all are written. So they are stored without their padding,
        whose 255 could not be told from a foreground's.
        """
        ids = decode_mask(record, *shape) & 1 if field.binary else decode_mask(record, *shape)
        if shape == canvas:
            return ids
        (height, width), (top, left) = shape, ((canvas[0] - shape[0]) // 2, (canvas[1] - shape[1]) // 2)
        dtype = np.promote_types(ids.dtype, np.min_scalar_type(recipe.ignore_index))
        padded = np.full(canvas, recipe.ignore_index, dtype)
        padded[top : top + height, left : left + width] = ids
        return padded

    def settings(self, recipe: Recipe) -> list[Any]:
        return [recipe.ignore_index]
