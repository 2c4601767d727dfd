"""Keypoints. Like their boxes, they lie in the index."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from packer.errors import BuildError
from packer.kinds.builder import Builder, Choice, Packed, Settled
from packer.kinds.drawing import class_colour
from packer.labels.labels import Labels
from packer.sources.source import Column, Part
from readers.format.fields import Field
from readers.format.fields.boxes import are_inside
from readers.format.header import Header
from readers.format.pack import Pack

_RADIUS = 2


class KeypointsBuilder(Builder):
    """An item's value is [N, K, 3] for its N boxes, in their units."""

    is_cell = False
    needs = "boxes"

    def parse(self, choice: Choice) -> Labels:
        field = Field(choice.name, choice.kind, details=choice.column.details)
        if choice.like:
            _check_same_points(choice.like, field, "The pack of --like")
        return Labels(field, choice.column.values)

    def keep(self, earlier: Field, labels: Labels, header: Header) -> Labels:
        _check_same_points(earlier, labels.field, "The pack")
        return labels

    def settle(self, labels: Labels, packed: Packed) -> Settled:
        placement, count = packed.shared["boxes"], len(labels.field.details["names"])
        rows = np.concatenate(
            [np.empty((0, count, 3)), *(np.reshape(image_points, (-1, count, 3)) for image_points in labels.values)]
        )
        in_source, is_labelled = rows[..., :2] * placement.units[:, None], rows[..., 2] > 0
        rows[..., :2] = in_source * placement.scale[:, None] + placement.shift[:, None]
        is_inside = are_inside(in_source, placement.sides[:, None]) & are_inside(
            rows[..., :2], placement.canvas[:, None]
        )
        rows *= (is_labelled & is_inside)[..., None]
        visible, lost = (int((is_labelled & chosen)[placement.kept].sum()) for chosen in (is_inside, ~is_inside))
        notes = [f"Keypoints: {visible:,} kept, {lost:,} made invisible for lying outside their sample."]
        if labels.field.details["flip"] is None:
            notes.append("The source does not say which keypoints are left and right, so flips will be refused.")
        return Settled(labels.field, placement.by_sample(rows.astype(np.float32), len(labels.values)), notes)

    def is_missing(self, value: Any) -> bool:
        return not value.any()

    def as_column(self, pack: Pack, number: int, part_of: Callable[[int], Part]) -> Column:
        values = [self.content(pack, number, sample) for sample in range(pack.header.samples)]
        return Column(values, "keypoints", details=pack.header.fields[number].details)

    def content(self, pack: Pack, number: int, sample: int) -> Any:
        [rows], (top, left) = pack.labels(number, [sample]), pack.geometry(sample).corner
        return (rows - np.array([left, top, 0])) * (rows[..., 2:] > 0)

    def draw(self, image: Image.Image, pack: Pack, number: int, sample: int) -> Image.Image:
        image, [rows] = image.convert("RGB"), pack.labels(number, [sample])
        scale = np.divide(image.size, pack.geometry(sample).canvas[::-1])
        for owner, point in np.argwhere(rows[..., 2] > 0).tolist():
            centre = (rows[owner, point, :2] * scale).tolist()
            ImageDraw.Draw(image).circle(centre, _RADIUS + 1, class_colour(point + 1), "white")
        return image


def _check_same_points(earlier: Field, field: Field, whose: str) -> None:
    before, now = (list(each.details["names"]) for each in (earlier, field))
    if before != now:
        raise BuildError(f"{whose} has the keypoints {', '.join(before)}, but the source has {', '.join(now)}.")
