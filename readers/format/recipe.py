"""How an item becomes a sample. It imports nothing heavy, so that `packer --help` can list the choices."""

from dataclasses import dataclass

FITS = ("crop", "short", "pad", "stretch", "bucket")
FILTERS = {"bilinear": 1, "bicubic": 2, "lanczos": 3}  # each with its radius
CHROMAS = ("444", "422", "420")
MODES = ("rgb", "gray", "gray16")
LABEL_KINDS = ("class", "multi-label", "number", "vector", "text")
MAX_SIDE = 16_384


@dataclass(frozen=True, kw_only=True)
class Recipe:
    size: tuple[int, int] | None = None  # height, width; None keeps each image's size
    fit: str = "crop"
    filter: str = "bilinear"
    codec: str = "jpeg"
    quality: int = 90
    chroma: str = "444"
    restart_markers: bool = False  # so that a crop decodes without the rest of its image
    keep_jpeg: bool = True  # store a JPEG that needs no work without re-encoding it
    mode: str = "rgb"
    background: tuple[int, int, int] = (255, 255, 255)  # what shows through transparency
    max_megapixels: int = 250
    ignore_icc: bool = False
    ignore_exif: bool = False
    range: tuple[float, float] | None = None  # the values of black and white in 16-bit and float images
    ignore_index: int = 255  # what a mask's padding holds
    mask_colours: tuple[int, ...] = ()  # each class's colour, as 0xRRGGBB
    mask_threshold: int | None = None

    def __post_init__(self) -> None:
        for value, known in (
            (self.fit, FITS),
            (self.filter, FILTERS),
            (self.chroma, CHROMAS),
            (self.mode, MODES),
        ):
            if value not in known:
                raise ValueError(f"{value!r} is not one of {', '.join(known)}")

    @property
    def version(self) -> int:
        """The lowest format version that can hold it."""
        return 2 if self.ignore_exif or self.fit == "bucket" else 1

    @property
    def gives_one_shape(self) -> bool:
        return bool(self.size) and self.fit not in ("short", "bucket")

    @property
    def channels(self) -> int:
        return 3 if self.mode == "rgb" else 1

    @property
    def full_scale(self) -> int:
        """The value of white, before any normalization."""
        return 65535 if self.mode == "gray16" else 255


@dataclass(frozen=True)
class Statistics:
    """Per channel, on a 0..1 scale."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def scale_and_shift(self, white: float) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Returns each channel's scale and shift, so that pixel * scale + shift normalizes pixels of 0..`white`."""
        scale = tuple(1 / (std * white) for std in self.std)
        return scale, tuple(-mean / std for mean, std in zip(self.mean, self.std, strict=True))
