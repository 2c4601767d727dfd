"""Opens and maps the files that a header lists."""

import ctypes
import mmap
import os
import sys
import weakref
from functools import cache
from pathlib import Path

import numpy as np

from readers.format.errors import RESTORE, PackError
from readers.format.files import READ_FLAGS, File
from readers.format.index import Array

_MAPPED_BYTES = 1 << 20


def open_file(root: Path, file: File) -> int:
    """Returns a read-only descriptor, the caller's to close, for a file of the listed size."""
    path = root / file.name
    try:
        descriptor = os.open(path, READ_FLAGS)
    except FileNotFoundError:
        raise PackError(f"{path} is missing. {RESTORE}") from None
    except OSError as error:
        raise file.unreadable(root, error) from error
    found = os.fstat(descriptor).st_size
    if found != file.size_bytes:
        os.close(descriptor)
        file.confirm_size(root, found)
    return descriptor


def hold_file(root: Path, file: File) -> Array:
    """Returns a file's unchecked bytes as read-only uint8. They stay readable if the file is deleted."""
    if file.size_bytes >= _MAPPED_BYTES:
        content = map_file(root, file)
        content.flags.writeable = False
        return content
    with open(open_file(root, file), "rb") as stream:
        try:
            return np.frombuffer(stream.read(), np.uint8)
        except OSError as error:
            raise file.unreadable(root, error) from error


def map_file(root: Path, file: File) -> Array:
    """Returns a file's unchecked bytes as uint8. All processes on a machine share their memory.

    The array counts as writable, since torch makes tensors of no others. A write would never reach the file.
    """
    descriptor = open_file(root, file)
    try:
        content = _map(descriptor, file.size_bytes)
    except OSError as error:
        raise file.unreadable(root, error) from error
    finally:
        os.close(descriptor)
    return content


def _map(descriptor: int, size_bytes: int) -> Array:
    if sys.platform == "win32":
        return np.frombuffer(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY), np.uint8)
    # Python's mmap keeps the file open, and a pack may have more shards than a process may have open files.
    libc = _libc()
    address = libc.mmap(None, size_bytes, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE, descriptor, 0)
    if address == ctypes.c_void_p(-1).value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    mapping = (ctypes.c_uint8 * size_bytes).from_address(address)
    weakref.finalize(mapping, libc.munmap, address, size_bytes).atexit = False
    return np.frombuffer(memoryview(mapping), np.uint8)


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64
    libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
    return libc
