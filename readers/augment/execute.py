"""Runs a plan on a batch of samples. `LMDBDataset` and `Loader` both come through here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from readers.augment.images import FusedImages, HostImages
from readers.augment.inputs import TORCH_DTYPES, Inputs
from readers.augment.kernels.cpu import CpuPrograms
from readers.augment.ops.op import ImageState
from readers.augment.plan import Plan, Segment, after_call
from readers.augment.program import Program, ReadBoxes
from readers.compiled.copying import size_of
from readers.format.buffers import ALIGNMENT_BYTES
from readers.format.index import Array
from readers.images import as_pil
from readers.transforms import Transform

_UNIT_RANGE_SLACK = 1e-4  # for rounding

Result = TypeVar("Result")
# Runs steps on one image and its target
Call = Callable[[Sequence[Transform], Any, Any], tuple[Any, Any]]


class Workers(Protocol):
    """The threads and the memory that a batch is made with."""

    def share(self, work: Callable[[slice], object], count: int) -> object:
        """Calls `work` on consecutive parts of range(count)."""

    def each(self, work: Callable[[int], Result], count: int) -> list[Result]: ...

    def each_call(self, work: Callable[[int], Result], count: int) -> list[Result]:
        """Does as `each`, for users' code."""

    def memory(self, size_bytes: int) -> Array:
        """Returns uint8 memory that is the caller's own."""


class CallingThread:
    """`Workers` for a single sample."""

    def share(self, work: Callable[[slice], object], count: int) -> object:
        return work(slice(0, count))

    def each(self, work: Callable[[int], Result], count: int) -> list[Result]:
        return [work(i) for i in range(count)]

    each_call = each

    def memory(self, size_bytes: int) -> Array:
        return np.empty(size_bytes, np.uint8)


@dataclass(slots=True)
class Samples:
    """A batch on its way through a plan."""

    images: Any  # FusedImages if there is a `state`, and else a list of whatever the user's steps returned
    targets: Any  # a list, or masks that are already stacked
    state: ImageState | None = None
    views: "Sequence[Samples]" = ()  # which take the place of `images`

    def image(self, i: int) -> Any:
        """Returns one image as the transform would have: [C, H, W], or a PIL image."""
        if self.views:
            return [view.image(i) for view in self.views]
        if self.state is None:
            return self.images[i]
        image = self.images.image(i)
        if self.state.is_pil:
            return as_pil(image)
        return image if self.state.container is torch.Tensor else image.as_subclass(self.state.container)


@dataclass(slots=True, kw_only=True)
class Execution:
    """One batch's run through a plan."""

    plan: Plan
    keys: Callable[[], Array]
    call: Call
    workers: Workers
    read_boxes: ReadBoxes
    grid: Array | None = None  # for the crops that the stored labels follow
    dtype: torch.dtype | None = None  # for a result that is floats
    run_on_device: Callable[[Program, Inputs], FusedImages] | None = None  # for the last segment

    def from_inputs(self, inputs: Inputs, read_targets: Callable[[Program], Any]) -> Samples:
        """Runs the whole plan on images that are not yet decoded.

        `read_targets` returns the stored targets after the first segment's program has moved them.
        """
        segment = self.plan.first
        program = self._draw(segment, inputs)
        targets = read_targets(program)
        leads_to_views = self.plan.views and segment.end == len(self.plan.steps)
        if leads_to_views and not program.passes and not self.run_on_device:
            return self._run_views(inputs, segment.after, targets)  # which then decode only what they need
        return self.from_samples(self._run(segment, program, inputs, targets), segment.end, segment.after)

    def from_samples(self, samples: Samples, position: int, state: ImageState) -> Samples:
        """Runs the steps from `position` on. That one is called, and those after it are fused where they can be."""
        while position < len(self.plan.steps):
            end = self.plan.end_of_calls(position)
            samples, position = self._call(self.plan.steps[position:end], samples), end
            if position == len(self.plan.steps) or not (found := _state_of(samples.images, state)):
                continue
            segment = self.plan.segment(position, found)
            if segment.changes_pixels:
                inputs = self._inputs_of(samples)
                samples = self._run(segment, self._draw(segment, inputs), inputs, samples.targets)
                position = segment.end
        return self._views_of(samples, state) if self.plan.views else samples

    def _views_of(self, samples: Samples, before: ImageState) -> Samples:
        state = samples.state or _state_of(samples.images, before)
        if state is None:
            return Samples(None, samples.targets, views=[self._call(steps, samples) for steps in self.plan.views])
        return self._run_views(self._inputs_of(samples), state, samples.targets)

    def _run_views(self, inputs: Inputs, state: ImageState, targets: Any) -> Samples:
        executions = [replace(self, plan=plan) for plan in self.plan.view_plans(state)]
        programs = [each._draw(each.plan.first, inputs) for each in executions]
        on_device = [each._runs_on_device(each.plan.first) for each in executions]
        cpu_programs = [program for program, is_on_device in zip(programs, on_device, strict=True) if not is_on_device]
        cpu_images = iter(run_on_cpu(cpu_programs, inputs, self.workers) if cpu_programs else ())
        views = []
        for each, program, is_on_device in zip(executions, programs, on_device, strict=True):
            images = self.run_on_device(program, inputs) if self.run_on_device and is_on_device else next(cpu_images)
            first = each.plan.first
            views.append(each.from_samples(Samples(images, targets, first.after), first.end, first.after))
        return Samples(None, targets, views=views)

    def _runs_on_device(self, segment: Segment) -> bool:
        return self.run_on_device is not None and self.plan.may_run_on_device(segment)

    def _inputs_of(self, samples: Samples) -> Inputs:
        images = samples.images
        if samples.state:
            return images.as_inputs()
        return Inputs.of_pixels(self.workers.each(lambda i: _pixels_of(images[i]), len(images)))

    def _draw(self, segment: Segment, inputs: Inputs) -> Program:
        program = segment.draw(inputs.layout, self.keys, self.read_boxes, self.grid)
        is_last = segment.end == len(self.plan.steps) and not self.plan.views
        if self.dtype and is_last and program.layout.dtype.is_floating_point:
            program.cast(self.dtype)
        return program

    def _run(self, segment: Segment, program: Program, inputs: Inputs, targets: Any) -> Samples:
        if self.run_on_device and self._runs_on_device(segment):
            images = self.run_on_device(program, inputs)
        else:
            [images] = run_on_cpu([program], inputs, self.workers)
        if (steps := segment.target_steps) and isinstance(targets, list):
            stand_in, given = torch.zeros((1, 1, 1), dtype=torch.uint8, device="cpu"), targets
            targets = self.workers.each(lambda i: self.call(steps, stand_in, given[i])[1], len(given))
        return Samples(images, targets, segment.after)

    def _call(self, steps: Sequence[Transform], samples: Samples) -> Samples:
        count = len(samples.targets)
        made = self.workers.each_call(lambda i: self.call(steps, samples.image(i), samples.targets[i]), count)
        return Samples([image for image, _ in made], [target for _, target in made])


def run_on_cpu(programs: Sequence[Program], inputs: Inputs, workers: Workers) -> list[FusedImages]:
    compiled, layouts = CpuPrograms(programs, inputs), [program.layout for program in programs]
    sizes_bytes = [size_of(layout.shapes, layout.pixel_bytes) for layout in layouts]
    # One buffer for all, since only a few of each size are kept for reuse.
    starts = [0, *accumulate(size + -size % ALIGNMENT_BYTES for size in sizes_bytes)]
    memory = workers.memory(starts.pop())
    memories = [memory[start : start + size] for start, size in zip(starts, sizes_bytes, strict=True)]
    workers.share(lambda part: compiled.run(part, memories), len(inputs.layout.shapes))
    return list(map(HostImages, memories, layouts))


def _state_of(images: Sequence[Any], before: ImageState) -> ImageState | None:
    """Returns None unless all are plain images of one kind, which kernels can take."""
    kinds = set(map(_kind_of, images))
    if len(kinds) > 1 or None in kinds:
        return None
    container, dtype, channels = kinds.pop()  # type: ignore[misc]
    is_unit_range = dtype == torch.float32 and all(map(_is_unit_range, images))
    return after_call(before, container=container, dtype=dtype, channels=channels, is_unit_range=is_unit_range)


def _is_unit_range(image: torch.Tensor) -> bool:
    values = image.numpy()
    return bool(values.min() >= -_UNIT_RANGE_SLACK and values.max() <= 1 + _UNIT_RANGE_SLACK)


def _kind_of(image: Any) -> tuple[type, torch.dtype, int] | None:
    if isinstance(image, Image.Image):
        return (Image.Image, torch.uint8, len(image.mode)) if image.mode in ("RGB", "L") and all(image.size) else None
    if type(image) not in (torch.Tensor, tv_tensors.Image) or image.dim() != 3 or len(image) not in (1, 3):
        return None
    is_plain = image.is_cpu and image.numel() and not image.requires_grad and image.dtype in TORCH_DTYPES.values()
    return (type(image), image.dtype, len(image)) if is_plain else None


def _pixels_of(image: Any) -> Array:
    """Returns contiguous [H, W, C]."""
    if isinstance(image, Image.Image):
        return np.asarray(image).reshape(image.height, image.width, -1)
    planes = image.numpy()
    pixels = planes.transpose(1, 2, 0)
    if pixels.flags.c_contiguous:
        return pixels
    pixels = np.empty(pixels.shape, pixels.dtype)
    for channel, plane in enumerate(planes):  # six times as fast as copying all at once, three values at a time
        pixels[..., channel] = plane
    return pixels
