"""Where each step of a loader runs, and what it costs. `repr(loader)`, `watch` and the tests all read this."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from readers.augment.plan import Plan
from readers.loader.costs import Costs
from readers.transforms import AsArray, AsPil


@dataclass(frozen=True)
class StepDescription:
    name: str
    device: str | None  # where it runs fused, or None if it is called on each sample
    seconds: float = 0  # that calling it takes for one sample, if that was measured
    view: int | None = None  # its position in `Views`

    @property
    def is_fused(self) -> bool:
        return self.device is not None


@dataclass(frozen=True, kw_only=True)
class DatasetDescription:
    name: str
    decoders: str | None  # None for a dataset whose own `__getitem__` is called
    workers: str = "CPU threads"
    why_these_workers: str | None = None
    cache: str | None = None
    steps: tuple[StepDescription, ...] = ()
    is_spatial: bool = False
    seconds: float = 0  # for one whole sample, if that was measured

    @property
    def is_fused(self) -> bool:
        return self.decoders is not None and all(step.is_fused for step in self.steps)

    @property
    def costliest(self) -> str | None:
        """Names the called step that takes the longest."""
        step = max(self.steps, key=lambda step: step.seconds, default=None)
        if step is None or not step.seconds:
            return None
        return (
            f"{step.name} costs the most of the per-sample steps: {step.seconds / self.seconds:.0%} of a sample's time"
        )

    def lines(self) -> Iterator[str]:
        if self.decoders is None:
            yield f"{self.name}.__getitem__: per sample, on {self.workers}"
        else:
            yield from self._plan_lines()
        if self.why_these_workers:
            yield f"  on {self.workers}, since {self.why_these_workers}"

    def _plan_lines(self) -> Iterator[str]:
        yield self.name
        yield f"  decode: {self.decoders}" + (f", once (cache={self.cache!r})" if self.cache else "")
        for step in self.steps:
            name = step.name if step.view is None else f"view {step.view}, {step.name}"
            yield f"  {name}: " + (f"fused, on {step.device}" if step.is_fused else f"per sample, on {self.workers}")
        if self.is_spatial:
            yield f"  masks, boxes and pairs: follow each sample, on {self.workers}"
        if self.costliest:
            yield f"  {self.costliest}"


def describe_steps(
    plan: Plan, last_device: str, costs: Costs | None = None, view: int | None = None
) -> Iterator[StepDescription]:
    """The last run of fused steps is on `last_device`, and any before it on the CPU."""
    for step, segment in plan.expected():
        if isinstance(step, AsPil | AsArray):
            continue
        if segment is None:
            yield StepDescription(_name_of(step), None, costs.step_seconds.get(id(step), 0) if costs else 0, view)
        else:
            yield StepDescription(_name_of(step), last_device if plan.may_run_on_device(segment) else "cpu", view=view)
    for number, each in enumerate(plan.view_plans(plan.expected_result)):
        yield from describe_steps(each, last_device, costs, number)


def _name_of(step: Any) -> str:
    return getattr(step, "__name__", type(step).__name__)
