"""Gets a Python object to the workers once, through a file. They map its arrays, and so share one copy of them."""

import io
import mmap
import os
import pickle
import struct
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from packer.sources.source import SHIPPED

_ALIGNMENT_BYTES = 64
_COUNT = struct.Struct("<Q")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles classes that a notebook defines, and lets tensors and mapped arrays go beside the pickle as arrays do."""

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.memmap or (kind is np.ndarray and not (value.flags.forc or value.dtype.hasobject)):
            return np.asarray, (np.ascontiguousarray(value),)
        is_tensor = f"{kind.__module__}.{kind.__name__}" == "torch.Tensor"
        if is_tensor and value.is_cpu and not (value.requires_grad or value.is_sparse or "bfloat" in str(value.dtype)):
            return _as_tensor, (value.numpy(),)
        return super().reducer_override(value)


def _as_tensor(array: np.ndarray) -> Any:
    return import_module("torch").from_numpy(array)  # which the pickled dataset needs anyway


class Shipped:
    def __init__(self, parts: list[memoryview]) -> None:
        self._parts, self._file = parts, ""

    @classmethod
    def of(cls, value: Any) -> "Shipped | None":
        """Returns None if the value does not pickle. Nothing is copied or written yet."""
        stream, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
        try:
            _Pickler(stream, protocol=5, buffer_callback=buffers.append).dump(value)
        except Exception:  # whatever the object's own __reduce__ raises
            return None
        return cls([stream.getbuffer(), *(buffer.raw() for buffer in buffers)])

    def file_in(self, folder: Path) -> tuple[str, str]:
        """Returns the file, which the first call writes, and this process's working directory."""
        if not self._file:
            self._file = str(folder / f"{os.urandom(8).hex()}{SHIPPED}")
            # Only this user may write it, since the workers run what it holds.
            with open(
                os.open(self._file, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), 0o600), "wb"
            ) as file:
                file.write(struct.pack(f"<{len(self._parts) + 1}Q", len(self._parts), *map(len, self._parts)))
                for part in self._parts:
                    file.write(bytes(-file.tell() % _ALIGNMENT_BYTES))
                    file.write(part)
        return self._file, os.getcwd()

    @staticmethod
    @lru_cache(maxsize=1)
    def load(path: str, directory: str) -> Any:
        if os.path.isdir(directory):  # a dataset's paths may be relative, and workers outlive a change of directory
            os.chdir(directory)
        with open(path, "rb") as file:
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        (count,) = _COUNT.unpack_from(content)
        parts, end = [], _COUNT.size * (count + 1)
        for length in struct.unpack_from(f"<{count}Q", content, _COUNT.size):
            start = end + -end % _ALIGNMENT_BYTES
            parts.append(content[start : (end := start + length)])
        return pickle.loads(parts[0], buffers=parts[1:])
