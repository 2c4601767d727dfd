"""The limits on what a source may hold, and the ways of reading a file that keep to them."""

import json
import stat
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from packer.errors import BuildError

MAX_IMAGE_BYTES = 2_000_000_000
MAX_LABEL_FILE_BYTES = 64 << 20  # one image's sidecar, VOC XML or YOLO file
MAX_YAML_BYTES = 8 << 20
MAX_LINE_CHARACTERS = 64 << 20
MAX_CELL_CHARACTERS = 16 << 20
MAX_JSONL_KEYS = 10_000
MAX_NESTING = 100  # of JSON values, and of folders
HEAD_BYTES = 2048  # all that is read of a file to see whether the build needs it

TOO_DEEP = f"it is nested more than {MAX_NESTING} levels deep"


def check_regular(path: Path) -> None:
    """Raises BuildError for a pipe or a device, which might be waited on or read for ever."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise BuildError(f"{path} is not a regular file. Put a file with its contents there, or move it away.")


def check_length(locator: Path | str, size_bytes: int, limit: int) -> None:
    if size_bytes > limit:
        raise BuildError(
            f"{locator} has {size_bytes:,} bytes, over the limit of {limit:,}. Shorten it or move it away."
        )


def check_depth(root: Path | str, folder: str) -> None:
    """Raises BuildError if `folder`, which is relative to `root` and has no slash at its end, lies too deep."""
    if folder.count("/") >= MAX_NESTING:
        raise BuildError(
            f"In {root}, the folder {folder[:60]}... is nested more than {MAX_NESTING} levels deep. "
            "Move its images up, or remove it."
        )


def read_whole(path: Path, limit: int) -> bytes:
    """Returns the bytes of a regular file of at most `limit` bytes, and raises BuildError for anything else."""
    check_regular(path)
    check_length(path, path.stat().st_size, limit)
    return path.read_bytes()


def read_head(path: Path) -> bytes:
    """Returns the start of a file that the build may not need, or nothing if it is not a regular file."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


def lines_of(path: Path, file: TextIO) -> Iterator[str]:
    """Yields the lines of `file`, which is `path` opened, and raises BuildError at one that is too long."""
    for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise BuildError(
                f"{path}, line {number}, is longer than the limit of {MAX_LINE_CHARACTERS:,} characters. "
                "Give each image a line of its own, and shorten what is left."
            )
        yield line


def parse_json(text: str) -> Any:
    """Returns the value, and raises ValueError if it is malformed or nested too deeply."""
    try:
        value = json.loads(text)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    if text.count("[") + text.count("{") > MAX_NESTING and _depth(value) > MAX_NESTING:
        raise ValueError(TOO_DEEP)
    return value


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while containers := [entry for entry in level if isinstance(entry, list | dict)]:
        depth += 1
        level = [inner for entry in containers for inner in (entry.values() if isinstance(entry, dict) else entry)]
    return depth
