"""Arrays of pixels as Pillow's images."""

from PIL import Image

from readers.format.index import Array


def as_pillow(pixels: Array) -> Image.Image:
    """Takes [H, W, C]. The image may share its memory."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
