"""A Hugging Face image processor as a transform."""

from typing import Any

import torch

from readers.images import as_pil


def image_processor_of(step: Any) -> Any | None:
    """Returns the step if it is an image processor, or the one that it holds, as `CLIPProcessor` does."""
    bases = {kind.__name__ for kind in type(step).__mro__ if kind.__module__.startswith("transformers.")}
    if "ProcessorMixin" in bases:
        return getattr(step, "image_processor", None)
    return step if "BaseImageProcessor" in bases else None


class ImageProcessorStep:
    """Returns one image's `pixel_values`, as [C, H, W]."""

    def __init__(self, processor: Any) -> None:
        self.processor, self.__name__ = processor, type(processor).__name__

    def __call__(self, image: Any) -> torch.Tensor:
        if isinstance(image, torch.Tensor) and image.dtype == torch.uint8:  # whose channels it would have to guess
            image = as_pil(image)
        inputs = self.processor(images=image, return_tensors="pt")
        if set(inputs) != {"pixel_values"}:
            raise ValueError(
                f"{self.__name__} returns {', '.join(inputs)}, but a transform returns only the image. "
                "Call it on each batch, in a collate_fn."
            )
        return inputs["pixel_values"][0]
