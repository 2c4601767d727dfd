"""Teaches torchvision's functions to move a `Pair`, for the steps that are not fused."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms.v2 import InterpolationMode, functional

from readers.augment.pairs import scaled_matrix
from readers.format.index import Array

Kernel = TypeVar("Kernel")


class Pair(tv_tensors.TVTensor):  # type: ignore[misc]
    """[C, h, w] values that cover an image of `canvas_size`. Functions take their arguments in that image's pixels."""

    canvas_size: Array
    scale: Array
    is_picture: bool

    @classmethod
    def of(cls, values: torch.Tensor, canvas_size: Any, *, is_picture: bool, scale: Any = None) -> "Pair":
        pair = values.as_subclass(cls)
        pair.canvas_size, pair.is_picture = np.array(canvas_size), is_picture
        pair.scale = values.shape[-2:] / pair.canvas_size if scale is None else scale
        return pair

    def size_for(self, canvas_size: Any) -> list[int]:
        return np.maximum(1, np.rint(self.scale * canvas_size)).astype(int).tolist()

    def points_for(self, points: Any) -> Any:
        """Takes x and y."""
        return None if points is None else (np.array(points) * self.scale[::-1]).tolist()

    def moved(
        self, function: Callable[..., torch.Tensor], *arguments: Any, canvas_size: Any = None, **options: Any
    ) -> "Pair":
        if "interpolation" in options and not self.is_picture:
            is_resize = function is functional.resize
            options["interpolation"] = InterpolationMode.NEAREST_EXACT if is_resize else InterpolationMode.NEAREST
        values = function(self.as_subclass(torch.Tensor), *arguments, **options)
        canvas_size = self.canvas_size if canvas_size is None else canvas_size
        return Pair.of(values, canvas_size, is_picture=self.is_picture, scale=self.scale)


def _kernel(function: Any) -> Callable[[Kernel], Kernel]:
    return functional.register_kernel(function, Pair)


@_kernel(functional.horizontal_flip)
def _horizontal_flip(pair: Pair) -> Pair:
    return pair.moved(functional.horizontal_flip)


@_kernel(functional.vertical_flip)
def _vertical_flip(pair: Pair) -> Pair:
    return pair.moved(functional.vertical_flip)


@_kernel(functional.crop)
def _crop(pair: Pair, top: int, left: int, height: int, width: int) -> Pair:
    corner = np.multiply((top, left), pair.shape[-2:]) / pair.canvas_size
    if pair.is_picture and not (pair.canvas_size % pair.shape[-2:]).any() and (corner % 1).any():
        raise ValueError(f"A crop at {top}, {left} cuts through the pixels of a smaller pair. Crop at their edges.")
    size = pair.size_for((height, width))
    if (np.add((top, left), (height, width)) <= pair.canvas_size).all():
        corner = np.minimum(corner, np.subtract(pair.shape[-2:], size))
    return pair.moved(functional.crop, *np.rint(corner).astype(int).tolist(), *size, canvas_size=(height, width))


@_kernel(functional.center_crop)
def _center_crop(pair: Pair, output_size: Any) -> Pair:
    size = np.resize(output_size, 2)
    spare = pair.canvas_size - size
    return _crop(pair, *np.where(spare < 0, -(-spare // 2), np.rint(spare / 2)).astype(int).tolist(), *size.tolist())


@_kernel(functional.pad)
def _pad(pair: Pair, padding: Any, fill: Any = None, padding_mode: str = "constant") -> Pair:
    left, top, right, bottom = np.resize(padding, 4).tolist()
    canvas_size = pair.canvas_size + np.array([top + bottom, left + right])
    before = np.ceil(pair.scale * (top, left)).astype(int)
    after = np.subtract(pair.size_for(canvas_size), pair.shape[-2:]) - before
    if pair.is_picture and not (pair.canvas_size % pair.shape[-2:]).any() and (pair.scale * (top, left) % 1).any():
        raise ValueError(f"A padding of {top}, {left} cuts through the pixels of a smaller pair. Pad by whole ones.")
    margins = [*before[::-1].tolist(), *after[::-1].tolist()]
    return pair.moved(functional.pad, margins, 0, padding_mode, canvas_size=canvas_size)


@_kernel(functional.resize)
def _resize(pair: Pair, size: Any, interpolation: Any = InterpolationMode.BILINEAR, **options: Any) -> Pair:
    nothing = torch.empty((0, *pair.canvas_size.tolist()), device="cpu")
    canvas_size = functional.resize(nothing, size, max_size=options.pop("max_size", None)).shape[-2:]
    options["interpolation"] = interpolation
    return pair.moved(functional.resize, pair.size_for(canvas_size), canvas_size=canvas_size, **options)


@_kernel(functional.resized_crop)
def _resized_crop(pair: Pair, top: int, left: int, height: int, width: int, size: Any, **options: Any) -> Pair:
    return _resize(_crop(pair, top, left, height, width), size, **options)


@_kernel(functional.affine)
def _affine(pair: Pair, translate: Any, center: Any = None, fill: Any = None, **options: Any) -> Pair:
    return pair.moved(
        functional.affine, translate=pair.points_for(translate), center=pair.points_for(center), **options
    )


@_kernel(functional.rotate)
def _rotate(pair: Pair, center: Any = None, fill: Any = None, **options: Any) -> Pair:
    rotated = pair.moved(functional.rotate, center=pair.points_for(center), **options)
    if not options.get("expand"):
        return rotated
    image = torch.zeros((1, *pair.canvas_size.tolist()), dtype=torch.uint8, device="cpu")
    return _resize(rotated, list(functional.rotate(image, options["angle"], expand=True, center=center).shape[-2:]))


@_kernel(functional.perspective)
def _perspective(
    pair: Pair, startpoints: Any, endpoints: Any, coefficients: Any = None, fill: Any = None, **options: Any
) -> Pair:
    if coefficients is not None:
        options["coefficients"] = scaled_matrix(np.array(coefficients), pair.scale).tolist()
    return pair.moved(functional.perspective, pair.points_for(startpoints), pair.points_for(endpoints), **options)
