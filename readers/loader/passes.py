"""Which of a loader's iterators its position follows, when passes are left early or overlap."""

from dataclasses import dataclass, replace

from readers.loader.position import EpochLayout, Position, after_batch, after_break, alongside, resumed

# A loaded position outlasts this many peeks. More are a loop that calls `next(iter(loader))` for each step.
_MAX_PEEKS_AFTER_LOADING = 3


@dataclass(eq=False)
class Pass:
    """One iterator over a loader."""

    position: Position
    layout: EpochLayout
    outer: "Pass | None" = None  # the pass that was open when this one began
    inner_passes: int = 0
    yielded: int = 0
    is_open: bool = True

    @property
    def has_batches_left(self) -> bool:
        return self.position.batches < self.layout.batches

    @property
    def may_go_on(self) -> bool:
        return self.is_open and self.has_batches_left


class Passes:
    """The passes since `start` was set. `set_epoch` and `load_state_dict` make a new one, which older passes miss."""

    def __init__(self, start: Position, *, epoch_was_set: bool = False) -> None:
        self._wait_at(start, epoch_was_set)

    def _wait_at(self, start: Position, epoch_was_set: bool) -> None:
        self._start, self._epoch_was_set = start, epoch_was_set
        self._current: Pass | None = None
        self._peeks_left = _MAX_PEEKS_AFTER_LOADING if start.batches else 0

    @property
    def position(self) -> Position:
        """The position after the last batch yielded, apart from peeks inside a pass."""
        return self._start if self._current is None else self._current.position

    @property
    def pending(self) -> Position | None:
        """The position that was set or loaded, if the next pass goes on from it."""
        current = self._current
        if current is None or (self._peeks_left and current.yielded <= 1 and current.has_batches_left):
            return self._start
        return None

    def begin(self, layout: EpochLayout) -> Pass:
        previous, outer = self._current, None
        if previous is not None and previous.may_go_on:
            outer = previous
        if previous is None or self.pending is not None:
            # A state saved on an epoch's last batch goes on with the next, unless the caller asks for that same epoch.
            start = self._start if self._epoch_was_set else resumed(self._start, layout)
            if previous is not None:
                self._peeks_left -= 1
        else:
            self._peeks_left = 0
            if outer is None:
                start = after_break(previous.position, layout)
            else:
                outer.inner_passes += 1
                start = alongside(outer.position, layout, outer.inner_passes)
        self._current = Pass(start, layout, outer)
        return self._current

    def advance(self, running: Pass, seen: str) -> None:
        """Counts the batch that `running` is about to yield."""
        running.position = after_batch(running.position, seen)
        running.yielded += 1
        self._current = running

    def finish(self, following: Position) -> None:
        """Notes that an iterator is exhausted."""
        self._wait_at(following, epoch_was_set=False)

    def close(self, ended: Pass) -> None:
        """Hands the position back to the outer pass, unless that was the shorter: a peek whose iterator was kept."""
        outer, ended.outer, ended.is_open = ended.outer, None, False
        if self._current is ended and outer is not None and outer.may_go_on and ended.yielded <= outer.yielded:
            self._current = outer

    def without_iterators(self) -> "Passes":
        """Returns a copy in which every pass has been left."""
        copy = Passes(self._start, epoch_was_set=self._epoch_was_set)
        copy._peeks_left = self._peeks_left
        if self._current is not None:
            copy._current = replace(self._current, outer=None, is_open=False)
        return copy
