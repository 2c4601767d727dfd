"""The transforms that are fused. A new one is a few lines, and one entry in `OPS`."""

from readers.augment.ops import conversion, geometry
from readers.augment.ops.op import OpMaker

# By exact type, since a subclass may do anything
OPS: dict[type, OpMaker] = conversion.OPS | geometry.OPS
