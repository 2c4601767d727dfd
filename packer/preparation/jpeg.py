"""The segments of a JPEG file: what its metadata says, and the file without that metadata."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

_BASELINE_FRAME, _END_OF_IMAGE, _START_OF_SCAN = 0xC0, 0xD9, 0xDA
_JFIF, _EXIF, _ICC, _ADOBE, _LAST_APPLICATION, _COMMENT = 0xE0, 0xE1, 0xE2, 0xEE, 0xEF, 0xFE
# In a scan, 0xFF may also start a stuffed byte or a restart marker, and anywhere it may be a fill byte.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
# These two segments tell decoders the colour space. Each is cut to its fixed fields, which drops a thumbnail.
_JFIF_START, _ADOBE_START = b"\xff\xe0\x00\x10", b"\xff\xee\x00\x0e"
_SHORT_HEAD_BYTES = 1024


class Metadata(NamedTuple):
    is_baseline: bool
    exif: bytes | None
    icc_profile: bytes | None


def read_metadata(data: bytes) -> Metadata:
    """Reads the segments ahead of the pixels. Pillow's parser would double the cost of a thumbnail."""
    head = _short_head(data)
    return head.metadata if head else _read_metadata(data)


def strip_metadata(data: bytes) -> bytes:
    """Returns a JPEG of the same pixels, without EXIF, GPS, XMP, comments, thumbnails or bytes after its end."""
    head = _short_head(data)
    return head.stripped + _strip_from(data, head.size_bytes) if head else data[:2] + _strip_from(data, 2)


class _Head(NamedTuple):
    """The segments before a file's first scan."""

    size_bytes: int
    metadata: Metadata
    stripped: bytes


def _short_head(data: bytes) -> _Head | None:
    """Returns the head if it is short. A dataset's thumbnails share a few of those, so each is parsed only once."""
    scan = data.find(b"\xff\xda", 2, _SHORT_HEAD_BYTES)
    return _parse_head(data[: scan + 2]) if scan > 0 else None


@lru_cache(maxsize=1024)
def _parse_head(start: bytes) -> _Head | None:
    """Takes a file up to what looks like its first scan's marker. Returns None if that lies within another segment."""
    size_bytes = len(start) - 2
    if next((begins for marker, begins, _ in _segments(start) if marker == _START_OF_SCAN), None) != size_bytes:
        return None
    return _Head(size_bytes, _read_metadata(start), start[:2] + _strip_from(start[:size_bytes], 2))


def _read_metadata(data: bytes) -> Metadata:
    is_baseline, exif, profile_chunks = False, None, []
    for marker, start, end in _segments(data):
        if marker == _START_OF_SCAN:
            break
        if marker == _BASELINE_FRAME:
            is_baseline = True
        elif marker == _EXIF and not exif and data.startswith(b"Exif\0\0", start + 4):
            exif = data[start + 4 : end]
        elif marker == _ICC and data.startswith(b"ICC_PROFILE\0", start + 4):
            profile_chunks.append(data[start + 16 : end])  # a sequence number, a count, then its part
    return Metadata(is_baseline, exif, b"".join(chunk[2:] for chunk in sorted(profile_chunks)) or None)


def _strip_from(data: bytes, offset: int) -> bytes:
    parts, scan_start = [], None
    for marker, start, end in _segments(data, offset):
        if scan_start is not None:
            parts.append(data[scan_start:start])
        scan_start = end if marker == _START_OF_SCAN else None
        if marker == _JFIF and end - start >= 18 and data.startswith(b"JFIF\0", start + 4):
            parts.append(_JFIF_START + data[start + 4 : start + 16] + b"\0\0")
        elif marker == _ADOBE and end - start >= 16 and data.startswith(b"Adobe", start + 4):
            parts.append(_ADOBE_START + data[start + 4 : start + 16])
        elif not (_JFIF <= marker <= _LAST_APPLICATION or marker == _COMMENT):
            parts.append(data[start:end])
    if scan_start is not None:  # the file has no end marker
        parts.append(data[scan_start:])
    return b"".join(parts)


def _segments(data: bytes, offset: int = 2) -> Iterator[tuple[int, int, int]]:
    """Yields each segment's marker, start and end, up to the end of the first image."""
    end = offset
    while match := _MARKER.search(data, end):
        start = match.start()
        marker = data[start + 1]
        if marker == _END_OF_IMAGE:
            yield marker, start, start + 2
            return
        end = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        yield marker, start, end
