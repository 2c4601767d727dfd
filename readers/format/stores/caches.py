"""Where a remote pack's blocks are kept: on a disk that all of a user's processes share, or a few in memory.

Their entries are named after their content, and readers check all that they get. So an entry can be lost or damaged at
any time, at no other cost than fetching it again.
"""

import logging
import os
import re
import shutil
import stat
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from numbers import Real
from pathlib import Path

from filelock import FileLock

from readers.format.files import checksum
from readers.format.stores import blocks

_log = logging.getLogger(__name__)

_LEAST_BLOCKS, _BLOCKS_IN_MEMORY = 8, 4
_SHARE_AFTER_EVICTING = 0.97  # so that it does not list its entries for every new one
_PAGE_BYTES = 4096
_CLAIM_LOCKS = 256
_LOCK_SECONDS, _POLL_SECONDS = 10, 0.005  # a process that is stopped may hold a lock for ever


class MemoryCache:
    """Holds the last few entries, for one process."""

    limit_bytes = 0  # for what must last

    def __init__(self) -> None:
        self._entries: dict[str, bytes] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return MemoryCache, ()

    def read(self, name: str, start: int, stop: int) -> bytes | None:
        content = self._entries.get(name)
        return content and content[start:stop]

    def write(self, name: str, content: bytes) -> None:
        self._entries = dict([*self._entries.items(), (name, content)][-_BLOCKS_IN_MEMORY:])

    @contextmanager
    def claim(self, name: str) -> Iterator[None]:
        yield


class DiskCache:
    """Never holds more than its limit, and evicts what was used longest ago. A kill at any moment leaves it sound."""

    def __init__(self, directory: str | os.PathLike[str], limit: float | str | None) -> None:
        """`limit` is in bytes, or a text such as "50GB". By default it is half of the room that the disk has for it."""
        limit_bytes = None if limit is None else _limit_bytes(limit)
        self._home = _private_folder(Path(directory).expanduser().absolute())
        self._entries, self._usage = self._home / "entries", self._home / "usage"
        self._make_folders()
        self.limit_bytes = limit_bytes or (shutil.disk_usage(self._home).free + (self._used_bytes() or 0)) // 2
        self._has_warned = False

    @classmethod
    def temporary(cls, limit_bytes: int) -> "DiskCache":
        """Returns a cache that lasts as long as this object does in this process."""
        directory = tempfile.mkdtemp(prefix="lmdb-packer-blocks-")
        cache = cls(directory, limit_bytes)
        weakref.finalize(cache, _remove_unless_forked, directory, os.getpid())
        return cache

    def read(self, name: str, start: int, stop: int) -> bytes | None:
        path = os.path.join(self._entries, name)
        try:
            with open(path, "rb", buffering=0) as file:
                os.utime(path)
                file.seek(start)
                return file.read(stop - start)
        except OSError:
            return None

    def write(self, name: str, content: bytes) -> None:
        """Keeps nothing if it does not fit, or if the disk fails."""
        size_bytes = _in_whole_pages(len(content))
        if size_bytes > self.limit_bytes:
            return
        try:
            self._make_folders()
            with self._lock("usage").acquire(poll_interval=_POLL_SECONDS):
                used = self._used_bytes()
                if used is None or used + size_bytes > self.limit_bytes:
                    used = self._evict(max(0, int(self.limit_bytes * _SHARE_AFTER_EVICTING) - size_bytes))
                # The count comes first, so that after a kill it can only be too high.
                self._usage.write_text(f"{used + size_bytes}\n")
                (self._entries / "draft").write_bytes(content)
                os.replace(self._entries / "draft", self._entries / name)
        except OSError as error:
            if not self._has_warned:
                _log.warning("The cache in %s cannot be written (%s), so reading goes on without.", self._home, error)
            self._has_warned = True

    @contextmanager
    def claim(self, name: str) -> Iterator[None]:
        """Makes others who want to fetch the same entry wait for a while."""
        lock = self._lock(str(checksum(name.encode()) % _CLAIM_LOCKS))
        with suppress(OSError):
            self._make_folders()
            lock.acquire(poll_interval=_POLL_SECONDS)
        try:
            yield
        finally:
            lock.release()

    def _make_folders(self) -> None:
        """Its user may delete them at any time."""
        if not self._entries.is_dir():
            _private_folder(self._home.parent)
            self._entries.mkdir(exist_ok=True)

    def _lock(self, name: str) -> FileLock:
        return FileLock(self._home / "locks" / name, _LOCK_SECONDS)

    def _used_bytes(self) -> int | None:
        with suppress(OSError, ValueError):
            return int(self._usage.read_text())
        return None

    def _evict(self, wanted_bytes: int) -> int:
        """Returns the bytes that are left. The caller holds the lock."""
        with os.scandir(self._entries) as listing:
            entries = sorted((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path) for entry in listing)
        used = sum(_in_whole_pages(size_bytes) for _, size_bytes, _ in entries)
        for _, size_bytes, path in entries:
            if used <= wanted_bytes:
                break
            os.unlink(path)
            used -= _in_whole_pages(size_bytes)
        return used


def _private_folder(directory: Path) -> Path:
    """Returns this user's own folder in `directory`, which others may share."""
    has_users = hasattr(os, "getuid")
    home = directory / (f"lmdb-packer-{os.getuid()}" if has_users else "lmdb-packer")
    home.mkdir(0o700, parents=True, exist_ok=True)
    found = home.lstat()
    if has_users and not (stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid()):
        raise PermissionError(f"{home} is a link or belongs to another user. Remove it, or choose another cache_dir.")
    home.chmod(0o700)
    return home


def _limit_bytes(limit: float | str) -> int:
    if isinstance(limit, str) and (match := re.fullmatch(r"(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?", limit.strip().lower())):
        number, prefix, is_binary = match.groups()
        limit = float(number) * (1024 if is_binary else 1000) ** ("_kmgt".index(prefix) if prefix else 0)
    least = _LEAST_BLOCKS * blocks.BLOCK_BYTES
    if not (isinstance(limit, Real) and least <= float(limit) < 1 << 63):
        raise ValueError(
            f'cache_limit must be at least {least:,} bytes, as a number or as a text such as "50GB", not {limit!r}.'
        )
    return int(limit)


def _in_whole_pages(size_bytes: int) -> int:
    return size_bytes + -size_bytes % _PAGE_BYTES


def _remove_unless_forked(directory: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(directory, ignore_errors=True)
