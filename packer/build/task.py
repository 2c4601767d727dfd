"""What a worker does: turn a run of items into one shard, and leave a receipt from which a later build resumes."""

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from packer.build.guard import HANG_SECONDS, Guard
from packer.errors import BadFile, BuildError, Unsupported
from packer.preparation.item import prepare_item
from packer.preparation.sample import Sample
from packer.preparation.statistics import PixelSums, Sums
from readers.format.annotations import encode_mask
from readers.format.files import File, checksum
from readers.format.header import UNFINISHED_NAME, VERSION
from readers.format.index import RECORD, Array
from readers.format.recipe import Recipe, Statistics
from readers.format.shard import write_shard

ROW = np.dtype(
    [(name, RECORD[name]) for name in ("offset", "length", "checksum", "height", "width")]
    + [("source_height", "<u4"), ("source_width", "<u4"), ("changes", "<u2")]
)
_TABLES = ("rows", "mask_rows")


@dataclass(frozen=True, kw_only=True)
class Task:
    number: int
    out: Path
    read: Callable[[str, int, Any], bytes]
    items: list[tuple[Any, ...]]  # path, size, stamp, where, annotation
    recipe: Recipe
    statistics: Statistics | None  # for float16
    deadly: frozenset[int] = frozenset()  # the positions of items known to kill their worker

    @property
    def unfinished(self) -> Path:
        return self.out / UNFINISHED_NAME

    @property
    def receipt_path(self) -> Path:
        """Named after all that decides the shard's bytes, so that changed options or files never reuse it."""
        inputs = ascii((VERSION, self.number, self.read.args, self.items, self.recipe, self.statistics))  # type: ignore[attr-defined]
        return self.unfinished / f"{xxhash.xxh3_128_hexdigest(inputs.encode())}.json"


@dataclass(frozen=True, kw_only=True)
class Receipt:
    shard: File | None  # None if every item was bad
    rows: Array  # a ROW for each sample
    mask_rows: Array  # and for its mask, if there are any
    mask_values: list[list[int]]
    mask_colours: list[tuple[int, int]]  # each palette index in use, with each colour that it has
    bad: dict[int, str]  # an item's position in the task, and the reason
    sums: Sums
    cut_share_total: float
    reused: bool = False

    def encode(self) -> bytes:
        tables = {name: getattr(self, name).tolist() for name in _TABLES}
        return json.dumps({**asdict(self), **tables, "bad": list(self.bad.items())}).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Receipt":
        found = json.loads(data)
        shard = found["shard"] and File(**found["shard"])
        return cls(
            **{**found, "shard": shard, **{name: _table(found[name]) for name in _TABLES}, "bad": dict(found["bad"])}
        )


def run_task(task: Task) -> Receipt:
    receipt_path = task.receipt_path
    if receipt := _finished_earlier(task, receipt_path):
        return receipt
    bad: dict[int, str] = {}
    sums = PixelSums(task.recipe)
    facts: list[tuple[int, ...]] = []
    cut_shares, mask_values, mask_colours = [], [], set[tuple[int, int]]()

    def records() -> Iterator[bytes]:
        for sample in _samples(task, bad):
            sums.add(sample.content)
            facts.append((*sample.geometry.canvas, *sample.geometry.source, sample.changes))
            cut_shares.append(sample.geometry.cut_share)
            yield sample.record(task.recipe, task.statistics)
            if sample.mask is not None:
                facts.append((*sample.mask.ids.shape, 0, 0, 0))
                mask_values.append(sample.mask.values)
                mask_colours.update(sample.mask.colours)
                yield encode_mask(sample.mask.ids)

    draft = receipt_path.with_suffix(f".{os.urandom(8).hex()}.part")
    try:
        shard, places = write_shard(draft, f"shard-{task.number:05}", records())
        if places:
            draft.replace(task.out / shard.name)
    finally:
        draft.unlink(missing_ok=True)
    rows = _table([place + fact for place, fact in zip(places, facts, strict=True)])
    receipt = Receipt(
        shard=shard if places else None,
        rows=rows[::2] if mask_values else rows,
        mask_rows=rows[1::2] if mask_values else rows[:0],
        mask_values=mask_values,
        mask_colours=list(mask_colours),
        bad=bad,
        sums=sums.result(),
        cut_share_total=sum(cut_shares),
    )
    receipt_path.write_bytes(receipt.encode())
    return receipt


def measure_task(task: Task) -> Sums:
    """The pixel sums alone, with nothing written."""
    sums = PixelSums(task.recipe)
    for sample in _samples(task, {}):
        sums.add(sample.content)
    return sums.result()


def _samples(task: Task, bad: dict[int, str]) -> Iterator[Sample]:
    with Guard(task.unfinished, task.number) as guard:
        for position, (path, size_bytes, _, where, annotation) in enumerate(task.items):
            try:
                if position in task.deadly:
                    raise BadFile(f"it crashed its decoder, or kept it busy for over {HANG_SECONDS} s")
                data = task.read(path, size_bytes, where)
                guard.begin(position)
                sample = prepare_item(data, annotation, task.recipe, guard.reserve)
            except BadFile as reason:
                bad[position] = str(reason)
                continue
            except Unsupported as need:
                raise BuildError(f"{path}: {need}") from None
            finally:
                guard.end()
            yield sample


def _finished_earlier(task: Task, receipt_path: Path) -> Receipt | None:
    """Neither file was synced, so after a power cut either may be partial."""
    try:
        receipt = Receipt.decode(receipt_path.read_bytes())
        shard = receipt.shard
        whole = not shard or f"{checksum(np.memmap(task.out / shard.name, mode='r')):016x}" == shard.checksum  # type: ignore[arg-type]
    except (FileNotFoundError, ValueError):
        return None
    return replace(receipt, reused=True) if whole else None


def _table(rows: list[tuple[int, ...]]) -> Array:
    return np.array(list(map(tuple, rows)), ROW)
