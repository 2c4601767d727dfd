"""What one split of a Python source is made of. No library is imported here: each object is known by what it has."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from packer.errors import BadFile, BuildError
from packer.sources.columns import find_column
from packer.sources.names import IMAGE_SUFFIXES, column_key
from packer.sources.source import Cells, Content
from packer.sources.table import Table

_IMAGE_KEYS = ("image", "images", "img", "pixelvalues", "jpg", "png", "x", "path", "filepath", "filename", "file")
_CHANNEL_COUNTS = (1, 3, 4)
_PROBES = 5


class FilePath(str):
    """An image file's absolute path. A `Path` would cost as much to make and to send as a thumbnail does to decode."""

    __slots__ = ()


@dataclass(frozen=True, kw_only=True)
class Part:
    length: int
    sample: Callable[[int], tuple[Any, Cells]]  # returns an image as the user gave it, and its labels
    # Where the labels are known without the images: all of those, and a function from positions to contents
    table: Table | None = None
    contents: Callable[[list[int]], Sequence[Content | FilePath] | np.ndarray] | None = None
    files: Sequence[FilePath | None] | None = None  # for the images that are files
    names: Sequence[str | None] | None = None  # for other images that have one
    root: str | None = None  # where the files' paths start
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by column, for cells that are ids
    notes: tuple[str, ...] = ()


def is_one_part(source: Any, image_key: str | None) -> bool:
    """Whether the source is not a dict of splits. A dict of columns has a key that names its images."""
    if not isinstance(source, Mapping):
        return True
    keys = {column_key(str(key)) for key in source}
    return bool(keys & {*_IMAGE_KEYS, column_key(image_key or "image")})


def part_of(source: Any, image_key: str | None) -> Part:
    library = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    if "pandas" in library and hasattr(source, "columns"):
        source = {name: source[name].tolist() for name in source.columns}
    if isinstance(source, Mapping):
        key = _image_key({name: values[0] for name, values in source.items() if len(values)}, image_key)
        return of_columns(source[key], {str(name): values for name, values in source.items() if name != key})
    if type(source) is tuple and len(source) == 2 and _are_images_and_labels(*source):
        return of_columns(source[0], {"label": source[1]})
    if _is_array(source):
        return of_columns(source, {})
    is_stream = any(kind.__name__ == "IterableDataset" for kind in type(source).__mro__)
    if (
        is_stream
        or isinstance(source, str | bytes)
        or not (isinstance(source, Sized) and hasattr(source, "__getitem__"))
    ):
        raise BuildError(
            f"The source is a {type(source).__name__}, but it must be a path, or have a length and be indexed, as a "
            "list or a map-style dataset is. Make a list of a generator, and load a Hugging Face dataset without "
            "streaming."
        )
    if not len(source):
        raise BuildError("The source has no samples.")
    if isinstance(source, list | tuple):
        return _of_samples(source, image_key)
    if "datasets" in library and getattr(source, "format", {}).get("type") != "custom":
        return _of_hugging_face(source, image_key)
    return _of_dataset(source, image_key)


def of_columns(images: Any, columns: Mapping[str, Any], **known: Any) -> Part:
    """`images` is a list of them, or one array or tensor of them all."""
    table = {name: _cells_of(values) for name, values in columns.items()}
    for name, values in table.items():
        if len(values) != len(images):
            raise BuildError(f"There are {len(images):,} images, but {len(values):,} values of {name!r}.")
    if not len(images):
        raise BuildError("The source has no samples.")

    def sample(index: int) -> tuple[Any, Cells]:
        return images[index], {name: values[index] for name, values in table.items()}

    if _is_array(images) and getattr(images.dtype, "kind", "") not in ("O", "U", "S"):
        if images.ndim not in (3, 4):
            raise BuildError(
                f"The array of images has the shape {tuple(images.shape)}, but must be [N, H, W], [N, H, W, C] or "
                "[N, C, H, W]. Reshape it."
            )
        return Part(length=len(images), sample=sample, table=table, contents=partial(_rows, images), **known)
    images = images if isinstance(images, list) else list(images)
    files = list(map(_file_of, images))

    def contents(indices: list[int]) -> list[Any]:
        return [files[index] or content_or_fault(images[index]) for index in indices]

    return Part(length=len(images), sample=sample, table=table, contents=contents, files=files, **known)


def content_or_fault(image: Any) -> Any:
    """Returns an image's file, bytes or pixels, or else the BadFile that a worker raises for it."""
    if type(image) is bytes or (type(image) is np.ndarray and image.shape[2:] == (3,)):  # the usual ones, in a hurry
        return image
    if file := _file_of(image):
        return file
    if isinstance(image, dict) and image.keys() == {"bytes", "path"}:
        image = image["bytes"]
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, Image.Image):
        is_plain = image.mode in ("RGB", "L") and not image.info.keys() & {"icc_profile", "transparency"}
        try:
            return np.asarray(image) if is_plain else image.copy()
        except (OSError, ValueError) as error:
            return BadFile(f"the PIL image cannot be loaded ({error})")
    if _is_array(image) and image.ndim in (2, 3):
        return _rows(image[None], [0])[0]
    shape = f" of the shape {tuple(image.shape)}" if _is_array(image) else ""
    return BadFile(f"it is a {type(image).__name__}{shape}, not a path, bytes, a PIL image, or an array of 2 or 3 axes")


def _file_of(image: Any) -> FilePath | None:
    """Finds the file of a PIL image that has only been opened, so that it is decoded once and at the needed size."""
    if type(image) is str:
        return FilePath(image if os.path.isabs(image) else os.path.abspath(image)) if image else None
    if isinstance(image, dict) and image.keys() == {"bytes", "path"} and image["bytes"] is None:
        image = image["path"]
    if isinstance(image, Image.Image):
        is_untouched = getattr(image, "tile", None) and not image.tell() and not getattr(image, "decoderconfig", ())
        image = getattr(image, "filename", None) if is_untouched else None
    return _file_of(str(os.fspath(image))) if isinstance(image, str | os.PathLike) else None


def _is_array(value: Any) -> bool:
    return hasattr(value, "ndim") and hasattr(value, "dtype") and hasattr(value, "shape")


def _rows(stack: Any, indices: list[int]) -> np.ndarray:
    """Returns [N, H, W] or [N, H, W, C]. Where the shape allows both, a tensor is channels-first and an array not."""
    rows, is_tensor = stack[indices], hasattr(stack, "detach")
    if is_tensor:
        rows = rows.detach().cpu()
        rows = (rows.float() if rows.is_floating_point() else rows).numpy()
    rows = np.asarray(rows)
    if rows.ndim == 4:
        may_be_first, may_be_last = (rows.shape[axis] in _CHANNEL_COUNTS for axis in (1, 3))
        if is_tensor if may_be_first == may_be_last else may_be_first:
            return rows.transpose(0, 2, 3, 1)
    return rows


def _are_images_and_labels(first: Any, second: Any) -> bool:
    """Tells (images, labels) from a tuple of two samples."""
    has_many = isinstance(first, list) or (_is_array(first) and first.ndim != 2)
    if not has_many or not (isinstance(second, list | range) or (_is_array(second) and second.ndim in (1, 2))):
        return False
    return not (isinstance(second, list) and second and _is_image(second[0]))


def _is_image(value: Any) -> bool:
    if isinstance(value, str):
        return value.lower().endswith(IMAGE_SUFFIXES)
    if isinstance(value, Mapping):
        return value.keys() == {"bytes", "path"}
    return isinstance(value, Image.Image | bytes | os.PathLike) or (_is_array(value) and value.ndim >= 2)


def _image_key(sample: Mapping[Any, Any], wanted: str | None) -> Any:
    keys = {str(key): key for key in sample}
    if wanted:
        return keys[find_column(keys, wanted)]
    images = [key for key, value in sample.items() if _is_image(value)]
    by_name = {column_key(str(key)): key for key in images or sample}
    if named := [by_name[name] for name in _IMAGE_KEYS if name in by_name]:
        return named[0]
    if len(images) != 1:
        raise BuildError(
            f"The image could be any of: {', '.join(map(str, images or sample))}. Name it with path_column=."
        )
    return images[0]


def _cell_of(value: Any) -> Any:
    """Returns a label as values that JSON can hold. Anything else becomes a dict, which no kind of label takes."""
    if value is None or type(value) in (int, float, str):
        return value
    if _is_array(value) and value.ndim < 2:
        return _cell_of(value.item() if tuple(value.shape) == (1,) else value.tolist())
    if isinstance(value, list | tuple):
        return list(map(_cell_of, value))
    if isinstance(value, int | os.PathLike):
        return int(value) if isinstance(value, int) else os.fspath(value)
    return {"type": type(value).__name__}


def _cells_of(values: Any) -> list[Any]:
    if _is_array(values) and (values.ndim == 1 or tuple(values.shape[1:]) == (1,)):
        values = np.ravel(values.tolist()).tolist() if values.ndim == 2 else values.tolist()
    return list(map(_cell_of, values))


def _image_and_cells(sample: Any, image_key: str | None) -> tuple[Any, Cells]:
    if type(sample) is tuple and len(sample) == 2 and isinstance(sample[1], int | np.integer):
        return sample[0], {"label": int(sample[1])}
    if isinstance(sample, Mapping) and not _is_image(sample):
        key = _image_key(sample, image_key)
        return sample[key], {str(name): _cell_of(value) for name, value in sample.items() if name != key}
    if not isinstance(sample, tuple | list) or not sample:
        return sample, {}
    image, *targets = sample
    if len(targets) == 1 and isinstance(targets[0], Mapping):
        return image, {str(name): _cell_of(value) for name, value in targets[0].items()}
    return image, {"label" if i == 1 else f"label{i}": _cell_of(value) for i, value in enumerate(targets, 1)}


def table_of(rows: Sequence[Cells | None]) -> Table:
    names = dict.fromkeys(name for row in rows if row for name in row)
    return {name: [row.get(name) if row else None for row in rows] for name in names}


def _of_samples(samples: Sequence[Any], image_key: str | None) -> Part:
    if isinstance(samples[0], Mapping) and not _is_image(samples[0]):
        image_key = str(_image_key(samples[0], image_key))
    pairs = [_image_and_cells(sample, image_key) for sample in samples]
    return of_columns([image for image, _ in pairs], table_of([cells for _, cells in pairs]))


def _of_hugging_face(dataset: Any, image_key: str | None) -> Part:
    """Takes the encoded images out of the Arrow table, so that only the workers decode them."""
    features = dataset.features
    images = [name for name, feature in features.items() if type(feature).__name__ == "Image"]
    inner = {name: f[0] if isinstance(f, list) else getattr(f, "feature", f) for name, f in features.items()}
    classes = {name: tuple(feature.names) for name, feature in inner.items() if type(feature).__name__ == "ClassLabel"}
    if image_key or len(images) != 1:
        key = _image_key(dict.fromkeys(images, b"") if images and not image_key else dataset[0], image_key)
    else:
        [key] = images
    if key not in images:
        as_arrays = dataset.with_format("numpy") if not isinstance(dataset[0][key], str | bytes) else dataset
        return Part(length=len(dataset), sample=partial(_call, as_arrays, key), classes=classes)
    column = dataset.select_columns([key]).with_format("arrow")
    others = [name for name in features if name not in images]
    labels = dataset.select_columns(others).with_format("arrow")[:].to_pydict() if others else {}
    table = {name: _cells_of(values) for name, values in labels.items()}
    names, files = list[str | None](), list[FilePath | None]()
    for batch in column.iter(1024):
        paths, is_null = batch.flatten()[f"{key}.path"].to_pylist(), batch.flatten()[f"{key}.bytes"].is_null()
        names += paths
        files += [_file_of(path) if null else None for path, null in zip(paths, is_null.to_pylist(), strict=True)]

    def contents(indices: list[int]) -> list[Any]:
        is_run = bool(indices) and indices == list(range(indices[0], indices[-1] + 1))  # which Arrow need not gather
        rows = column[indices[0] : indices[-1] + 1] if is_run else column[indices]
        encoded = rows.flatten()[f"{key}.bytes"].to_pylist()
        return [files[index] or content_or_fault(data) for index, data in zip(indices, encoded, strict=True)]

    def sample(index: int) -> tuple[Any, Cells]:
        return contents([index])[0], {name: values[index] for name, values in table.items()}

    return Part(
        length=len(dataset), sample=sample, table=table, contents=contents, files=files, names=names, classes=classes
    )


def _call(dataset: Any, image_key: str | None, index: int) -> tuple[Any, Cells]:
    return _image_and_cells(dataset[index], image_key)


def _of_dataset(dataset: Any, image_key: str | None) -> Part:
    inner = dataset
    while type(inner).__name__ == "Subset":
        inner = inner.dataset
    names = getattr(inner, "classes", None)
    is_named = (
        isinstance(names, Sequence | np.ndarray) and len(names) > 0 and not getattr(inner, "target_transform", None)
    )
    classes = {"label": tuple(", ".join(n) if isinstance(n, tuple) else str(n) for n in names)} if is_named else {}  # type: ignore[union-attr]
    is_transformed = any(getattr(inner, name, None) for name in ("transform", "transforms", "target_transform"))
    if not is_transformed and (stored := _stored_by_torchvision(dataset)):
        images, labels = stored
        root = getattr(dataset, "root", None)
        return of_columns(images, {"label": labels}, classes=classes, root=root and os.path.abspath(root))
    notes = ("The dataset's transform was applied once, and its results are stored. Leave random steps to training.",)
    sample = partial(_call, dataset, image_key)
    return Part(length=len(dataset), sample=sample, classes=classes, notes=notes if is_transformed else ())


def _stored_by_torchvision(dataset: Any) -> tuple[Any, Any] | None:
    """Returns the files or the array behind a torchvision dataset, and its labels. Workers then need no torch."""
    method = type(dataset).__getitem__
    if not method.__module__.startswith("torchvision.datasets."):
        return None
    folder = sys.modules["torchvision.datasets.folder"]
    if method is folder.DatasetFolder.__getitem__:
        if dataset.loader not in (folder.default_loader, folder.pil_loader):
            return None
        return [path for path, _ in dataset.samples], [label for _, label in dataset.samples]
    images, labels = getattr(dataset, "data", None), getattr(dataset, "targets", getattr(dataset, "labels", None))
    if not _is_array(images) or labels is None or not len(images) == len(labels) == len(dataset):  # type: ignore[arg-type]
        return None
    for index in np.linspace(0, len(dataset) - 1, _PROBES, dtype=int).tolist():
        image, cells = _image_and_cells(dataset[index], None)
        same_pixels = np.array_equal(np.squeeze(content_or_fault(image)), np.squeeze(_rows(images, [index])))
        if not same_pixels or cells != {"label": _cell_of(labels[index])}:
            return None
    return images, labels
