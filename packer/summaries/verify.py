"""What `packer verify` found."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from packer.console import counted, counts_text, shortened
from packer.verifying import Verdict
from readers.format.header import UNFINISHED_NAME


def verify_data(root: str, depth: str, verdict: Verdict) -> dict[str, Any]:
    header = verdict.header
    return {
        "ok": verdict.ok,
        "source_changes": verdict.source_changes,
        "pack": root,
        "depth": depth,
        "samples": header and header.samples,
        "skipped": header and header.skipped_count,
        "problems": [asdict(problem) for problem in verdict.problems],
    }


def verify_lines(root: str, depth: str, verdict: Verdict) -> list[str]:
    lines = []
    for problem in verdict.problems:
        lines += [problem.message, *shortened(problem.paths)]
    if header := verdict.header:
        listing = f", listed in {root}/{header.skipped.name}" if header.skipped_count else ""
        lines.append(f"The build skipped {counted(header.skipped_count, 'file')}{listing}.")
    if header and Path(root, UNFINISHED_NAME).exists():
        lines.append("An unfinished build, update or copy takes up room beside the pack. Run it again to finish it.")
    if verdict.problems or not header:
        return [*lines, f"FAILED: {root} has {counted(len(verdict.problems), 'problem')} and is not safe to train on."]
    if verdict.source_changes is not None:
        if not verdict.ok:
            changes = counts_text(verdict.source_changes)
            return [*lines, f"STALE: the source of {root} has changed ({changes}). Run `packer update`."]
        lines.append("The source has not changed.")
    checked = {
        "quick": "has all its files, at the right sizes; their contents were not checked",
        "full": "is safe to train on: every file and record matches its checksum",
        "deep": "is safe to train on: every record matches its checksum, reads through LMDB and decodes",
    }
    return [*lines, f"OK: {root} ({counted(header.samples, 'sample')}) {checked[depth]}."]
