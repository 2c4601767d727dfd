"""NumPy files that hold many images: one .npy, an .npz, or a folder of .npy files that are named as its arrays are."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from packer.errors import BuildError
from packer.options import Options
from packer.sources.columns import find_column
from packer.sources.python import open_parts
from packer.sources.python_parts import of_columns
from packer.sources.source import Source
from packer.sources.splits import role_of

_IMAGE_WORDS = frozenset({"x", "image", "images", "img", "imgs", "data"})
_LABEL_WORDS = frozenset({"y", "label", "labels", "target", "targets"})
_MOST_FILES = 20


def names_arrays(paths: Sequence[str]) -> bool:
    """Whether a folder's few .npy files are named as x_train.npy and y_train.npy are."""
    if len(paths) > _MOST_FILES or not all(path.lower().endswith(".npy") for path in paths):
        return False
    return any(_split_and_rest(path[: -len(".npy")])[1] in _IMAGE_WORDS for path in paths)


def open_arrays(options: Options, names: Sequence[str] = ()) -> Source:
    """`names` are relative to the source, if that is a folder."""
    arrays: dict[str, Any] = {}
    for name in names or [""]:
        arrays |= _load(options.source / name, name[: -len(".npy")] or options.source.stem)
    by_split: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for name, array in arrays.items():
        split, rest = _split_and_rest(name)
        by_split[split][rest or name] = array
    unused = list(by_split.pop("", ())) if len(by_split) > 1 else []  # such as the names of the classes
    parts = {}
    for split, split_arrays in by_split.items():
        key = _image_key(split_arrays, options)
        labels = {
            name: array
            for name, array in split_arrays.items()
            if name != key and array.shape[:1] == split_arrays[key].shape[:1]
        }
        if uneven := (split_arrays.keys() - labels.keys() - {key}) & _LABEL_WORDS:
            name = uneven.pop()
            images, values = len(split_arrays[key]), split_arrays[name].size
            raise BuildError(f"{options.source} has {images:,} images, but {values:,} values of {name!r}.")
        unused += split_arrays.keys() - labels.keys() - {key}
        parts[split] = of_columns(
            split_arrays[key], {"label" if name in _LABEL_WORDS else name: v for name, v in labels.items()}
        )
    source = open_parts(parts, options, "arrays")
    return source.with_notes(f"Arrays not used: {', '.join(sorted(set(unused)))}") if unused else source


def _load(path: Path, name: str) -> Mapping[str, Any]:
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {name: loaded}
        with loaded:
            return {name: array for name, array in loaded.items() if isinstance(array, np.ndarray)}
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        if "pickle" in str(error) or "Python objects" in str(error):
            raise BuildError(
                f"{path} holds pickled objects, which are never loaded. If you trust it, load it in Python and pass "
                "the arrays to packer.build."
            ) from None
        raise BuildError(f"{path} is cut short or damaged ({error}). Download it again.") from None


def _split_and_rest(name: str) -> tuple[str, str]:
    """Returns the split in an array's name, and the rest of it. x_train and train_images both give "train"."""
    words = re.split(r"[-_ ./]+", re.sub("(?<=[a-z])(?=[A-Z])|(?<=^[XY])(?=[a-z]{3})", "_", name).lower())
    split = next(filter(role_of, words), "")
    return split, "_".join(word for word in words if word != split)


def _image_key(arrays: Mapping[str, Any], options: Options) -> str:
    if options.path_column:
        return find_column(arrays, _split_and_rest(options.path_column)[1])
    stacks = [name for name, array in arrays.items() if array.ndim in (3, 4)]
    found = [name for name in stacks or arrays if name in _IMAGE_WORDS] or stacks or list(arrays)
    if len(found) != 1:
        raise BuildError(
            f"The images of {options.source} could be any of: {', '.join(found)}. Choose with --path-column."
        )
    return found[0]
