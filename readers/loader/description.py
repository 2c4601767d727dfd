"""Where each step of a loader runs. `repr(loader)`, `watch` and the tests all read this."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from readers.dataset import LMDBDataset
from readers.transforms import AsPil


@dataclass(frozen=True)
class StepDescription:
    name: str
    device: str | None  # where it runs fused, or None if it is called on each sample

    @property
    def is_fused(self) -> bool:
        return self.device is not None


@dataclass(frozen=True, kw_only=True)
class DatasetDescription:
    name: str
    decoders: str | None  # None for a dataset whose own `__getitem__` is called
    cache: str | None = None
    steps: tuple[StepDescription, ...] = ()
    is_spatial: bool = False

    @property
    def is_fused(self) -> bool:
        return self.decoders is not None and all(step.is_fused for step in self.steps)

    def lines(self) -> Iterator[str]:
        if self.decoders is None:
            yield f"{self.name}.__getitem__: per sample, on CPU threads"
            return
        yield self.name
        yield f"  decode: {self.decoders}" + (f", once (cache={self.cache!r})" if self.cache else "")
        for step in self.steps:
            yield f"  {step.name}: " + (f"fused, on {step.device}" if step.is_fused else "per sample, on CPU threads")
        if self.is_spatial:
            yield "  masks and boxes: follow each sample, on CPU threads"


def describe_steps(dataset: LMDBDataset, last_device: str) -> tuple[StepDescription, ...]:
    """The last run of fused steps is on `last_device`, and any before it on the CPU."""
    plan, steps = dataset.plan(), []
    for step, segment in plan.expected():
        if not isinstance(step, AsPil):
            device = None if segment is None else last_device if segment.end == len(plan.steps) else "cpu"
            steps.append(StepDescription(_name_of(step), device))
    return tuple(steps)


def _name_of(step: Any) -> str:
    return getattr(step, "__name__", type(step).__name__)
