"""LMDBDataset: a pack as a map-style torch dataset."""

import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any, SupportsIndex

import numpy as np
import torch
from torch.utils.data import Dataset
from torchvision.transforms import v2

from readers.augment.execute import Call, CallingThread, Execution, Samples, Workers
from readers.augment.inputs import TORCH_DTYPES, PackInputs
from readers.augment.ops.op import ImageState, Targets
from readers.augment.plan import Plan, Settings
from readers.augment.program import Program
from readers.augment.rng import key_from_torch
from readers.coco import MoveCheck, check_no_random_moves, coco_rows
from readers.decode import read_image
from readers.format.buffers import Records
from readers.format.index import Array
from readers.format.pack import Pack
from readers.normalize import Normalizer, PackNormalize
from readers.per_object import PerObject
from readers.read_only import READ_ONLY, LazySequence, ReadOnlyList
from readers.spatial import check_transform, run_together, without_empty_boxes
from readers.steps import TransformInput, split_views, steps_given_a_guess
from readers.targets.boxes import stored_corners
from readers.targets.reader import TargetReader
from readers.transform_checks import check_moves_are_fused, check_normalized_once
from readers.transforms import Transform, run_steps

_CALLING_THREAD = CallingThread()


class LMDBDataset(Dataset[tuple[Any, Any]]):
    """One split of a pack. `dataset[i]` is `(image, target)`.

    The image is a uint8 [C, H, W] tensor that the caller owns. With `normalize=True` it is float32, normalized with
    the pack's statistics after `transform`. From a float16 pack it is float16 and always normalized.
    With masks, boxes or pairs, `transform` takes and returns the image and the target.

    Transforms that we know run as compiled kernels, with the same distributions. `fuse=False` calls the transform's
    own objects instead. `transform_input` is "pil", "numpy" or "tensor", and by default is told from the transform.
    `fields` chooses the labels that make the target, among which are "index", "path", "original_size" and
    "crop_top_left".

    `root` may be a URL, and `storage_options` then go to fsspec. `cache_dir` keeps up to `cache_limit` bytes of what
    is fetched, for later epochs and other processes.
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
        *,
        fuse: bool = True,
        transform_input: str | None = None,
        fields: str | Sequence[str] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_limit: float | str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(split, str | None):
            raise TypeError(f"The second argument is split=, not {type(split).__name__}. Pass transform= by name.")
        if normalize not in (True, False):
            raise TypeError(
                "normalize is True or False, and uses the pack's statistics. For others, build with --stats imagenet "
                "or --mean and --std, or put Normalize in the transform."
            )
        self.pack = Pack.open(root, cache_dir=cache_dir, cache_limit=cache_limit, storage_options=storage_options)
        self.root = self.pack.root
        self.split = split
        self.sample_numbers = self.pack.split(split)
        self.transform = self._given_transform = transform
        self.target_transform = target_transform
        self.normalize = normalize
        self.fuse = fuse
        self.transform_input = transform_input
        self.target_reader = TargetReader(self.pack, self.sample_numbers, fields)

        header = self.pack.header
        self.pack.store.preload_columns(self.target_reader.columns)
        self.record_columns = [name for name in header.record_columns if name in self.target_reader.columns]
        self.pack.records  # noqa: B018 (refuses a header that the index does not bear out, before len() is trusted)
        self.fields = {field.name: field for field in header.fields}
        self.classes = list(self.target_reader.classes)
        self.class_to_idx = {name: i for i, name in enumerate(self.classes)}
        self.mean, self.std = header.statistics.mean, header.statistics.std
        self.stored_dtype = TORCH_DTYPES[self.pack.codec.dtype]
        self.stored_normalized = self.pack.codec.is_normalized
        self.is_spatial = self.target_reader.is_spatial
        self.ignore_index = header.recipe.ignore_index
        self._planned: tuple[Settings, Plan] | None = None
        self.plan()

    def __len__(self) -> int:
        return len(self.sample_numbers)

    def __getitem__(self, index: SupportsIndex) -> tuple[Any, Any]:
        return self.read_sample(self._sample(index), self.run)

    # There is no `__getitems__`: `DataLoader` would find it through a wrapper's `__getattr__`, and skip the wrapper.

    def __getstate__(self) -> dict[str, Any]:
        """A copy reads its targets from the pack, and checks its transform for itself."""
        state = vars(self) | {"_planned": None}
        for name in ("_targets", "_samples", "shapes", "_per_object", "_move_check"):
            state.pop(name, None)
        if self._given_transform is not self.transform:  # it may have been replaced because it does not pickle
            state.pop("_given_transform", None)
        return state

    def path(self, index: SupportsIndex) -> str:
        """Returns the source file's path, relative to the source, with forward slashes."""
        return self.pack.path(self._sample(index))

    def encoded(self, index: SupportsIndex) -> bytes:
        """Returns the stored bytes: a JPEG file, or the [H, W, C] pixels of a raw or float16 pack."""
        return self.pack.read(self._sample(index))[0].tobytes()

    def original(self, index: SupportsIndex) -> dict[str, Any]:
        """Returns the source image's `height` and `width` after EXIF orientation and, with boxes, its `image_id`."""
        sample = self._sample(index)
        facts: dict[str, Any] = dict(zip(("height", "width"), self.pack.geometry(sample).source, strict=True))
        return (
            facts
            if self.pack.header.field_of_kind("boxes") is None
            else facts | {"image_id": self.pack.image_id(sample)}
        )

    def coco_results(self, predictions: Sequence[Any], targets: Sequence[Any]) -> list[dict[str, Any]]:
        """Returns a batch's predicted boxes, and any masks and keypoints, as COCO's rows in the source's own terms."""
        check_no_random_moves(self.transform)
        rows: list[dict[str, Any]] = []
        for prediction, target in zip(predictions, targets, strict=True):
            sample = self._sample(target["index"])
            if self.transform is not None:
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
            return LazySequence(self._stored_target, self.sample_numbers)
        return ReadOnlyList(self.target_reader.stored(self.sample_numbers))

    @property
    def samples(self) -> Sequence[tuple[str, Any]]:
        """Every sample's `(path, target)`, as in `ImageFolder`, and read-only. A path is relative to the source."""
        return self._samples

    @samples.setter
    def samples(self, samples: Any) -> None:
        raise AttributeError(READ_ONLY)

    imgs = samples

    @cached_property
    def _samples(self) -> Sequence[tuple[str, Any]]:
        if self.is_spatial:
            return LazySequence(self._path_and_target, self.sample_numbers)
        return ReadOnlyList(zip(map(self.pack.path, self.sample_numbers), self._targets, strict=True))

    @cached_property
    def shapes(self) -> Array:
        """Read-only int64 [N, 2]: each sample's stored height and width."""
        shapes = self.pack.shapes(np.arange(self.sample_numbers.start, self.sample_numbers.stop))
        shapes.flags.writeable = False
        return shapes

    @property
    def normalizer(self) -> Normalizer:
        """A new module that normalizes uint8 batches, on any device, with the pack's statistics."""
        return Normalizer(self.pack.header.statistics, self.pack.header.recipe.full_scale)

    # `Loader` makes batches from the same pieces as `__getitem__`, which follow. They take the pack's sample numbers.

    def plan(self) -> Plan:
        """Returns the plan for the transform as it is now, since users replace and edit transforms."""
        planned, settings = self._planned, (self.transform, self.normalize, self.fuse, self.transform_input)
        if planned is None or not planned[0].are_current(*settings):
            planned = self._planned = Settings(*settings), self._make_plan()
        return planned[1]

    def read_sample(self, sample: int, call: Call) -> tuple[Any, Any]:
        """Returns the image and the target. `call` runs the steps that are not fused."""
        plan = self.plan()
        if not (plan.steps or plan.views):
            image, target = read_image(self.pack, sample), self._stored_target(sample)
            return image, self.finish_targets([target])[0] if self.is_spatial or self.target_transform else target
        samples = np.array([sample])
        read_boxes, grid = partial(stored_corners, self.pack, samples), self.target_reader.grid(samples)
        execution = Execution(
            plan=plan, keys=key_from_torch(), call=call, workers=_CALLING_THREAD, read_boxes=read_boxes, grid=grid
        )
        if plan.first.changes_pixels or (plan.views and self.fuse):
            record, shape = self.pack.read(sample)
            inputs = PackInputs(self.pack, samples, np.array([shape]), lambda samples: Records.of_arrays([record]))
            made = execution.from_inputs(inputs, partial(self.read_targets, samples, _CALLING_THREAD))
        else:
            stored = Samples([read_image(self.pack, sample)], [self._stored_target(sample)])
            made = execution.from_samples(stored, 0, plan.first.after)
        return made.image(0), self.finish_targets(made.targets)[0]

    def read_targets(self, samples: Array, workers: Workers, program: Program, *, stack: bool = False) -> Any:
        """Returns a list of the targets after the program's moves. With `stack`, masks may come as one tensor."""
        is_final, stack = self.is_spatial and self.plan().is_fused, stack and not self.target_transform
        return self.target_reader.moved(samples, program, workers, is_final=is_final, stack=stack)

    def run(self, steps: Sequence[Transform], image: Any, target: Any) -> tuple[Any, Any]:
        if self.is_spatial:
            return run_together(steps, image, target, self.target_reader, self._per_object, self._guessed)
        return run_steps(steps, image, self._guessed), target

    def finish_targets(self, targets: Any) -> Any:
        if self.is_spatial and isinstance(targets, list):
            targets = [without_empty_boxes(target, self._per_object) for target in targets]
        return targets if self.target_transform is None else list(map(self.target_transform, targets))

    def _make_plan(self) -> Plan:
        header = self.pack.header
        if self.is_spatial:
            check_transform(self.transform, self.target_reader)
        was_assigned = self.transform is not self._given_transform
        if self.normalize or self.stored_normalized:
            check_normalized_once(self.transform, stored_normalized=self.stored_normalized, was_assigned=was_assigned)
        for name in ("_per_object", "_move_check"):  # which hold what they found out about the last transform
            vars(self).pop(name, None)
        given = TransformInput(kind=self.transform_input, dtype=self.stored_dtype, was_assigned=was_assigned)
        steps, views = split_views(self.transform, given)
        self._guessed = set() if self.transform_input else steps_given_a_guess(steps, views)
        if self.normalize and not self.stored_normalized:
            for last in views or [steps]:
                last.append(PackNormalize(header.statistics))
        state = ImageState(
            container=torch.Tensor,
            dtype=self.stored_dtype,
            channels=header.recipe.channels,
            targets=Targets.STORED if self.is_spatial else Targets.NONE,
            traits=self.target_reader.traits,
        )
        plan = Plan(steps, state, fuse=self.fuse, views=views)
        if "crop_top_left" in self.target_reader.names and "crop_top_left" not in self.fields:
            check_moves_are_fused([*steps[plan.first.end :], *chain.from_iterable(views)])
        return plan

    def _stored_target(self, sample: int) -> Any:
        return self.target_reader.stored([sample])[0]

    def _path_and_target(self, sample: int) -> tuple[str, Any]:
        return self.pack.path(sample), self._stored_target(sample)

    @cached_property
    def _move_check(self) -> MoveCheck:
        return MoveCheck(self.pack.header.recipe.channels, self.stored_dtype)

    def _transform_as(self, sample: int, image: torch.Tensor) -> Any:
        """Returns what the transform makes of `image`, given that sample's target."""
        return self.run(self.plan().steps, image, self._stored_target(sample))[0]

    @cached_property
    def _per_object(self) -> PerObject:
        return PerObject(self.target_reader.per_image_names, self._other_targets)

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
        image, target = read_image(self.pack, sample), self._stored_target(sample)
        by_name_alone = PerObject(self.target_reader.per_image_names, lambda boxes: ())
        for step in self.plan().steps:
            if type(step) is not v2.SanitizeBoundingBoxes:  # which might leave it the same number after all
                image, target = run_together([step], image, target, self.target_reader, by_name_alone)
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
