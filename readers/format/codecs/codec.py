"""What every codec does. A codec must define `encode` and `decode`, and overrides the rest to be faster."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from readers.format.buffers import Images, Records, Scratch, address_of, offsets_of
from readers.format.geometry import Size
from readers.format.index import Array
from readers.format.recipe import MAX_SIDE, Recipe, Statistics


class Codec(ABC):
    """Pixels are [H, W, C] arrays. Decoding raises ValueError unless a record holds an image of the given shape."""

    options: ClassVar[tuple[str, ...]] = ()  # the recipe's fields that only this codec reads
    file_suffix: ClassVar[str | None] = None  # if a record is an ordinary image file
    is_normalized: ClassVar[bool] = False  # whether it decodes to floats that the pack's statistics have normalized
    is_compressed: ClassVar[bool] = True  # whether decoding costs more than a copy
    holds_16_bits: ClassVar[bool] = False
    max_side: ClassVar[int] = MAX_SIDE**2

    def __init__(self, recipe: Recipe, statistics: Statistics | None) -> None:
        self.recipe, self.statistics = recipe, statistics
        self.channels = recipe.channels
        self.dtype = np.dtype("<f2" if self.is_normalized else "<u2" if recipe.mode == "gray16" else "u1")  # decoded

    @property
    def pixel_bytes(self) -> int:
        return self.channels * self.dtype.itemsize

    @staticmethod
    def takes_jpeg_files(recipe: Recipe) -> bool:
        """Whether a source's JPEG that needs no work can be the record."""
        return False

    @abstractmethod
    def encode(self, pixels: Array) -> bytes:
        """Takes uint8 pixels, or uint16 in the mode gray16."""

    @abstractmethod
    def decode(self, record: Array, shape: Size) -> Array:
        """Returns pixels of `dtype`. They may be a view of the uint8 `record`."""

    def decode_plain(self, record: Array, shape: Size) -> Array:
        """Returns the pixels as `encode` took them, with any normalization undone."""
        return self.decode(record, shape)

    def decode_preview(self, record: Array, shape: Size, side: int) -> tuple[Array, int]:
        """Returns plain pixels, and the factor by which they are reduced. Their sides stay `side` or more."""
        return self.decode_plain(record, shape), 1

    def decode_into(self, records: Records, shapes: Array, out: Array) -> None:
        """Fills the uint8 memory `out` with the images of `shapes` ([N, 2]), one after another."""
        offsets = offsets_of(shapes, self.pixel_bytes).tolist()
        for i, (record, shape) in enumerate(zip(records.arrays(), shapes.tolist(), strict=True)):
            pixels = out[offsets[i] : offsets[i + 1]].view(self.dtype).reshape(*shape, self.channels)
            pixels[...] = self.decode(record, tuple(shape))

    def decode_windows(self, records: Records, shapes: Array, windows: Array, scratch: Scratch) -> Images:
        """Returns a window of each image. `windows` is int64 [N, 4]: top, left, height and width."""
        offsets = offsets_of(shapes, self.pixel_bytes)
        memory = scratch.take(offsets[-1])
        self.decode_into(records, shapes, memory)
        return self._windows_of(address_of(memory) + offsets[:-1], shapes, windows, memory)

    def _windows_of(self, addresses: Array, shapes: Array, windows: Array, owner: object) -> Images:
        """Returns the windows of whole, contiguous images."""
        table = windows.copy()
        table[:, 1] = shapes[:, 1] * self.pixel_bytes
        table[:, 0] = addresses + windows[:, 0] * table[:, 1] + windows[:, 1] * self.pixel_bytes
        return Images(table, owner)
