"""Each option's value, as typed on the command line or as passed in Python, to what the build uses."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

from PIL import ImageColor

from packer.errors import OptionError
from packer.kinds import BUILDERS
from packer.labels.colours import read_colours
from packer.options import LabelSpec, MaxBad
from packer.sources.lists import read_class_list
from packer.sources.pattern import compile_pattern
from readers.format.codecs import CODECS
from readers.format.files import is_remote
from readers.format.recipe import CHROMAS, FILTERS, FITS, MAX_SIDE, MODES

NAMED_STATISTICS = {"imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse(keywords: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Returns the options that were given. Raises OptionError for one that is unknown or has a wrong value."""
    parsed = {}
    for name, value in keywords.items():
        if name not in known:
            raise OptionError(f"There is no option {name}. There are: {', '.join(sorted(known))}.")
        if value is None or (isinstance(value, tuple | list) and not value) or (value is False and name in _FLAGS):
            continue
        try:
            parsed[name] = PARSERS[name](value)
        except UnicodeDecodeError:
            raise OptionError(f"Invalid value for '{flag(name)}': {value} is not UTF-8 text.") from None
        except (ValueError, TypeError) as problem:
            raise OptionError(f"Invalid value for '{flag(name)}': {problem}") from None
    return parsed


def as_text(value: Any, separator: str = ",") -> str:
    """Returns a number, or a sequence or array of them, as it would be typed."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return separator.join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def as_list(value: Any) -> list[Any]:
    """Returns the values of an option that may be repeated. A dict gives NAME=VALUE for each entry."""
    if isinstance(value, Mapping):
        return [f"{name}={as_text(entry)}" for name, entry in value.items()]
    return list(value) if isinstance(value, tuple | list) else [value]


def _flag_value(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError(f"{value!r} is not True or False.")
    return bool(value)


def _choice(choices: Collection[str], value: Any) -> str:
    if (text := str(value).casefold()) not in choices:
        raise ValueError(f"{value!r} is not one of {', '.join(map(repr, choices))}.")
    return text


def _integer(lowest: int, highest: int, value: Any) -> int:
    is_integer = isinstance(value, Integral) or re.fullmatch(r"\s*[+-]?\d+\s*", str(value))
    if not is_integer or isinstance(value, bool) or not lowest <= int(value) <= highest:
        raise ValueError(f"{value!r} is not a whole number from {lowest:,} to {highest:,}.")
    return int(value)


def _fraction(value: Any) -> float:
    if not 0 < float(value) < 1:
        raise ValueError(f"{value} is not between 0 and 1, such as 0.1.")
    return float(value)


def _path(value: Any, is_right: Callable[[Path], bool] = Path.exists, kind: str = "") -> Path:
    path = Path(value).expanduser()
    if is_remote(path):  # the message leaves it out, since it may hold a password
        raise ValueError("it must be on a disk, not at a URL. `packer copy` fetches a pack.")
    if not path.exists():
        raise ValueError(f"{str(value)!r} does not exist.")
    if not is_right(path):
        raise ValueError(f"{str(value)!r} is not a {kind}.")
    return path


_file, _folder = partial(_path, is_right=Path.is_file, kind="file"), partial(_path, is_right=Path.is_dir, kind="folder")


def _size(value: Any) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})(?:\s*[x\u00d7,]\s*(\d{1,9}))?", as_text(value).strip().lower())
    sides = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not all(1 <= side <= MAX_SIDE for side in sides):
        raise ValueError(f"{value!r} is not N or HxW, such as 224 or 480x640, with sides of 1 to {MAX_SIDE:,}.")
    return sides


def _channels(lowest: float, value: Any) -> tuple[float, ...]:
    try:
        values = tuple(map(float, re.split(r"[\s,]+", as_text(value).strip("[](), "))))
    except ValueError:
        values = ()
    if len(values) not in (1, 3) or not all(lowest <= each <= 1 for each in values):
        raise ValueError(
            f"{value!r} is not one number or three, from {lowest:g} to 1, such as 0.485,0.456,0.406. "
            "Divide values on a 0..255 scale by 255."
        )
    return values


def _range(value: Any) -> tuple[float, float]:
    low, high = map(float, value)
    if not -float("inf") < low < high < float("inf"):
        raise ValueError("--range needs LO below HI, such as --range 0 4095 for 12-bit data.")
    return low, high


def _max_bad(value: Any) -> MaxBad:
    text = str(value).strip()
    if not re.fullmatch(r"\d+|(100|\d?\d?(\.\d+)?)(?<=\d)\s*%", text):
        raise ValueError(f"{value!r} is not a count or a percentage, such as 100 or 5%.")
    return MaxBad(float(text.strip("% ")), "%" in text)


def _labels(value: Any) -> tuple[LabelSpec, ...]:
    kinds = {kind.replace("-", ""): kind for kind, builder in BUILDERS.items() if builder.is_cell}
    labels = []
    for text in map(str, as_list(value)):
        subject, colon, kind = text.rpartition(":")
        if colon and (kind := re.sub("[-_ ]", "", kind.lower())) not in kinds:
            raise ValueError(f"{text!r} does not end in one of the kinds {', '.join(kinds.values())}.")
        subject = subject if colon else text
        name, _, listed = subject.partition("=")
        columns = tuple(map(str.strip, listed.split(","))) if "," in listed or ".." in listed else ()
        if columns and not (name.strip() and all(columns)):
            raise ValueError(f"{text!r} is not NAME=COLUMN,COLUMN or NAME=FIRST..LAST.")
        labels.append(LabelSpec(name.strip() if columns else subject, kinds[kind] if colon else None, columns))
    return tuple(labels)


def _classes(value: Any) -> tuple[str, ...]:
    is_path = isinstance(value, str | os.PathLike)
    names = tuple(read_class_list(_file(value)) if is_path else map(str, value))
    if not names or len(set(names)) < len(names):
        raise ValueError(
            f"{value} must have one class on each line, and none twice." if is_path else "a class is there twice."
        )
    return names


def _mask_colours(value: Any) -> dict[int, str]:
    path = _file(value)
    try:
        return read_colours(path)
    except UnicodeDecodeError:
        raise
    except ValueError as problem:
        raise ValueError(f"{path}: {problem}.") from None


def _colour(value: Any) -> tuple[int, ...]:
    text = as_text(value)
    try:
        colour = ImageColor.getrgb(f"rgb({text})" if text[:1].isdigit() else text)
    except ValueError:
        colour = None
    if not colour or len(colour) > 3 or max(colour) > 255:
        raise ValueError(f"{value!r} is not a colour such as black, '#808080' or 128,128,128.")
    return colour


def _patterns(value: Any) -> tuple[str, ...]:
    patterns = tuple(map(str, as_list(value)))
    for pattern in patterns:
        compile_pattern(pattern)
    return patterns


def _named_paths(as_path: Callable[[Any], Path], form: str, value: Any) -> tuple[tuple[str, Path], ...]:
    files = []
    for text in map(str, as_list(value)):
        name, _, path = text.partition("=")
        if not (name.strip() and path):
            raise ValueError(f"{text!r} is not {form}.")
        files.append((name.strip(), as_path(path)))
    return tuple(files)


_FLAGS = ("ignore_icc", "ignore_exif", "numeric_classes", "overwrite", "strict", "allow_removals", "recompute_stats")

PARSERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys((*_FLAGS, "restart_markers"), _flag_value),
    **dict.fromkeys(("mask_suffix", "path_column", "split_column", "group", "scheduler"), str),
    "source": _path,
    "size": _size,
    "fit": partial(_choice, FITS),
    "filter": partial(_choice, FILTERS),
    "codec": partial(_choice, CODECS),
    "quality": partial(_integer, 1, 100),
    "chroma": partial(_choice, CHROMAS),
    "mode": partial(_choice, MODES),
    "background": _colour,
    "range": _range,
    "mean": partial(_channels, 0),
    "std": partial(_channels, 1e-4),
    "stats": partial(_choice, NAMED_STATISTICS),
    "like": _path,
    "label": _labels,
    "classes": _classes,
    "pattern": _patterns,
    "split": partial(_named_paths, _file, "NAME=FILE, such as val=lists/val.txt"),
    "pair": partial(_named_paths, _folder, "NAME=DIR, such as depth=depth/"),
    "exclude": _file,
    "val_fraction": _fraction,
    "masks": _folder,
    "ignore_index": partial(_integer, -32768, 65535),
    "mask_colours": _mask_colours,
    "mask_threshold": partial(_integer, 1, 65535),
    "root": _folder,
    "max_megapixels": partial(_integer, 1, 1_000_000),
    "workers": partial(_integer, 1, 4096),
    "max_bad": _max_bad,
}
