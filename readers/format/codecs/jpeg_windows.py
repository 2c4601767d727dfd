"""Cuts a window out of a baseline JPEG without decoding it.

A JPEG is a run of MCUs, blocks of 8 or 16 pixels a side, in row order. A restart marker after every few of them starts
a segment that decodes on its own. So the segments that cover a window, with their markers renumbered and a smaller
frame in the header, are a JPEG too, and it decodes to exactly the pixels that the whole has there.

Without markers, the frame only gets a smaller height, so that the decoder stops after the window's last row.
"""

from typing import Any, NamedTuple

import numpy as np

from readers.compiled.jit import inline, kernel
from readers.compiled.memory import advance, copy, find_bytes, lowest_bit, pointer, start_of
from readers.format.index import Array

_BASELINE_FRAME, _FIRST_RESTART, _END_OF_IMAGE, _START_OF_SCAN, _RESTART_INTERVAL = 0xC0, 0xD0, 0xD9, 0xDA, 0xDD
# Subsampled chroma is interpolated from its neighbours, and libjpeg does that only in frames over 4 pixels wide.
_MARGIN_ROWS, _MARGIN_COLUMNS = 2, 4


class Layout(NamedTuple):
    """What a JPEG's header says."""

    height: int
    width: int
    size_at: int  # the position of the height and width in the file
    scan_at: int  # the position of the first segment
    mcu_height: int
    mcu_width: int
    interval: int  # the MCUs in a segment, or 0 if there are no segments to cut at


CUT = np.dtype(
    [
        ("top", "i8"),  # the corner and the shape of the smaller JPEG, in pixels of the whole
        ("left", "i8"),
        ("height", "i8"),
        ("width", "i8"),
        # Where segments do not line up from row to row, each row of MCUs comes out shifted by an amount of its own.
        ("is_ragged", "?"),
        ("mcus_across", "i8"),
        ("interval", "i8"),
        ("last_start", "i8"),  # the last segment that a row can start with
    ]
)


@kernel
def room_for(lengths: Array) -> int:
    """Returns the bytes that `cut_out` may write. A segment that ends one row and starts the next is written twice."""
    return 3 * lengths.sum()


@kernel
def cut_out(
    addresses: Array, lengths: Array, shapes: Array, windows: Array, channels: int, files: Array
) -> tuple[Array, Array]:
    """Writes into `files` a JPEG that covers each window, one after another.

    Returns a CUT for each, and int64 [2, N + 1]: where each starts in `files`, and where its pixels start if they
    are decoded one after another.
    """
    cuts, offsets = np.zeros(len(windows), CUT), np.zeros((2, len(windows) + 1), np.int64)
    for i in range(len(windows)):
        source, out, cut = pointer(addresses[i], files), advance(start_of(files), offsets[0, i]), cuts[i]
        layout = _read_header(source, lengths[i])
        if layout.height != shapes[i, 0] or layout.width != shapes[i, 1]:
            raise ValueError("it is no baseline JPEG of the shape that the index gives")
        top, left = windows[i, 0], windows[i, 1]
        bottom, right = top + windows[i, 2], left + windows[i, 3]
        if layout.mcu_height > 8:
            top, bottom = max(0, top - _MARGIN_ROWS), min(layout.height, bottom + _MARGIN_ROWS)
        if layout.mcu_width > 8:
            left, right = max(0, left - _MARGIN_COLUMNS), min(layout.width, right + _MARGIN_COLUMNS)
        size_bytes = _join_segments(source, lengths[i], layout, top, left, bottom, right, cut, out)
        if not size_bytes:
            size_bytes = lengths[i]
            copy(out, source, size_bytes)
            cut.top, cut.left, cut.height, cut.width, cut.is_ragged = 0, 0, bottom, layout.width, False
        out[layout.size_at], out[layout.size_at + 1] = cut.height >> 8, cut.height & 255
        out[layout.size_at + 2], out[layout.size_at + 3] = cut.width >> 8, cut.width & 255
        offsets[0, i + 1] = offsets[0, i] + size_bytes
        offsets[1, i + 1] = offsets[1, i] + cut.height * cut.width * channels
    return cuts, offsets


@kernel
def find_windows(cuts: Array, offsets: Array, windows: Array, channels: int, pixels: Array) -> Array:
    """Lines up the rows of the decoded `pixels`, and returns the table of the `Images` that are the windows."""
    table = np.empty((len(cuts), 4), np.int64)
    for i in range(len(cuts)):
        cut, image = cuts[i], advance(start_of(pixels), offsets[i])
        row_bytes, left_bytes = cut.width * channels, (windows[i, 1] - cut.left) * channels
        for y in range(cut.height if cut.is_ragged else 0):
            wanted = (cut.top + y) // 8 * cut.mcus_across + cut.left // 8
            shift = wanted - min(wanted // cut.interval, cut.last_start) * cut.interval
            if shift:
                row = advance(image, y * row_bytes + left_bytes)
                copy(row, advance(row, shift * 8 * channels), windows[i, 3] * channels)
        table[i, 0] = pixels.ctypes.data + offsets[i] + (windows[i, 0] - cut.top) * row_bytes + left_bytes
        table[i, 1], table[i, 2], table[i, 3] = row_bytes, windows[i, 2], windows[i, 3]
    return table


@inline
def _read_header(data: Any, length: int) -> Layout:
    """Returns a height of 0 unless the file is a baseline JPEG."""
    height = width = size_at = interval = components = 0
    mcu_height = mcu_width = 8
    at = 2
    while at + 4 <= length and data[at] == 0xFF:
        marker, size = data[at + 1], _read_uint16(data, at + 2)
        if marker == 0xFF:  # a fill byte
            at += 1
            continue
        if at + 2 + size > length:
            break
        if marker == _BASELINE_FRAME and size >= 11:
            size_at, components = at + 5, min(int(data[at + 9]), (size - 8) // 3)
            height, width = _read_uint16(data, size_at), _read_uint16(data, size_at + 2)
            for component in range(components if components > 1 else 0):
                sampling = int(data[at + 11 + 3 * component])
                mcu_height, mcu_width = max(mcu_height, 8 * (sampling & 15)), max(mcu_width, 8 * (sampling >> 4))
        elif marker == _RESTART_INTERVAL and size == 4:
            interval = _read_uint16(data, at + 4)
        elif marker == _START_OF_SCAN and size > 2:
            is_only_scan = data[at + 4] == components
            return Layout(height, width, size_at, at + 2 + size, mcu_height, mcu_width, interval if is_only_scan else 0)
        at += 2 + size
    return Layout(0, 0, 0, 0, 8, 8, 0)


@inline
def _read_uint16(data: Any, at: int) -> int:
    return data[at] * 256 + data[at + 1]


@inline
def _join_segments(
    source: Any, length: int, layout: Layout, top: int, left: int, bottom: int, right: int, cut: Any, out: Any
) -> int:
    """Writes the header and the segments that cover those pixels, and fills in `cut`.

    Returns the bytes written, or 0 if this file cannot be cut so.
    """
    interval, mcu_height, mcu_width = layout.interval, layout.mcu_height, layout.mcu_width
    across, down = -(-layout.width // mcu_width), -(-layout.height // mcu_height)
    if not 0 < interval <= across:
        return 0
    is_ragged = across % interval != 0
    if is_ragged and (mcu_height > 8 or mcu_width > 8):  # chroma would be interpolated from shifted rows
        return 0
    first_row, end_row = top // mcu_height, -(-bottom // mcu_height)
    first_column, end_column = left // mcu_width, -(-right // mcu_width)
    if not is_ragged:
        first_column -= first_column % interval
    count = -(-(end_column - first_column + (interval - 1 if is_ragged else 0)) // interval)  # of segments in a row
    last_start = across * down // interval - count  # an image's short last segment cannot be used
    last_row_start = min(((end_row - 1) * across + first_column) // interval, last_start)
    if last_start < 0 or (last_row_start + count) * interval < (end_row - 1) * across + end_column:
        return 0
    ends = _find_segment_ends(source, layout.scan_at, length, last_row_start + count)
    if not len(ends):
        return 0

    copy(out, source, layout.scan_at)
    written, markers = layout.scan_at, 0
    for row in range(first_row, end_row):
        first = min((row * across + first_column) // interval, last_start)
        start = ends[first - 1] + 2 if first else layout.scan_at
        size_bytes = ends[first + count - 1] + 2 - start
        if written + size_bytes > 3 * length:
            return 0
        copy(advance(out, written), advance(source, start), size_bytes)
        for segment in range(first, first + count):
            out[written + ends[segment] + 1 - start] = _FIRST_RESTART + (markers & 7)
            markers += 1
        written += size_bytes
    out[written - 1] = _END_OF_IMAGE

    cut.top, cut.left = first_row * mcu_height, first_column * mcu_width
    cut.height, cut.width = bottom - cut.top, count * interval * mcu_width
    if not is_ragged:  # at the image's edge, chroma is not interpolated from the padding
        cut.width = min(cut.width, layout.width - cut.left)
    cut.is_ragged, cut.mcus_across, cut.interval, cut.last_start = is_ragged, across, interval, last_start
    return written if cut.width <= 65_500 else 0


@inline
def _find_segment_ends(data: Any, start: int, length: int, count: int) -> Array:
    """Returns the positions of the markers that end the first `count` segments, or none if there are fewer."""
    ends, found, at = np.empty(count + 64, np.int64), 0, start
    while found < count and at + 65 <= length:
        bits = find_bytes(data, at, 0xFF, 0xFF) & find_bytes(data, at + 1, 0xD0, 0xF0)
        while bits:
            ends[found] = at + lowest_bit(bits)
            found += 1
            bits &= bits - 1
        at += 64
    while found < count and at + 1 < length:
        if data[at] == 0xFF and data[at + 1] & 0xF0 == 0xD0:
            ends[found] = at
            found += 1
        at += 1
    return ends[: count if found >= count else 0]
