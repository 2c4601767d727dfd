"""The one object that holds a build's or an update's checked options."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from readers.format.fields import Field
from readers.format.recipe import Recipe

# Stands for the source's path where the source is an object
PYTHON_SOURCE = Path("<a Python object>")
# The kinds of label that an option of their own adds, and not --label
ATTACHED_KINDS = {"mask": "--masks", "pair": "--pair"}


class LabelSpec(NamedTuple):
    """One --label. With `columns`, the label is made of those, and `name` is its own."""

    name: str
    kind: str | None = None
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class MaxBad:
    amount: float
    percent: bool = False


@dataclass(frozen=True, kw_only=True)
class Options:
    source: Path
    out: Path
    dataset: Any = field(default=None, repr=False, compare=False)  # if the source is PYTHON_SOURCE

    # Pixels
    recipe: Recipe = field(default_factory=Recipe)
    fit_is_default: bool = False
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None

    # Reading the source
    root: Path | None = None
    path_column: str | None = None
    split_column: str | None = None
    patterns: tuple[str, ...] = ()
    split_files: tuple[tuple[str, Path], ...] = ()  # each split's name, and the file that lists its images
    exclude: Path | None = None
    val_fraction: float | None = None
    group: str | None = None
    max_bad: MaxBad | None = None

    # Labels
    labels: tuple[LabelSpec, ...] = ()
    classes: tuple[str, ...] | None = None  # for the first field that has classes
    numeric_classes: bool = False
    like: tuple[Field, ...] = ()  # another pack's fields
    like_palette: tuple[tuple[int, int], ...] = ()  # the palette indices in that pack's masks, with their colours
    masks: Path | None = None
    pairs: tuple[tuple[str, Path], ...] = ()  # each one's name and folder
    mask_suffix: str | None = None
    ignore_index_given: bool = False
    mask_classes: tuple[str, ...] = ()  # from a colour table

    # Running
    workers: int | None = None
    scheduler: str | None = None
    overwrite: bool = False
    allow_removals: bool = False
    recompute_stats: bool = False
    # Called again and again while listing, with the number of files or rows seen since the last call
    on_listed: Callable[[int], None] = lambda count: None

    @property
    def label_names(self) -> tuple[str, ...]:
        """The source's columns that are asked for."""
        return tuple(name for label in self.labels for name in label.columns or [label.name])

    def asks_for(self, column: str) -> bool:
        """Whether --label names it, or else the pack of --like has it."""
        return column in (self.label_names or [field.name for field in self.like])

    @property
    def is_guessing(self) -> bool:
        """Whether the user has left the source's layout to be told from its files."""
        return not (self.labels or self.patterns or self.split_files)

    @property
    def known_classes(self) -> tuple[str, ...]:
        return self.classes or next((field.classes for field in self.like if field.classes), ())

    @property
    def left_out(self) -> list[Path]:
        """Folders that hold no items, wherever they lie."""
        return [self.out, *filter(None, [self.masks]), *(folder for _, folder in self.pairs)]
