"""LMDBDataset: a pack as a map-style torch dataset."""

import operator
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np
import torch
from torch.utils.data import Dataset

from readers.coco import check_no_random_moves, coco_rows
from readers.decode import read_image
from readers.format.pack import Pack
from readers.normalize import Normalizer, normalize_sample
from readers.spatial import check_transform, run_together, without_empty_boxes
from readers.targets import LazyTargets, Placed, read_placed, spatial_target, stored_targets
from readers.transforms import Transform, prepare_steps, run_steps, steps_of


class LMDBDataset(Dataset[tuple[Any, Any]]):
    """One split of a pack. `dataset[i]` is `(image, target)`.

    The image is a uint8 [C, H, W] tensor that the caller owns. With `normalize=True` it is float32, normalized with
    the pack's statistics after `transform`. From a float16 pack it is float16 and always normalized.
    With masks or boxes, `transform` takes and returns the image and the target.
    """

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
        self.transform = transform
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

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[Any]:
        """For `DataLoader`, whose stacking would take twice as long to put the channels first."""
        return [_channels_first(self[index]) for index in indices]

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
        return [
            row
            for prediction, target in zip(predictions, targets, strict=True)
            for row in coco_rows(self.pack, self._sample(target["index"]), prediction, target)
        ]

    @property
    def targets(self) -> Sequence[Any]:
        """Every sample's target, before any transform. Masks and boxes are read on demand."""
        return self._targets

    @targets.setter
    def targets(self, targets: Any) -> None:
        raise AttributeError("targets are the pack's own. To relabel, use target_transform or override __getitem__.")

    @cached_property
    def _targets(self) -> Sequence[Any]:
        if self.is_spatial:
            return LazyTargets(self.placed_target, self.sample_numbers)
        return stored_targets(self.pack, self.sample_numbers)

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
        return run_together(steps, image, target) if self.is_spatial else (run_steps(steps, image), target)

    def finish_image(self, image: Any) -> Any:
        if self.normalize and not self.stored_normalized:
            return normalize_sample(image, self.pack.header.statistics)
        return image

    def finish_target(self, target: Any) -> Any:
        target = without_empty_boxes(target) if self.is_spatial else target
        return target if self.target_transform is None else self.target_transform(target)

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


def _channels_first(sample: Any) -> Any:
    image = sample[0] if type(sample) is tuple and sample else None
    if type(image) is torch.Tensor and image.dtype == torch.uint8 and image.is_cpu and image.numel() > 1 << 14:
        return torch.from_numpy(np.ascontiguousarray(image.numpy())), *sample[1:]
    return sample
