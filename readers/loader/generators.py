"""The global random generators, which users' code draws from: torch's, NumPy's and Python's."""

import gc
import os
import pickle
import random
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

_CPU = torch.device("cpu")
_STATES: dict[type, Callable[[Any], Any]] = {
    np.random.Generator: lambda generator: generator.bit_generator.state,
    np.random.RandomState: lambda generator: generator.get_state(legacy=False),
    random.Random: lambda generator: generator.getstate(),
    torch.Generator: lambda generator: generator.get_state().numpy().tobytes(),
}
_WORTH_A_LOOK = {*_STATES, tuple, dict}


def seed_generators(seed: int, device: torch.device = _CPU) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    np.random.seed([seed >> 32, seed & 0xFFFFFFFF])
    random.seed(seed)


class _Turns:
    """Lets many threads draw from the generators at once, or one have them to itself."""

    def __init__(self) -> None:
        self._entry, self._changed, self._drawing = threading.RLock(), threading.Condition(), 0

    @contextmanager
    def shared(self) -> Iterator[None]:
        with self._entry, self._changed:
            self._drawing += 1
        try:
            yield
        finally:
            with self._changed:
                self._drawing -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._entry:
            with self._changed:
                self._changed.wait_for(lambda: not self._drawing)
            yield


_turns = _Turns()
if hasattr(os, "register_at_fork"):  # a child has none of the threads that held a turn
    os.register_at_fork(after_in_child=_turns.__init__)  # type: ignore[misc]

# Loaders' threads call users' steps within this.
drawing = _turns.shared


@contextmanager
def seeded(seed: int, device: torch.device = _CPU) -> Iterator[None]:
    """Seeds the generators, and puts them back afterwards. Meanwhile no loader's thread draws from them."""
    with _turns.alone(), torch.random.fork_rng([device] if device.type == "cuda" else []):
        numpy_state, python_state = np.random.get_state(), random.getstate()
        try:
            seed_generators(seed, device)
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)


def private_generators() -> list[Any]:
    """Returns every other generator in this process. A step may reach one through any global or closure."""
    found: dict[int, Any] = {}
    holders = gc.get_objects()
    while holders:  # The collector lists neither torch's generators, nor the tuples and dicts that hold nothing else.
        held = [each for each in gc.get_referents(*holders) if type(each) in _WORTH_A_LOOK]
        found |= {id(each): each for each in held if type(each) in _STATES}
        holders = [each for each in held if type(each) not in _STATES and not gc.is_tracked(each)]
    for each in (torch.default_generator, np.random.random.__self__, random.random.__self__):  # type: ignore[attr-defined]
        found.pop(id(each), None)
    return [each for each in found.values() if getattr(each, "device", _CPU) == _CPU]


def states_of(generators: Iterable[Any]) -> bytes:
    return pickle.dumps([_STATES[type(each)](each) for each in generators])
