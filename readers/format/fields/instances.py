"""Instance masks, which may overlap.

A record holds one map for all of them, so that one crop or resize moves them all. Each set of instances that share
some pixel is a region, and the map has each pixel's region. Region 0 is the background.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from readers.format.fields.kind import Field
from readers.format.fields.mask import decode_mask, encode_mask
from readers.format.fields.plain import ListKind
from readers.format.geometry import Size
from readers.format.index import Array
from readers.format.recipe import Recipe

MOST_REGIONS = 65_535
# The extent of an instance that came without a box, in pixels of the source
EXTENT = np.dtype([(name, "<f4") for name in ("left", "top", "right", "bottom")])


class Instances(NamedTuple):
    regions: Array  # uint8 or uint16 [H, W]
    members: Array  # uint16 [P, 2]: a region and one of its instances, sorted by region

    @classmethod
    def of_masks(cls, masks: Iterable[Array], shape: Size) -> "Instances":
        """Takes [H, W] of 0 and 1 for each. Raises ValueError if they make too many regions."""
        regions = np.zeros(shape, np.uint16)
        instances_in: list[list[int]] = [[]]
        for instance, mask in enumerate(masks):
            rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
            if not len(rows):
                continue
            window = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
            is_covered = mask[window] > 0
            covered, places = np.unique(regions[window][is_covered], return_inverse=True)
            if max(len(instances_in) + len(covered), instance) > MOST_REGIONS:
                raise ValueError(f"its instances and their overlaps make over {MOST_REGIONS:,} regions")
            regions[window][is_covered] = len(instances_in) + places
            instances_in += [[*instances_in[region], instance] for region in covered.tolist()]
        members = [(region, instance) for region, covering in enumerate(instances_in) for instance in covering]
        return cls(regions, np.array(members, "<u2").reshape(-1, 2))

    def mask(self, instance: int) -> Array:
        """Returns uint8 [H, W]."""
        has_it = np.zeros(MOST_REGIONS + 1, np.uint8)
        has_it[self.members[self.members[:, 1] == instance, 0]] = 1
        return has_it[self.regions]

    def encode(self) -> bytes:
        return (
            len(self.members).to_bytes(4, "little") + self.members.astype("<u2").tobytes() + encode_mask(self.regions)
        )


class InstancesKind(ListKind):
    """The index has each box's instance in the record, since a box may be dropped without making the record again."""

    version = 2
    is_spatial = has_record = True
    facts_dtype = EXTENT

    def decode(self, field: Field, record: Array, shape: Size, canvas: Size, recipe: Recipe) -> Any:
        end = 4 + 4 * int.from_bytes(record[:4].tobytes(), "little")
        if end >= len(record):
            raise ValueError("the record is shorter than it says")
        return Instances(decode_mask(record[end:], *shape), record[4:end].view("<u2").reshape(-1, 2))


def encode_rle(mask: Array) -> dict[str, Any]:
    """Returns uint8 [H, W] of 0 and 1 as COCO's files hold a mask."""
    from pycocotools.mask import encode  # which only an export or an evaluation needs

    rle = encode(np.asfortranarray(mask))
    return {"size": list(mask.shape), "counts": rle["counts"].decode()}
