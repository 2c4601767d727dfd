"""What a kind of label must say about becoming part of a target."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from readers.augment.execute import Workers
from readers.augment.spatial import Move
from readers.format.fields import Field
from readers.format.index import Array
from readers.format.pack import Pack
from readers.transforms import Transform


@dataclass(slots=True)
class Batch:
    """Samples of a pack, whose images have been through `moves`."""

    pack: Pack
    samples: Sequence[int]  # the pack's numbers
    first: int  # the number of their split's first sample
    workers: Workers
    moves: Sequence[Move] = ()
    moved_shapes: Array | None = None  # int64 [B, 2]
    is_final: bool = False  # whether no step follows the moves
    objects: Any = None  # what the boxes leave for the fields that have a value for each

    @property
    def shapes(self) -> Array:
        return self.pack.shapes(list(self.samples)) if self.moved_shapes is None else self.moved_shapes


class Target:
    """Reads one field of one pack. `key` is the field's name in the target, or None if it is the whole target."""

    needs: str | None = None  # the kind that must be read before it
    is_spread = False  # whether its value is a dict of the target's own entries
    traits: frozenset[str] = frozenset()  # what ops must know of it, as `ImageState` lists

    def __init__(self, field: Field, number: int, key: str | None) -> None:
        self.field, self.number, self.key = field, number, key

    def read(self, batch: Batch) -> list[Any]:
        """Returns each sample's value, after the batch's moves."""
        return batch.pack.labels(self.number, batch.samples)

    def stacked(self, batch: Batch) -> torch.Tensor | None:
        """Returns the values of images that have one shape as one tensor, if that is quicker than stacking them."""
        return None

    def grid(self, pack: Pack, samples: Array) -> Array | None:
        """Returns int64 [B, 2], if the images may be cropped only at multiples of that."""
        return None

    def check(self, step: Transform) -> None:
        """Raises ValueError if the field cannot follow that step."""

    def in_place_of(self, step: Transform) -> Transform:
        """Returns the step, or one like it that suits the field better."""
        return step

    def around(self, step: Transform, call: Transform) -> Transform:
        """Returns what to call in place of `call`, which runs a step that is not fused on `(image, target)`."""
        return call

    def after(self, step: Transform, target: Any) -> Any:
        """Returns the target after a step that is not fused, also one that was given only the image."""
        return target

    def value_in(self, target: Any) -> Any:
        """Returns None if a user's step has removed it."""
        if self.key is None:
            return target
        return target.get(self.key) if isinstance(target, dict) else None

    def with_value(self, target: Any, value: Any) -> Any:
        return value if self.key is None else target | {self.key: value}
