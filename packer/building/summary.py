"""What a finished build or update has to tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from packer.building.task import IMAGE, Receipt
from readers.format.header import Header
from readers.format.index import Change
from readers.format.pack import Pack

_CHANGE_NAMES = {change: change.name.lower() for change in Change} | {Change.PASSTHROUGH: "kept"}


@dataclass(frozen=True, kw_only=True)
class Summary:
    out: Path
    header: Header
    bad: list[tuple[str, str]]  # path and reason
    source_bytes: int
    changes: dict[str, int]
    ambiguous_orientation: list[str]  # the paths of turned images whose mask or boxes fit the unturned image too
    shared_between_splits: int  # the number of samples whose stored image is in another split too
    cut_share: float
    one_shape: bool
    notes: list[str]
    seconds: float = 0
    updated: dict[str, int] | None = None  # what an update found


def summarize(out: Path, pack: Pack, receipts: Sequence[Receipt], notes: list[str]) -> Summary:
    records, origins = pack.records, pack.column("origins")
    has_change = {change: (origins["changes"] & change.value) > 0 for change in Change}
    ambiguous = np.flatnonzero(has_change.pop(Change.AMBIGUOUS_ORIENTATION)).tolist()
    prepared = sum(len(receipt.rows[IMAGE]) for receipt in receipts)
    if resumed := sum(len(receipt.rows[IMAGE]) for receipt in receipts if receipt.reused):
        notes = [*notes, f"Resumed: {resumed:,} samples were done already."]
    return Summary(
        out=out,
        header=pack.header,
        bad=[(entry["path"], entry["reason"]) for entry in pack.skipped()],
        source_bytes=int(origins["size_bytes"].sum()),
        changes={_CHANGE_NAMES[change]: int(np.count_nonzero(chosen)) for change, chosen in has_change.items()},
        ambiguous_orientation=list(map(pack.path, ambiguous)),
        shared_between_splits=_count_shared(pack),
        cut_share=sum(receipt.cut_share_total for receipt in receipts) / max(1, prepared),
        one_shape=not (np.ptp(records["height"]) or np.ptp(records["width"])),
        notes=notes,
    )


def _count_shared(pack: Pack) -> int:
    sizes = [split.samples for split in pack.header.splits]
    if len(sizes) == 1:
        return 0
    checksums = pack.records["checksum"]
    in_each_split = [np.unique(part) for part in np.split(checksums, np.cumsum(sizes)[:-1])]
    distinct, splits = np.unique(np.concatenate(in_each_split), return_counts=True)
    return int(np.isin(checksums, distinct[splits > 1]).sum())
