"""What a source says about its keypoints: their names, and which are each other's mirror images."""

import re
from collections.abc import Sequence
from typing import Any

_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def keypoint_details(count: int, names: Sequence[Any] | None, flip: Sequence[Any] | None) -> dict[str, Any]:
    """Returns a keypoint field's details. Raises ValueError if the names or `flip` do not fit `count` points."""
    texts = tuple(map(str, names or range(count)))
    if count < 1 or len(texts) != count:
        raise ValueError(f"it names {len(texts)} keypoints, but has {count}")
    mirrored = tuple(map(int, flip)) if flip else _flip_of(texts)
    if mirrored and (sorted(mirrored) != list(range(count)) or any(mirrored[j] != i for i, j in enumerate(mirrored))):
        raise ValueError(f"`flip_idx` must swap pairs among the {count} keypoints, which count from 0")
    return {"names": texts, "flip": mirrored}


def _flip_of(names: Sequence[str]) -> tuple[int, ...] | None:
    """Returns None unless some names have a side, and each of those has its counterpart."""
    keys = [re.sub("(?<=[a-z])(?=[A-Z])|(?<=^[LR])(?=[A-Z][a-z])", "_", name).lower() for name in names]
    others = [_SIDE.sub(lambda side: _OTHER_SIDE[side[0]], key) for key in keys]
    if others == keys or len(set(keys)) < len(keys) or set(others) != set(keys):
        return None
    return tuple(map(keys.index, others))
