"""A detector's predictions, back in the source's own terms."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import tree_leaves

from readers.format.fields.instances import encode_rle
from readers.format.geometry import Geometry, Size
from readers.format.index import Array
from readers.format.pack import Pack
from readers.transforms import Transform, callables_in

# A step of the user's may move pixels only now and then.
_FIRST_TRIALS = 16
# Two levels that stay apart under colour steps, solarizing included
_DARK, _LIGHT = 40, 160
_SLACK = 1e-6


def check_no_random_moves(transform: Transform | None) -> None:
    """Refuses torchvision's random geometry by name, since a trial could miss it."""
    for part in callables_in(transform):
        for kind in type(part).__mro__:
            is_geometry = kind.__module__ == "torchvision.transforms.v2._geometry"
            if is_geometry and kind.__name__.startswith(("Random", "Elastic", "ScaleJitter")):
                raise ValueError(
                    f"{type(part).__name__} moves pixels, so predictions cannot be mapped back. Evaluate without it."
                )


class MoveCheck:
    """Finds out whether one transform moves pixels, by trying it on noise of each shape that it meets.

    A target cannot tell: it may have no boxes, or boxes that have lost their canvas or never followed the image.
    """

    def __init__(self, channels: int, dtype: torch.dtype) -> None:
        self._channels, self._dtype = channels, dtype
        self._passed: set[Size] = set()

    def check(self, canvas: Size, transform: Callable[[torch.Tensor], Any]) -> None:
        """Raises unless `transform`, a function of one [C, H, W] image, leaves each pixel where it is."""
        if canvas in self._passed:
            return
        for trial in range(1 if self._passed else _FIRST_TRIALS):
            noise = np.random.default_rng(trial).choice(np.array([_DARK, _LIGHT], np.uint8), canvas)
            image = torch.from_numpy(noise).repeat(self._channels, 1, 1)
            if self._dtype.is_floating_point:
                image = image / 255
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(trial)
                result = transform(image.to(self._dtype))
            if not all(_lies_on(plane, noise) for plane in _planes(result)):
                raise ValueError(
                    "The transform moves pixels in a sample of {}x{}, so its predictions cannot be mapped back. "
                    "Evaluate without resizing, cropping or flipping, on a pack of the size that you want.".format(
                        *canvas
                    )
                )
        self._passed.add(canvas)


def _planes(result: Any) -> Iterator[Array]:
    """Yields the first channel, as [H, W], of each image in what a transform returned."""
    for leaf in tree_leaves(result):
        if isinstance(leaf, Image.Image):
            yield np.asarray(leaf.getchannel(0))
        elif isinstance(leaf, torch.Tensor | np.ndarray) and leaf.ndim >= 3:
            pixels = leaf.detach().float().cpu().numpy() if isinstance(leaf, torch.Tensor) else leaf
            if pixels.shape[-1] in (1, 3) and pixels.shape[-3] not in (1, 3):
                pixels = np.moveaxis(pixels, -1, -3)
            yield pixels.reshape(-1, *pixels.shape[-2:])[0]


def _lies_on(plane: Array, noise: Array) -> bool:
    """Whether each quarter of `plane` matches `noise` about as well in place as at any shift, whatever its colours."""
    height, width = noise.shape
    if plane.shape[0] < height or plane.shape[1] < width:  # padding below and to the right moves nothing
        return False
    halves = [(slice(size // 2), slice(size // 2, size)) if size > 1 else (slice(1),) for size in noise.shape]
    for quarter in product(*halves):
        before, after = (np.fft.rfft2(pixels[quarter].astype(np.float64)) for pixels in (noise, plane))
        before[0, 0] = 0  # takes out the mean
        matches = np.abs(np.fft.irfft2(before * after.conj(), noise[quarter].shape))
        if matches[0, 0] < matches.max() / 2 - 1e-6:
            return False
    return True


def coco_rows(
    pack: Pack, sample: int, prediction: Mapping[str, Any], target: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    geometry, number = pack.source_geometry(sample), pack.header.field_of_kind("boxes")
    if number is None:
        raise ValueError(f"{pack.root} has no boxes.")
    if tuple(canvas := getattr(target["boxes"], "canvas_size", geometry.canvas)) != geometry.canvas:
        raise ValueError(
            "The transform turned a sample of {}x{} into {}x{}, so its predictions cannot be mapped back. ".format(
                *geometry.canvas, *canvas
            )
            + "Evaluate without resizing or cropping, on a pack of the size that you want."
        )
    scale, shift = np.array(geometry.scale_and_shift())
    corners = (np.reshape(prediction["boxes"].tolist(), (-1, 2, 2)) - shift) / scale
    corners, image_id = corners.clip(0, geometry.source[::-1]).reshape(-1, 4).tolist(), pack.image_id(sample)
    rows = zip(corners, prediction["labels"].tolist(), prediction["scores"].tolist(), strict=True)
    for i, ((x1, y1, x2, y2), label, score) in enumerate(rows):
        if (category_id := pack.header.fields[number].category_ids[label]) is None:
            continue
        row = {"image_id": image_id, "category_id": category_id, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
        if "masks" in prediction:
            row["segmentation"] = encode_rle(_mask_in_source(prediction["masks"][i], geometry))
        if "keypoints" in prediction:
            points = (np.array(prediction["keypoints"][i].tolist())[:, :2] - shift) / scale
            row["keypoints"] = np.insert(points, 2, 1, 1).ravel().tolist()
        yield row


def _mask_in_source(mask: torch.Tensor, geometry: Geometry) -> Array:
    """Takes [H, W] or [1, H, W] of probabilities, or of 0 and 1. What a crop cut off is background."""
    if tuple(mask.shape[-2:]) != geometry.canvas:
        raise ValueError(
            "A predicted mask is {}x{}, but its image is {}x{}.".format(*mask.shape[-2:], *geometry.canvas)
        )
    content = Image.fromarray(mask.detach().reshape(geometry.canvas)[geometry.window].float().cpu().numpy())
    (x_scale, y_scale), _ = geometry.scale_and_shift()
    left, top, right, bottom = geometry.box
    # The whole source pixels within the box, and where those lie in the content
    x1, y1, x2, y2 = math.ceil(left - _SLACK), math.ceil(top - _SLACK), int(right + _SLACK), int(bottom + _SLACK)
    box = (np.array([x1 - left, y1 - top, x2 - left, y2 - top]) * np.tile((x_scale, y_scale), 2)).clip(
        0, content.size * 2
    )
    whole = np.zeros(geometry.source, np.uint8)
    if x2 > x1 and y2 > y1:
        whole[y1:y2, x1:x2] = (
            np.asarray(content.resize((x2 - x1, y2 - y1), Image.Resampling.BILINEAR, tuple(box))) > 0.5
        )
    return whole
