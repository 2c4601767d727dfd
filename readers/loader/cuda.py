"""The only code that needs a GPU: streams and nvJPEG."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from readers.decode import MISSING_DECODER, decode_on_device, trial_record
from readers.format.index import Array
from readers.loader.tensors import tensors_in

# With fewer threads than this, a batch takes them so long that it holds up nvJPEG's.
_CPU_HELPS_THREADS = 4


class _Decoder:
    """A device's stream for nvJPEG, with the lock and the event that guard it.

    torch hands out streams from a small pool, so loaders with a stream each would come to share one, but not its lock.
    """

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device, priority=-1)
        self.decoded = torch.cuda.Event(blocking=True)
        self.lock = threading.Lock()
        self.exists: bool | None = None  # until it has been tried


_decoders: dict[torch.device, _Decoder] = {}
_decoders_lock = threading.Lock()


class Cuda:
    """One loader's work on one GPU."""

    def __init__(self, device: torch.device, threads: int) -> None:
        self.device = device
        with _decoders_lock:
            if device not in _decoders:
                _decoders[device] = _Decoder(device)
            self._decoder = _decoders[device]
            self._stream = torch.cuda.Stream(device, priority=-1)
            if self._stream == self._decoder.stream:  # the pool has come round to it
                self._stream = torch.cuda.Stream(device, priority=-1)
        self._nvjpeg_turns = threading.Semaphore(2)  # one batch decodes while the next gets ready
        self._cpu_helps = threads >= _CPU_HELPS_THREADS

    @property
    def decoders(self) -> str:
        """What decodes JPEGs at present, in words."""
        if not self._may_use_nvjpeg():
            return "CPU threads"
        return "nvJPEG and CPU threads" if self._cpu_helps else "nvJPEG"

    @contextmanager
    def nvjpeg_turn(self) -> Iterator[bool]:
        """Whether nvJPEG takes this batch. CPU threads get work while it falls behind, or where it is not safe."""
        taken = self._may_use_nvjpeg() and self._nvjpeg_turns.acquire(blocking=not self._cpu_helps)
        try:
            yield taken
        finally:
            if taken:
                self._nvjpeg_turns.release()

    def make(self, make_batch: Callable[[], Any]) -> tuple[Any, torch.cuda.Event]:
        """Queues a batch's work beside the model's."""
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            return make_batch(), self._stream.record_event()

    def borrow(self, tensor: torch.Tensor) -> None:
        """Keeps memory that the caller's stream allocated from reuse while ours still needs it."""
        tensor.record_stream(self._stream)

    def hand_over(self, batch: Any, ready: torch.cuda.Event) -> Any:
        """Makes the caller's stream wait for the batch, and keeps its memory from reuse while that stream needs it."""
        stream = torch.cuda.current_stream(self.device)
        stream.wait_event(ready)
        for tensor in tensors_in(batch):
            if tensor.is_cuda:
                tensor.record_stream(stream)
        return batch

    def decode(self, records: Sequence[Array], slack: int) -> torch.Tensor:
        """Returns the JPEGs as planar images, one after another, then `slack` zeros."""
        tensors = list(map(torch.from_numpy, records))
        # nvJPEG writes from a stream of its own into memory allocated on ours. So ours is used for nothing else, and
        # must have finished reading the last batch, whose memory is about to be reused.
        decoder = self._decoder
        with decoder.lock, torch.cuda.stream(decoder.stream):
            decoder.decoded.synchronize()
            images = decode_on_device(tensors, self.device)
            flat = torch._utils._flatten_dense_tensors([*images, images[0].new_zeros(slack)])
            decoder.decoded.record()
            self._stream.wait_event(decoder.decoded)
        flat.record_stream(self._stream)
        return flat

    def _may_use_nvjpeg(self) -> bool:
        # In deterministic mode torch fills new tensors on our stream, while nvJPEG writes to them from its own.
        if torch.are_deterministic_algorithms_enabled():
            return False
        if self._decoder.exists is None:
            try:
                with torch.cuda.device(self.device):
                    self.decode([trial_record()], 0)
            except MISSING_DECODER:
                self._decoder.exists = False
            else:
                self._decoder.exists = True
        return self._decoder.exists
