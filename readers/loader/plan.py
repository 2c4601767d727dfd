"""Sorts a dataset's transform into fused leading steps, per-sample steps, and one fused multiply-add."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from readers.dataset import LMDBDataset
from readers.format.index import Array
from readers.loader.dice import Dice
from readers.loader.geometric import Move, as_move
from readers.loader.stages import Stages
from readers.normalize import coefficients
from readers.transforms import CASTS, NORMALIZE, PIL_TO_TENSOR, TO_TENSOR, Transform, as_pil, for_type

_REWRAPS = (*PIL_TO_TENSOR, v2.ToImage, v2.ToPureTensor)
_TARGET_STEPS = (v2.SanitizeBoundingBoxes, v2.ClampBoundingBoxes)


@dataclass(frozen=True)
class Finish:
    """pixel * scale + shift, as `dtype`. Both are float32 [C], or None if the values stay as they are."""

    dtype: torch.dtype
    scale: torch.Tensor | None = None
    shift: torch.Tensor | None = None

    def then(self, scale: torch.Tensor, shift: torch.Tensor, dtype: torch.dtype) -> "Finish":
        if self.scale is None or self.shift is None:
            return Finish(dtype, scale, shift)
        return Finish(dtype, self.scale * scale, self.shift * scale + shift)


@dataclass(frozen=True)
class Plan:
    leading: list[Transform]
    middle: list[Transform]
    trailing: list[Transform]
    moves: list[Move]
    finish: Finish | None  # None if even the dataset's normalization must run per sample

    @property
    def per_sample(self) -> bool:
        return bool(self.middle) or self.finish is None

    @property
    def fixes_size(self) -> bool:
        """Whether the leading steps give every sample one shape."""
        return any(np.size(getattr(step, "size", ())) == 2 for step in self.leading)

    @property
    def target_steps(self) -> list[Transform]:
        """The trailing steps that change a mask or boxes."""
        return [step for step in self.trailing if _changes_targets(step)]

    def draw(self, shapes: Array, keys: Array) -> Stages:
        stages, dice = Stages(shapes), Dice(keys)
        for move in self.moves:
            move(stages, dice)
        return stages


def plan_for(dataset: LMDBDataset, dtype: torch.dtype | None) -> Plan:
    steps: list[Any] = dataset.steps()
    wants_pil = steps[:1] == [as_pil]
    steps = steps[wants_pil:]
    stored = dataset.stored_dtype
    moves, first = [], 0
    for step in steps:
        if move := as_move(step, dataset.pack.header):
            moves.append(move)
        elif (dataset.is_spatial and _changes_targets(step)) or not (
            type(step) in _REWRAPS or (type(step) in CASTS and step.dtype == stored)
        ):
            break
        first += 1
    last = len(steps)
    while last > first and type(steps[last - 1]) in (
        *_REWRAPS,
        *CASTS,
        *TO_TENSOR,
        *NORMALIZE,
        *_TARGET_STEPS * dataset.is_spatial,
    ):
        last -= 1
    finish = _fold(steps[last:], Finish(stored), dataset)
    if finish is None:
        last = len(steps)
    elif dtype and finish.dtype.is_floating_point:
        finish = replace(finish, dtype=dtype)
    leading, middle, trailing = steps[:first], steps[first:last], steps[last:]
    if middle and wants_pil and not any(type(step) in _REWRAPS for step in leading):
        middle.insert(0, as_pil)
    # The fused steps give a plain tensor, but later steps may act only on a tv_tensors.Image.
    wrappers = [step for step in leading if type(step) in (v2.ToImage, v2.ToPureTensor)]
    if wrappers and type(wrappers[-1]) is v2.ToImage:
        leading.remove(wrappers[-1])
        (middle or trailing).insert(0, wrappers[-1])
    return Plan(leading, middle, trailing, moves, finish)


def _changes_targets(step: Any) -> bool:
    return type(step) in (*_TARGET_STEPS, v2.ToPureTensor) or isinstance(getattr(step, "dtype", None), dict)


def _fold(steps: list[Any], finish: Finish, dataset: LMDBDataset) -> Finish | None:
    """None for steps that are no multiply-add, or that torchvision or the dataset would refuse."""
    zeros = torch.zeros(len(dataset.mean), dtype=torch.float32, device="cpu")
    for step in steps:
        is_float = finish.dtype.is_floating_point
        if isinstance(step, TO_TENSOR) and not is_float:
            finish = finish.then(zeros + 1 / 255, zeros, torch.get_default_dtype())
        elif isinstance(step, CASTS) and step.dtype != finish.dtype:
            dtype = for_type(step.dtype, tv_tensors.Image) if dataset.is_spatial else step.dtype
            if not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
                return None
            scales = getattr(step, "scale", True) and not is_float
            finish = finish.then(zeros + 1 / 255, zeros, dtype) if scales else replace(finish, dtype=dtype)
        elif isinstance(step, NORMALIZE):
            mean, std = (torch.as_tensor(v, dtype=torch.float32, device="cpu").flatten() for v in (step.mean, step.std))
            if not is_float or not std.all() or {len(mean), len(std)} - {1, len(zeros)}:
                return None
            finish = finish.then(zeros + 1 / std, zeros - mean / std, finish.dtype)
    if not dataset.normalize or dataset.stored_normalized:
        return finish
    is_float = finish.dtype.is_floating_point
    if is_float and finish.scale is None:
        return None
    return finish.then(*coefficients(dataset.pack.header.statistics, 1 if is_float else 255), torch.float32)
