"""Pixels to records and back. A new codec is one file, and one entry in `CODECS`."""

from readers.format.codecs.codec import Codec
from readers.format.codecs.float16 import Float16Codec
from readers.format.codecs.jpeg import JpegCodec
from readers.format.codecs.raw import RawCodec
from readers.format.recipe import Recipe, Statistics

__all__ = ["CODECS", "Codec", "make_codec"]

CODECS: dict[str, type[Codec]] = {"jpeg": JpegCodec, "raw": RawCodec, "float16": Float16Codec}


def make_codec(recipe: Recipe, statistics: Statistics | None = None) -> Codec:
    """Returns the recipe's codec. Only a codec that `is_normalized` needs the `statistics`."""
    return CODECS[recipe.codec](recipe, statistics)
