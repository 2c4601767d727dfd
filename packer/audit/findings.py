"""An audit from start to end. Samples are numbered across the packs, in the order given."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, zip_longest
from typing import Any

import joblib
import numpy as np

from packer.audit.search import group_close
from packer.audit.sketches import SKETCH, look_alike, sketch
from packer.console import Progress
from packer.errors import BuildError
from packer.kinds import BUILDERS, label_values
from packer.stored import distinct_shapes
from readers.format.geometry import plan_geometry
from readers.format.index import Array
from readers.format.pack import Pack

HEAVY_ENLARGEMENT = 2
_TASK_SAMPLES, _TASK_PIXELS = 2048, 1 << 27


class Samples:
    """The samples of several packs as one list."""

    def __init__(self, packs: Sequence[Pack]) -> None:
        self.packs = packs
        self.starts = [0, *accumulate(pack.header.samples for pack in packs)]
        self._splits = [split for pack in packs for split in pack.header.splits]
        self.split_starts = [0, *accumulate(split.samples for split in self._splits)]

    def locate(self, number: int) -> tuple[Pack, int]:
        i = bisect_right(self.starts, number) - 1
        return self.packs[i], number - self.starts[i]

    def describe(self, number: int) -> dict[str, Any]:
        """`index` is the one that `LMDBDataset(pack, split)` takes."""
        (pack, sample), i = self.locate(number), bisect_right(self.split_starts, number) - 1
        place = {"pack": str(pack.root), "split": self._splits[i].name, "index": number - self.split_starts[i]}
        return {**place, "path": pack.path(sample), "labels": self.labels(number)}

    def labels(self, number: int) -> dict[str, Any]:
        """Returns the sample's labels of which one picture can have only one value. Missing ones are left out."""
        pack, sample = self.locate(number)
        return {
            field.name: value
            for n, field in enumerate(pack.header.fields)
            if BUILDERS[field.kind].is_of_the_picture
            for value in label_values(pack, n, [sample])
            if value not in (None, []) and np.array_equal(value, value)  # which NaN is not
        }


@dataclass(frozen=True)
class Group:
    """Samples that show the same picture."""

    samples: list[int]
    exact: bool
    leak: bool  # between splits or packs
    conflict: bool  # of labels


@dataclass(frozen=True, kw_only=True)
class Findings:
    samples: Samples
    groups: list[Group]
    blank: list[int]
    enlarged: list[int]
    disagreements: list[str]

    @property
    def ok(self) -> bool:
        return not self.disagreements and not any(group.leak for group in self.groups)


def audit(packs: Sequence[Pack], *, exact: bool, workers: int | None, progress: Progress) -> Findings:
    samples = Samples(packs)
    if exact and len({pack.header.recipe for pack in packs}) > 1:
        raise BuildError(
            "These packs have different recipes, so one picture has other pixels in each. Leave out --exact."
        )
    for pack in packs:
        pack.store.preload_columns(["records", "origins"])
    # Identical records are decoded once.
    identities = np.concatenate([pack.records["checksum"] + pack.records["width"] for pack in packs])
    _, firsts, twin_of = np.unique(identities, return_index=True, return_inverse=True)
    twin_of, firsts = np.argsort(np.argsort(firsts))[twin_of], np.sort(firsts)
    sketches = _sketch_all(samples, firsts, workers, progress)
    group_of = np.arange(len(firsts))
    if not exact:
        shown = np.flatnonzero(~sketches["blank"])
        ties = sketches["luma"].sum(1, dtype=np.int32) * 4096 + sketches["chroma"].sum(1, dtype=np.int32)
        close = group_close(
            sketches["hash"][shown], ties[shown], lambda a, b: look_alike(sketches[shown[a]], sketches[shown[b]])
        )
        group_of[shown] = shown[close]
    group_of, blank = group_of[twin_of], sketches["blank"][twin_of]
    members = np.flatnonzero((np.bincount(group_of)[group_of] > 1) & ~blank)
    members = members[np.argsort(group_of[members], kind="stable")]
    parts = np.split(members, np.flatnonzero(np.diff(group_of[members])) + 1) if len(members) else []
    return Findings(
        samples=samples,
        groups=[_group(samples, part.tolist(), not np.ptp(twin_of[part])) for part in parts],
        blank=np.flatnonzero(blank).tolist(),
        enlarged=np.flatnonzero(np.concatenate(list(map(_is_enlarged, packs)))).tolist(),
        disagreements=[text for other in packs[1:] for text in _disagreements(packs, other)],
    )


def _sketch_all(samples: Samples, numbers: Array, workers: int | None, progress: Progress) -> Array:
    recipes = [pack.header.recipe for pack in samples.packs]
    aspects = frozenset(r.size[1] / r.size[0] for r in recipes if r.size and r.fit == "crop")
    tasks = []
    for pack, start, chosen in zip(
        samples.packs, samples.starts, np.split(numbers, numbers.searchsorted(samples.starts[1:-1])), strict=False
    ):
        area = np.mean(pack.records["height"].astype(float) * pack.records["width"])
        step = int(np.clip(_TASK_PIXELS / area, 1, _TASK_SAMPLES))
        tasks += [(pack, chosen[i : i + step] - start, aspects) for i in range(0, len(chosen), step)]
    count = min(workers or joblib.cpu_count(), -(-len(tasks) // 2))
    sketches, done = np.empty(len(numbers), SKETCH), 0
    progress(done, len(numbers))
    for part in joblib.Parallel(count, return_as="generator")(joblib.delayed(sketch)(*task) for task in tasks):
        sketches[done : done + len(part)] = part
        done += len(part)
        progress(done, len(numbers))
    if any(recipe.mode != "rgb" for recipe in recipes):
        sketches["chroma"] = 0
    return sketches


def _group(samples: Samples, numbers: list[int], exact: bool) -> Group:
    leak = bisect_right(samples.split_starts, numbers[0]) != bisect_right(samples.split_starts, numbers[-1])
    # One pack may call its only label "label", and another "class".
    by_name = any(len(pack.header.fields) > 1 for pack in samples.packs)
    seen: dict[Any, Any] = {}
    conflict = any(
        seen.setdefault(by_name and name, value) != value for n in numbers for name, value in samples.labels(n).items()
    )
    return Group(numbers, exact, leak, conflict)


def _is_enlarged(pack: Pack) -> Array:
    recipe = pack.header.recipe
    shapes, rows, _ = distinct_shapes(pack.column("origins"))
    shrinks = np.array([plan_geometry(tuple(shape), recipe.size, recipe.fit).shrink for shape in shapes.tolist()])
    return shrinks[rows] * HEAVY_ENLARGEMENT <= 1.001


def _disagreements(packs: Sequence[Pack], other: Pack) -> list[str]:
    first, found = packs[0], []
    if not all(
        len(ours) == len(theirs) and np.allclose(ours, theirs, rtol=0, atol=1e-4)
        for ours, theirs in zip(*(vars(pack.header.statistics).values() for pack in (first, other)), strict=True)
    ):
        ours, theirs = (
            "mean {} and std {}".format(*np.round([s.mean, s.std], 4).tolist())
            for s in (first.header.statistics, other.header.statistics)
        )
        found.append(f"{first.root} normalizes with {ours}, but {other.root} with {theirs}.")
    first = next((pack for pack in packs if pack.header.classes), first)
    class_maps = ([field.classes for field in pack.header.fields if field.classes] for pack in (first, other))
    for class_map, other_map in zip(*class_maps, strict=False):
        for i, pair in enumerate(zip_longest(class_map, other_map)):
            if pair[0] != pair[1]:
                ours, theirs = ("missing" if name is None else repr(name) for name in pair)
                found.append(f"Class {i} is {ours} in {first.root}, but {theirs} in {other.root}.")
                break
    return found
