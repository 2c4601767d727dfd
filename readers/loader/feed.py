"""One LMDBDataset's samples, through its plan, to images."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor

from readers.dataset import LMDBDataset
from readers.format.index import Array
from readers.loader import batched, single
from readers.loader.collate import collate_images, unequal_shapes
from readers.loader.plan import Plan
from readers.loader.records import decode_top
from readers.loader.sources import Context, PackSource
from readers.loader.stages import Stage, Stages
from readers.transforms import run_steps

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
            self._finish = replace(plan.finish, scale=scale, shift=shift)

    def batch(self, samples: Array, keys: Array) -> Any:
        """The collated images: [B, C, H, W] on the context's device, unless per-sample steps make something else."""
        if self.plan.per_sample:
            return self._batch_per_sample(samples, keys)
        shapes = self.source.records.shapes(samples)
        stages = self.plan.draw(shapes, keys)
        if len(odd := np.flatnonzero((stages.shapes != stages.shapes[0]).any(1))):
            raise unequal_shapes(*((self.dataset.pack.path(samples[i]), stages.shapes[i]) for i in (0, odd[0])))
        # Batch operations pad every window to the largest.
        padded_pixels = max([shapes.prod(1).mean(), *(stage.length.max(0).prod() for stage in stages.passes)])
        if not crops_as_batch(self.context.device) and stages.passes:
            if padded_pixels > SMALL_PIXELS or any(stage.filter for stage in stages.passes):
                return self._finished(self._crop_in_threads(samples, shapes, stages))
        elif stages.passes and len(samples) > 1 and padded_pixels * len(samples) > self.context.padded_pixels:
            halves = zip(np.array_split(samples, 2), np.array_split(keys, 2), strict=True)
            return torch.cat([self.batch(*half) for half in halves])
        return self._finished(self._crop_as_batch(samples, shapes, stages))

    def each(self, samples: Array, keys: Array) -> list[Any]:
        """The images one by one on the CPU, as `dataset[i]` gives them."""
        steps = self.plan.middle + self.plan.trailing
        return self._map(samples, keys, lambda image: self.dataset.finish_image(steps, image))

    def _batch_per_sample(self, samples: Array, keys: Array) -> Any:
        """If the per-sample steps leave plain pixels, the trailing steps can still run on the batch."""
        plan, dataset = self.plan, self.dataset
        takes_pil = bool(plan.trailing or dataset.normalize)

        def middle(image: torch.Tensor) -> Any:
            image = run_steps(plan.middle, image)
            return pil_to_tensor(image) if takes_pil and isinstance(image, Image.Image) else image

        images = self._map(samples, keys, middle)
        plain = (self.source.dtype, 3, self.source.channels)
        if plan.finish and all(
            isinstance(i, torch.Tensor) and (i.dtype, i.dim(), *i.shape[:1]) == plain for i in images
        ):
            stacked = collate_images(images, lambda i: dataset.pack.path(samples[i]), self.context)
            return self._finished(stacked.permute(0, 2, 3, 1).to(self.context.device, non_blocking=True))
        images = self.context.threads.each(lambda i: dataset.finish_image(plan.trailing, images[i]), len(images))
        return collate_images(images, lambda i: dataset.pack.path(samples[i]), self.context)

    def _map(self, samples: Array, keys: Array, then: Callable[[torch.Tensor], Any]) -> list[Any]:
        shapes = self.source.records.shapes(samples)
        stages = self.plan.draw(shapes, keys)
        crop = self._cropper(shapes, stages.passes)

        def one(i: int) -> Any:
            out = np.empty((*stages.shapes[i], self.source.channels), self.dataset.pack.header.recipe.stored_dtype)
            crop(i, self.source.views(samples[i : i + 1])[0], out)
            return then(torch.from_numpy(out.transpose(2, 0, 1)))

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
