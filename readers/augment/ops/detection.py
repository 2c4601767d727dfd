"""The transforms of torchvision's detection and segmentation recipes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torchvision.transforms import v2

from readers.augment.ops.conversion import boxes_only
from readers.augment.ops.geometry import geometric_op, padding_of, resizing_filter
from readers.augment.ops.op import ImageState, Op, OpMaker, Targets, sometimes
from readers.augment.program import Program
from readers.augment.rng import SampleRng, uniform_at
from readers.augment.spatial import SetBoxes
from readers.compiled.jit import inline, kernel
from readers.format.index import Array

# torchvision goes on for ever if no option can be met. After so many, we leave the image whole.
_MAX_OPTIONS_TRIED = 1000


def _random_resize(sizes: Callable[[Any, Array, SampleRng], Array]) -> OpMaker:
    def maker(step: Any, state: ImageState) -> Op | None:
        radius = resizing_filter(step, state)
        if radius is None:
            return None

        def draw(program: Program, rng: SampleRng) -> None:
            program.resize(np.maximum(sizes(step, program.shapes, rng).astype(np.int64), 1), radius)

        return geometric_op(step, state, draw, fixes_shape=False)

    return maker


def _jittered_sizes(step: Any, shapes: Array, rng: SampleRng) -> Array:
    return shapes * (step.target_size[::-1] / shapes).min(1, keepdims=True) * rng.between(*step.scale_range)


def _shortest_sizes(step: Any, shapes: Array, rng: SampleRng) -> Array:
    ratios = np.array(step.min_size)[rng.below(len(step.min_size), 1)] / shapes.min(1, keepdims=True)
    return shapes * np.minimum(ratios, (step.max_size or np.inf) / shapes.max(1, keepdims=True))


def _short_side_sizes(step: Any, shapes: Array, rng: SampleRng) -> Array:
    return (step.min_size + rng.below(step.max_size - step.min_size, 1)) * shapes // shapes.min(1, keepdims=True)


def _zoom_out(step: Any, state: ImageState) -> Op | None:
    padding = padding_of(step.fill, "constant", state)
    if padding is None:
        return None

    def draw(program: Program, rng: SampleRng) -> None:
        size = (program.shapes * rng.between(*step.side_range)).astype(np.int64)
        program.crop(-((size - program.shapes) * rng.uniform(2)).astype(np.int64), size, padding)

    return geometric_op(step, state, sometimes(step.p, draw), fixes_shape=False)


def _iou_crop(step: Any, state: ImageState) -> Op | None:
    def draw(program: Program, rng: SampleRng) -> None:
        corners, owners = program.boxes()
        bounds = owners.searchsorted(np.arange(len(program.shapes) + 1))
        limits = np.array([step.min_scale, step.max_scale, step.min_aspect_ratio, step.max_aspect_ratio], float)
        options = np.array(step.options, float)
        windows, is_outside = _iou_windows(program.shapes, corners, bounds, rng.starts(), options, step.trials, limits)
        program.crop(windows[0], windows[1])
        _set_boxes(program, is_outside, owners, 0)

    return geometric_op(step, state, draw, fixes_shape=False) if "boxes" in state.traits else None


@kernel
def _iou_windows(
    shapes: Array, corners: Array, bounds: Array, starts: Array, options: Array, trials: int, limits: Array
) -> tuple[Array, Array]:
    """Returns int64 [2, B, 2], the crops' corners and sizes, and whether each box's centre is outside its crop."""
    least, most, narrowest, widest = limits
    windows, is_outside = np.zeros((2, len(shapes), 2), np.int64), np.zeros(len(corners), np.bool_)
    for i in range(len(shapes)):
        height, width, start, overlap = shapes[i, 0], shapes[i, 1], starts[i], 0.0
        windows[1, i, 0], windows[1, i, 1] = height, width
        for trial in range(_MAX_OPTIONS_TRIED * trials):
            if trial % trials == 0:
                overlap = options[int(uniform_at(start, 5 * trial) * len(options))]
                if overlap >= 1:
                    break
            columns = int(width * (least + (most - least) * uniform_at(start, 5 * trial + 1)))
            rows = int(height * (least + (most - least) * uniform_at(start, 5 * trial + 2)))
            if not (rows and columns and narrowest <= columns / rows <= widest):
                continue
            left = int((width - columns) * uniform_at(start, 5 * trial + 3))
            top = int((height - rows) * uniform_at(start, 5 * trial + 4))
            best = -np.inf
            for box in range(bounds[i], bounds[i + 1]):
                best = max(best, _overlap(corners[box], left, top, left + columns, top + rows))
            if best >= overlap:
                windows[0, i, 0], windows[0, i, 1], windows[1, i, 0], windows[1, i, 1] = top, left, rows, columns
                for box in range(bounds[i], bounds[i + 1]):
                    is_outside[box] = _overlap(corners[box], left, top, left + columns, top + rows) < 0
                break
    return windows, is_outside


@inline
def _overlap(box: Array, left: int, top: int, right: int, bottom: int) -> float:
    """Returns the intersection over the union, or minus infinity if the box's centre is outside the window."""
    if not (left < (box[0] + box[2]) / 2 < right and top < (box[1] + box[3]) / 2 < bottom):
        return -np.inf
    shared = (min(box[2], right) - max(box[0], left)) * (min(box[3], bottom) - max(box[1], top))
    return shared / ((box[2] - box[0]) * (box[3] - box[1]) + (right - left) * (bottom - top) - shared)


def _sanitize(step: Any, state: ImageState) -> Op | None:
    if state.targets is not Targets.STORED or "boxes" not in state.traits or step.labels_getter != "default":
        return boxes_only(step, state)

    def draw(program: Program, rng: SampleRng) -> None:
        corners, owners = program.boxes()
        sides = corners[:, 2:] - corners[:, :2]
        _set_boxes(program, (sides < step.min_size).any(1) | (sides.prod(1) < step.min_area), owners, np.nan)

    return Op(state, draw)


def _set_boxes(program: Program, chosen: Array, owners: Array, value: float) -> None:
    program.moves.append(SetBoxes(chosen if program.active is None else chosen & program.active[owners], value))


OPS: dict[type, OpMaker] = {
    v2.RandomZoomOut: _zoom_out,
    v2.RandomIoUCrop: _iou_crop,
    v2.ScaleJitter: _random_resize(_jittered_sizes),
    v2.RandomShortestSize: _random_resize(_shortest_sizes),
    v2.RandomResize: _random_resize(_short_side_sizes),
    v2.SanitizeBoundingBoxes: _sanitize,
}
