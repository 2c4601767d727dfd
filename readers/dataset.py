"""LMDBDataset: a pack as a map-style torch dataset."""

import operator
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any, SupportsIndex

import torch
from torch.utils.data import Dataset

from readers.decode import read_image
from readers.format.pack import Pack
from readers.normalize import Normalizer, normalize_sample
from readers.targets import stored_targets
from readers.transforms import Transform, prepare_steps, run_steps, steps_of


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
        if not isinstance(split, str | None):
            raise TypeError(f"The second argument is split=, not {type(split).__name__}. Pass transform= by name.")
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
        self._prepared_for: tuple[list[Transform], bool] | None = None
        self.steps()

    def __len__(self) -> int:
        return len(self.sample_numbers)

    def __getitem__(self, index: SupportsIndex) -> tuple[Any, Any]:
        sample = self._sample(index)
        image = self.finish_image(() if self.transform is None else self.steps(), read_image(self.pack, sample))
        return image, self.read_targets([sample])[0]

    def path(self, index: SupportsIndex) -> str:
        """The source file's path, relative to the source, with forward slashes."""
        return self.pack.path(self._sample(index))

    def encoded(self, index: SupportsIndex) -> bytes:
        """The stored bytes: a JPEG file, or the [H, W, C] pixels of a raw or float16 pack."""
        return self.pack.read(self._sample(index))[0].tobytes()

    @property
    def targets(self) -> list[Any]:
        """Every sample's target, before `target_transform`."""
        return self._targets

    @targets.setter
    def targets(self, targets: Any) -> None:
        raise AttributeError("targets are the pack's own. To relabel, use target_transform or override __getitem__.")

    @cached_property
    def _targets(self) -> list[Any]:
        return stored_targets(self.pack, self.sample_numbers)

    @property
    def normalizer(self) -> Normalizer:
        """A new module that normalizes uint8 batches, on any device, with the pack's statistics."""
        return Normalizer(self.pack.header.statistics, self.pack.header.recipe.full_scale)

    def steps(self) -> list[Transform]:
        """The transform's steps. Users replace and edit transforms, so each new state is checked."""
        state = steps_of(self.transform), self.normalize
        if state != self._prepared_for:
            self._steps = prepare_steps(self.transform, normalize=self.normalize, stored=self.stored_dtype)
            self._prepared_for = state
        return self._steps

    def finish_image(self, steps: Sequence[Transform], image: Any) -> Any:
        """Runs `steps`, which end the transform, and then normalizes if asked to."""
        image = run_steps(steps, image) if steps else image
        if self.normalize and not self.stored_normalized:
            return normalize_sample(image, self.pack.header.statistics)
        return image

    def read_targets(self, samples: Sequence[int]) -> list[Any]:
        """The targets of the pack's sample numbers `samples`, after `target_transform`."""
        targets = stored_targets(self.pack, samples)
        return targets if self.target_transform is None else list(map(self.target_transform, targets))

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
