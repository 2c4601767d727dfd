"""Cuts a source into shards. The cut depends on the items and the recipe alone, never on the number of workers."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from packer.sources.source import Item
from readers.format.index import Array
from readers.format.recipe import Recipe

# A rough model of one core's time. Only its proportions matter much.
_SECONDS_PER_ITEM = 60e-6
_SECONDS_PER_SOURCE_BYTE = 14e-9
_SECONDS_PER_SAMPLE_PIXEL = 14e-9

# A shard is also the unit of work and of resuming: enough of them to keep many cores busy, each worth a file,
# and none so long that losing it hurts.
_WANTED_SHARDS = 128
_MIN_SECONDS = 0.3
_MAX_SECONDS = 15.0


def rough_seconds(items: Sequence[Item], recipe: Recipe) -> Array:
    pixels = recipe.size[0] * recipe.size[1] if recipe.size else 0
    sizes = np.fromiter((item.size_bytes for item in items), np.float64, len(items))
    return sizes * _SECONDS_PER_SOURCE_BYTE + (_SECONDS_PER_ITEM + pixels * _SECONDS_PER_SAMPLE_PIXEL)


def shard_seconds(costs: Array) -> float:
    """Returns what one shard should cost in a pack whose items cost this much."""
    return float(np.clip(costs.sum() / _WANTED_SHARDS, _MIN_SECONDS, _MAX_SECONDS))


def plan_shards(items: Sequence[Item], recipe: Recipe, max_bytes: int | None = None) -> list[range]:
    """Returns runs of items that cost about the same to prepare. None crosses a split, or has far over `max_bytes`."""
    costs = rough_seconds(items, recipe)
    new_splits = (i for i in range(1, len(items)) if items[i].split != items[i - 1].split)
    seconds = min(shard_seconds(costs), max_bytes * _SECONDS_PER_SOURCE_BYTE if max_bytes else _MAX_SECONDS)
    return cut_into_runs(costs, seconds, new_splits)


def cut_into_runs(costs: Array, seconds: float, more_cuts: Iterable[int] = ()) -> list[range]:
    """Returns runs of positions that cost about `seconds` each."""
    slots = (np.cumsum(costs) - costs / 2) // seconds
    bounds = sorted({0, *(np.flatnonzero(np.diff(slots)) + 1).tolist(), *more_cuts, len(costs)})
    return [range(start, stop) for start, stop in pairwise(bounds)]
