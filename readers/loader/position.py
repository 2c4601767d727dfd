"""Where a loader stands: one frozen value, and the pure functions that advance it.

Ranks split an epoch between them without talking to each other, so they have to stay in the same epoch. One rank may
peek at its loader alone. So where the epoch decides the split, only a finished pass leads to the next epoch, and an
unfinished one leads to another order of the same share.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

# Lightning passes over the shorter of two loaders several times in an epoch. Each further pass adds this to the epoch,
# so that it is not the next epoch's pass.
CYCLE = 1 << 32
# A saved state may lack these, and then they are zero.
OPTIONAL_KEYS = frozenset({"reshuffles", "peeked", "window_blocks"})


@dataclass(frozen=True, kw_only=True)
class Position:
    """With the seed, `epoch`, `reshuffles` and `peeked` decide a pass's order. `batches` of it have been yielded."""

    epoch: int = 0
    reshuffles: int = 0  # how often this epoch's share has been shuffled again
    peeked: int = 0  # the batches that unfinished passes have taken since the last shuffle
    batches: int = 0
    seen: str | None = None  # the checksum of the yielded indices
    rank: int | None = None  # whose `seen` and `generator` these are
    generator: tuple[int, ...] | None = None  # the state of the sampler's own generator as the pass began


@dataclass(frozen=True, kw_only=True)
class EpochLayout:
    """How many batches an epoch has on this rank, and on the ranks with the fewest and the most."""

    batches: int
    fewest: int
    most: int
    splits_by_epoch: bool  # whether ranks in different epochs would get overlapping samples


def after_batch(position: Position, seen: str) -> Position:
    return replace(position, batches=position.batches + 1, seen=seen)


def next_epoch(position: Position) -> Position:
    return Position(epoch=position.epoch + 1)


def resumed(saved: Position, layout: EpochLayout) -> Position:
    """Returns where a loaded position goes on. The longest share decides, so that every rank decides alike."""
    if saved.batches and saved.batches >= layout.most:
        return next_epoch(saved)
    return saved


def after_break(position: Position, layout: EpochLayout) -> Position:
    """Returns the start of the pass that follows one whose iterator was left at `position`."""
    if not layout.splits_by_epoch or _took_an_epoch(position, layout):
        return next_epoch(position)
    # A short look only moves the batches that it took. The rest of the epoch stays as on the ranks that did not look,
    # so that this rank's state still serves them.
    peeked = position.peeked + position.batches
    if 2 * peeked < layout.fewest:
        return Position(epoch=position.epoch, reshuffles=position.reshuffles, peeked=peeked)
    return Position(epoch=position.epoch, reshuffles=position.reshuffles + 1)


def alongside(position: Position, layout: EpochLayout, count: int) -> Position:
    """Returns the start of the `count`th pass, from 1, to begin while the pass at `position` is still open."""
    if not layout.splits_by_epoch or _took_an_epoch(position, layout):
        return Position(epoch=position.epoch + count)
    return Position(epoch=position.epoch, reshuffles=position.reshuffles + count)


def _took_an_epoch(position: Position, layout: EpochLayout) -> bool:
    """Loops such as Lightning's count the batches, and never exhaust the iterator. A single batch may be a peek."""
    return position.batches >= layout.fewest > 1


def to_state(position: Position) -> dict[str, Any]:
    """Returns the position as values that JSON can hold."""
    state = asdict(replace(position, generator=None))
    if position.generator:
        state["generator"] = list(position.generator)
    return state


def from_state(state: Mapping[str, Any]) -> Position:
    values = {field.name: state[field.name] for field in fields(Position) if field.name in state}
    if values["generator"]:
        values["generator"] = tuple(values["generator"])
    return Position(**values)
