"""A pack's recipe, applied to one new image."""

import os
from pathlib import Path

import numpy as np

from packer.errors import BadFile, Unsupported
from packer.preparation.sample import prepare_sample
from readers.format.codecs import make_codec
from readers.format.header import read_header
from readers.format.index import Array


def prepare(path: str | os.PathLike[str] | bytes, *, like: str | os.PathLike[str], normalize: bool = False) -> Array:
    """Returns the [C, H, W] array that `LMDBDataset(like, normalize=normalize)` would give for this file or bytes.

    It passes through the pack's codec, JPEG loss included. Raises ValueError if it is no usable image.
    """
    header = read_header(Path(like).expanduser())
    recipe, statistics = header.recipe, header.statistics
    try:
        sample = prepare_sample(path if isinstance(path, bytes) else Path(path).read_bytes(), recipe)
    except (BadFile, Unsupported) as reason:
        raise ValueError(f"Cannot prepare {'the image' if isinstance(path, bytes) else path}: {reason}") from None
    codec = make_codec(recipe, statistics)
    pixels = codec.decode(np.frombuffer(sample.record(codec), np.uint8), sample.geometry.canvas)
    if normalize and not codec.is_normalized:
        scale, shift = statistics.scale_and_shift(recipe.full_scale)
        pixels = (pixels * np.array(scale) + shift).astype(np.float32)
    return pixels.transpose(2, 0, 1).copy()
