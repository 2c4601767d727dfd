"""An op is one transform's parameter draws, and its meaning in terms of the primitives."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import torch
from PIL import Image
from torchvision import tv_tensors

from readers.augment.primitives import white_of
from readers.augment.program import Program
from readers.augment.rng import SampleRng
from readers.format.index import Array
from readers.transforms import is_v1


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
    traits: frozenset[str] = frozenset()  # whether the target has "boxes", "masks", "instances" or "pictures"

    @property
    def white(self) -> float:
        return white_of(self.dtype)

    @property
    def value_scale(self) -> float:
        """What a transform's fills and thresholds are multiplied by. torchvision gets uint16 as floats from 0 to 1."""
        return self.white if self.dtype == torch.uint16 else 1

    def holds(self, values: Array) -> bool:
        """Whether filling with the values keeps `is_unit_range` true, if it is."""
        return not self.is_unit_range or bool(((values >= 0) & (values <= 1)).all())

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
    is_for_whole_batch: bool = False  # if `Program.only` cannot keep it from a sample


# Takes a transform and what it would be given. Returns None unless the op has the same result.
OpMaker = Callable[[Any, ImageState], Op | None]


def sometimes(probability: float, draw: Draw) -> Draw:
    """Returns a draw that applies to each sample with that probability."""

    def draw_for_some(program: Program, rng: SampleRng) -> None:
        with program.only(rng.uniform(1)[:, 0] < probability):
            draw(program, rng)

    return draw_for_some


def as_returned_by(step: Any, state: ImageState) -> ImageState:
    """A v1 transform returns a plain tensor for a `tv_tensors.Image`."""
    return replace(state, container=torch.Tensor) if is_v1(step) and state.container is tv_tensors.Image else state
