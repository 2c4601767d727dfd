"""Open shards, read by offset. Safe across threads and fork, and within the open-file limit."""

import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from readers.format.files import File
from readers.format.index import Array
from readers.format.stores.files import open_file


class Handle:
    """Closes once no reader holds it, so one thread may evict what another is reading."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False

    if sys.platform == "win32":
        _position = threading.Lock()

        def read_into(self, buffer: Array, offset: int) -> None:
            with self._position, open(self.descriptor, "rb", buffering=0, closefd=False) as file:
                file.seek(offset)
                file.readinto(buffer)

        def read(self, start: int, stop: int) -> bytes:
            self.read_into(buffer := np.empty(stop - start, np.uint8), start)
            return buffer.tobytes()

    else:

        def read_into(self, buffer: Array, offset: int) -> None:
            os.preadv(self.descriptor, [buffer], offset)  # type: ignore[list-item]

        def read(self, start: int, stop: int) -> bytes:
            return os.pread(self.descriptor, stop - start, start)


class Handles:
    """One pack's shards, opened on demand. All packs in a process share one budget; the oldest handle goes first."""

    _opened: "deque[tuple[weakref.ref[Handles], int]]" = deque()  # noqa: RUF012

    def __init__(self, root: Path, shards: Sequence[File]) -> None:
        self._root = root
        self._shards = shards
        self._handles: dict[int, Handle] = {}
        self._budget = 4096 if sys.platform == "win32" else os.sysconf("SC_OPEN_MAX") // 2

    def __getitem__(self, shard: int) -> Handle:
        return self._handles.get(shard) or self._open(shard)

    def _open(self, shard: int) -> Handle:
        handle = self._handles[shard] = Handle(open_file(self._root, self._shards[shard]))
        self._opened.append((weakref.ref(self), shard))
        if len(self._opened) > self._budget:
            reference, oldest = self._opened.popleft()
            if owner := reference():
                owner._handles.pop(oldest, None)
        return handle
