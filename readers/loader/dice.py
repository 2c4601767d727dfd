"""Random numbers that are a function of seed, epoch and sample, drawn for a whole batch at once."""

import numpy as np

from readers.format.index import Array

_STEP = np.uint64(0x9E3779B97F4A7C15)


def sample_keys(seed: int, epoch: int, indices: Array, repeats: Array) -> Array:
    """uint64 [B]. `repeats` counts a sample's earlier uses in the epoch, so that oversampling gets fresh crops."""
    base = np.random.SeedSequence([seed, epoch, 1]).generate_state(1, np.uint64)
    return _mix(_mix(base + indices.astype(np.uint64) * _STEP) + repeats.astype(np.uint64) * _STEP)


class Dice:
    """One SplitMix64 stream per key."""

    def __init__(self, keys: Array) -> None:
        self._states = keys[:, None]

    def uniform(self, count: int) -> Array:
        """float64 [B, count] in [0, 1)."""
        states = self._states + np.arange(1, count + 1, dtype=np.uint64) * _STEP
        self._states = states[:, -1:]
        return (_mix(states) >> np.uint64(11)).view(np.int64) * 2.0**-53

    def up_to(self, highest: Array) -> Array:
        """Integers from 0 to `highest` inclusive, in its shape [B, count]."""
        return (self.uniform(highest.shape[1]) * (highest + 1)).astype(np.int64)


def _mix(x: Array) -> Array:
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
