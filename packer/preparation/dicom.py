"""One DICOM slice to an image, as a viewer shows it."""

import io
import warnings
from typing import Any

import numpy as np

from packer.errors import BadFile, Unsupported
from packer.preparation.colour import rescale
from readers.format.index import Array
from readers.format.recipe import Recipe


def read_dicom(data: bytes, recipe: Recipe) -> Array:
    """Returns uint8 [H, W] or [H, W, 3], or uint16 [H, W] for gray16. --range has been applied."""
    try:
        import pydicom
    except ModuleNotFoundError:
        raise Unsupported("reading DICOM needs the `dicom` extra: in the clone, pip install '.[dicom]'") from None
    try:
        with warnings.catch_warnings(action="ignore"):
            return _pixels(pydicom, pydicom.dcmread(io.BytesIO(data)), recipe)
    except (BadFile, MemoryError):
        raise
    except Exception as error:  # pydicom raises every kind on malformed files
        text = " ".join(str(error).split())
        if "missing dependencies" in text:
            raise Unsupported(f"its DICOM compression needs one of pydicom's plugins. {text}") from None
        raise BadFile(f"the DICOM file is truncated or corrupt, or holds no image ({text})") from None


def _pixels(pydicom: Any, file: Any, recipe: Recipe) -> Array:
    if (frames := int(file.get("NumberOfFrames") or 1)) > 1:
        raise BadFile(f"the DICOM file has {frames} frames, and only single slices are read")
    if file.Rows * file.Columns > recipe.max_megapixels * 10**6:
        raise BadFile(f"{file.Rows}x{file.Columns} is over the limit of {recipe.max_megapixels} megapixels")
    stored, kind = file.pixel_array, file.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        colours = pydicom.pixels.apply_color_lut(stored, file)[..., :3]
        return colours if colours.dtype == np.uint8 else rescale(colours, 1, (0, 65535))
    if stored.ndim == 3:
        return rescale(stored, 1, (0, 2**file.BitsStored - 1))

    values = pydicom.pixels.apply_modality_lut(stored, file)
    if recipe.mode == "gray16" and not recipe.range:
        if values.min() < 0 or values.max() > 65535 or (values % 1).any():
            raise BadFile(
                f"its rescaled values span {values.min():g}..{values.max():g}, which 16 bits cannot hold as they are; "
                "give the values of black and white with --range LO HI"
            )
        pixels, white = values.astype(np.uint16), min(65535, round(_full_range(pydicom, file)[1]))
    else:
        dtype = np.uint16 if recipe.mode == "gray16" else np.uint8
        black_and_white = recipe.range or _window(file) or _full_range(pydicom, file)
        pixels, white = rescale(values, 1, black_and_white, dtype), np.iinfo(dtype).max
    return white - pixels if kind == "MONOCHROME1" else pixels


def _window(file: Any) -> tuple[float, float] | None:
    """Returns the ends of the file's first window, as the standard's linear function has them."""
    if file.get("WindowCenter") is None or file.get("WindowWidth") is None:
        return None
    centre, width = (float(np.ravel(file.get(name))[0]) for name in ("WindowCenter", "WindowWidth"))
    return (centre - width / 2, centre + width / 2 - 1) if width > 1 else None


def _full_range(pydicom: Any, file: Any) -> tuple[float, float]:
    """Returns the least and the greatest value that the stored bits can stand for."""
    lowest = -(2 ** (file.BitsStored - 1)) if file.PixelRepresentation else 0
    ends = pydicom.pixels.apply_modality_lut(np.array([lowest, lowest + 2**file.BitsStored - 1]), file)
    return float(ends.min()), float(ends.max())
