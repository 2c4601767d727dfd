"""Arrays of any dtype, and the files that hold one, to images that the rest of the preparation takes."""

import io
from dataclasses import replace

import numpy as np
from PIL import Image

from packer.errors import BadFile
from packer.preparation.colour import rescale
from readers.format.index import Array
from readers.format.pillow import as_pillow
from readers.format.recipe import Recipe

NPY_SIGNATURE = b"\x93NUMPY"


def read_npy(data: bytes) -> Array:
    """Returns [H, W] or [H, W, C]. The file may have its channels first."""
    try:
        stream = io.BytesIO(data)
        is_version_1 = np.lib.format.read_magic(stream) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
        shape, is_fortran, dtype = read_header(stream)
        pixels = np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape, order="F" if is_fortran else "C")
    except ValueError as error:
        raise BadFile(f"the .npy file is cut short, or holds pickled objects ({error})") from None
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and pixels.shape[2] not in (1, 3, 4):
        return pixels.transpose(1, 2, 0)
    return pixels


def as_image(pixels: Array, recipe: Recipe) -> tuple[Image.Image, Recipe]:
    """Takes [H, W] or [H, W, C], and also returns what is left to do of the recipe.

    White is 1 in floats, 65535 in uint16 and else 255, unless --range says.
    """
    if pixels.ndim not in (2, 3) or not pixels.size or pixels.dtype.kind not in "buif":
        raise BadFile(f"an array of the shape {pixels.shape} and the type {pixels.dtype} is no image")
    pixels = np.atleast_3d(pixels)
    channels = pixels.shape[2]
    if channels > 4:
        raise BadFile(f"its array of the shape {pixels.shape} has {channels} channels, but an image has up to 4")
    is_16_bits = pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2
    if pixels.dtype == bool:
        pixels = pixels * np.uint8(255)
    elif channels == 1 and (is_16_bits or pixels.dtype.kind == "f"):  # as from a file, which gray16 keeps
        pixels = pixels.astype(np.uint16 if is_16_bits else np.float32)
    elif pixels.dtype != np.uint8:
        white = 1 if pixels.dtype.kind == "f" else 65535 if is_16_bits else 255
        dtype = np.uint16 if channels == 1 and recipe.mode == "gray16" else np.uint8
        pixels, recipe = rescale(pixels, white, recipe.range, dtype), replace(recipe, range=None)
    return as_pillow(pixels), recipe
