"""Random numbers that are a function of the seed, the epoch, the sample and the op, drawn for a whole batch at once."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from readers.compiled.jit import inline, kernel
from readers.format.index import Array

_STEP = np.uint64(0x9E3779B97F4A7C15)


def sample_keys(seed: int, epoch: int, indices: Array, repeats: Array) -> Array:
    """Returns int64 [B]. `repeats` counts a sample's earlier uses in the epoch, so that each use gets a new crop."""
    base = np.random.SeedSequence([seed, epoch, 1]).generate_state(1, np.uint64)
    return _mix(_mix(base + indices.astype(np.uint64) * _STEP) + repeats.astype(np.uint64) * _STEP).view(np.int64)


def key_from_torch() -> Callable[[], Array]:
    """Returns a function that gives one sample's key. Its first call draws that from torch's generator."""
    keys: list[Array] = []

    def key() -> Array:
        if not keys:
            keys.append(np.empty(1, np.int64))
            torch.from_numpy(keys[0]).random_()
        return keys[0]

    return key


class SampleRng:
    """One op's SplitMix64 stream for each sample. `keys` is called only if something is drawn."""

    def __init__(self, keys: Callable[[], Array], stream: int) -> None:
        self._keys, self._stream, self._drawn = keys, stream, 0

    def uniform(self, count: int) -> Array:
        """Returns float64 [B, count] in [0, 1)."""
        self._drawn += count
        return _uniform(self._keys(), self._stream, self._drawn - count, count)

    def up_to(self, highest: Array) -> Array:
        """Returns integers from 0 to `highest` inclusive, in its shape [B, count]."""
        return (self.uniform(highest.shape[1]) * (highest + 1)).astype(np.int64)

    def between(self, low: Any, high: Any, count: int = 1) -> Array:
        """Returns float64 [B, count]."""
        return low + (high - low) * self.uniform(count)

    def below(self, end: int, count: int) -> Array:
        """Returns int64 [B, count], from 0 to `end` - 1."""
        return (self.uniform(count) * end).astype(np.int64)

    def normal(self, count: int) -> Array:
        """Returns float64 [B, count], from the standard normal distribution."""
        return np.sqrt(-2 * np.log1p(-self.uniform(count))) * np.cos(2 * np.pi * self.uniform(count))

    def permutation(self, count: int) -> Array:
        """Returns int64 [B, count]: a random order of range(count) for each sample."""
        return self.uniform(count).argsort(1)

    def starts(self) -> Array:
        """Returns where each sample's stream starts, for a kernel that draws from all of it with `uniform_at`."""
        return self._keys().view(np.uint64) ^ _mix(np.array([self._stream], np.uint64) * _STEP)

    def child(self, number: int) -> "SampleRng":
        """Returns the stream of one of the op's parts."""
        return SampleRng(self._keys, child_stream(self._stream, number))


def child_stream(stream: int, number: int) -> int:
    return ((stream + 1) * 1_000_003 + number) % (1 << 63)


def _mix(x: Any) -> Any:
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


_mix_one = inline(_mix)


@inline
def uniform_at(start: Any, position: int) -> float:
    return (_mix_one(start + np.uint64(position + 1) * _STEP) >> np.uint64(11)) * 2.0**-53


@kernel
def _uniform(keys: Array, stream: int, drawn: int, count: int) -> Array:
    values = np.empty((len(keys), count))
    for i in range(len(keys)):
        start = np.uint64(keys[i]) ^ _mix_one(np.uint64(stream) * _STEP)
        for j in range(count):
            values[i, j] = uniform_at(start, drawn + j)
    return values
