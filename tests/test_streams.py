"""Streams and nvJPEG. Tests with `simulated` run no CUDA: they check Loader's calls against stand-ins for streams."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from itertools import count
from types import SimpleNamespace

import pytest
import torch
from torch.utils.data import Subset
from torchvision.io import decode_jpeg
from torchvision.transforms import v2

from readers import LMDBDataset, Loader
from readers.loader import cuda, on_device, pipeline

POOL_SIZE = 3


@pytest.fixture
def deterministic_mode():
    """A function that turns the mode on until the test ends."""
    yield lambda: torch.use_deterministic_algorithms(True)
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def simulated(monkeypatch):
    """Makes each Loader treat the CPU as a GPU whose streams come from a small pool, and notes what happens there."""
    notes = SimpleNamespace(decoded_on=[], made_on=set(), overlaps=0, recorded=[])
    local, numbers, decoding = threading.local(), count(), set()

    class Event:
        def __init__(self, blocking=False):
            self.record = self.synchronize = lambda: None

    class Stream:
        def wait_event(self, event):
            pass

        def record_event(self):
            notes.made_on.add(self)
            return Event()

    @contextmanager
    def use_stream(stream):
        before, local.stream = getattr(local, "stream", None), stream
        yield
        local.stream = before

    def nvjpeg(records, device):
        stream = local.stream
        notes.decoded_on.append(stream)
        notes.overlaps += stream in decoding
        decoding.add(stream)
        time.sleep(0.02)
        decoding.discard(stream)
        return [image.contiguous() for image in decode_jpeg(records)]

    def start_as_on_a_gpu(self, dataset, batches, workers, share):
        start(self, dataset, batches, workers, share)
        self._cuda = cuda.Cuda(workers.device, workers.thread_count)

    pool, start, buffers = [Stream() for _ in range(POOL_SIZE)], pipeline.Pipeline.__init__, pipeline.Buffers
    monkeypatch.setattr(torch.cuda, "Stream", lambda device, priority: pool[next(numbers) % POOL_SIZE])
    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "stream", use_stream)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: Stream())
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (1 << 30, 1 << 30))
    for name in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, lambda device: 0)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: notes.recorded.append((tensor, stream)))
    monkeypatch.setattr(cuda, "decode_on_device", nvjpeg)
    monkeypatch.setattr(cuda, "_decoders", {}, raising=False)
    monkeypatch.setattr(pipeline.Pipeline, "__init__", start_as_on_a_gpu)
    monkeypatch.setattr(pipeline, "Buffers", lambda pinned: buffers(pinned=False))
    monkeypatch.setattr(on_device, "uses_batch_kernels", lambda device: True)
    return notes


def images_of(loader):
    return torch.cat([images.cpu() for images, _ in loader])


@pytest.mark.parametrize("threads", [1, 4])
def test_deterministic_mode_keeps_from_nvjpeg_even_if_turned_on_later(packs, simulated, deterministic_mode, threads):
    loader = Loader(LMDBDataset(packs["jpeg"]), 4, threads=threads)
    expected = images_of(loader)
    assert simulated.decoded_on and "nvJPEG" in loader.describe()[0].decoders
    simulated.decoded_on.clear()
    deterministic_mode()
    for later in (loader, Loader(loader.dataset, 4, threads=threads)):
        assert torch.equal(images_of(later), expected)
        assert not simulated.decoded_on and later.describe()[0].decoders == "CPU threads"


def test_a_decoding_stream_serves_one_batch_at_a_time_and_nothing_else(packs, simulated):
    loaders = [Loader(LMDBDataset(packs["jpeg"]), 4, threads=1) for _ in range(2 * POOL_SIZE)]
    with ThreadPoolExecutor(len(loaders)) as threads:
        list(threads.map(images_of, loaders))
    assert len(simulated.decoded_on) >= len(loaders)
    assert simulated.overlaps == 0
    assert not simulated.made_on & set(simulated.decoded_on)


def test_memory_from_the_callers_stream_is_recorded_on_the_loaders(packs, simulated):
    dataset = LMDBDataset(packs["raw"], normalize=True)
    images_of(Loader(dataset, 4, cache="device"))
    [stream] = simulated.made_on
    recorded = [tensor for tensor, on in simulated.recorded if on is stream]
    assert any(tensor.dtype == torch.uint8 and tensor.numel() >= 12 * 3 * 32 * 32 for tensor in recorded)  # the cache


def test_without_nvjpeg_the_cpu_decodes(packs, simulated, monkeypatch):
    def no_nvjpeg(records, device):
        raise RuntimeError("decode_jpegs_cuda: torchvision not compiled with nvJPEG support")

    monkeypatch.setattr(cuda, "decode_on_device", no_nvjpeg)
    dataset = LMDBDataset(packs["jpeg"])
    loader = Loader(dataset, 4, threads=1)
    assert torch.equal(images_of(loader), torch.stack([image for image, _ in dataset]))
    assert loader.describe()[0].decoders == "CPU threads"


@pytest.mark.cuda
def test_deterministic_mode_on_a_gpu_gives_the_cpus_pixels(packs, deterministic_mode):
    dataset = Subset(LMDBDataset(packs["jpeg"]), [*range(12)] * 100)
    loader = Loader(dataset, 50, device="cuda", threads=1)
    deterministic_mode()
    assert loader.describe()[0].decoders == "CPU threads"
    assert torch.equal(images_of(loader), images_of(Loader(dataset, 50)))


@pytest.mark.cuda
def test_more_loaders_than_torch_has_streams_decode_side_by_side(packs):
    dataset = Subset(LMDBDataset(packs["jpeg"]), [*range(12)] * 100)
    loaders = [Loader(dataset, 50, True, seed=seed, device="cuda", threads=1) for seed in range(40)]
    expected = list(map(images_of, loaders))
    for loader in loaders:
        loader.set_epoch(0)
    with ThreadPoolExecutor(len(loaders)) as threads:
        assert all(map(torch.equal, threads.map(images_of, loaders), expected))


@pytest.mark.cuda
def test_a_freed_device_cache_is_not_reused_while_a_batch_is_read_from_it(packs):
    dataset = LMDBDataset(packs["raw"], transform=v2.RandomResizedCrop(64))
    expected = images_of(Loader(dataset, seed=0, device="cuda"))
    for _ in range(20):
        loader, other = Loader(dataset, seed=0, device="cuda", cache="device"), torch.cuda.Stream()
        with torch.cuda.stream(other):
            [(images, _)] = loader
        del loader
        [torch.zeros(40_000, dtype=torch.uint8, device="cuda") for _ in range(8)]
        torch.cuda.synchronize()
        assert torch.equal(images.cpu(), expected)
