"""Stored labels to the targets that a model trains on. Each kind of label has an entry in `TARGETS`."""

from readers.targets.boxes import BoxesTarget
from readers.targets.instances import InstancesTarget
from readers.targets.keypoints import KeypointsTarget
from readers.targets.mask import MaskTarget
from readers.targets.pair import PairTarget
from readers.targets.plain import (
    CropCornerTarget,
    IndexTarget,
    MultiLabelTarget,
    OriginalSizeTarget,
    PathTarget,
    VectorTarget,
)
from readers.targets.target import Target

TARGETS: dict[str, type[Target]] = {
    **dict.fromkeys(("class", "number", "text"), Target),
    "multi-label": MultiLabelTarget,
    "vector": VectorTarget,
    "mask": MaskTarget,
    "boxes": BoxesTarget,
    "instances": InstancesTarget,
    "keypoints": KeypointsTarget,
    "pair": PairTarget,
}
# The fields that every pack has. One of its own with such a name comes first.
BUILT_IN: dict[str, type[Target]] = {
    "index": IndexTarget,
    "path": PathTarget,
    "original_size": OriginalSizeTarget,
    "crop_top_left": CropCornerTarget,
}
