"""What a file is, by its name or else by its first bytes."""

import re
import unicodedata
from collections.abc import Iterable

from packer.errors import BadFile
from packer.sources.limits import MAX_IMAGE_BYTES

IMAGE_SUFFIXES = tuple(
    f".{suffix}"
    for suffix in "jpg jpeg png webp jpe jfif mpo avif tif tiff bmp gif pbm pgm ppm pnm jp2 j2k heic heif".split()  # noqa: SIM905
)
SIGNATURE_BYTES = 16

_LITTER = frozenset({"__macosx", "@eadir", "thumbs.db", "desktop.ini", "$recycle.bin", "lost+found", "__pycache__"})
_ORDINARY_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{0,7}\Z")
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II[*+]\0|MM\0[*+]|BM....\0{4}|P[1-6]\s[\d#]"
    rb"|\0\0\0\x0cjP  |\xff\x4f\xff\x51|....ftyp(avi[fs]|hei[cx]|mif1)",
    re.DOTALL,
)


def is_litter(lower_name: str) -> bool:
    return lower_name[0] == "." or lower_name in _LITTER


def names_no_type(lower_name: str) -> bool:
    """Only such files are sniffed: a camera's .cr2 starts as a TIFF does, and would double each photo."""
    return not _ORDINARY_SUFFIX.search(lower_name)


def starts_as_image(start: bytes | memoryview) -> bool:
    return bool(_SIGNATURE.match(start))


def check_size(size_bytes: int) -> None:
    if size_bytes > MAX_IMAGE_BYTES:
        raise BadFile(f"the file has {size_bytes:,} bytes, over the limit of {MAX_IMAGE_BYTES:,}")


def column_key(name: str) -> str:
    """`File Name`, `file_name` and `filename` are one column name."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def spelling_key(name: str) -> str:
    """Equal for names that differ only in letter case, in how accents are stored, or by a stray dot or space."""
    return unicodedata.normalize("NFKC", name).casefold().strip(" .\0")


def spelled_twice(names: Iterable[str]) -> tuple[str, str] | None:
    """The first two that are one name in two spellings. Single letters, such as a and A, may well be two."""
    spellings: dict[str, str] = {}
    for name in names:
        if len(name) > 1 and (twin := spellings.setdefault(spelling_key(name), name)) != name:
            return twin, name
    return None


def without_image_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name
