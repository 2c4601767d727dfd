"""Instance masks: from COCO's polygons and RLE, YOLO's polygons, or an image of instance ids."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from packer.kinds.builder import Builder, Choice, Packed, Settled
from packer.kinds.drawing import class_colour, painted
from packer.labels.labels import Labels
from packer.preparation.instances import prepare_instances
from packer.preparation.sample import Prepared
from packer.sources.source import Column, Part
from readers.format.fields import Field
from readers.format.fields.instances import Instances
from readers.format.geometry import Geometry
from readers.format.pack import Pack
from readers.format.recipe import Recipe


class InstancesBuilder(Builder):
    is_cell = False
    needs = "boxes"

    def parse(self, choice: Choice) -> Labels:
        return Labels(Field(choice.name, choice.kind), choice.column.values, from_records=True)

    def prepare(self, field: Field, content: Any, geometry: Geometry, recipe: Recipe) -> Prepared:
        instances, extents = prepare_instances(content, geometry, recipe)
        return Prepared(instances.encode(), geometry.canvas, extents)

    def settle(self, labels: Labels, packed: Packed) -> Settled:
        placement = packed.shared["boxes"]
        positions = np.arange(len(placement.owners)) - placement.owners.searchsorted(placement.owners)
        return Settled(labels.field, [kept.tolist() for kept in placement.by_sample(positions, len(labels.values))])

    def as_column(self, pack: Pack, number: int, part_of: Callable[[int], Part]) -> Column:
        return Column(list(map(part_of, range(pack.header.samples))), "instances")

    def content(self, pack: Pack, number: int, sample: int) -> Instances:
        """The instances are numbered as the sample's boxes are."""
        (regions, members), [kept] = pack.load(number, sample), pack.labels(number, [sample])
        members = members[np.isin(members[:, 1], kept)]
        members[:, 1] = kept.searchsorted(members[:, 1])
        return Instances(regions[pack.geometry(sample).window], members)

    def draw(self, image: Image.Image, pack: Pack, number: int, sample: int) -> Image.Image:
        regions, members = pack.load(number, sample)
        colours = {region: class_colour(instance + 1) for region, instance in members.tolist()}
        return painted(image, regions, colours.get)
