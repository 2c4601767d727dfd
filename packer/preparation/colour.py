"""Any of Pillow's modes and any colour profile to 8-bit sRGB, as a good viewer shows them."""

import io
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from packer.errors import BadFile, Unsupported
from readers.format.index import Array
from readers.format.recipe import Recipe

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

BACKGROUND = (255, 255, 255)
_GREY_MODES = ("1", "L", "LA")


def to_rgb(image: Image.Image, recipe: Recipe) -> tuple[Image.Image, bytes | None, bool, bool]:
    """The RGB image, the profile still to apply, and whether it was converted and flattened."""
    profile = image.info.get("icc_profile")
    profile = profile if isinstance(profile, bytes) and not recipe.ignore_icc else None
    converted = False
    if image.mode.startswith(("I", "F")):
        image, converted = _to_8_bits(image, recipe.range), True
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in _GREY_MODES else "RGBA")
        alpha = image.getchannel("A")
        if alpha.getextrema()[0] != 255:
            # The background is an sRGB colour, so the profile cannot wait until after the resize.
            opaque, converted = apply_profile(np.asarray(image.convert("RGB")), profile)
            flat = Image.new("RGB", image.size, BACKGROUND)
            flat.paste(Image.fromarray(opaque), mask=alpha)
            return flat, None, converted, True
    if image.mode == "CMYK":
        transform = profile and _transform(profile, "CMYK")
        return transform.apply(image) if transform else image.convert("RGB"), None, True, False
    rgb = image if image.mode == "RGB" else image.convert("RGB")
    return rgb, profile, converted or image.mode == "LAB", False


def apply_profile(pixels: Array, profile: bytes | None) -> tuple[Array, bool]:
    """uint8 [H, W, 3] in sRGB, and whether that changed them. A profile that does not fit them is ignored."""
    if profile is None:
        return pixels, False
    if profile[16:20] == b"GRAY" and (pixels == pixels[..., :1]).all():
        transform, image = _transform(profile, "L"), Image.fromarray(pixels[..., 0])
        return (np.asarray(transform.apply(image)), True) if transform else (pixels, False)
    transform = _transform(profile, "RGB")
    return (np.asarray(transform.apply(Image.fromarray(pixels))), True) if transform else (pixels, False)


@lru_cache(maxsize=64)
def _transform(profile: bytes, mode: str) -> "ImageCmsTransform | None":
    """None if the profile is broken, is for another mode, or is one of the many spellings of sRGB."""
    from PIL import ImageCms, features

    if not features.check("littlecms2"):
        raise Unsupported("This Pillow cannot convert colour profiles. Install it with lcms2, or pass --ignore-icc.")
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    if mode == "CMYK":
        return transform
    colours = np.indices((18, 18, 18), np.uint8).reshape(3, 18, -1).transpose(1, 2, 0) * np.uint8(15)
    probe = Image.fromarray(colours).convert(mode)
    shift = np.asarray(transform.apply(probe), np.int16) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(shift).max() > 1 else None


def _to_8_bits(image: Image.Image, given: tuple[float, float] | None) -> Image.Image:
    """16-bit integers or 0..1 floats. Scaling each image by its own range would lose how bright it is."""
    values = np.nan_to_num(np.asarray(image, np.float32))
    black, white = given or (0, 1 if image.mode == "F" else 65535)
    low, high = values.min(), values.max()
    if not given and (low < -0.01 * white or high > 1.01 * white or 0 < high < white / 15):
        raise BadFile(
            f"its values span {low:g}..{high:g} of 0..{white}, so it would come out nearly black or clipped; "
            "give the values of black and white with --range LO HI"
        )
    grey = Image.fromarray(np.rint((values.clip(black, white) - black) * (255 / (white - black))).astype(np.uint8))
    if (clear := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(values != clear))
    return grey
