"""A source's boxes to the index's columns, through the geometry of their images."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from packer.sources.boxes.objects import Objects
from readers.format.annotations import BOX
from readers.format.fields import Field
from readers.format.geometry import plan_geometry
from readers.format.index import Array, Ragged
from readers.format.recipe import Recipe


class Placed(NamedTuple):
    boxes: Ragged
    image_ids: Ragged
    empty: int  # dropped for having no area in their image
    clipped: int  # kept, but only the part that is inside their image
    cut_off: int  # dropped by --fit crop


def place_boxes(objects: Sequence[Objects], origins: Array, field: Field, recipe: Recipe) -> Placed:
    """`origins` has the upright shape of each one's image."""
    ids = {name: i for i, name in enumerate(field.classes)}
    rows = [box for entry in objects for box in entry.boxes]
    owner = np.repeat(np.arange(len(objects)), [len(entry.boxes) for entry in objects])
    geometries = [plan_geometry(shape, recipe.size, recipe.fit) for shape in origins[["height", "width"]].tolist()]
    # For each box, and as x, y, x, y
    sides, scale, shift, canvas = np.tile(
        np.array([(g.source[::-1], *g.scale_and_shift(), g.canvas[::-1]) for g in geometries]).reshape(-1, 4, 2)[owner],
        2,
    ).transpose(1, 0, 2)
    relative = np.array([entry.relative for entry in objects], bool)[owner, None]
    stated = np.array([box[:4] for box in rows]).reshape(-1, 4) * np.where(relative, sides, 1)
    corners = stated.clip(0, sides)
    is_clipped = (abs(stated - corners) > 0.5).any(1)
    boxes = np.empty(len(rows), BOX)
    boxes["corners"] = (corners * scale + shift).clip(0, canvas)
    boxes["label"] = [ids[box.name] for box in rows]
    boxes["iscrowd"], boxes["difficult"] = [box.iscrowd for box in rows], [box.difficult for box in rows]
    real, kept = ((c[:, 2:] > c[:, :2]).all(1) for c in (corners, boxes["corners"]))
    bounds = np.cumsum([0, *np.bincount(owner[kept], minlength=len(objects))], dtype="<i8")
    image_ids = Ragged.of_texts(json.dumps(entry.image_id) for entry in objects)
    counted = ~real, is_clipped & kept, real & ~kept
    return Placed(Ragged(bounds, boxes[kept]), image_ids, *(int(each.sum()) for each in counted))
