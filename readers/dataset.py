"""LMDBDataset: a pack as a map-style torch dataset."""

import operator
import os
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, SupportsIndex

import numpy as np
import torch
from torch.utils.data import Dataset
from torchvision.transforms import v2

from readers.coco import MoveCheck, check_no_random_moves, coco_rows
from readers.decode import read_image
from readers.format.pack import Pack
from readers.normalize import Normalizer, check_not_for_prefetcher, normalize_sample
from readers.per_object import PerObject
from readers.spatial import check_transform, run_together, without_empty_boxes
from readers.targets import READ_ONLY, LazyTargets, Placed, ReadOnlyTargets, read_placed, spatial_target, stored_targets
from readers.transforms import Transform, prepare_steps, run_steps, steps_of


class LMDBDataset(Dataset[tuple[Any, Any]]):
    """One split of a pack. `dataset[i]` is `(image, target)`.

    The image is a uint8 [C, H, W] tensor that the caller owns. With `normalize=True` it is float32, normalized with
    the pack's statistics after `transform`. From a float16 pack it is float16 and always normalized.
    With masks or boxes, `transform` takes and returns the image and the target.
    """

    # The transform that the dataset was made with. One that is assigned later may be timm's `create_loader`'s.
    _given_transform: Transform | None = None

    def __init__(
        self,
        root: str | os.PathLike[str],
        split: str | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        normalize: bool = False,
    ) -> None:
        if not isinstance(split, str | None):
            raise TypeError(f"The second argument is split=, not {type(split).__name__}. Pass transform= by name.")
        if normalize not in (True, False):
            raise TypeError(
                "normalize is True or False, and uses the pack's statistics. For others, build with --stats imagenet "
                "or --mean and --std, or put Normalize in the transform."
            )
        self.pack = Pack(root)
        self.root = self.pack.root
        self.split = split
        self.sample_numbers = self.pack.split(split)
        self.transform = self._given_transform = transform
        self.target_transform = target_transform
        self.normalize = normalize

        header = self.pack.header
        self.pack.records  # noqa: B018 (refuses a header that the index does not bear out, before len() is trusted)
        self.fields = {field.name: field for field in header.fields}
        self.classes = list(header.classes)
        self.class_to_idx = {name: i for i, name in enumerate(self.classes)}
        self.mean, self.std = header.statistics.mean, header.statistics.std
        self.stored_dtype = {"u1": torch.uint8, "<u2": torch.uint16, "<f2": torch.float16}[header.recipe.stored_dtype]
        self.stored_normalized = self.stored_dtype == torch.float16
        self.is_spatial = header.is_spatial
        self.ignore_index = header.recipe.ignore_index
        self._prepared_for: tuple[list[Transform], bool] | None = None
        self.steps()

    def __len__(self) -> int:
        return len(self.sample_numbers)

    def __getitem__(self, index: SupportsIndex) -> tuple[Any, Any]:
        sample = self._sample(index)
        image, [target] = read_image(self.pack, sample), self.read_targets([sample])
        if self.transform is not None:
            image, target = self.run(self.steps(), image, target)
        return self.finish_image(image), self.finish_target(target)

    # There is no `__getitems__`: `DataLoader` would find it through a wrapper's `__getattr__`, and skip the wrapper.

    def __getstate__(self) -> dict[str, Any]:
        """A copy reads its targets from the pack, and checks its transform for itself."""
        state = vars(self) | {"_prepared_for": None}
        for name in ("_targets", "_per_object", "_move_check"):
            state.pop(name, None)
        if self._given_transform is not self.transform:  # it may have been replaced because it does not pickle
            state.pop("_given_transform", None)
        return state

    def path(self, index: SupportsIndex) -> str:
        """The source file's path, relative to the source, with forward slashes."""
        return self.pack.path(self._sample(index))

    def encoded(self, index: SupportsIndex) -> bytes:
        """The stored bytes: a JPEG file, or the [H, W, C] pixels of a raw or float16 pack."""
        return self.pack.read(self._sample(index))[0].tobytes()

    def original(self, index: SupportsIndex) -> dict[str, Any]:
        """The upright source image's `height` and `width` and, with boxes, its `image_id` in the source."""
        sample = self._sample(index)
        facts: dict[str, Any] = dict(zip(("height", "width"), self.pack.geometry(sample).source, strict=True))
        return (
            facts
            if self.pack.header.field_of_kind("boxes") is None
            else facts | {"image_id": self.pack.image_id(sample)}
        )

    def coco_results(self, predictions: Sequence[Any], targets: Sequence[Any]) -> list[dict[str, Any]]:
        """A batch's `boxes`, `labels` and `scores` as COCO's result rows, in the source's own pixels and ids."""
        check_no_random_moves(self.transform)
        steps, rows = self.steps(), list[dict[str, Any]]()
        for prediction, target in zip(predictions, targets, strict=True):
            sample = self._sample(target["index"])
            if steps:
                self._move_check.check(self.pack.geometry(sample).canvas, partial(self._transform_as, sample))
            rows += coco_rows(self.pack, sample, prediction, target)
        return rows

    @property
    def targets(self) -> Sequence[Any]:
        """Every sample's target, before any transform, and read-only. Masks and boxes are read on demand."""
        return self._targets

    @targets.setter
    def targets(self, targets: Any) -> None:
        raise AttributeError(READ_ONLY)

    @cached_property
    def _targets(self) -> Sequence[Any]:
        if self.is_spatial:
            return LazyTargets(self.placed_target, self.sample_numbers)
        return ReadOnlyTargets(stored_targets(self.pack, self.sample_numbers))

    @property
    def normalizer(self) -> Normalizer:
        """A new module that normalizes uint8 batches, on any device, with the pack's statistics."""
        return Normalizer(self.pack.header.statistics, self.pack.header.recipe.full_scale)

    def steps(self) -> list[Transform]:
        """The transform's steps. Users replace and edit transforms, so each new state is checked."""
        state = steps_of(self.transform), self.normalize
        if state != self._prepared_for:
            if self.is_spatial:
                check_transform(self.transform)
            if (self.normalize or self.stored_normalized) and self.transform is not self._given_transform:
                check_not_for_prefetcher(self.transform)
            for name in ("_per_object", "_move_check"):  # which hold what they found out about the last transform
                vars(self).pop(name, None)
            self._steps = prepare_steps(self.transform, normalize=self.normalize, stored=self.stored_dtype)
            self._prepared_for = state
        return self._steps

    # `Loader` makes samples from the same pieces as `__getitem__`, which follow. They take the pack's sample numbers.

    def read_targets(self, samples: Sequence[int]) -> list[Any]:
        return list(map(self.placed_target, samples)) if self.is_spatial else stored_targets(self.pack, samples)

    def placed_target(self, sample: int, placed: Placed | None = None, room: torch.Tensor | None = None) -> Any:
        index = sample - self.sample_numbers.start
        return spatial_target(self.pack, sample, index, placed or read_placed(self.pack, sample), room)

    def run(self, steps: Sequence[Transform], image: Any, target: Any) -> tuple[Any, Any]:
        if self.is_spatial:
            return run_together(steps, image, target, self._per_object)
        return run_steps(steps, image), target

    def finish_image(self, image: Any) -> Any:
        if self.normalize and not self.stored_normalized:
            return normalize_sample(image, self.pack.header.statistics)
        return image

    def finish_target(self, target: Any) -> Any:
        if self.is_spatial:
            target = without_empty_boxes(target, self._per_object)
        return target if self.target_transform is None else self.target_transform(target)

    @cached_property
    def _move_check(self) -> MoveCheck:
        return MoveCheck(self.pack.header.recipe.channels, self.stored_dtype)

    def _transform_as(self, sample: int, image: torch.Tensor) -> Any:
        """Returns what the transform makes of `image`, given that sample's target."""
        return self.run(self.steps(), image, self.read_targets([sample])[0])[0]

    @cached_property
    def _per_object(self) -> PerObject:
        per_image = {field.name for field in self.fields.values() if field.kind != "boxes"}
        return PerObject(per_image, self._other_targets)

    def _other_targets(self, boxes: int) -> Iterator[Any]:
        """Yields a target after each step of the transform, for a sample that has another number of boxes."""
        field = self.pack.header.field_of_kind("boxes")
        if field is None:
            return
        first, stop = self.sample_numbers.start, self.sample_numbers.stop
        counts = np.diff(self.pack.ragged(f"field{field}").bounds[first : stop + 1])
        others = np.flatnonzero((counts != boxes) & (counts > 0))
        if not len(others):
            return
        sample = first + int(others[0])
        image, target = read_image(self.pack, sample), self.placed_target(sample)
        by_name_alone = PerObject(self.fields.keys() - {"boxes"}, lambda boxes: ())
        for step in self.steps():
            if type(step) is not v2.SanitizeBoundingBoxes:  # which might leave it the same number after all
                image, target = run_together([step], image, target, by_name_alone)
                yield target

    def _sample(self, index: SupportsIndex) -> int:
        try:
            return self.sample_numbers[operator.index(index)]
        except IndexError:
            raise IndexError(f"Index {index} is out of range for {len(self):,} samples.") from None

    def __repr__(self) -> str:
        split = "" if self.split is None else f", split={self.split!r}"
        return (
            f"<{type(self).__name__}({str(self.root)!r}{split}): {len(self):,} samples, {len(self.classes):,} classes>"
        )
