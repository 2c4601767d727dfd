"""A pack's samples back in ordinary terms: plain pixels, and labels by name."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from readers.format.fields import read_labels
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
        pixels, by = pack.codec.decode_preview(*pack.read(sample), side)
    except ValueError as error:
        raise pack.undecodable(sample, error) from error
    if pixels.dtype != np.uint8:  # 16 bits are stretched to show
        pixels = (pixels * (255 / max(1, int(pixels.max())))).astype(np.uint8)
    return pixels, by


def label_values(pack: Pack, number: int, samples: Iterable[int]) -> list[Any]:
    """Field `number` as a manifest would give it: class names or None, lists, numbers and texts."""
    field, values = pack.header.fields[number], read_labels(pack, number, samples)
    if field.kind == "class":
        return [field.classes[i] if i >= 0 else None for i in values]
    if field.kind == "multi-label":
        return [[field.classes[i] for i in ids.tolist()] for ids in values]
    return [vector.tolist() for vector in values] if field.kind == "vector" else values


def class_uses(pack: Pack, number: int) -> tuple[Array, Array]:
    """Each use of one of field `number`'s classes: its sample, ascending, and its class id."""
    ids = pack.column(f"field{number}")
    if pack.header.fields[number].kind == "class":
        return np.flatnonzero(ids >= 0), ids[ids >= 0]
    samples = np.repeat(np.arange(pack.header.samples), np.diff(pack.column(f"field{number}-bounds")))
    return samples, ids["label"].astype(np.int64) if pack.header.fields[number].kind == "boxes" else ids


def distinct_shapes(table: Array) -> tuple[Array, Array, Array]:
    """The distinct (height, width) rows of `records` or `origins`, each entry's row, and each row's count."""
    keys, inverse, counts = np.unique(
        table["height"].astype(np.int64) << 32 | table["width"], return_inverse=True, return_counts=True
    )
    return np.column_stack([keys >> 32, keys & 0xFFFFFFFF]), inverse, counts
