"""Stored labels to the targets that a model trains on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from readers.format.fields import NO_LABEL, read_labels
from readers.format.pack import Pack


def stored_targets(pack: Pack, samples: Sequence[int]) -> list[Any]:
    """One field's value, a dict of several, or -1 for none."""
    fields = pack.header.fields
    if len(fields) == 1:
        return _field_targets(pack, 0, samples)
    if not fields:
        return [NO_LABEL] * len(samples)
    columns = [_field_targets(pack, number, samples) for number in range(len(fields))]
    return [{field.name: value for field, value in zip(fields, row, strict=True)} for row in zip(*columns, strict=True)]


def _field_targets(pack: Pack, number: int, samples: Sequence[int]) -> list[Any]:
    field, values = pack.header.fields[number], read_labels(pack, number, samples)
    if field.kind == "vector":
        return [torch.from_numpy(vector.copy()) for vector in values]
    if field.kind == "multi-label":
        return [torch.from_numpy(np.bincount(ids, minlength=len(field.classes)).astype(np.float32)) for ids in values]
    return values
