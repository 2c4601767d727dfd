"""An Albumentations pipeline as a transform, with masks and boxes."""

import copy
import random
import threading
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.ops import box_convert

from readers.format.index import Array
from readers.images import as_array

# Each of Albumentations' formats: torchvision's name for it, and whether it counts in shares of the image's sides
_BOX_FORMATS = {
    "pascal_voc": ("xyxy", False),
    "albumentations": ("xyxy", True),
    "coco": ("xywh", False),
    "yolo": ("cxcywh", True),
}


def is_albumentations(step: Any) -> bool:
    return any(kind.__module__.startswith("albumentations.") for kind in type(step).__mro__)


class AlbumentationsStep:
    """Returns the image as a [C, H, W] tensor. A box that the pipeline drops comes back empty."""

    def __init__(self, pipeline: Any) -> None:
        self.pipeline, self.__name__ = pipeline, f"albumentations.{type(pipeline).__name__}"
        self._per_thread = threading.local()

    def __call__(self, image: Any, target: Any = None) -> Any:
        pixels = np.ascontiguousarray(as_array(image))
        parts = {"mask": target} if isinstance(target, torch.Tensor) else dict(target or {})
        masks = [name for name, part in parts.items() if isinstance(part, tv_tensors.Mask)]
        given = {"mask": _narrowed(parts[masks[0]].numpy())} if masks else {}
        if len(masks) > 1 or (masks and given["mask"].ndim != 2):
            raise ValueError("Albumentations is given one [H, W] mask. Make any other masks in a step after it.")
        # A pipeline that is set up for boxes asks for them even where there are none.
        if "boxes" in parts or self._box_params:
            given |= self._given_boxes(parts.get("boxes"), parts.get("labels"))
        result = self._seeded_pipeline()(image=pixels, **given)

        image = _as_tensor(result["image"])
        if masks:
            parts[masks[0]] = tv_tensors.Mask(_as_tensor(result["mask"])[0], dtype=parts[masks[0]].dtype)
        if "boxes" in parts:
            parts["boxes"] = self._moved_boxes(result["bboxes"], len(parts["boxes"]), image.shape[1:])
        if target is None:
            return image
        return image, parts if isinstance(target, dict) else parts["mask"]

    @property
    def _box_params(self) -> Any:
        return getattr(getattr(self.pipeline, "processors", {}).get("bboxes"), "params", None)

    def _seeded_pipeline(self) -> Any:
        """A pipeline keeps each call's parameters in itself, so threads cannot share one.

        It has its own generators too, which every worker process would copy. So it draws from torch's.
        """
        pipeline = self.pipeline
        if threading.current_thread() is not threading.main_thread():
            if not hasattr(self._per_thread, "pipeline"):
                self._per_thread.pipeline = copy.deepcopy(pipeline)
            pipeline = self._per_thread.pipeline
        seed = int(torch.randint(1 << 62, (), device="cpu"))
        pipeline.set_random_state(np.random.default_rng(seed), random.Random(seed))
        return pipeline

    def _given_boxes(self, boxes: Any, labels: Any) -> dict[str, Any]:
        """Each box carries its position in a fifth column, by which it is found again."""
        if self._box_params is None:
            raise ValueError(
                "This pack has boxes, which the Albumentations pipeline would leave behind. "
                "Make it with A.Compose([...], bbox_params=A.BboxParams('pascal_voc'))."
            )
        rows, classes = np.empty((0, 5), np.float32), []
        if boxes is not None:
            if getattr(boxes, "format", None) != tv_tensors.BoundingBoxFormat.XYXY:
                raise ValueError("Albumentations is given the pack's XYXY boxes. Convert them in a step after it.")
            corners = boxes.as_subclass(torch.Tensor)
            present = (corners[:, 2:] > corners[:, :2]).all(1).nonzero()[:, 0]
            layout, is_relative = _BOX_FORMATS[self._box_params.format]
            values = box_convert(corners[present], "xyxy", layout) / _units(boxes.canvas_size, is_relative)
            rows, classes = torch.column_stack([values, present]).numpy(), labels[present].tolist()
        return {"bboxes": rows, **dict.fromkeys(self._box_params.label_fields or (), classes)}

    def _moved_boxes(self, rows: Any, count: int, canvas: Any) -> tv_tensors.BoundingBoxes:
        rows = torch.as_tensor(np.reshape(rows, (-1, 5)), dtype=torch.float32, device="cpu")
        positions = rows[:, 4].long()
        if len(positions.unique()) < len(positions):
            raise ValueError("The Albumentations pipeline added boxes. Call it from a step of your own instead.")
        layout, is_relative = _BOX_FORMATS[self._box_params.format]
        corners = rows.new_zeros((count, 4))
        corners[positions] = box_convert(rows[:, :4] * _units(canvas, is_relative), layout, "xyxy")
        return tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=tuple(canvas))


def _units(canvas: Any, is_relative: bool) -> Any:
    height, width = canvas
    return torch.tensor([width, height, width, height], device="cpu") if is_relative else 1


def _narrowed(mask: Array) -> Array:
    """OpenCV has no int64, and not every one of its functions takes int32."""
    return mask.astype(np.uint8 if mask.min() >= 0 and mask.max() < 256 else np.float32)


def _as_tensor(values: Any) -> torch.Tensor:
    """Takes an [H, W] or [H, W, C] array, or what `ToTensorV2` made of it, and returns [C, H, W]."""
    if isinstance(values, torch.Tensor):
        return values if values.dim() == 3 else values[None]
    return torch.from_numpy(np.ascontiguousarray(np.atleast_3d(values))).permute(2, 0, 1)
