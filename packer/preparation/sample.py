"""One item's content to its sample."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from packer.errors import BadFile
from packer.preparation.colour import apply_profile, to_mode
from packer.preparation.decode import Decoded, Reserve, decode
from packer.preparation.jpeg import strip_metadata
from packer.preparation.resample import Resampler
from packer.sources.source import Content
from readers.format.codecs import CODECS, Codec
from readers.format.geometry import TURNS, Geometry
from readers.format.index import Array, Change
from readers.format.recipe import Recipe

_resampler = cache(Resampler)


class Prepared(NamedTuple):
    """One of a sample's further records."""

    record: bytes
    shape: tuple[int, ...]
    facts: Sequence[Sequence[float]] = ()  # rows of its kind's `facts_dtype`


class Sample(NamedTuple):
    content: Array  # [H, W, C], without padding
    geometry: Geometry
    changes: int
    original: bytes | None  # the item's own JPEG without its metadata, if that is the record
    orientation: int = 1
    prepared: tuple[Prepared, ...] = ()  # for each field with records

    def pixels(self) -> Array:
        """Returns `content` on its canvas. Padding is black."""
        if self.geometry.canvas == self.geometry.content:
            return self.content
        canvas = np.zeros((*self.geometry.canvas, self.content.shape[2]), self.content.dtype)
        canvas[self.geometry.window] = self.content
        return canvas

    def record(self, codec: Codec) -> bytes:
        return self.original or codec.encode(self.pixels())


def prepare_sample(data: Content, recipe: Recipe, reserve: Reserve = lambda pixels: None) -> Sample:
    """Raises BadFile if `data` is no usable image."""
    return finish_sample(decode(data, recipe, reserve), recipe, data)


def finish_sample(decoded: Decoded, recipe: Recipe, data: Content | None = None) -> Sample:
    """`data` is what was decoded, which may serve as the record."""
    geometry, codec = decoded.geometry, CODECS[recipe.codec]
    if max(geometry.canvas) > codec.max_side:
        raise BadFile(f"a side of {max(geometry.canvas):,} pixels is too long for {recipe.codec}; use --codec raw")
    untouched = geometry.source == geometry.content and not geometry.cut_share
    content = _turn(decoded.pixels if untouched else _resize(decoded, recipe), decoded.orientation)
    content, converted = apply_profile(content, None if recipe.ignore_icc else decoded.profile)
    content = to_mode(content, recipe.mode)
    changes = 0
    if decoded.orientation != 1:
        changes |= Change.TURNED
    if converted or decoded.converted:
        changes |= Change.CONVERTED
    if decoded.flattened:
        changes |= Change.FLATTENED
    if geometry.shrink < 0.999:
        changes |= Change.ENLARGED
    needs_no_work = untouched and not changes and geometry.canvas == geometry.source
    if needs_no_work and decoded.plain_jpeg and codec.takes_jpeg_files(recipe) and isinstance(data, bytes):
        return Sample(content, geometry, Change.PASSTHROUGH, strip_metadata(data))
    return Sample(content, geometry, changes, None, decoded.orientation)


def _resize(decoded: Decoded, recipe: Recipe) -> Array:
    (left, top, right, bottom), (height, width) = decoded.geometry.before_turning(decoded.orientation)
    by = decoded.reduction
    return _resampler(recipe.filter)(decoded.pixels, (left / by, top / by, right / by, bottom / by), height, width)


def _turn(pixels: Array, orientation: int) -> Array:
    if orientation == 1:
        return pixels
    transpose, mirror_x, mirror_y = TURNS[orientation]
    pixels = pixels.transpose(1, 0, 2) if transpose else pixels
    pixels, turned = pixels[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1], np.empty(pixels.shape, pixels.dtype)
    for channel in range(pixels.shape[2]):  # six times as fast as copying all at once, three values at a time
        turned[..., channel] = pixels[..., channel]
    return turned
