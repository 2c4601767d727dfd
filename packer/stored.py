"""A pack's samples back in ordinary terms: plain pixels, and labels by name."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from readers.format import codecs
from readers.format.fields import read_labels
from readers.format.index import Array
from readers.format.pack import Pack


def read_pixels(pack: Pack, sample: int) -> Array:
    """[H, W, C] as uint8, or as uint16 from a gray16 pack. Normalization is undone."""
    recipe, statistics = pack.header.recipe, pack.header.statistics
    try:
        pixels = codecs.decode(*pack.read(sample), recipe)
    except ValueError as error:
        raise pack.undecodable(sample, error) from error
    if recipe.codec == "float16":
        scale, shift = (255 * np.tile(v, pixels.shape[1]).astype(np.float32) for v in (statistics.std, statistics.mean))
        levels = pixels.reshape(len(pixels), -1).astype(np.float32) * scale + shift
        return np.rint(levels).clip(0, 255).astype(np.uint8).reshape(pixels.shape)
    return pixels


def read_preview(pack: Pack, sample: int, side: int) -> tuple[Array, int]:
    """uint8 [H, W, C] that may be reduced to no less than `side`, and by what factor. 16 bits are stretched to show."""
    recipe = pack.header.recipe
    if recipe.codec != "jpeg":
        pixels = read_pixels(pack, sample)
        return (pixels * (255 / max(1, int(pixels.max())))).astype(np.uint8) if recipe.mode == "gray16" else pixels, 1
    data, height, width = pack.read(sample)
    by = next(by for by in (8, 4, 2, 1) if min(height, width) >= by * side or by == 1)
    try:
        return codecs.decode_reduced(data, height, width, by, recipe.channels), by
    except ValueError as error:
        raise pack.undecodable(sample, error) from error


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
