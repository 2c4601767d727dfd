"""TFRecord's framing and the `tf.Example` message, read without TensorFlow."""

import gzip
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

from packer.errors import BuildError
from packer.sources.limits import MAX_IMAGE_BYTES

try:
    import google_crc32c
except ModuleNotFoundError:
    raise BuildError("Reading TFRecord needs the `tfrecord` extra: in the clone, pip install '.[tfrecord]'") from None

_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")
_VARINT, _FIXED_64, _LENGTH_DELIMITED, _FIXED_32 = 0, 1, 2, 5
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3


class BrokenFraming(Exception):
    """The file cannot be read on from here."""


def open_records(path: str) -> BinaryIO:
    """Returns the records' stream. A plain file may start as gzip's do, but then its first checksum holds."""
    with open(path, "rb") as file:
        head = file.read(_HEADER.size)
    is_gzip = head.startswith(b"\x1f\x8b") and not _is_header(head)
    return gzip.open(path) if is_gzip else open(path, "rb")  # type: ignore[return-value]


def read_record(stream: BinaryIO) -> tuple[bytes, int, bool] | None:
    """Returns the next record, its stated checksum and whether that holds, or None at the end."""
    header = stream.read(_HEADER.size)
    if not header:
        return None
    if not _is_header(header):
        raise BrokenFraming("a record's length fails its checksum")
    length = _HEADER.unpack(header)[0]
    if length > MAX_IMAGE_BYTES:
        raise BrokenFraming(f"a record has {length:,} bytes, over the limit of {MAX_IMAGE_BYTES:,}")
    record, footer = stream.read(length), stream.read(_FOOTER.size)
    if len(footer) < _FOOTER.size:
        raise BrokenFraming("its last record is incomplete")
    (stated,) = _FOOTER.unpack(footer)
    return record, stated, _masked_crc(record) == stated


def parse_example(record: bytes) -> dict[str, list[Any]]:
    """Returns each feature's values: memoryviews, floats or ints. Raises ValueError if it is no `tf.Example`."""
    features = {}
    try:
        for number, message in _fields(memoryview(record)):
            for _, entry in _fields(message) if number == 1 else ():
                parts = dict(_fields(entry))
                lists = _fields(parts.get(2, memoryview(b"")))
                features[str(parts[1], "utf-8")] = [value for kind, values in lists for value in _values(kind, values)]
    except (LookupError, TypeError, struct.error) as error:
        raise ValueError(error) from None
    return features


def _is_header(header: bytes) -> bool:
    return len(header) == _HEADER.size and _masked_crc(header[:8]) == _HEADER.unpack(header)[1]


def _masked_crc(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _values(kind: int, message: memoryview) -> Iterator[Any]:
    """Numbers may be packed together, or each be a field of its own."""
    for _, value in _fields(message):
        if kind == _BYTES_LIST:
            yield value
        elif kind == _FLOAT_LIST:
            yield from (number for (number,) in struct.iter_unpack("<f", value))
        elif kind == _INT64_LIST:
            for number in [value] if isinstance(value, int) else _varints(value):
                yield number - (1 << 64) if number >> 63 else number


def _fields(message: memoryview) -> Iterator[tuple[int, Any]]:
    """Yields each protobuf field's number, and its value as an int or a memoryview."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        number, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            value, at = _varint(message, at)
            yield number, value
            continue
        length, at = (
            _varint(message, at) if wire_type == _LENGTH_DELIMITED else ({_FIXED_64: 8, _FIXED_32: 4}[wire_type], at)
        )
        if at + length > len(message):
            raise ValueError("a field runs past its message")
        yield number, message[at : at + length]
        at += length


def _varints(packed: memoryview) -> Iterator[int]:
    at = 0
    while at < len(packed):
        value, at = _varint(packed, at)
        yield value


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """Returns the number at that position, and the position after it."""
    value = 0
    for shift in range(0, 70, 7):
        byte, at = data[at], at + 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
    raise ValueError("a number is too long")
