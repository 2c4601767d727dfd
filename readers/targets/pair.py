"""A second image, as a [C, h, w] tensor. It follows the image's geometry in proportion, and none of its colour steps.

A picture is uint8, and is cast and normalized whenever the image is. Other values, such as depth, are float32.
"""

import copy
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from readers.adapters.albumentations import is_albumentations
from readers.augment.pairs import transform_pair
from readers.augment.program import snap_to_grid
from readers.format.fields import Field
from readers.format.index import Array
from readers.format.pack import Pack
from readers.normalize import PackNormalize
from readers.targets.pair_kernels import Pair
from readers.targets.target import Batch, Target
from readers.transforms import CASTS, NORMALIZE, TO_TENSOR, Transform, run_step

_CONVERSIONS = (*CASTS, *NORMALIZE, *TO_TENSOR, PackNormalize)
# These move the image, and would pass the pair by.
_REFUSED = (
    v2.RandAugment,
    v2.TrivialAugmentWide,
    v2.AutoAugment,
    v2.AugMix,
    v2.FiveCrop,
    v2.TenCrop,
    v2.ElasticTransform,
)


class PairTarget(Target):
    def __init__(self, field: Field, number: int, key: str | None) -> None:
        super().__init__(field, number, key)
        self._is_picture = field.details["is_picture"]
        self.traits = frozenset({"pictures"} if self._is_picture else ())

    def read(self, batch: Batch) -> list[Any]:
        pack, stored_shapes = batch.pack, batch.pack.shapes(list(batch.samples))

        def pair_of(i: int) -> torch.Tensor:
            pixels = pack.load(self.number, batch.samples[i])
            return transform_pair(batch.moves, pixels, i, stored_shapes[i], is_picture=self._is_picture)

        return batch.workers.each(pair_of, len(batch.samples))

    def grid(self, pack: Pack, samples: Array) -> Array:
        records = pack.records_of(self.number)[samples]
        return _factors(pack.shapes(samples), np.column_stack([records["height"], records["width"]]))

    def check(self, step: Transform) -> None:
        if isinstance(step, _REFUSED) or is_albumentations(step):
            raise ValueError(
                f"{type(step).__name__} would leave the pair {self.field.name!r} behind. Use the crops, resizes, flips "
                "and warps of torchvision.transforms.v2."
            )

    def in_place_of(self, step: Transform) -> Transform:
        is_crop = type(step) in (v2.CenterCrop, v2.RandomCrop, v2.RandomResizedCrop, v2.RandomZoomOut)
        return _on_grid(step) if is_crop and "make_params" not in vars(step) else step

    def around(self, step: Transform, call: Transform) -> Transform:
        def follow(image: Any, target: Any) -> Any:
            if not isinstance(values := self.value_in(target), torch.Tensor):
                return call(image, target)
            canvas = image.shape[:2] if isinstance(image, np.ndarray) else v2.functional.get_size(image)
            pair = Pair.of(values, canvas, is_picture=self._is_picture)
            result = call(image, self.with_value(target, pair))
            if isinstance(result, tuple | list) and len(result) == 2 and isinstance(self.value_in(result[1]), Pair):
                return result[0], self.with_value(result[1], self.value_in(result[1]).as_subclass(torch.Tensor))
            return result

        return follow

    def after(self, step: Transform, target: Any) -> Any:
        pair = self.value_in(target)
        if not (self._is_picture and type(step) in _CONVERSIONS and isinstance(pair, torch.Tensor)):
            return target
        converted = run_step(step, step, pair.as_subclass(tv_tensors.Image))
        return self.with_value(target, converted.as_subclass(torch.Tensor))


def _factors(shapes: Array, pair_shapes: Array) -> Array:
    """Returns how many of the image's pixels make one of the pair's, or 1 where that is no whole number."""
    factors, rests = np.divmod(shapes, pair_shapes.astype(np.int64))
    return np.where(rests.any(-1, keepdims=True), 1, factors)


def _on_grid(step: Any) -> Transform:
    """Returns a copy of one of torchvision's crops, or of its zoom out, that cuts through no pixel of a pair."""
    is_centred = type(step) is v2.CenterCrop
    snapped = v2.RandomCrop(step.size, pad_if_needed=True) if is_centred else copy.copy(step)

    def make_params(inputs: list[Any]) -> dict[str, Any]:
        params, pairs = type(snapped).make_params(snapped, inputs), [each for each in inputs if isinstance(each, Pair)]
        grid = np.lcm.reduce(
            [np.ones(2, int), *(_factors(pair.canvas_size, np.array(pair.shape[-2:])) for pair in pairs)]
        )
        if "top" not in params:
            return {"padding": (params["padding"] - params["padding"] % np.tile(grid[::-1], 2)).tolist()}
        corner, size = np.array([[params["top"], params["left"]], [params["height"], params["width"]]])
        if is_centred:
            spare = np.subtract(v2.query_size(inputs), size)
            corner = np.where(spare < 0, -(spare // 2), np.rint(spare / 2)).astype(int)
        corner, size = snap_to_grid(corner, size, grid, is_size_fixed=type(snapped) is v2.RandomCrop)
        return params | dict(zip(("top", "left", "height", "width"), [*corner.tolist(), *size.tolist()], strict=True))

    snapped.make_params = make_params
    return snapped
