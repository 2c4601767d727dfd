"""The index: flat arrays with one entry per sample, each in a standard .npy file."""

import enum
import io
import os
import threading
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# NumPy reads a column's header with `ast`, which in Python 3.11 may raise a SystemError if two threads use it at once.
_parsing = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_parsing.acquire, after_in_parent=_parsing.release, after_in_child=_parsing.release)

# Where a record is: `key` finds it through LMDB, `offset` and `length` without.
RECORD = np.dtype(
    [
        ("shard", "<u4"),
        ("key", "<u4"),
        ("offset", "<u8"),
        ("length", "<u4"),
        ("height", "<u4"),
        ("width", "<u4"),
        ("checksum", "<u8"),
    ]
)
# What a sample was made from. Height and width are the upright source's.
ORIGIN = np.dtype([("size_bytes", "<u8"), ("stamp", "<i8"), ("height", "<u4"), ("width", "<u4"), ("changes", "<u2")])

# Checksums of the image's file and of its annotation, or 0 if they could not be read. `ambiguous` is 1 if a different
# file had the same size and stamp, which then do not identify it.
CONTENT = np.dtype([("image", "<u8"), ("annotation", "<u8"), ("ambiguous", "u1")])


class Change(enum.IntEnum):
    """The bits of ORIGIN's `changes`."""

    PASSTHROUGH = 1  # the source's JPEG is the record
    TURNED = 2
    CONVERTED = 4
    FLATTENED = 8
    ENLARGED = 16
    AMBIGUOUS_ORIENTATION = 32  # it was turned, and its mask or boxes fit the unturned image too


@dataclass(frozen=True)
class Ragged:
    """Entries of unequal length: entry i is data[bounds[i]:bounds[i + 1]]."""

    bounds: Array
    data: Array

    @classmethod
    def of_texts(cls, texts: Iterable[str]) -> "Ragged":
        data, bounds = bytearray(), array("q", [0])
        for text in texts:
            data += text.encode("utf-8", "surrogateescape")
            bounds.append(len(data))
        return cls(np.array(bounds, "<i8"), np.frombuffer(data, "u1"))

    @classmethod
    def of_arrays(cls, arrays: Sequence[Array], dtype: np.dtype) -> "Ragged":
        data = np.concatenate(arrays, dtype=dtype) if len(arrays) else np.empty(0, dtype)
        return cls(np.cumsum([0, *map(len, arrays)], dtype="<i8"), data)

    def texts(self) -> list[str]:
        data = self.data.tobytes()
        if data.isascii():  # so that bytes and characters count alike, and one call decodes all
            text = data.decode()
            return [text[start:end] for start, end in pairwise(self.bounds.tolist())]
        return [data[start:end].decode("utf-8", "surrogateescape") for start, end in pairwise(self.bounds.tolist())]

    def text(self, i: int) -> str:
        return self[i].tobytes().decode("utf-8", "surrogateescape")

    def __getitem__(self, i: int) -> Array:
        return self.data[self.bounds[i] : self.bounds[i + 1]]

    def columns(self, name: str) -> dict[str, Array]:
        return {f"{name}-bounds": self.bounds, name: self.data}


def encode_column(column: Array) -> memoryview:
    stream = io.BytesIO()
    np.lib.format.write_array(stream, column, version=(1, 0), allow_pickle=False)
    return stream.getbuffer()


def decode_column(content: Array) -> Array:
    """Returns a read-only view of `content`, the uint8 bytes of a column's file."""
    stream = io.BytesIO(content[: 1 << 16].tobytes())
    np.lib.format.read_magic(stream)
    with _parsing:
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    return np.frombuffer(content, dtype, offset=stream.tell()).reshape(shape)
