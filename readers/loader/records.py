"""A pack's records as views of mapped shards.

A system call per sample would hand the GIL back and forth hundreds of times a batch, and slow the training thread.
"""

import os
import struct
import sys
from itertools import chain

import numpy as np
import torch

from readers.format.codecs import decode_jpeg
from readers.format.errors import PackError
from readers.format.files import checksum
from readers.format.index import Array
from readers.format.pack import Pack
from readers.machine import usable_memory_bytes

# Subsampled colour is interpolated from the rows below.
_CONTEXT_ROWS = 2
# The header of a baseline, 8-bit, three-channel frame, up to its height and width.
_FRAME_START = b"\xff\xc0\x00\x11\x08"


class Records:
    """Each record is checked the first time it is read."""

    def __init__(self, pack: Pack) -> None:
        self.pack = pack
        self.is_jpeg = pack.header.recipe.codec == "jpeg"
        self._checked = np.zeros(pack.header.samples, bool)
        self._shards: dict[int, Array | None] = {}
        self._stays_in_memory = 2 * sum(shard.size_bytes for shard in pack.header.shards) < usable_memory_bytes()

    def shapes(self, samples: Array) -> Array:
        return shapes_in(self.pack, samples)

    def views(self, samples: Array) -> list[Array]:
        """uint8, not to be written to."""
        rows = self.pack.records[samples]
        shards = rows["shard"].tolist()
        for shard in set(shards).difference(self._shards):
            self._map(shard)
        starts, ends = rows["offset"].tolist(), (rows["offset"] + rows["length"]).tolist()
        views = [
            self.pack.read(sample)[0] if (mapped := self._shards[shard]) is None else mapped[start:end]
            for sample, shard, start, end in zip(samples.tolist(), shards, starts, ends, strict=True)
        ]
        fresh = np.flatnonzero(~self._checked[samples])
        for i, expected in zip(fresh.tolist(), rows["checksum"][fresh].tolist(), strict=True):
            if checksum(views[i]) != expected:  # type: ignore[arg-type]
                raise self.pack.damaged(samples[i])
        self._checked[samples] = True
        return views

    def prefetch(self, samples: Array) -> None:
        """Asks the disk for records that may not be in memory, all at once and without waiting."""
        if sys.platform == "linux":
            samples = samples[~self._checked[samples]] if self._stays_in_memory else samples
            rows = [self.pack.column(name)[samples] for name in ("records", "masks") if name in self.pack.header.index]
            for shard, _, offset, length, *_ in chain.from_iterable(part.tolist() for part in rows):
                try:
                    handle = self.pack.handles[shard]
                    os.posix_fadvise(handle.descriptor, offset, length, os.POSIX_FADV_WILLNEED)
                except (PackError, OSError):
                    continue  # only advice: reading the record reports the fault, with its sample

    def _map(self, shard: int) -> None:
        """torch's mapping holds no file open. Where it fails, `Pack.read` serves the shard or says what is wrong."""
        file = self.pack.header.shards[shard]
        try:
            os.close(file.open(self.pack.root))
            mapped = torch.from_file(
                str(self.pack.root / file.name), False, file.size_bytes, dtype=torch.uint8, device="cpu"
            )
        except (PackError, RuntimeError, UnicodeError):
            self._shards[shard] = None
        else:
            self._shards[shard] = mapped.numpy()


def shapes_in(pack: Pack, samples: Array) -> Array:
    """int64 [B, 2]"""
    rows = pack.records[samples]
    return np.column_stack([rows["height"], rows["width"]]).astype(np.int64)


def decode_top(record: Array, height: int, width: int, channels: int, rows: int) -> Array:
    """[H, W, C], with at least the first `rows` rows of a JPEG. Given a smaller height, the decoder stops there."""
    data = record.tobytes()
    if (rows := rows + _CONTEXT_ROWS) < height:
        whole, top = (struct.pack(">5sHH", _FRAME_START, h, width) for h in (height, rows))
        data = data.replace(whole, top, 1)
    return decode_jpeg(data, channels, strict=False)
