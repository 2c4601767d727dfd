"""A second image for each sample, stored without loss.

The field's `details` have its `dtype` and `channels`, and `is_picture`. A picture may be interpolated. Other values,
such as depth, may not.
"""

from typing import Any

from readers.format.fields.kind import Field, Kind
from readers.format.geometry import Size
from readers.format.index import Array
from readers.format.recipe import Recipe


class PairKind(Kind):
    is_spatial = has_record = True

    def decode(self, field: Field, record: Array, shape: Size, canvas: Size, recipe: Recipe) -> Any:
        """Returns [h, w, C]. It covers the whole of the image, at a size of its own."""
        return record.view(field.details["dtype"]).reshape(*shape, field.details["channels"])
