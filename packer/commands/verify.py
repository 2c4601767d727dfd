"""`packer verify` and `packer.verify`, and what they found."""

from __future__ import annotations

import os
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from packer import console
from packer.commands import options
from packer.commands.calls import PathLike, Result, as_command, listing_work
from packer.commands.shared import Command, failures_as_messages, print_result
from packer.console import counted, counts_text, shortened
from packer.errors import OptionError

if TYPE_CHECKING:
    from packer.verifying import Verdict


def verify(
    pack: PathLike, *, quick: bool = False, deep: bool = False, source: Any = False, progress: bool = True
) -> Result:
    """Returns whether the pack is safe to train on, as a result that is false if not.

    With `source=True`, or a path or an object in its place, the pack must also be up to date with its source.
    """
    from packer import verifying
    from readers.format.files import is_remote, without_credentials
    from readers.format.header import refuse_url
    from readers.format.pack import Pack

    if quick and deep:
        raise OptionError("Give either --quick or --deep, not both.")
    root, depth = Path(pack).expanduser(), "quick" if quick else "deep" if deep else "full"
    compares_source = source is not False and source is not None
    if compares_source:
        refuse_url(root)
    with console.Stages(is_shown=progress and not quick).progress("MB", 10**6) as on_progress:
        verdict = verifying.verify(pack, depth, on_progress)
    if compares_source and not verdict.problems:
        from packer.changes import count_changes
        from packer.keywords import update_options

        remembered = update_options(root, None if source is True else source, {})
        with listing_work(lambda changes: as_command("update", [pack], changes)):
            changes = count_changes(Pack.open(root), remembered, console.Stages(is_shown=progress))
        verdict = replace(verdict, source_changes=changes)
    name = without_credentials(os.fspath(pack)).rstrip("/") if is_remote(pack) else str(root)
    return Result(verify_data(name, depth, verdict), verify_lines(name, depth, verdict))


@click.command("verify", cls=Command)
@options.pack
@click.option("--quick", is_flag=True, help="Check only the header and the files' sizes.")
@click.option("--deep", is_flag=True, help="Also decode every sample, and read it through py-lmdb.")
@click.option("--source", is_flag=True, help="Also fail if the source has changed since the pack was made.")
@options.as_json
def command(pack: str, quick: bool, deep: bool, source: bool, as_json: bool) -> None:
    """Say whether PACK is safe to train on.

    Checks every file and record against its checksum. Exits with 0 if all is well, and 1 if not.
    """
    with failures_as_messages(as_json):
        result = verify(pack, quick=quick, deep=deep, source=source)
    print_result(as_json, result.data, result.lines)
    sys.exit(0 if result else 1)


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
    from readers.format.header import UNFINISHED_NAME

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
