"""Where a source's pixels go in its sample. Sizes are (height, width)."""

import math
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

Size = tuple[int, int]
# left, top, right, bottom in source pixels; fractions count
Box = tuple[float, float, float, float]

BUCKET_STEP = 64
_MOST_ASPECT = 4

# EXIF orientation: (transpose, then mirror left to right, then mirror top to bottom) makes the image upright.
TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


@dataclass(frozen=True)
class Geometry:
    """`box` of the upright `source` is resized to `content`, and placed at `corner` (top, left) of `canvas`."""

    source: Size
    box: Box
    content: Size
    canvas: Size
    corner: Size = (0, 0)

    @cached_property
    def shrink(self) -> float:
        """Source pixels per sample pixel, along the axis that shrinks less."""
        left, top, right, bottom = self.box
        return min((bottom - top) / self.content[0], (right - left) / self.content[1])

    @cached_property
    def cut_share(self) -> float:
        left, top, right, bottom = self.box
        return 1 - (right - left) * (bottom - top) / (self.source[0] * self.source[1])

    @property
    def window(self) -> tuple[slice, slice]:
        """The rows and columns of the canvas that are not padding."""
        (top, left), (height, width) = self.corner, self.content
        return slice(top, top + height), slice(left, left + width)

    def scale_and_shift(self) -> tuple[tuple[float, float], tuple[float, float]]:
        """Each is for x, then y: a point of the upright source lands at point * scale + shift."""
        left, top, right, bottom = self.box
        x, y = self.content[1] / (right - left), self.content[0] / (bottom - top)
        return (x, y), (self.corner[1] - left * x, self.corner[0] - top * y)

    def before_turning(self, orientation: int) -> tuple[Box, Size]:
        """Returns `box` and `content` as the file stores them, so that only the small result needs rotating."""
        transpose, mirror_x, mirror_y = TURNS[orientation]
        left, top, right, bottom = self.box
        height, width = self.source
        if mirror_x:
            left, right = width - right, width - left
        if mirror_y:
            top, bottom = height - bottom, height - top
        if transpose:
            return (top, left, bottom, right), self.content[::-1]
        return (left, top, right, bottom), self.content


@cache
def bucket_shapes(side: int) -> list[Size]:
    """Returns the largest shapes of up to `side` squared pixels whose sides are multiples of BUCKET_STEP."""
    units = side // BUCKET_STEP
    wide = [(short, units**2 // short) for short in range(units, 0, -1) if units**2 // short <= _MOST_ASPECT * short]
    between = [(units**2 // long, long) for long in range(units, wide[-1][1])]
    shapes = sorted({*wide, *between}, key=lambda shape: shape[1] / shape[0])
    shapes += [shape[::-1] for shape in shapes[1:]]
    return [(BUCKET_STEP * height, BUCKET_STEP * width) for height, width in shapes]


@lru_cache(maxsize=1024)
def plan_geometry(source: Size, size: Size | None, fit: str) -> Geometry:
    height, width = source
    whole = (0, 0, width, height)
    if size and fit == "bucket":
        size = min(bucket_shapes(size[0]), key=lambda shape: abs(math.log(shape[1] * height / (shape[0] * width))))
    if size is None or fit == "stretch":
        return Geometry(source, whole, size or source, size or source)
    wider = width * size[0] >= height * size[1]
    if fit == "pad":
        scale = size[1] / width if wider else size[0] / height
        content = (max(1, round(height * scale)), max(1, round(width * scale)))
        return Geometry(source, whole, content, size, ((size[0] - content[0]) // 2, (size[1] - content[1]) // 2))
    # torchvision's arithmetic: Resize rounds the long side down, and CenterCrop rounds half to even.
    cover = (size[0], size[0] * width // height) if wider else (size[1] * height // width, size[1])
    if fit == "short":
        return Geometry(source, whole, cover, cover)
    top, left = round((cover[0] - size[0]) / 2), round((cover[1] - size[1]) / 2)
    box = (
        left * width / cover[1],
        top * height / cover[0],
        (left + size[1]) * width / cover[1],
        (top + size[0]) * height / cover[0],
    )
    return Geometry(source, box, size, size)
