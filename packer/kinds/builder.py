"""What a kind of label must say about getting into a pack, and out of it again."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from packer.labels.classes import ClassList
from packer.labels.labels import Labels
from packer.options import Options
from packer.preparation.sample import Prepared
from packer.sources.source import Column, Part
from readers.format.fields import KINDS, Field
from readers.format.fields.kind import Columns
from readers.format.geometry import Geometry
from readers.format.header import Header
from readers.format.index import Array
from readers.format.pack import Pack
from readers.format.recipe import Recipe


class Choice(NamedTuple):
    """A column that is to become a field."""

    name: str
    kind: str
    column: Column
    classes: ClassList | None  # that an option has fixed
    like: Field | None  # in the pack of --like
    options: Options


@dataclass(frozen=True, kw_only=True)
class Packed:
    """The samples that a pack will have, in its order."""

    recipe: Recipe
    origins: Array
    path: Callable[[int], str]
    facts: dict[str, list[Any]] = dataclasses.field(default_factory=dict)  # of their records, by the field's name
    shared: dict[str, Any] = dataclasses.field(default_factory=dict)  # what a field leaves for those that need it


class Settled(NamedTuple):
    field: Field
    values: Sequence[Any]  # as its kind's `columns` takes them
    notes: Sequence[str] = ()
    source: dict[str, Any] | None = None  # what the header should remember


class Builder:
    """Its methods come in the order in which a label meets them. The defaults suit one that is a cell of a table."""

    is_cell = True  # whether a manifest can hold it, and `--label COLUMN:KIND` ask for it
    needs: str | None = None  # the column that must be a field before it
    is_of_the_picture = False  # whether copies of one picture should have the same value
    is_caption = False  # whether the report writes it under each picture
    unit = "samples"  # what its classes are counted in

    def parse(self, choice: Choice) -> Labels:
        """Raises BuildError, or BadValue for one cell."""
        raise NotImplementedError

    def keep(self, earlier: Field, labels: Labels, header: Header) -> Labels:
        """Returns an update's labels in the terms of the pack's own field."""
        return replace(labels, field=replace(labels.field, name=earlier.name))

    def part(self, value: Any) -> Part | None:
        """Returns what one item's record is made from, if this kind has records. An item without a file has None."""
        return value

    def prepare(self, field: Field, content: Any, geometry: Geometry, recipe: Recipe) -> Prepared:
        """Makes that record, in a worker, for an image of that geometry. Raises BadFile."""
        raise NotImplementedError

    def settle(self, labels: Labels, packed: Packed) -> Settled:
        """Completes the field from the values of the `packed` samples.

        Raises BuildError if they make no sense together.
        """
        return Settled(labels.field, labels.values)

    def is_missing(self, value: Any) -> bool:
        """Takes a value as the index gives it."""
        return False

    def comparable(self, field: Field, index: Columns, name: str, samples: Sequence[int]) -> list[list[Any]]:
        """Returns lists of hashable values that differ if the samples' labels do. In the first, None is no label."""
        values = KINDS[field.kind].read(index, name, samples)
        return [[None if self.is_missing(v) else v.tobytes() if isinstance(v, np.ndarray) else v for v in values]]

    def cells(self, pack: Pack, number: int, samples: Iterable[int]) -> list[Any]:
        """Returns stored values as a manifest would give them."""
        return [value.tolist() if isinstance(value, np.ndarray) else value for value in pack.labels(number, samples)]

    def class_uses(self, pack: Pack, number: int) -> tuple[Array, Array]:
        """Returns the sample, ascending, and the class id of each use of a class, if this kind has classes."""
        ids = pack.ragged(f"field{number}")
        return np.repeat(np.arange(pack.header.samples), np.diff(ids.bounds)), ids.data

    def as_column(self, pack: Pack, number: int, part_of: Callable[[int], Part]) -> Column:
        """Returns the field for a build whose source is that pack. `part_of` gives a sample's `content` to a worker."""
        field = pack.header.fields[number]
        return Column(self.cells(pack, number, range(pack.header.samples)), field.kind, field.classes or None)

    def content(self, pack: Pack, number: int, sample: int) -> Any:
        """Returns what a record holds, without padding, in a form that `prepare` takes."""
        return pack.load(number, sample)

    def export_file(self, pack: Pack, number: int, sample: int, stem: str) -> tuple[str, bytes] | None:
        """Returns the path and the bytes of a sample's file, if this kind is exported as a file for each image."""
        return None

    def export_texts(self, pack: Pack, number: int) -> dict[str, list[str]]:
        """Returns the lines of any other files that `export_options` name, by their paths."""
        return {}

    def export_options(self, pack: Pack, number: int, directory: Path) -> list[str]:
        """Returns the options with which a build reads the field from an export in that directory."""
        field = pack.header.fields[number]
        return [f"--label={field.name}:{field.kind}" if self.is_cell else f"--label={field.name}"]

    def draw(self, image: Image.Image, pack: Pack, number: int, sample: int) -> Image.Image:
        """Returns a thumbnail of the sample with the label on it."""
        return image
