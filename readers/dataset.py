"""LMDBDataset: a pack as a map-style torch dataset."""

import operator
import os
from functools import cached_property
from typing import Any, SupportsIndex

from torch.utils.data import Dataset

from readers.decode import read_image
from readers.format.fields import NO_LABEL, column_name
from readers.format.pack import Pack
from readers.normalize import Normalizer, normalize_sample
from readers.transforms import Transform, check_transform, run_steps, steps_of


class LMDBDataset(Dataset[tuple[Any, Any]]):
    """One split of a pack. `dataset[i]` is `(image, target)`.

    The image is a uint8 [C, H, W] tensor that the caller owns. With `normalize=True` it is float32, normalized with
    the pack's statistics after `transform`. From a float16 pack it is float16 and always normalized.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        split: str | None = None,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        normalize: bool = False,
    ) -> None:
        self.pack = Pack(root)
        self.root = self.pack.root
        self.split = split
        self.sample_numbers = self.pack.split(split)
        self.transform = transform
        self.target_transform = target_transform
        self.normalize = normalize

        header = self.pack.header
        self.classes = list(header.fields[0].classes) if header.fields else []
        self.class_to_idx = {name: i for i, name in enumerate(self.classes)}
        self.mean, self.std = header.statistics.mean, header.statistics.std
        self.stored_normalized = header.recipe.codec == "float16"
        self._checked: tuple[list[Transform], bool] | None = None
        self.steps()

    def __len__(self) -> int:
        return len(self.sample_numbers)

    def __getitem__(self, index: SupportsIndex) -> tuple[Any, Any]:
        sample = self._sample(index)
        image = read_image(self.pack, sample)
        if self.transform is not None:
            image = run_steps(self.steps(), image)
        if self.normalize and not self.stored_normalized:
            image = normalize_sample(image, self.pack.header.statistics)
        target = self.pack.column(column_name(0)).item(sample) if self.pack.header.fields else NO_LABEL
        return image, target if self.target_transform is None else self.target_transform(target)

    def path(self, index: SupportsIndex) -> str:
        """The source file's path, relative to the source, with forward slashes."""
        return self.pack.path(self._sample(index))

    def encoded(self, index: SupportsIndex) -> bytes:
        """The stored bytes: a JPEG file, or the [H, W, C] pixels of a raw or float16 pack."""
        return self.pack.read(self._sample(index))[0].tobytes()

    @property
    def targets(self) -> list[Any]:
        """Every sample's target, before `target_transform`. To relabel, use `target_transform` or a subclass."""
        return self._targets

    @cached_property
    def _targets(self) -> list[Any]:
        if not self.pack.header.fields:
            return [NO_LABEL] * len(self)
        return self.pack.column(column_name(0))[self.sample_numbers.start : self.sample_numbers.stop].tolist()

    @property
    def normalizer(self) -> Normalizer:
        """A new module that normalizes uint8 batches, on any device, with the pack's statistics."""
        return Normalizer(self.pack.header.statistics)

    def steps(self) -> list[Transform]:
        """The transform's steps. Users replace and edit transforms, so each new state is checked."""
        steps = steps_of(self.transform)
        if (steps, self.normalize) != self._checked:
            check_transform(self.transform, normalize=self.normalize, stored_normalized=self.stored_normalized)
            self._checked = steps, self.normalize
        return steps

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
