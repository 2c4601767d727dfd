"""Host memory for batches. Fresh memory costs a page fault per 4 kB, which would take longer than filling it."""

import math
import weakref
from collections import deque

import numpy as np
import torch

from readers.format.index import Array

_SMALL_BYTES = 1 << 17
_MAX_FREE_BUFFERS = 8
_MAX_SIZES = 6


class Buffers:
    """A buffer is reused, also in later passes, once nothing refers to it. So a batch that is kept never changes."""

    def __init__(self, *, pinned: bool) -> None:
        self._pinned = pinned
        self._free: dict[int, deque[Array]] = {}

    def memory(self, size_bytes: int) -> Array:
        """Returns uint8 memory."""
        if size_bytes < _SMALL_BYTES:
            return np.empty(size_bytes, np.uint8)
        capacity = 1 << (size_bytes - 1).bit_length()
        if capacity not in self._free and len(self._free) >= _MAX_SIZES:  # as when the crop size grows over epochs
            self._free = {}
        free = self._free.setdefault(capacity, deque(maxlen=_MAX_FREE_BUFFERS))
        try:
            memory = free.pop()
        except IndexError:
            memory = np.empty(capacity, np.uint8)
        # Views of a plain slice would refer to `memory` itself, and the lease would end while they are in use.
        lease = np.frombuffer(memory.data, np.uint8, size_bytes)
        weakref.finalize(lease, free.append, memory).atexit = False
        return lease

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """Returns a tensor to be copied to the device."""
        if self._pinned:  # torch itself recycles pinned memory, and waits for the copies that read from it
            return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)
        return torch.from_numpy(self.memory(math.prod(shape) * dtype.itemsize)).view(dtype).view(shape)
