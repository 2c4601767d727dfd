"""Host memory for batches. Fresh memory costs a page fault per 4 kB, which would take longer than filling it."""

import math
import weakref
from collections import defaultdict, deque

import numpy as np
import torch

from readers.format.index import Array

_SMALL_BYTES = 1 << 17
_KEPT = 8


class Buffers:
    """A buffer is reused only once no tensor or array refers to it, so a batch that the user keeps never changes."""

    def __init__(self, *, pinned: bool) -> None:
        self._pinned = pinned
        self._free: defaultdict[int, deque[Array]] = defaultdict(lambda: deque(maxlen=_KEPT))

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        size_bytes = int(math.prod(shape)) * dtype.itemsize
        # torch itself recycles pinned memory, and waits for the copies that read from it.
        if self._pinned or size_bytes < _SMALL_BYTES:
            return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=self._pinned)
        capacity = 1 << (size_bytes - 1).bit_length()
        free = self._free[capacity]
        try:
            memory = free.pop()
        except IndexError:
            memory = np.empty(capacity, np.uint8)
        lease = memory[:size_bytes]  # which the tensor's storage keeps alive
        weakref.finalize(lease, free.append, memory).atexit = False
        return torch.from_numpy(lease).view(dtype).view(shape)
