"""Groups of close 64-bit hashes, by multi-index hashing: no step compares all with all.

Two hashes within 6 bits differ by at most 2 in their first third, or at most 1 in one of the others. So sorting by
each third in turn, and looking up its few variants, meets every such pair.
"""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np

from readers.format.index import Array

MAX_DISTANCE = 6
# Each third's first bit, its length, and the most bits that may differ in it
_THIRDS = ((0, 22, 2), (22, 21, 1), (43, 21, 1))
# Where many share a third, as frames of one video do, each meets only its nearest in sorted order.
_NEIGHBOURS = 16
_CONFIRMED_AT_ONCE = 1 << 13


def group_close(hashes: Array, ties: Array, confirm: Callable[[Array, Array], Array]) -> Array:
    """Returns, for each hash, the first position in its group. Equal hashes are ordered by `ties`.

    `confirm` takes two arrays of positions, and says which pairs to join.
    """
    groups = np.arange(len(hashes))
    for ones, others in _close_pairs(hashes, ties):
        apart = np.flatnonzero(groups[ones] != groups[others])
        parts = np.split(apart, range(_CONFIRMED_AT_ONCE, len(apart), _CONFIRMED_AT_ONCE)) if len(apart) else []
        joined = np.concatenate([apart[:0], *(part[confirm(ones[part], others[part])] for part in parts)])
        groups = _join(groups, ones[joined], others[joined])
    return groups


def _close_pairs(hashes: Array, ties: Array) -> Iterator[tuple[Array, Array]]:
    for first, length, most in _THIRDS:
        turned = hashes << first | hashes >> (64 - first) if first else hashes
        order = np.lexsort((ties, turned))
        keys, shift = turned[order], 64 - length
        for count in range(most + 1):
            for bits in combinations(range(shift, 64), count):
                flips = np.uint64(sum(1 << bit for bit in bits))
                ones, others = _close_with_flips(keys, flips, shift)
                yield order[ones], order[others]


def _close_with_flips(keys: Array, flips: np.uint64, shift: int) -> tuple[Array, Array]:
    """Finds the close pairs of sorted `keys` whose bits above `shift` differ by just `flips`."""
    wanted = keys ^ flips
    lower = np.flatnonzero(wanted >= keys)
    places = keys.searchsorted(wanted[lower]) if flips else lower + 1
    found = [(lower[:0], lower[:0])]
    for step in (1, -1) if flips else (1,):
        ones, others = lower, places if step > 0 else places - 1
        for _ in range(_NEIGHBOURS):
            same = (
                ((keys.take(others, mode="clip") ^ wanted[ones]) >> shift == 0) & (others >= 0) & (others < len(keys))
            )
            ones, others = ones[same], others[same]
            if not len(ones):
                break
            close = np.bitwise_count(keys[ones] ^ keys[others]) <= MAX_DISTANCE
            found.append((ones[close], others[close]))
            others = others + step
    ones, others = map(np.concatenate, zip(*found, strict=True))
    return ones, others


def _join(groups: Array, ones: Array, others: Array) -> Array:
    while (groups[ones] != groups[others]).any():
        roots = np.sort([groups[ones], groups[others]], axis=0)
        np.minimum.at(groups, roots[1], roots[0])
        while ((above := groups[groups]) != groups).any():
            groups = above
    return groups
