"""An op is one transform's parameter draws, and its meaning in terms of the primitives."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any

import torch
from PIL import Image
from torchvision import tv_tensors

from readers.augment.program import Program
from readers.augment.rng import SampleRng


class Targets(Enum):
    """What lies on the pixels."""

    NONE = "none"
    STORED = "stored"  # masks or boxes that can still follow a program's moves
    MADE = "made"  # masks or boxes that have become the user's objects


@dataclass(frozen=True, kw_only=True)
class ImageState:
    """What a transform would be given at some point of a pipeline."""

    container: type  # torch.Tensor, tv_tensors.Image or PIL.Image.Image
    dtype: torch.dtype
    channels: int
    is_unit_range: bool = False  # whether it is known to be floats on a scale of 0 to 1
    targets: Targets = Targets.NONE
    has_boxes: bool = False

    @property
    def white(self) -> float:
        return 1 if self.dtype.is_floating_point else torch.iinfo(self.dtype).max

    @property
    def is_pil(self) -> bool:
        return self.container is Image.Image

    @property
    def dispatch_type(self) -> type:
        """The type by which v2 transforms look up their settings. Beside targets, a tensor is marked as an image."""
        return self.container if self.is_pil or self.targets is Targets.NONE else tv_tensors.Image


# Draws a batch's parameters, and adds the result to the program
Draw = Callable[[Program, SampleRng], None]


@dataclass(frozen=True)
class Op:
    after: ImageState
    draw: Draw | None = None  # None if no pixel changes
    changes_targets: bool = False  # whether the transform itself must still be called on masks and boxes
    fixes_shape: bool | None = None  # True if all results have one shape, and False if theirs is random


# Takes a transform and what it would be given. Returns None unless the op has the same result.
OpMaker = Callable[[Any, ImageState], Op | None]
