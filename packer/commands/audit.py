"""`packer audit`, and what it found. The report shows the same sections."""

from __future__ import annotations

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from packer import console
from packer.commands import options
from packer.commands.shared import Command, check_is_on_disk, failures_as_messages, print_result
from packer.console import LISTED, counted, shortened

if TYPE_CHECKING:
    from packer.audit.findings import Findings, Samples
    from readers.format.pack import Pack


_NAMED_IN_GROUP = 4


@click.command("audit", cls=Command)
@click.argument("packs", metavar="PACK...", nargs=-1, required=True)
@options.exact
@click.option(
    "--write-exclusions",
    "exclusions",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Add the first pack's duplicates and leaks to FILE, for --exclude.",
)
@options.workers
@options.as_json
def command(packs: tuple[str, ...], exact: bool, exclusions: Path | None, workers: int | None, as_json: bool) -> None:
    """Find duplicates, leaks, blank and enlarged images.

    Exits with 1 if a picture is in two splits or packs, or if the packs' classes or statistics disagree.
    """
    from packer.audit.exclusions import write_exclusions
    from packer.audit.findings import audit
    from readers.format.pack import Pack

    if len({Path(pack).resolve() for pack in packs}) < len(packs):
        raise click.UsageError("The same pack is given twice. To compare its splits, give it once.")
    if exclusions:
        check_is_on_disk(exclusions, "--write-exclusions")
    with failures_as_messages(as_json):
        with console.progress("images") as progress:
            findings = audit(list(map(Pack.open, packs)), exact=exact, workers=workers, progress=progress)
        data, lines = audit_data(findings) if as_json else {}, audit_lines(findings)
        if exclusions:
            data["exclusions"] = write_exclusions(findings, exclusions)
            lines += exclusion_advice(data["exclusions"], exclusions, findings.samples.packs[0])
        print_result(as_json, data, lines)
    sys.exit(0 if findings.ok else 1)


@dataclass(frozen=True)
class Section:
    title: str
    advice: str
    groups: list[list[int]]  # of sample numbers
    fails: bool = False


def sections(findings: Findings) -> list[Section]:
    """Returns the sections that have any findings."""
    from packer.audit.findings import HEAVY_ENLARGEMENT

    def duplicates(*, exact: bool) -> list[list[int]]:
        return [g.samples for g in findings.groups if g.exact == exact and not (g.leak or g.conflict)]

    everything = [
        Section(
            "Leaks between splits or packs",
            "Scores on these are too good. Remove each picture from all sides but one.",
            [group.samples for group in findings.groups if group.leak],
            fails=True,
        ),
        Section(
            "Duplicates with different labels",
            "At least one label of each is wrong.",
            [group.samples for group in findings.groups if group.conflict],
        ),
        Section("Exact duplicates", "These count more than once in an epoch.", duplicates(exact=True)),
        Section("Near duplicates", "The same picture, saved again or resized.", duplicates(exact=False)),
        Section("Blank images", "These are one flat colour.", [[number] for number in findings.blank]),
        Section(
            "Heavily enlarged images",
            f"These were enlarged {HEAVY_ENLARGEMENT} times or more, so they are blurred.",
            [[number] for number in findings.enlarged],
        ),
    ]
    return [section for section in everything if section.groups]


def examples(group: list[int]) -> list[int]:
    """Returns a few of a group's samples. They include its first and last, and so both sides of a leak."""
    return group if len(group) <= _NAMED_IN_GROUP else [*group[: _NAMED_IN_GROUP - 1], group[-1]]


def audit_data(findings: Findings) -> dict[str, Any]:
    describe = findings.samples.describe
    return {
        "ok": findings.ok,
        "samples": findings.samples.starts[-1],
        "duplicates": [{**vars(group), "samples": list(map(describe, group.samples))} for group in findings.groups],
        "blank": list(map(describe, findings.blank)),
        "enlarged": list(map(describe, findings.enlarged)),
        "disagreements": findings.disagreements,
    }


def audit_lines(findings: Findings) -> list[str]:
    samples, lines = findings.samples, []
    for section in sections(findings):
        lines.append(f"{section.title}: {len(section.groups):,}. {section.advice}")
        lines += shortened(
            [_group_text(samples, group) for group in section.groups[:LISTED]], total=len(section.groups)
        )
    if findings.disagreements:
        lines.append("The packs disagree. Build the others with --like and the training pack.")
        lines += shortened(findings.disagreements)
    among = counted(samples.starts[-1], "sample")
    if findings.ok:
        absent = "leaks or disagreements" if len(samples.packs) > 1 else "leaks"
        return [*lines, f"OK: no {absent} among {among}."]
    faults = {"leak": sum(group.leak for group in findings.groups), "disagreement": len(findings.disagreements)}
    return [*lines, f"FAILED: {' and '.join(counted(n, noun) for noun, n in faults.items() if n)} among {among}."]


def exclusion_advice(added: int, file: Path, pack: Pack) -> list[str]:
    if not added:
        return [f"Nothing was added to {file}."]
    if pack.store.is_remote:
        return [f"Added {counted(added, 'path')} to {file}. Update the original with --exclude, and copy it again."]
    command = shlex.join(["packer", "update", str(pack.root), "--exclude", str(file)])
    if pack.header.source["kind"] == "python":
        command = f"packer.update({str(pack.root)!r}, source, exclude={str(file)!r})"
    return [f"Added {counted(added, 'path')} to {file}. Look through it, and then leave them out with:", f"  {command}"]


def sample_text(samples: Samples, number: int) -> str:
    facts = samples.describe(number)
    details = [facts["split"], *map(str, facts["labels"].values())]
    if len(samples.packs) > 1:
        details.insert(0, facts["pack"])
    return facts["path"] + (f" ({', '.join(part[:200] for part in details if part)})" if any(details) else "")


def _group_text(samples: Samples, group: list[int]) -> str:
    named = [sample_text(samples, number) for number in examples(group)]
    return " = ".join(named) + (f" and {len(group) - len(named):,} more" if len(group) > len(named) else "")
