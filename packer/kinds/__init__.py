"""How each kind of label is built, compared, drawn and exported. `readers.format.fields` says how it is stored."""

from collections.abc import Iterable
from typing import Any

from packer.kinds.boxes import BoxesBuilder
from packer.kinds.builder import Builder
from packer.kinds.instances import InstancesBuilder
from packer.kinds.keypoints import KeypointsBuilder
from packer.kinds.mask import MaskBuilder
from packer.kinds.pair import PairBuilder
from packer.kinds.plain import ClassBuilder, MultiLabelBuilder, NumberBuilder, TextBuilder, VectorBuilder
from readers.format.index import Array
from readers.format.pack import Pack

# In the order in which the report draws them
BUILDERS: dict[str, Builder] = {
    "class": ClassBuilder(),
    "multi-label": MultiLabelBuilder(),
    "number": NumberBuilder(),
    "vector": VectorBuilder(),
    "text": TextBuilder(),
    "mask": MaskBuilder(),
    "instances": InstancesBuilder(),
    "boxes": BoxesBuilder(),
    "keypoints": KeypointsBuilder(),
    "pair": PairBuilder(),
}


def label_values(pack: Pack, number: int, samples: Iterable[int]) -> list[Any]:
    """Returns field `number` as a manifest would give it: class names or None, lists, numbers and texts."""
    return BUILDERS[pack.header.fields[number].kind].cells(pack, number, samples)


def class_uses(pack: Pack, number: int) -> tuple[Array, Array]:
    """Returns each use of one of field `number`'s classes: its sample, ascending, and its class id."""
    return BUILDERS[pack.header.fields[number].kind].class_uses(pack, number)
