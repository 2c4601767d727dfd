"""Text files with one entry on each line: image names, classes and exclusions."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from packer.sources.limits import check_regular, lines_of
from packer.sources.names import IMAGE_SUFFIXES, column_key

_CLASS_HEADERS = frozenset(
    {"class", "classes", "classname", "classnames", "label", "labels", "name", "names", "category", "categories"}
)
_NAME_HEADERS = frozenset(
    {"path", "file", "filename", "filepath", "image", "images", "imageid", "imagename", "id", "name"}
)


def is_comment(line: str) -> bool:
    """A lone # may be a class, and #1.jpg is a file."""
    if line.startswith("# "):
        return True
    names_image = any(word.endswith(IMAGE_SUFFIXES) for word in re.split(r"[\s,;|]", line.lower()))
    return line.startswith("#") and len(line) > 1 and not names_image


def read_names(path: Path) -> list[str]:
    """Returns the names in a list of files, without a header, comments, blank lines and the spaces around each."""
    names = [line for line in _lines(path, "surrogateescape") if not is_comment(line)]
    return names[1:] if names and column_key(names[0]) in _NAME_HEADERS else names


def read_class_list(path: Path) -> list[str]:
    """Returns the classes, without a header and comments. If all lines start with #, as colours do, all count."""
    lines = _lines(path, "strict")
    names = [line for line in lines if not is_comment(line)] or lines
    return names[1:] if len(names) > 1 and column_key(names[0]) in _CLASS_HEADERS else names


def read_exclusions(path: Path) -> list[tuple[str | None, str]]:
    """Returns each line's split, if it names one before a tab, and its path."""
    entries: list[tuple[str | None, str]] = []
    for line in read_names(path):
        *split, name = map(_unquoted, line.split("\t", 1))
        entries.append((split[0] if split else None, name))
    return entries


def exclusion_lines(entries: Iterable[tuple[str | None, str]]) -> list[str]:
    """Returns what `read_exclusions` reads back as those entries."""
    return ["\t".join(_quoted(text) for text in entry if text is not None) for entry in entries]


def _quoted(text: str) -> str:
    is_plain = (
        text.isprintable()
        and text == text.strip()
        and text[:1] not in '"#=+-@'
        and column_key(text) not in _NAME_HEADERS
    )
    return text if is_plain else json.dumps(text)


def _unquoted(text: str) -> str:
    try:
        return json.loads(text) if text.startswith('"') else text.strip()
    except ValueError:  # Windows copies a path in quotes, but leaves its backslashes single
        return text.strip('" ')


def _lines(path: Path, errors: str) -> list[str]:
    check_regular(path)
    with path.open(encoding="utf-8-sig", errors=errors) as file:
        return [text for line in lines_of(path, file) if (text := line.strip())]
