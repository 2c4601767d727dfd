"""What a file is, by its name or else by its first bytes."""

import re
import unicodedata
from collections.abc import Collection, Iterable

from packer.errors import BadFile
from packer.sources.limits import MAX_IMAGE_BYTES

IMAGE_SUFFIXES = tuple(
    f".{suffix}"
    for suffix in "jpg jpeg png webp jpe jfif mpo avif tif tiff bmp gif pbm pgm ppm pnm jp2 j2k heic heif".split()  # noqa: SIM905
)
# Such files often lie beside photos as their originals or features. They are the images only where they are the most.
ARRAY_SUFFIXES = (".dcm", ".dicom", ".npy")
SIGNATURE_BYTES = 132
TFRECORD_NAME = re.compile(r".*(\.tfrec(ords?)?(-\d+-of-\d+)?|-\d{5}-of-\d{5})(\.gz)?", re.IGNORECASE | re.DOTALL)

# Formats that are not read: their suffixes, and how their files start
_UNREAD_FORMATS = {
    "a NIfTI volume": ((".nii", ".nii.gz"), rb".{344}n[+i]1\0"),
    "an HDF5 file": ((".h5", ".hdf5"), rb"\x89HDF"),
    "a MATLAB file": ((".mat",), rb"MATLAB "),
    "a pickle": ((".pkl", ".pickle", ".pt", ".pth"), None),
    "an IDX file": (("-ubyte", "-ubyte.gz"), None),
    "an OpenEXR image": ((".exr",), rb"v/1\x01"),
    "a JPEG XL image": ((".jxl",), rb"\xff\x0a|\0\0\0\x0cJXL "),
    "a camera's raw file": ((".cr2", ".cr3", ".nef", ".arw", ".dng", ".raf", ".orf"), None),
    "a Photoshop file": ((".psd",), rb"8BPS"),
    "an SVG drawing": ((".svg",), rb".{0,300}<svg"),
    "a PDF document": ((".pdf",), rb"%PDF"),
    "a video": ((".mp4", ".avi", ".mov", ".mkv", ".webm"), rb"....ftyp(isom|mp4|qt)|RIFF....AVI |\x1aE\xdf\xa3"),
    "a RAR or 7z archive": ((".rar", ".7z"), rb"Rar!|7z\xbc\xaf"),
    "a spreadsheet": ((".xlsx", ".xls", ".ods"), None),
}

_LITTER = frozenset(
    {"__macosx", "@eadir", "thumbs.db", "desktop.ini", "$recycle.bin", "lost+found", "__pycache__", "dicomdir"}
)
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
    return bool(_SIGNATURE.match(start)) or is_dicom(start)


def are_arrays_the_images(arrays: Iterable[str], images: Collection[str]) -> bool:
    """Takes the paths of the files with ARRAY_SUFFIXES, and of the other images. One named after an image is that's."""

    def key(path: str) -> str:
        return path.rpartition("/")[2].partition(".")[0]

    taken = set(map(key, images))
    return sum(key(path) not in taken and key(path).rpartition("_")[0] not in taken for path in arrays) > len(images)


def is_dicom(start: bytes | memoryview) -> bool:
    return start[128:132] == b"DICM"


def unread_format(start: bytes = b"", name: str = "") -> str | None:
    """Names a format that is known but not read, from a file's first bytes or its name."""
    for format_name, (suffixes, signature) in _UNREAD_FORMATS.items():
        if name.lower().endswith(suffixes) or (signature and re.match(signature, start[:512], re.DOTALL)):
            return format_name
    return None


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
    """Returns the first two names that are one in two spellings. Single letters, such as a and A, may well be two."""
    spellings: dict[str, str] = {}
    for name in names:
        if len(name) > 1 and (twin := spellings.setdefault(spelling_key(name), name)) != name:
            return twin, name
    return None


def without_image_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name
