"""Runs a plan on a batch of samples. `LMDBDataset` and `Loader` both come through here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from readers.augment.images import FusedImages, HostImages
from readers.augment.inputs import TORCH_DTYPES, Inputs
from readers.augment.kernels.cpu import CpuProgram
from readers.augment.ops.op import ImageState
from readers.augment.plan import Plan, Segment, after_call
from readers.augment.program import Program
from readers.compiled.copying import size_of
from readers.format.index import Array
from readers.transforms import Transform, as_pil

Result = TypeVar("Result")


class Workers(Protocol):
    """The threads and the memory that a batch is made with."""

    def share(self, work: Callable[[slice], object], count: int) -> object:
        """Calls `work` on consecutive parts of range(count)."""

    def each(self, work: Callable[[int], Result], count: int) -> list[Result]: ...

    def memory(self, size_bytes: int) -> Array:
        """Returns uint8 memory that is the caller's own."""


class CallingThread:
    """`Workers` for a single sample."""

    def share(self, work: Callable[[slice], object], count: int) -> object:
        return work(slice(0, count))

    def each(self, work: Callable[[int], Result], count: int) -> list[Result]:
        return [work(i) for i in range(count)]

    def memory(self, size_bytes: int) -> Array:
        return np.empty(size_bytes, np.uint8)


@dataclass(slots=True)
class Samples:
    """A batch on its way through a plan."""

    images: Any  # FusedImages if there is a `state`, and else a list of whatever the user's steps returned
    targets: Any  # a list, or masks that are already stacked
    state: ImageState | None = None

    def image(self, i: int) -> Any:
        """Returns one image as the transform would have: [C, H, W], or a PIL image."""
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
    call: Callable[[Sequence[Transform], Any, Any], tuple[Any, Any]]  # runs steps on one image and its target
    workers: Workers
    dtype: torch.dtype | None = None  # for a result that is floats
    run_on_device: Callable[[Program, Inputs], FusedImages] | None = None  # for the last segment

    def from_inputs(self, inputs: Inputs, read_targets: Callable[[Program], Any]) -> Samples:
        """`read_targets` returns the stored targets after the first segment's program has moved them."""
        segment = self.plan.first
        program = self._draw(segment, inputs)
        samples = self._run(segment, program, inputs, read_targets(program))
        return self.from_samples(samples, segment.end, segment.after)

    def from_samples(self, samples: Samples, position: int, state: ImageState) -> Samples:
        """Runs the steps from `position` on. That one is called, and those after it are fused where they can be."""
        while position < len(self.plan.steps):
            end = self.plan.end_of_calls(position)
            samples, position = self._call(self.plan.steps[position:end], samples), end
            if position == len(self.plan.steps) or not (found := _state_of(samples.images, state)):
                continue
            segment = self.plan.segment(position, found)
            if segment.changes_pixels:
                images = samples.images
                inputs = Inputs.of_pixels(self.workers.each(lambda i: _pixels_of(images[i]), len(images)))  # noqa: B023
                samples = self._run(segment, self._draw(segment, inputs), inputs, samples.targets)
                position = segment.end
        return samples

    def _draw(self, segment: Segment, inputs: Inputs) -> Program:
        program = segment.draw(inputs.layout, self.keys)
        if self.dtype and segment.end == len(self.plan.steps) and program.layout.dtype.is_floating_point:
            program.cast(self.dtype)
        return program

    def _run(self, segment: Segment, program: Program, inputs: Inputs, targets: Any) -> Samples:
        if self.run_on_device and segment.end == len(self.plan.steps) and not segment.after.is_pil:
            images = self.run_on_device(program, inputs)
        else:
            images = _run_on_cpu(program, inputs, self.workers)
        if steps := segment.target_steps:
            stand_in, given = torch.zeros((1, 1, 1), dtype=torch.uint8, device="cpu"), targets
            targets = self.workers.each(lambda i: self.call(steps, stand_in, given[i])[1], len(given))
        return Samples(images, targets, segment.after)

    def _call(self, steps: Sequence[Transform], samples: Samples) -> Samples:
        made = self.workers.each(lambda i: self.call(steps, samples.image(i), samples.targets[i]), len(samples.targets))
        return Samples([image for image, _ in made], [target for _, target in made])


def _run_on_cpu(program: Program, inputs: Inputs, workers: Workers) -> FusedImages:
    compiled, layout = CpuProgram(program, inputs), program.layout
    memory = workers.memory(size_of(layout.shapes, layout.pixel_bytes))
    workers.share(lambda part: compiled.run(part, memory), len(layout.shapes))
    return HostImages(memory, layout)


def _state_of(images: Sequence[Any], before: ImageState) -> ImageState | None:
    """Returns None unless all are plain images of one kind, which kernels can take."""
    kinds = set(map(_kind_of, images))
    if len(kinds) > 1 or None in kinds:
        return None
    container, dtype, channels = kinds.pop()  # type: ignore[misc]
    return after_call(before, container=container, dtype=dtype, channels=channels)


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
