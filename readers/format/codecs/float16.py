"""Records that are the normalized pixels, as float16."""

from functools import lru_cache

import numpy as np

from readers.format.codecs.raw import RawCodec
from readers.format.geometry import Size
from readers.format.index import Array
from readers.format.recipe import Statistics


class Float16Codec(RawCodec):
    is_normalized = True
    holds_16_bits = False

    def encode(self, pixels: Array) -> bytes:
        starts = np.tile(np.arange(self.channels, dtype=np.uint16) * 256, pixels.shape[1])
        return _normalized_levels(self.statistics).take(pixels.reshape(len(pixels), -1) + starts, mode="wrap").tobytes()

    def decode_plain(self, record: Array, shape: Size) -> Array:
        assert self.statistics
        pixels = self.decode(record, shape)
        scale, shift = np.tile(np.array(self.statistics.scale_and_shift(255), np.float32), shape[1])
        levels = (pixels.reshape(len(pixels), -1).astype(np.float32) - shift) / scale
        return np.rint(levels).clip(0, 255).astype(np.uint8).reshape(pixels.shape)


@lru_cache(maxsize=1)
def _normalized_levels(statistics: Statistics) -> Array:
    """Returns each channel's 256 values, one channel after another."""
    scale, shift = statistics.scale_and_shift(255)
    return (np.arange(256)[:, None] * np.array(scale) + shift).T.astype("<f2").ravel()
