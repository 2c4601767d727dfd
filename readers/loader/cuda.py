"""The only code that needs a GPU: streams and nvJPEG."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from readers.decode import decode_jpegs
from readers.format.index import Array

# With fewer threads than this, a batch takes them so long that it holds up nvJPEG's.
_CPU_HELPS_THREADS = 4


class Cuda:
    def __init__(self, device: torch.device, threads: int) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device, priority=-1)
        self._decode_stream = torch.cuda.Stream(device, priority=-1)
        self._decoded = torch.cuda.Event(blocking=True)
        self._decoding = threading.Lock()
        self._nvjpeg_turns = threading.Semaphore(2)  # one batch decodes while the next gets ready
        # On subsampled JPEGs the two decoders differ, and timing decides which one gets a batch.
        self.cpu_helps = threads >= _CPU_HELPS_THREADS and not torch.are_deterministic_algorithms_enabled()

    @contextmanager
    def nvjpeg_turn(self) -> Iterator[bool]:
        """Whether nvJPEG takes this batch. CPU threads get work only while it falls behind."""
        taken = self._nvjpeg_turns.acquire(blocking=not self.cpu_helps)
        try:
            yield taken
        finally:
            if taken:
                self._nvjpeg_turns.release()

    def make(self, make_batch: Callable[[], Any]) -> tuple[Any, torch.cuda.Event]:
        """Queues a batch's work beside the model's."""
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            return make_batch(), self._stream.record_event()

    def hand_over(self, batch: Any, ready: torch.cuda.Event) -> Any:
        """Makes the caller's stream wait for the batch, and keeps its memory from reuse while that stream needs it."""
        stream = torch.cuda.current_stream(self.device)
        stream.wait_event(ready)
        for leaf in tree_leaves(batch):
            if isinstance(leaf, torch.Tensor) and leaf.is_cuda:
                leaf.record_stream(stream)
        return batch

    def decode(self, records: list[Array], slack: int) -> torch.Tensor:
        """The JPEGs as planar images, one after another, then `slack` zeros."""
        tensors = list(map(torch.from_numpy, records))
        # nvJPEG writes from a stream of its own into memory allocated on ours. So ours is used for nothing else, and
        # must have finished reading the last batch, whose memory is about to be reused.
        with self._decoding, torch.cuda.stream(self._decode_stream):
            self._decoded.synchronize()
            images = decode_jpegs(tensors, self.device)
            flat = torch._utils._flatten_dense_tensors([*images, images[0].new_zeros(slack)])
            self._decoded.record()
            self._stream.wait_event(self._decoded)
        flat.record_stream(self._stream)
        return flat
