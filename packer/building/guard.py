"""Runs in a worker, around each decode: leaves a marker in case it dies, ends a hang, and rations huge images."""

import mmap
import os
import signal
import socket
import struct
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import joblib
from filelock import BaseFileLock, FileLock, Timeout

from readers.machine import usable_memory_bytes

HANG_SECONDS = 120
# A decoded pixel, and the copies that converting it makes at worst
_BYTES_PER_PIXEL = 24
_POSITION = struct.Struct("<q")
_IDLE = -1
# By thread, since a Dask worker may run several tasks at once
_deadlines: dict[int, float] = {}
_deadlines_lock = threading.Lock()


class Guard:
    """A context manager for one task. Its marker is a mapped file, which outlives a crash and costs no system call."""

    def __init__(self, unfinished: Path, task_number: int) -> None:
        self._unfinished = unfinished
        self._path = unfinished / f"{task_number}.{os.urandom(8).hex()}.marker"
        self._pixel_budget = usable_memory_bytes() // 2 // _BYTES_PER_PIXEL
        self._fair_share = self._pixel_budget // joblib.cpu_count()
        self._slot: BaseFileLock | None = None

    def __enter__(self) -> "Guard":
        self._path.write_bytes(_POSITION.pack(_IDLE))
        with self._path.open("r+b") as file:
            self._marker = mmap.mmap(file.fileno(), 0)
        return self

    def __exit__(self, *_: object) -> None:
        self.end()
        self._marker.close()
        self._path.unlink(missing_ok=True)

    def begin(self, position: int) -> None:
        _POSITION.pack_into(self._marker, 0, position)
        _die_after(HANG_SECONDS)

    def end(self) -> None:
        _die_after(0)
        _POSITION.pack_into(self._marker, 0, _IDLE)
        if self._slot:
            self._slot.release()
            self._slot = None

    def reserve(self, pixels: int) -> None:
        """Waits until this machine has room to decode so many pixels: only as many such images as fit go at once."""
        if pixels <= self._fair_share or self._slot:
            return
        _die_after(0)
        while not self._slot:
            for slot in range(max(1, self._pixel_budget // pixels)):
                try:
                    lock = FileLock(self._unfinished / f"memory-{socket.gethostname()}-{slot}")
                    lock.acquire(timeout=0)
                except Timeout:
                    continue
                self._slot = lock
                break
            else:
                time.sleep(0.05)
        _die_after(HANG_SECONDS)


def take_crash_markers(unfinished: Path) -> Iterator[tuple[int, int]]:
    """Yields the task and the position of each item that was being decoded when its worker died."""
    for path in unfinished.glob("*.marker"):
        try:
            (position,) = _POSITION.unpack(path.read_bytes())
            path.unlink()
        except (FileNotFoundError, struct.error):  # a worker that is still alive has finished, or just begun
            continue
        if position != _IDLE:
            yield int(path.name.partition(".")[0]), position


def _die_after(seconds: float) -> None:
    """Sets this thread's deadline, or clears it for 0. A process has one timer, which follows the earliest deadline.

    SIGALRM's default action ends even a decoder that holds the GIL. Windows has no such timer.
    """
    if not hasattr(signal, "setitimer"):
        return
    with _deadlines_lock:
        now = time.monotonic()
        if seconds:
            _deadlines[threading.get_ident()] = now + seconds
        else:
            _deadlines.pop(threading.get_ident(), None)
        signal.setitimer(signal.ITIMER_REAL, max(min(_deadlines.values()) - now, 1e-3) if _deadlines else 0)
