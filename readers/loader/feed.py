"""One LMDBDataset's samples, through its plan, to images and targets."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor

from readers.batching import stay_apart
from readers.dataset import LMDBDataset
from readers.format.index import Array
from readers.loader import batched, single
from readers.loader.collate import collate_images, unequal_shapes
from readers.loader.following import follow
from readers.loader.plan import Plan
from readers.loader.records import decode_top
from readers.loader.sources import Context, DeviceCache, PackSource
from readers.loader.stages import Stage, Stages
from readers.targets import read_placed
from readers.transforms import Transform

# On a CPU, images this small are quicker to crop as a batch than one by one.
SMALL_PIXELS = 64 * 64
# What a CPU thread converts at once, so that the temporary floats stay in its cache.
_FINISH_VALUES = 1 << 18


class Feed:
    """Serves one pass. `samples` are the pack's sample numbers, and `keys` their random keys."""

    def __init__(self, dataset: LMDBDataset, plan: Plan, source: PackSource, context: Context) -> None:
        self.dataset, self.plan, self.source, self.context = dataset, plan, source, context
        self._finish = plan.finish
        if plan.finish and plan.finish.scale is not None and plan.finish.shift is not None:
            scale, shift = plan.finish.scale.to(context.device), plan.finish.shift.to(context.device)
            if context.cuda:
                context.cuda.borrow(scale)
                context.cuda.borrow(shift)
            self._finish = replace(plan.finish, scale=scale, shift=shift)

    def batch(self, samples: Array, keys: Array) -> tuple[Any, list[Any] | torch.Tensor]:
        """The collated images, and the targets: a list, or else masks that are already stacked.

        The images are [B, C, H, W] on the context's device, unless per-sample steps make something else, or they have
        boxes and unequal shapes.
        """
        if self.plan.per_sample:
            return self._batch_per_sample(samples, keys)
        shapes = self.source.records.shapes(samples)
        stages = self.plan.draw(shapes, keys)
        if not len(odd := np.flatnonzero((stages.shapes != stages.shapes[0]).any(1))):
            return self._images(samples, keys, shapes, stages), self._batch_targets(samples, stages)
        if self.dataset.pack.header.field_of_kind("boxes") is None:
            raise unequal_shapes(*((self.dataset.pack.path(samples[i]), stages.shapes[i]) for i in (0, odd[0])))
        if isinstance(self.source, DeviceCache):  # whose pixels are out of the CPU threads' reach
            singles = zip(samples[:, None], keys[:, None], shapes[:, None], strict=True)
            images = [self._images(sample, key, shape, self.plan.draw(shape, key))[0] for sample, key, shape in singles]
            return images, self._batch_targets(samples, stages)
        return self._batch_per_sample(samples, keys)

    def each(self, samples: Array, keys: Array) -> list[tuple[Any, Any]]:
        """The samples one by one on the CPU, as `dataset[i]` gives them."""
        return self._map(samples, keys, partial(self._finish_sample, self.plan.middle + self.plan.trailing))

    def _images(self, samples: Array, keys: Array, shapes: Array, stages: Stages) -> torch.Tensor:
        # Batch operations pad every window to the largest.
        padded_pixels = max([shapes.prod(1).mean(), *(stage.length.max(0).prod() for stage in stages.passes)])
        if not crops_as_batch(self.context.device) and stages.passes:
            if padded_pixels > SMALL_PIXELS or any(stage.filter for stage in stages.passes):
                return self._finished(self._crop_in_threads(samples, shapes, stages))
        elif stages.passes and len(samples) > 1 and padded_pixels * len(samples) > self.context.padded_pixels:
            halves = zip(*(np.array_split(part, 2) for part in (samples, keys, shapes)), strict=True)
            return torch.cat([self._images(s, k, own, self.plan.draw(own, k)) for s, k, own in halves])
        return self._finished(self._crop_as_batch(samples, shapes, stages))

    def _batch_targets(self, samples: Array, stages: Stages) -> list[Any] | torch.Tensor:
        dataset, threads = self.dataset, self.context.threads
        if not dataset.is_spatial:
            targets = dataset.read_targets(samples.tolist())
            return list(map(dataset.finish_target, targets)) if dataset.target_transform else targets
        kinds = [field.kind for field in dataset.fields.values()]
        if kinds != ["mask"] or dataset.target_transform or self.plan.target_steps:
            return threads.each(lambda i: self._finish_target(self._moved(samples, stages, i)), len(samples))
        masks = self.context.buffers.empty((len(samples), *stages.shapes[0]), torch.int64)
        threads.each(lambda i: self._moved(samples, stages, i, masks[i]), len(samples))
        return masks

    def _moved(self, samples: Array, stages: Stages, i: int, room: torch.Tensor | None = None) -> Any:
        """The target of the batch's sample `i`, after the leading steps."""
        placed = follow(read_placed(self.dataset.pack, samples.item(i)), stages.steps, i)
        return self.dataset.placed_target(samples.item(i), placed, room)

    def _finish_target(self, target: Any) -> Any:
        """The trailing steps, where the image takes them with its batch."""
        if self.dataset.is_spatial and (steps := self.plan.target_steps):
            _, target = self.dataset.run(steps, torch.zeros((1, 1, 1), dtype=torch.uint8, device="cpu"), target)
        return self.dataset.finish_target(target)

    def _finish_sample(self, steps: Sequence[Transform], image: Any, target: Any) -> tuple[Any, Any]:
        image, target = self.dataset.run(steps, image, target)
        return self.dataset.finish_image(image), self.dataset.finish_target(target)

    def _batch_per_sample(self, samples: Array, keys: Array) -> tuple[Any, list[Any]]:
        """If the per-sample steps leave plain pixels, the trailing steps can still run on the batch."""
        plan, dataset, threads = self.plan, self.dataset, self.context.threads
        takes_pil = bool(plan.trailing or dataset.normalize)

        def middle(image: torch.Tensor, target: Any) -> tuple[Any, Any]:
            image, target = dataset.run(plan.middle, image, target)
            return pil_to_tensor(image) if takes_pil and isinstance(image, Image.Image) else image, target

        def name(i: int) -> str:
            return dataset.pack.path(samples[i])

        made = self._map(samples, keys, middle)
        images, targets = map(list, zip(*made, strict=True))
        plain = (self.source.dtype, 3, self.source.channels)
        are_plain = all(isinstance(i, torch.Tensor) and (i.dtype, i.dim(), *i.shape[:1]) == plain for i in images)
        if plan.finish and are_plain and not stay_apart(images, targets):
            stacked = collate_images(images, name, self.context).permute(0, 2, 3, 1)
            return self._finished(stacked.to(self.context.device, non_blocking=True)), list(
                map(self._finish_target, targets)
            )
        finished = threads.each(lambda i: self._finish_sample(plan.trailing, *made[i]), len(made))
        images, targets = map(list, zip(*finished, strict=True))
        return images if stay_apart(images, targets) else collate_images(images, name, self.context), targets

    def _map(self, samples: Array, keys: Array, then: Callable[[torch.Tensor, Any], Any]) -> list[Any]:
        shapes = self.source.records.shapes(samples)
        stages = self.plan.draw(shapes, keys)
        crop = self._cropper(shapes, stages.passes)
        targets = None if self.dataset.is_spatial else self.dataset.read_targets(samples.tolist())

        def one(i: int) -> Any:
            out = np.empty((*stages.shapes[i], self.source.channels), self.dataset.pack.header.recipe.stored_dtype)
            crop(i, self.source.views(samples[i : i + 1])[0], out)
            return then(
                torch.from_numpy(out.transpose(2, 0, 1)), targets[i] if targets else self._moved(samples, stages, i)
            )

        return self.context.threads.each(one, len(samples))

    def _crop_in_threads(self, samples: Array, shapes: Array, stages: Stages) -> torch.Tensor:
        images = self.context.buffers.empty((len(samples), *stages.shapes[0], self.source.channels), self.source.dtype)
        crop, out = self._cropper(shapes, stages.passes), images.numpy()

        def fill(part: slice) -> None:
            for i, view in enumerate(self.source.views(samples[part]), part.start):
                crop(i, view, out[i])

        self.context.threads.share(fill, len(samples))
        return images

    def _cropper(self, shapes: Array, stages: Sequence[Stage]) -> Callable[[int, Array, Array], None]:
        """A function of a sample's position in the batch, its bytes and the room for its result."""
        sizes, tables = shapes.tolist(), [stage.table().tolist() for stage in stages]
        last_rows = (stages[0].start + stages[0].length if stages else shapes)[:, 0].tolist()

        def crop(i: int, view: Array, out: Array) -> None:
            if self.source.is_jpeg:
                pixels = decode_top(view, sizes[i][0], sizes[i][1], self.source.channels, last_rows[i])
            else:
                pixels = view.view(out.dtype).reshape(*sizes[i], -1)
            single.run_stages(pixels, stages, [table[i] for table in tables], out)

        return crop

    def _crop_as_batch(self, samples: Array, shapes: Array, stages: Stages) -> torch.Tensor:
        pixels = self.source.pixels(samples, shapes, self.context)
        if stages.passes or pixels.column_step == 1:  # planar, or a cache's own memory
            return batched.run_stages(pixels, stages.passes or [Stage.identity(shapes)])
        shape = (len(samples), *shapes[0].tolist(), pixels.channels)
        return pixels.flat[: np.prod(shape)].view(shape)

    def _finished(self, images: torch.Tensor) -> torch.Tensor:
        """[B, H, W, C] pixels of our own to the [B, C, H, W] batch, with its channels last."""
        finish = self._finish
        assert finish
        if finish.scale is None and images.dtype == finish.dtype and images.is_contiguous():
            return images.permute(0, 3, 1, 2)
        if images.is_cpu:
            out = self.context.buffers.empty(tuple(images.shape), finish.dtype)
            step = max(1, _FINISH_VALUES // images[0].numel())

            def convert(part: slice) -> None:
                for some_out, some in zip(out[part].split(step), images[part].split(step), strict=True):
                    batched.finish_into(some_out, some, finish)

            self.context.threads.share(convert, len(images), 4 * step)
        else:
            out = torch.empty(images.shape, dtype=finish.dtype, device=images.device)
            batched.finish_into(out, images, finish)
        return out.permute(0, 3, 1, 2)


def crops_as_batch(device: torch.device) -> bool:
    """Whether all crops and resizes run as batch operations. Their matrix products only pay on a GPU."""
    return device.type == "cuda"
