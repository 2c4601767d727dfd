"""The half of `packer tune` that needs torch. Each JSON line on stdin is a job, answered by one on stdout.

Every job runs in a child of its own, so that none inherits another's memory, threads or CUDA state.
"""

import json
import multiprocessing
import os
import sys
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import psutil
import torch
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import readers
from readers.decode import decode_image
from readers.format.codecs.jpeg import JpegCodec
from readers.format.recipe import Recipe
from readers.trial_setup import FUNCTION_OPTIONS, Setup

_START = "fork" if sys.platform == "linux" else "spawn"


def facts() -> dict[str, Any]:
    return {"cuda": torch.cuda.is_available(), "torch_threads": torch.get_num_threads()}


def decoders(simd: bool) -> dict[str, Any]:
    """Returns each JPEG library's seconds for one image. A library with SIMD is slower when told not to use it."""
    os.environ["JSIMD_FORCENONE"] = str(int(not simd))
    codec = JpegCodec(Recipe(), None)
    data = codec.encode((np.indices((256, 256, 3)).sum(0) // 3).astype(np.uint8))
    record = torch.frombuffer(bytearray(data), dtype=torch.uint8)

    def best(decode: Callable[[], object]) -> float:
        return float(np.diff([time.perf_counter() for _ in range(50) if decode() is not None]).min())

    return {
        "simplejpeg": best(lambda: codec.decode(record.numpy(), (256, 256))),
        "torchvision": best(lambda: decode_image(codec, record.numpy(), (256, 256))),
    }


def make_loader(setup: Setup) -> tuple[Any, Callable[[torch.Tensor], torch.Tensor]]:
    """Returns the loader, and a function that leaves a batch's images normalized on the device."""
    steps = [getattr(v2, name)(*arguments) for name, arguments in setup.steps]
    dataset = readers.LMDBDataset(
        setup.root, setup.split, v2.Compose(steps) if steps else None, normalize=not setup.is_stock
    )
    options = {
        name: getattr(readers, value) if name in FUNCTION_OPTIONS else value for name, value in setup.options.items()
    }
    if not setup.is_stock:
        return readers.Loader(dataset, device=setup.device, **options), lambda images: images
    normalizer = dataset.normalizer.to(setup.device) if setup.uses_normalizer else torch.nn.Identity()
    return DataLoader(dataset, **options), lambda images: normalizer(images.to(setup.device, non_blocking=True))


def trial(setup: dict[str, Any], seconds: float) -> dict[str, Any]:
    """Times the loader of a `Setup`, which comes as a dict."""
    multiprocessing.set_start_method(None, force=True)  # the default that the user's program will have
    before = _memory_bytes()
    loader, finish = make_loader(Setup(**setup))
    # Workers deliver in rounds, so only whole rounds give a true rate.
    round_size = max(1, getattr(loader, "num_workers", 1))
    deadline, epochs, memory = time.perf_counter() + seconds, list[float](), 0
    while len(epochs) < 2 or time.perf_counter() < deadline:
        started, rounds = time.perf_counter(), []
        for number, (images, _) in enumerate(loader, 1):
            finish(images)
            if number % round_size == 0:
                rounds.append(_now())
                if rounds[-1] > deadline and len(rounds) >= 8 and len(epochs) < 2 and number < len(loader):
                    return _result(_whole_epoch(loader, started, rounds, round_size), loader, _memory_bytes() - before)
            if not epochs and number == min(len(loader), 8 * round_size):
                memory = _memory_bytes() - before
        epochs.append(_now() - started)
    return _result(float(np.mean(epochs[1:])), loader, memory)


def _whole_epoch(loader: Any, started: float, rounds: list[float], round_size: int) -> float:
    """Returns the seconds that a whole epoch would take. The first rounds come in a burst, and do not count."""
    steady = rounds[len(rounds) // 4 :]
    round_seconds = (steady[-1] - steady[0]) / (len(steady) - 1)
    restarts = getattr(loader, "num_workers", 0) and not loader.persistent_workers
    return round_seconds * len(loader) / round_size + (rounds[0] - started if restarts else 0)


def _result(epoch_seconds: float, loader: Any, memory_bytes: int) -> dict[str, Any]:
    return {"images_per_second": len(loader.dataset) / epoch_seconds, "memory_bytes": max(0, memory_bytes)}


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.current_stream().synchronize()
    return time.perf_counter()


def _memory_bytes() -> int:
    """Returns the memory of all the trials' processes, with shared pages counted once and without mapped files."""
    total, server = 0, psutil.Process().parent() or psutil.Process()
    for process in (server, *server.children(recursive=True)):
        try:
            if sys.platform == "linux":
                with open(f"/proc/{process.pid}/smaps_rollup") as lines:
                    total += sum(
                        int(line.split()[1]) << 10 for line in lines if line.startswith(("Pss_Anon", "Pss_Shmem"))
                    )
            else:
                total += process.memory_info().rss
        except (psutil.Error, OSError):  # it has just ended
            continue
    return total


def _answer(job: str, arguments: dict[str, Any], sender: Connection) -> None:
    warnings.simplefilter("ignore")
    jobs: dict[str, Callable[..., dict[str, Any]]] = {"facts": facts, "decoders": decoders, "trial": trial}
    try:
        sender.send(jobs[job](**arguments))
    except Exception as error:  # any failure is this setting's result
        sender.send({"error": (str(error).strip() or repr(error)).splitlines()[-1]})


def serve() -> None:
    context: Any = multiprocessing.get_context(_START)
    for line in sys.stdin:
        receiver, sender = context.Pipe(False)
        child = context.Process(target=_answer, args=(*json.loads(line), sender))
        child.start()
        sender.close()
        try:
            answer = receiver.recv()
        except EOFError:
            answer = {"error": "its process was killed, most likely for lack of memory"}
        child.join()
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    serve()
