"""How each kind of label is stored. `packer.kinds` builds each kind, and `readers.targets` makes its tensors."""

from readers.format.fields.boxes import BoxesKind, KeypointsKind
from readers.format.fields.instances import InstancesKind
from readers.format.fields.kind import Field, Kind
from readers.format.fields.mask import MaskKind
from readers.format.fields.pair import PairKind
from readers.format.fields.plain import NO_LABEL, FixedKind, ListKind, TextKind

__all__ = ["KINDS", "NO_LABEL", "Field", "Kind"]

KINDS: dict[str, Kind] = {
    "class": FixedKind("<i8"),
    "multi-label": ListKind(),
    "number": FixedKind("<f8"),
    "vector": FixedKind("<f4"),
    "text": TextKind(),
    "mask": MaskKind(),
    "boxes": BoxesKind(),
    "instances": InstancesKind(),
    "keypoints": KeypointsKind(),
    "pair": PairKind(),
}
