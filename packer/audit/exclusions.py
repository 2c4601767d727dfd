"""`audit --write-exclusions`: the first pack's samples without which no picture is there twice."""

from collections import defaultdict
from pathlib import Path

from packer.audit.findings import Findings
from packer.sources.lists import exclusion_lines, read_exclusions
from packer.sources.splits import is_training


def write_exclusions(findings: Findings, file: Path) -> int:
    """Adds to the lines that `file` has, since a pack no longer shows what they left out. Returns how many it added."""
    known = set(read_exclusions(file)) if file.exists() else set()
    entries = [entry for entry in _surplus(findings) if entry not in known]
    lacks_newline = file.exists() and file.read_bytes()[-1:] not in (b"", b"\n")
    with file.open("a", encoding="utf-8") as stream:
        stream.write("\n" if lacks_newline else "")
        stream.writelines(f"{line}\n" for line in exclusion_lines(entries))
    return len(entries)


def _surplus(findings: Findings) -> list[tuple[str | None, str]]:
    """Returns the samples to leave out so that one copy of each picture stays.

    A copy in another pack or in a held-out split stays first, to keep scores fair.
    """
    pack = findings.samples.packs[0]
    paths, splits = pack.ragged("paths").texts(), pack.split_names()
    surplus = set()
    for group in findings.groups:
        copies = [number for number in group.samples if number < len(paths)]
        if len(copies) == len(group.samples):
            copies.remove(min(copies, key=lambda number: (is_training(splits[number]), splits[number] != "test")))
        surplus.update(copies)
    # Shards and tables may use one path for several samples. A line must not name one that stays.
    staying, named = defaultdict(set), {paths[number] for number in surplus}
    for number, path in enumerate(paths):
        if path in named and number not in surplus:
            staying[path].add(splits[number])
    entries = (
        (splits[number] if paths[number] in staying else None, paths[number])
        for number in sorted(surplus)
        if splits[number] not in staying.get(paths[number], ())
    )
    return list(dict.fromkeys(entries))
