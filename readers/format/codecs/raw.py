"""Records that are the pixels themselves."""

import numpy as np

from readers.format.buffers import Images, Records, Scratch
from readers.format.codecs.codec import Codec
from readers.format.geometry import Size
from readers.format.index import Array
from readers.format.recipe import Recipe


class RawCodec(Codec):
    is_compressed = False
    holds_16_bits = True

    @classmethod
    def of_pixels(cls, dtype: np.dtype, channels: int) -> "RawCodec":
        """Returns a codec for pixels that are already decoded, as those in a cache are."""
        codec = cls(Recipe(codec="raw"), None)
        codec.dtype, codec.channels = dtype, channels
        return codec

    def encode(self, pixels: Array) -> bytes:
        return pixels.tobytes()

    def decode(self, record: Array, shape: Size) -> Array:
        return record.view(self.dtype).reshape(*shape, self.channels)

    def decode_into(self, records: Records, shapes: Array, out: Array) -> None:
        from readers.compiled.copying import concatenate  # Numba is slow to import, and a build never needs it

        self._check_lengths(records, shapes)
        concatenate(records.addresses, records.lengths, out)

    def decode_windows(self, records: Records, shapes: Array, windows: Array, scratch: Scratch) -> Images:
        self._check_lengths(records, shapes)
        return self._windows_of(records.addresses, shapes, windows, records)

    def _check_lengths(self, records: Records, shapes: Array) -> None:
        if (shapes[:, 0] * shapes[:, 1] * self.pixel_bytes != records.lengths).any():
            raise ValueError("the record's length does not fit the image's shape")
