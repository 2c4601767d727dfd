"""What `packer audit` found. The report shows the same sections."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packer.audit.findings import HEAVY_ENLARGEMENT, Findings, Samples
from packer.console import LISTED, counted, shortened
from readers.format.pack import Pack

_NAMED_IN_GROUP = 4


@dataclass(frozen=True)
class Section:
    title: str
    advice: str
    groups: list[list[int]]  # of sample numbers
    fails: bool = False


def sections(findings: Findings) -> list[Section]:
    """Only those with something in them."""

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
    """A few of a group, with its first and last, and so with both sides of a leak."""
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
        return [*lines, f"OK: no leaks{' or disagreements' * (len(samples.packs) > 1)} among {among}."]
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
    where = [facts["pack"]] * (len(samples.packs) > 1) + [facts["split"], *map(str, facts["labels"].values())]
    return facts["path"] + (f" ({', '.join(part[:200] for part in where if part)})" if any(where) else "")


def _group_text(samples: Samples, group: list[int]) -> str:
    named = [sample_text(samples, number) for number in examples(group)]
    return " = ".join(named) + (f" and {len(group) - len(named):,} more" if len(group) > len(named) else "")
