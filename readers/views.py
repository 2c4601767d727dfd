"""`Views`: several augmented views of each image, as SimCLR and DINO train on."""

from collections.abc import Callable, Iterable
from typing import Any

import torch


class Views:
    """A transform that returns a list, with each of `transforms` applied to the same image.

    As a dataset's transform, or the last step of its `Compose`, it is fused: the image is decoded once for all views.
    """

    def __init__(self, transforms: Iterable[Callable[..., Any]]) -> None:
        self.transforms = list(transforms) if isinstance(transforms, Iterable) else []
        if not self.transforms or not all(map(callable, self.transforms)):
            raise TypeError("Views takes a list with one transform for each view, as in Views([augment, augment]).")

    def __call__(self, image: Any) -> list[Any]:
        # A transform may work in place.
        return [each(image.clone() if isinstance(image, torch.Tensor) else image) for each in self.transforms]

    def __repr__(self) -> str:
        return f"Views({self.transforms!r})"
