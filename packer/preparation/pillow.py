"""Opens images with Pillow under our own limits, and leaves Pillow's process-wide settings as they were."""

import io
import logging
import re
import struct
import threading
import warnings
from collections.abc import Callable
from typing import TypeVar

from PIL import Image, ImageFile, PngImagePlugin, UnidentifiedImageError

from packer.errors import BadFile, Unsupported

Result = TypeVar("Result")

MAX_PNG_METADATA_BYTES = 64 << 20
# What Pillow's parsers raise on malformed bytes. They read from memory, so an OSError is never the disk's.
MALFORMED = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    struct.error,
    TypeError,
    LookupError,
    ArithmeticError,
    RuntimeError,
)

# Some of Pillow's other formats start outside programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "HEIF")
_OVER_PILLOWS_SIZE = (Image.DecompressionBombError, Image.DecompressionBombWarning)
_raising_limits = threading.Lock()


def silence_pillow() -> None:
    """Turns off Pillow's warnings in a process that only builds. Such a file is either packed or reported as bad."""
    warnings.filterwarnings("ignore", module=r"PIL\.")
    logging.getLogger("PIL").setLevel(logging.CRITICAL)


def read_image(data: bytes, read: Callable[[ImageFile.ImageFile], Result]) -> Result:
    """Calls `read` with the opened image. It must check the image's size before it loads the pixels.

    Pillow's limits are global and protect the rest of the process. So they are lifted only for an image that they have
    refused, and only while that image is read.
    """
    try:
        return read(open_image(data))
    except (*_OVER_PILLOWS_SIZE, ValueError) as error:
        if not (isinstance(error, _OVER_PILLOWS_SIZE) or _is_over_text_limit(error)):
            raise
    with _raising_limits:
        before = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
        Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = None, MAX_PNG_METADATA_BYTES
        try:
            return read(open_image(data))
        except ValueError as error:
            if _is_over_text_limit(error):
                raise BadFile(f"its metadata is over the limit of {MAX_PNG_METADATA_BYTES >> 20} MiB") from None
            raise
        finally:
            Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = before


def open_image(data: bytes) -> ImageFile.ImageFile:
    """Raises Unsupported if the format is known, but its decoder is not installed."""
    if re.match(rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)", data, re.DOTALL) and b"avif" not in data[:40]:
        try:
            from pillow_heif import register_heif_opener
        except ModuleNotFoundError:
            raise Unsupported("reading HEIC needs the `heif` extra: in the clone, pip install '.[heif]'") from None
        register_heif_opener(decode_threads=1)
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    try:
        return Image.open(io.BytesIO(data), formats=formats)
    except UnidentifiedImageError:
        for _, accepts in map(Image.OPEN.__getitem__, formats):
            if accepts and isinstance(lack := accepts(data[:16]), str):
                raise Unsupported(f"This Pillow was built without its format: {lack}.") from None
        raise


def _is_over_text_limit(error: BaseException) -> bool:
    return "MAX_TEXT_" in str(error)
