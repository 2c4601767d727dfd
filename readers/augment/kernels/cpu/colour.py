"""Edits that change each pixel on its own. They work in place, on blocks of values, and round as torchvision does."""

from typing import Any

import numpy as np

from readers.augment.edits import (
    AUTOCONTRAST,
    BLUE_SHARE,
    BRIGHTNESS,
    CONTRAST,
    EQUALIZE,
    GREEN_SHARE,
    HUE,
    KIND,
    PARAMETERS,
    PERMUTE,
    PILLOW_HUE,
    POSTERIZE,
    RED_SHARE,
    SATURATION,
    SOLARIZE,
    SOLARIZE_ADD,
)
from readers.compiled.jit import helper, inline, kernel
from readers.compiled.memory import advance, copy, pointer, start_of
from readers.compiled.vectors import (
    LANES,
    absolute,
    floor,
    lane,
    load,
    load_channels,
    maximum,
    minimum,
    store,
    store_channels,
    where_less,
)
from readers.format.index import Array

_BLOCK = 3 * LANES  # values, after which the channels line up with the vectors again


@kernel
def adjust_colours(images: Array, edits: Array, channels: int, white: float, like: Array) -> None:
    tail = np.zeros(_BLOCK, like.dtype)
    scale, shift = np.empty(_BLOCK, np.float32), np.empty(_BLOCK, np.float32)
    for i in range(len(edits)):
        kind, image, count = edits[i, KIND], pointer(images[i, 0], like), images[i, 2] * images[i, 3] * channels
        if not BRIGHTNESS <= kind <= PERMUTE or kind == EQUALIZE:
            continue
        if kind == AUTOCONTRAST:
            _stretch(image, count, channels, white, scale, shift)
        else:
            scale[:] = edits[i, PARAMETERS]
            shift[:] = (1 - edits[i, PARAMETERS]) * _mean_grey(image, count, channels, like) if kind == CONTRAST else 0
        whole = count - count % _BLOCK
        _adjust(image, whole, edits[i], scale, shift, white, like)
        copy(start_of(tail), advance(image, whole), count - whole)
        _adjust(start_of(tail), len(tail), edits[i], scale, shift, white, like)
        copy(advance(image, whole), start_of(tail), count - whole)


@helper
def _adjust(values: Any, count: int, edit: Array, scale: Array, shift: Array, white: float, like: Array) -> None:
    kind, amount = edit[KIND], np.float32(edit[PARAMETERS])
    if kind == POSTERIZE:
        levels = 2.0**amount
        step = (256 if like.itemsize == 1 else white) / levels
        for at in range(0, count, LANES):
            store(values, at, _clamp(floor(load(values, at, LANES) * (1 / step)), levels - 1) * step)
    elif kind == SOLARIZE:
        for at in range(0, count, LANES):
            value = load(values, at, LANES)
            store(values, at, where_less(value, amount, value, white - value))
    elif kind == SOLARIZE_ADD:
        for at in range(0, count, LANES):
            value = load(values, at, LANES)
            store(values, at, where_less(value, white / 2, value + amount, value))
    elif kind == SATURATION:
        for at in range(0, count, _BLOCK):
            red, green, blue = load_channels(values, at)
            grey = _grey(red, green, blue, like) * (1 - amount)
            red, green, blue = red * amount + grey, green * amount + grey, blue * amount + grey
            store_channels(values, at, finish(red, white, like), finish(green, white, like), finish(blue, white, like))
    elif kind == HUE:
        _shift_hue(values, count, amount)
    elif kind == PILLOW_HUE:
        _shift_hue_as_pillow(values, count, amount)
    elif kind == PERMUTE:
        first, second, third = int(edit[PARAMETERS]), int(edit[PARAMETERS + 1]), int(edit[PARAMETERS + 2])
        for at in range(0, count, _BLOCK):
            planes = load_channels(values, at)
            store_channels(values, at, planes[first], planes[second], planes[third])
    else:
        scales, shifts = start_of(scale), start_of(shift)
        for block in range(0, count, _BLOCK):
            for at in range(0, _BLOCK, LANES):
                scaled = load(values, block + at, LANES) * load(scales, at, LANES) + load(shifts, at, LANES)
                store(values, block + at, finish(scaled, white, like))


@inline
def finish(values: Any, white: float, like: Array) -> Any:
    """Returns the result of a blend: torchvision clamps it, and truncates it for uint8."""
    return floor(values) if like.itemsize == 1 else _clamp(values, white)


@inline
def _clamp(values: Any, highest: Any) -> Any:
    return minimum(maximum(values, 0), highest)


@inline
def _grey(red: Any, green: Any, blue: Any, like: Array) -> Any:
    grey = red * RED_SHARE + green * GREEN_SHARE + blue * BLUE_SHARE
    return floor(grey) if like.itemsize == 1 else grey


# A pixel's arc is its hue, in sixths of a turn, times its chroma. Turning that needs no division.


@helper
def _shift_hue(values: Any, count: int, turns: Any) -> None:
    sixths = np.float32((6 * turns - 1) % 6 + 1)  # at least 1, so that no arc stays negative
    for at in range(0, count, _BLOCK):
        value, chroma, arc = _load_arcs(values, at)
        _store_arcs(values, at, value, chroma, arc + chroma * sixths)


@helper
def _shift_hue_as_pillow(values: Any, count: int, turns: Any) -> None:
    """Pillow keeps hue and saturation in 8 bits."""
    levels = int(turns * 255)
    for at in range(0, count, _BLOCK):
        value, chroma, arc = _load_arcs(values, at)
        level = floor(where_less(arc, 0, arc + 6 * chroma, arc) / maximum(chroma, 1) * 42.5 + 1e-4) + levels
        level -= floor(level * (1 / 256)) * 256
        chroma = floor(chroma * 255 / maximum(value, 1) + 1e-4) * value * (1 / 255)
        _store_arcs(values, at, value, chroma, level * (1 / 42.5) * chroma)


@inline
def _load_arcs(values: Any, at: int) -> tuple[Any, Any, Any]:
    """Returns the pixels' values, chromas and arcs. An arc is between -1 and 5 chromas."""
    red, green, blue = load_channels(values, at)
    value = maximum(red, maximum(green, blue))
    chroma = value - minimum(red, minimum(green, blue))
    unless_red = where_less(green, value, red - green + 4 * chroma, blue - red + 2 * chroma)
    return value, chroma, where_less(red, value, unless_red, green - blue)


@inline
def _store_arcs(values: Any, at: int, value: Any, chroma: Any, arc: Any) -> None:
    """An arc is between 0 and 12 chromas. Each channel is brightest at its own hue, and darkest opposite that."""
    arc = where_less(arc, 6 * chroma, arc, arc - 6 * chroma)
    red = value - _clamp(2 * chroma - absolute(arc - 3 * chroma), chroma)
    green = value - _clamp(absolute(arc - 2 * chroma) - chroma, chroma)
    blue = value - _clamp(absolute(arc - 4 * chroma) - chroma, chroma)
    store_channels(values, at, red, green, blue)


@helper
def _mean_grey(image: Any, count: int, channels: int, like: Array) -> float:
    total, whole = 0.0, count - count % _BLOCK
    for start in range(0, whole, 256 * _BLOCK):  # few enough for sums in float32
        sums = load(image, 0, LANES) * 0
        for at in range(start, min(start + 256 * _BLOCK, whole), _BLOCK):
            red, green, blue = load_channels(image, at)
            sums += _grey(red, green, blue, like) if channels == 3 else red + green + blue
        for number in range(LANES):
            total += lane(sums, number)
    for at in range(whole, count, channels):
        first = load(image, at, 1)
        total += lane(_grey(first, load(image, at + 1, 1), load(image, at + 2, 1), like) if channels == 3 else first, 0)
    return total * channels / count


@helper
def _stretch(image: Any, count: int, channels: int, white: float, scale: Array, shift: Array) -> None:
    """Sets the scale and shift that take each channel's least value to black, and its greatest to white."""
    whole = count - count % _BLOCK
    least, greatest = scale, shift
    least[:], greatest[:] = np.inf, -np.inf
    for first in range(0, _BLOCK, LANES):
        lows, highs = load(start_of(least), first, LANES), load(start_of(greatest), first, LANES)
        for at in range(first, whole, _BLOCK):
            values = load(image, at, LANES)
            lows, highs = minimum(lows, values), maximum(highs, values)
        store(start_of(least), first, lows)
        store(start_of(greatest), first, highs)
    for at in range(count - whole):
        value = lane(load(image, whole + at, 1), 0)
        least[at], greatest[at] = min(least[at], value), max(greatest[at], value)
    for channel in range(channels):
        low, high = np.inf, -np.inf
        for at in range(channel, _BLOCK, channels):
            low, high = min(low, least[at]), max(high, greatest[at])
        for at in range(channel, _BLOCK, channels):
            scale[at] = white / (high - low) if high > low else 1
            shift[at] = -low * scale[at] if high > low else 0


@kernel
def equalize(images: Array, edits: Array, channels: int, white: float, like: Array) -> None:
    counts, table = np.empty((3, 256), np.int64), np.empty((3, 256), like.dtype)
    for i in range(len(edits)):
        if edits[i, KIND] != EQUALIZE:
            continue
        image, pixels = pointer(images[i, 0], like), images[i, 2] * images[i, 3]
        counts[:] = 0
        for at in range(0, pixels * channels, channels):
            counts[0, _level(image, at, white, like)] += 1
            if channels == 3:
                counts[1, _level(image, at + 1, white, like)] += 1
                counts[2, _level(image, at + 2, white, like)] += 1
        for channel in range(channels):
            brightest, below = 255, 0
            while not counts[channel, brightest]:
                brightest -= 1
            step = (pixels - counts[channel, brightest]) // 255
            for level in range(256):
                table[channel, level] = (min(255, (below + step // 2) // step) if step else level) * (white / 255)
                below += counts[channel, level]
        for at in range(0, pixels * channels, channels):
            image[at] = table[0, _level(image, at, white, like)]
            if channels == 3:
                image[at + 1] = table[1, _level(image, at + 1, white, like)]
                image[at + 2] = table[2, _level(image, at + 2, white, like)]


@inline
def _level(image: Any, at: int, white: float, like: Array) -> Any:
    if like.itemsize == 1:
        return np.uint8(image[at])
    return np.uint8(min(max(0.0, image[at] * (255.999 / white)), 255))
