"""Compiles kernels with Numba, and keeps the machine code on disk for later runs."""

import os
import stat
import tempfile
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numba.extending
import xxhash
from numba.core.dispatcher import Dispatcher

Function = TypeVar("Function", bound=Callable[..., Any])

# "contract" allows fused multiply-adds. Division by zero is left unchecked, as in NumPy.
_OPTIONS = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy"}
_njit: Any = numba.njit
_config: Any = numba.config
_choosing_directory = threading.Lock()


def kernel(function: Function) -> Function:
    """Compiles a function on its first call with each set of types. It runs without the GIL."""
    function.__qualname__ += f"_{_version_of_imports(function)}"
    try:
        return _njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # neither the install nor the home directory is writable
        directory = _private_temporary_directory()
    if directory is None:
        return _njit(function, **_OPTIONS)
    with _choosing_directory:
        configured, _config.CACHE_DIR = _config.CACHE_DIR, directory
        try:
            return _njit(function, cache=True, **_OPTIONS)
        finally:
            _config.CACHE_DIR = configured


def inline(function: Function) -> Function:
    """Compiles a part of a kernel into each kernel that calls it."""
    return _njit(function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)


def helper(function: Function) -> Function:
    """Compiles a larger part of a kernel, which is called rather than copied."""
    return _njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)


def intrinsic(define: Callable[..., Any]) -> Any:
    """Makes a function for kernels out of one that takes its arguments' types, and emits LLVM instructions."""
    return numba.extending.intrinsic(prefer_literal=True)(define)


def _version_of_imports(function: Any) -> str:
    """Numba notices changes to a kernel's own file, but not to the constants and helpers that it imports."""
    known = function.__globals__.values()
    files = {Path(value.py_func.__code__.co_filename) for value in known if isinstance(value, Dispatcher)}
    checksums = [_checksum_of(path) for path in sorted(files.union(Path(__file__).parent.glob("*.py")))]
    return xxhash.xxh32_hexdigest(
        repr(checksums + [value for value in known if isinstance(value, int | float)]).encode()
    )


@cache
def _checksum_of(path: Path) -> int:
    return xxhash.xxh32_intdigest(path.read_bytes())


def _private_temporary_directory() -> str | None:
    """Returns None unless only this user can write there, since the files in it are run as code."""
    if not hasattr(os, "getuid"):
        return None
    try:
        directory = Path(tempfile.gettempdir(), f"lmdb-packer-kernels-{os.getuid()}")
        directory.mkdir(0o700, exist_ok=True)
        status = directory.lstat()
    except OSError:
        return None
    is_private = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077
    return str(directory) if is_private and os.access(directory, os.W_OK) else None
