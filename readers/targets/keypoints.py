"""Keypoints, as `keypoints`, an [N, K, 2] `tv_tensors.KeyPoints`, and int64 [N, K] `visibility`."""

from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from readers.adapters.albumentations import is_albumentations
from readers.augment.spatial import are_mirrored, transform_points
from readers.format.fields import Field
from readers.format.fields.boxes import are_inside
from readers.format.geometry import Size
from readers.format.index import Array
from readers.targets.target import Batch, Target
from readers.transforms import Transform

_FLIPS = (v2.RandomHorizontalFlip, v2.RandomVerticalFlip)
# Three points that go through a step with the target. If they come out turning the other way, the step has mirrored it.
MIRROR_PROBE = "mirror_probe"
_PROBE_POINTS = [[[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]]]


class KeypointsTarget(Target):
    needs = "boxes"
    is_spread = True

    def __init__(self, field: Field, number: int, key: str | None) -> None:
        super().__init__(field, number, key)
        if not hasattr(v2, "SanitizeKeyPoints"):  # before which every step moved points that left back to the edge
            raise ImportError("Keypoints need torchvision 0.24 or newer. Upgrade it, or leave them out with fields=.")

    def read(self, batch: Batch) -> list[Any]:
        stored, owners = np.concatenate(super().read(batch)), batch.objects.owners
        points, has_stayed = transform_points(batch.moves, stored[..., :2], owners)
        rows = np.concatenate([points, stored[..., 2:]], 2) * (has_stayed & (stored[..., 2] > 0))[..., None]
        if (is_mirrored := are_mirrored(batch.moves, len(batch.samples))[owners]).any():
            rows[is_mirrored] = rows[is_mirrored][:, self._flip()]
        by_sample = batch.objects.by_sample(rows, len(batch.samples))
        return [
            _entries(sample_points[..., :2], sample_points[..., 2], canvas)
            for sample_points, canvas in zip(by_sample, batch.shapes.tolist(), strict=True)
        ]

    def check(self, step: Transform) -> None:
        if is_albumentations(step):
            raise ValueError("Albumentations is not given keypoints. Use torchvision.transforms.v2.")
        if isinstance(step, _FLIPS) and step.p:
            self._flip()

    def around(self, step: Transform, call: Transform) -> Transform:
        may_mirror = isinstance(step, _FLIPS) or not type(step).__module__.startswith("torchvision")

        def follow(image: Any, target: Any) -> Any:
            if may_mirror and _has_points(target):
                probe = tv_tensors.KeyPoints(_PROBE_POINTS, canvas_size=target["keypoints"].canvas_size, device="cpu")
                target = target | {MIRROR_PROBE: probe}
            result = call(image, target)
            if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict)):
                return result
            image, target = result[0], dict(result[1])
            probe = target.pop(MIRROR_PROBE, None)
            if not _has_points(target):
                return image, target
            is_rotation = isinstance(step, v2.RandomRotation)  # which may expand the points' canvas by a pixel less
            canvas = v2.functional.get_size(image) if is_rotation else target["keypoints"].canvas_size
            return image, self._settled(target, probe, canvas)

        return follow

    def _settled(self, target: dict[str, Any], probe: torch.Tensor | None, canvas: Size) -> dict[str, Any]:
        points, visibility = target["keypoints"].numpy(), target["visibility"].numpy()
        if probe is not None and torch.linalg.det(probe[0, 1:].float() - probe[0, :1].float()) < 0:
            points, visibility = points[:, self._flip()], visibility[:, self._flip()]
        visibility = visibility * are_inside(points, np.array(canvas[::-1]))
        return target | _entries(points * (visibility > 0)[..., None], visibility, canvas)

    def _flip(self) -> list[int]:
        if self.field.details["flip"] is None:
            raise ValueError(
                "A flip must swap left and right keypoints, but the source does not say which those are. Leave out the "
                "flip, or build again with `flip_idx` in the YAML file or names such as left_eye and right_eye."
            )
        return list(self.field.details["flip"])


def _has_points(target: Any) -> bool:
    if not isinstance(target, dict) or not isinstance(points := target.get("keypoints"), tv_tensors.KeyPoints):
        return False
    return getattr(target.get("visibility"), "shape", None) == points.shape[:2]


def _entries(points: Array, visibility: Array, canvas: Size) -> dict[str, Any]:
    keypoints = tv_tensors.KeyPoints(torch.from_numpy(points.astype(np.float32, order="C")), canvas_size=tuple(canvas))
    return {"keypoints": keypoints, "visibility": torch.from_numpy(visibility.astype(np.int64, order="C"))}
