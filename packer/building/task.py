"""What a worker does: turn a run of items into one shard, and leave a receipt from which a later build resumes."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import reduce
from operator import xor
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from packer.building.guard import HANG_SECONDS, Guard
from packer.building.output import move_into_place
from packer.errors import BadFile, BuildError, Unsupported
from packer.preparation.item import ItemFiles, Prepare, prepare_item, read_item
from packer.preparation.pillow import silence_pillow
from packer.preparation.sample import Sample
from packer.preparation.statistics import PixelSums, Sums
from packer.sources.source import Cells, Item, Read
from readers.format.codecs import make_codec
from readers.format.files import File, checksum
from readers.format.header import UNFINISHED_NAME, VERSION
from readers.format.index import CONTENT, RECORD, Array
from readers.format.recipe import Recipe, Statistics
from readers.format.shard import write_shard

ROW = np.dtype(
    [(name, RECORD[name]) for name in ("offset", "length", "checksum", "height", "width")]
    + [("source_height", "<u4"), ("source_width", "<u4"), ("changes", "<u2"), ("key", "<u4")]
)
IMAGE = ""  # stands for the image where records go by their field's name
_UNREADABLE = (0, 0, 0)


@dataclass(frozen=True, kw_only=True)
class Task:
    number: int
    out: Path
    read: Read
    items: list[Item]
    recipe: Recipe
    statistics: Statistics | None  # for a codec that normalizes
    preparers: dict[str, Prepare]  # for the fields with records
    shared_stamps: tuple[int, ...] = ()  # the positions of items that their size and stamp do not identify
    crashing: frozenset[int] = frozenset()  # the positions of items known to kill their worker

    # Plain tuples pickle several times as fast as named ones.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"items": list(map(tuple, self.items))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, items=list(map(Item._make, state["items"])))

    @property
    def unfinished(self) -> Path:
        return self.out / UNFINISHED_NAME

    @property
    def receipt_path(self) -> Path:
        """Named after all that decides the shard's bytes, so that changed options or files never reuse it."""
        items = [
            (path, size_bytes, stamp, locator, annotation and [part.path for part in annotation.parts])
            for path, size_bytes, stamp, locator, _, annotation in self.items
        ]
        fields = [(name, prepare.args[0].details) for name, prepare in self.preparers.items()]  # type: ignore[attr-defined]
        inputs = ascii((VERSION, self.number, self.read.args, items, fields, self.recipe, self.statistics))  # type: ignore[attr-defined]
        return self.unfinished / f"{xxhash.xxh3_128_hexdigest(inputs.encode())}.json"


@dataclass(frozen=True, kw_only=True)
class Receipt:
    shard: File | None  # None if every item was bad
    rows: dict[str, Array]  # a ROW for each sample, by the field's name or IMAGE
    facts: dict[str, list[Any]]  # of each of a field's records
    contents: Array  # a CONTENT for each item, bad ones too
    bad: dict[int, str]  # an item's position in the task, and the reason
    sums: Sums
    cut_share_total: float
    cells: list[Cells | None]  # for each item, if its labels came with it
    reused: bool = False

    def encode(self) -> bytes:
        rows = {name: rows.tobytes().hex() for name, rows in self.rows.items()}
        tables = {"rows": rows, "contents": self.contents.tobytes().hex()}
        return json.dumps(
            {**vars(self), **tables, "shard": self.shard and asdict(self.shard), "bad": list(self.bad.items())}
        ).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Receipt":
        found = json.loads(data)
        rows = {name: np.frombuffer(bytes.fromhex(listed), ROW) for name, listed in found["rows"].items()}
        tables = {"rows": rows, "contents": np.frombuffer(bytes.fromhex(found["contents"]), CONTENT)}
        return cls(**{**found, **tables, "shard": found["shard"] and File(**found["shard"]), "bad": dict(found["bad"])})


def run_task(task: Task) -> Receipt:
    receipt_path = task.receipt_path
    if receipt := _finished_earlier(task, receipt_path):
        return receipt
    bad: dict[int, str] = {}
    sums, codec = PixelSums(task.recipe), make_codec(task.recipe, task.statistics)
    shapes: list[tuple[int, ...]] = []
    facts: dict[str, list[Any]] = {name: [] for name in task.preparers}
    contents = [_UNREADABLE] * len(task.items)
    cells: list[Cells | None] = [None] * len(task.items)
    cut_shares = []

    def records() -> Iterator[bytes]:
        for position, files, sample in _samples(task, bad):
            contents[position], cells[position] = (*files.checksums(), 0), files.cells
            if sample is None:
                continue
            sums.add(sample.content)
            shapes.append((*sample.geometry.canvas, *sample.geometry.source, sample.changes))
            cut_shares.append(sample.geometry.cut_share)
            yield sample.record(codec)
            for own_facts, prepared in zip(facts.values(), sample.prepared, strict=True):
                shapes.append((*prepared.shape, 0, 0, 0))
                own_facts.append(prepared.facts)
                yield prepared.record

    draft = receipt_path.with_suffix(f".{os.urandom(8).hex()}.part")
    try:
        shard, places = write_shard(draft, f"shard-{task.number:05}", records())
        if places:
            move_into_place(draft, task.out / shard.name)
    finally:
        draft.unlink(missing_ok=True)
    rows = np.array([(*place, *shape, key) for key, (place, shape) in enumerate(zip(places, shapes, strict=True))], ROW)
    names = [IMAGE, *task.preparers]
    receipt = Receipt(
        shard=shard if places else None,
        rows={name: rows[first :: len(names)] for first, name in enumerate(names)},
        facts=facts,
        contents=np.array(contents, CONTENT),
        bad=bad,
        sums=sums.result(),
        cut_share_total=sum(cut_shares),
        cells=cells if any(cells) else [],
    )
    receipt_path.write_bytes(receipt.encode())
    return receipt


def measure_task(task: Task) -> Sums:
    """Returns the pixel sums alone, and writes nothing."""
    sums = PixelSums(task.recipe)
    for _, _, sample in _samples(task, {}):
        if sample:
            sums.add(sample.content)
    return sums.result()


def identify_task(task: Task) -> Array:
    """Returns each item's CONTENT, and decodes nothing."""
    return label_task(task)[0]


def label_task(task: Task) -> tuple[Array, list[Cells | None]]:
    """Returns each item's CONTENT, and its cells if its labels come with it."""
    contents, cells = [_UNREADABLE] * len(task.items), list[Cells | None]([None] * len(task.items))
    for position, item in enumerate(task.items):
        with suppress(BadFile):
            files = read_item(task.read, item)
            contents[position], cells[position] = (*files.checksums(), 0), files.cells
    return np.array(contents, CONTENT), cells


def identify_by_records_task(task: Task) -> Array:
    """Returns each item's CONTENT in the terms of a pack without that column: its records, and its source's shape."""
    contents, codec = np.zeros(len(task.items), CONTENT), make_codec(task.recipe, task.statistics)
    for position, files, sample in _samples(task, {}):
        if sample:
            # Such a pack has a JPEG that needed no work with its metadata.
            record = files.image if sample.original and isinstance(files.image, bytes) else sample.record(codec)
            height, width = sample.geometry.source
            others = reduce(xor, (checksum(prepared.record) for prepared in sample.prepared), 0)
            contents[position] = checksum(record), (height << 32 | width) ^ others, 0
    return contents


def _samples(task: Task, bad: dict[int, str]) -> Iterator[tuple[int, ItemFiles, Sample | None]]:
    """Yields the position, files and sample of each item that can be read. A bad item's reason goes into `bad`."""
    silence_pillow()
    preparers = list(task.preparers.values())
    with Guard(task.unfinished, task.number) as guard:
        for position, item in enumerate(task.items):
            files, sample = None, None
            try:
                files = read_item(task.read, item)
                if position in task.crashing:
                    raise BadFile(f"it crashed its decoder, or kept it busy for over {HANG_SECONDS} s")
                if isinstance(files.image, np.ndarray) and not files.annotation:  # which meets no decoder
                    sample = prepare_item(files, task.recipe, preparers)
                else:
                    guard.begin(position)
                    try:
                        sample = prepare_item(files, task.recipe, preparers, guard.reserve)
                    finally:
                        guard.end()
            except BadFile as reason:
                bad[position] = str(reason)
            except Unsupported as need:
                raise BuildError(f"{item.path}: {need}") from None
            if files:
                yield position, files, sample


def _finished_earlier(task: Task, receipt_path: Path) -> Receipt | None:
    """Neither file was synced, so after a power cut either may be partial."""
    try:
        receipt = Receipt.decode(receipt_path.read_bytes())
        shard = receipt.shard
        whole = not shard or shard.is_intact(task.out / shard.name)
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        return None
    unsure = list(task.shared_stamps)
    if (
        whole
        and (identify_task(replace(task, items=[task.items[i] for i in unsure])) == receipt.contents[unsure]).all()
    ):
        return replace(receipt, reused=True)
    return None
