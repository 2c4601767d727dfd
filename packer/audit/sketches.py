"""A sample's sketch: its perceptual hash, to find likely twins, and a tiny picture, to confirm them.

The hash is pHash: the lowest 8 x 8 frequencies of the picture at 32 x 32, each compared with their median.
"""

from functools import lru_cache

import numpy as np

from packer.preparation.resample import Resampler
from packer.stored import read_preview
from readers.format.geometry import Box, Geometry
from readers.format.index import Array
from readers.format.pack import Pack

SKETCH = np.dtype([("hash", "u8"), ("luma", "u1", 16 * 16), ("chroma", "i1", 4 * 4 * 2), ("blank", "?")])

# Width over height, of each cropped pack among those compared
Aspects = frozenset[float]

_SIDE = 32
_MARGIN = 0.04
# Levels of 255. Saving again, resizing or losing a colour profile moves a sketch by less than these, and another
# subject in the same scene by more.
_BLANK_RANGE = 4
_LUMA_NOISE, _LUMA_SHARE_OF_CONTRAST = 1, 0.1
_WORST_LUMA_NOISE, _WORST_SHARE_OF_CONTRAST = 3, 0.45
_WORST_BRIGHTNESS, _WORST_CHROMA = 14, 20
_TO_YCC = np.array([[0.299, -0.169, 0.5], [0.587, -0.331, -0.419], [0.114, 0.5, -0.081]], np.float32)


def sketch(pack: Pack, samples: Array, aspects: Aspects) -> Array:
    """Returns a SKETCH of each sample."""
    resample = Resampler("bilinear")
    small = np.empty((len(samples), _SIDE, _SIDE, 3), np.uint8)
    sketches = np.zeros(len(samples), SKETCH)
    with pack.preloaded(samples):
        for i, sample in enumerate(samples.tolist()):
            small[i] = _shrunk(pack, sample, aspects, resample)
        for i in np.flatnonzero(np.ptp(small[:, 8:-8, 8:-8, 1], axis=(1, 2)) <= _BLANK_RANGE).tolist():
            sketches["blank"][i] = _is_blank(pack, samples.item(i))
    colours = small.reshape(-1, 3).astype(np.float32) @ _TO_YCC
    planes = np.ascontiguousarray(colours.reshape(-1, _SIDE, _SIDE, 3).transpose(0, 3, 1, 2))
    waves = np.cos(np.pi / _SIDE * np.outer(np.arange(8), np.arange(_SIDE) + 0.5)).astype(np.float32)
    lowest = (waves @ planes[:, 0] @ waves.T).reshape(len(small), -1)
    sketches["hash"] = np.packbits(lowest > np.median(lowest, axis=1, keepdims=True), axis=1).view("<u8")[:, 0]
    sketches["luma"] = _pooled(planes[:, 0], 16)
    sketches["chroma"] = _pooled(planes[:, 1:], 4).clip(-127, 127)
    return sketches


def look_alike(ones: Array, others: Array) -> Array:
    """For each pair of sketches, whether they are of the same picture."""
    luma = ones["luma"].astype(np.float32)
    difference, contrast = luma - others["luma"], luma.std(1)
    brightness = difference.mean(1)
    error = np.abs(difference - brightness[:, None])
    return (
        (np.abs(brightness) <= np.minimum(_WORST_BRIGHTNESS, _WORST_LUMA_NOISE + contrast / 2))
        & (np.sqrt((error * error).mean(1)) <= _LUMA_NOISE + _LUMA_SHARE_OF_CONTRAST * contrast)
        & (error.max(1) <= _WORST_LUMA_NOISE + _WORST_SHARE_OF_CONTRAST * contrast)
        & (np.abs(ones["chroma"].astype(np.int16) - others["chroma"]).max(1) <= _WORST_CHROMA)
    )


def _shrunk(pack: Pack, sample: int, aspects: Aspects, resample: Resampler) -> Array:
    pixels, reduction = read_preview(pack, sample, _SIDE * 3 // 2)
    left, top, right, bottom = _window(pack.geometry(sample), aspects)
    return resample(pixels, (left / reduction, top / reduction, right / reduction, bottom / reduction), _SIDE, _SIDE)


@lru_cache(maxsize=1024)
def _window(geometry: Geometry, aspects: Aspects) -> Box:
    """Returns the part of the source that every crop keeps, less a margin into which padding may have bled."""
    height, width = geometry.source
    kept = np.array([(width, height), *((height * aspect, width / aspect) for aspect in aspects)]).min(0)
    scale, _ = geometry.scale_and_shift()
    half = np.minimum(kept * scale, geometry.content[::-1]) * (1 - 2 * _MARGIN) / 2
    centre = np.array(geometry.corner[::-1]) + np.array(geometry.content[::-1]) / 2
    left, top, right, bottom = np.concatenate([centre - half, centre + half]).tolist()
    return left, top, right, bottom


def _is_blank(pack: Pack, sample: int) -> bool:
    """Whether the image is one colour at full size, where a few stars or a thin line still show."""
    pixels = read_preview(pack, sample, 1 << 20)[0][pack.geometry(sample).window]
    if pack.header.recipe.fit == "pad" and min(pixels.shape[:2]) > 16:  # JPEG rings beside the padding
        pixels = pixels[8:-8, 8:-8]
    return all(np.ptp(pixels[..., channel]) <= _BLANK_RANGE for channel in range(pixels.shape[2]))


def _pooled(planes: Array, side: int) -> Array:
    """Shrinks the planes with overlapping weights, so that it matters little how sharp a copy is."""
    distances = np.abs((np.arange(_SIDE) + 0.5) * side / _SIDE - (np.arange(side)[:, None] + 0.5))
    weights = (1.25 - distances).clip(0).astype(np.float32)
    means = weights / weights.sum(1, keepdims=True)
    return np.rint(means @ planes @ means.T).reshape(len(planes), -1)
