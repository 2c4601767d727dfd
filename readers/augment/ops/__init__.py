"""The transforms that are fused. A new one is a few lines, and one entry in `OPS`."""

from typing import Any

from readers.augment.ops import (
    colour,
    containers,
    conversion,
    detection,
    erasing,
    geometry,
    image_processors,
    policies,
    timm,
    warps,
)
from readers.augment.ops.op import ImageState, Op, OpMaker


def maker_of(step: Any) -> OpMaker | None:
    kind = type(step)
    return OPS.get(kind) or OPS.get(f"{kind.__module__}.{kind.__qualname__}")


def op_for(step: Any, state: ImageState) -> Op | None:
    """Returns None unless the step has an op with the same result, for images in that state."""
    maker = maker_of(step)
    return maker(step, state) if maker else None


# By exact type, since a subclass may do anything. An optional library's types go by their full names.
OPS: dict[type | str, OpMaker] = {
    kind: maker
    for family in (conversion, geometry, warps, colour, erasing, policies, detection, timm, image_processors)
    for kind, maker in family.OPS.items()
}
OPS.update(containers.ops(op_for).items())
