"""Gathers the report's content, and fills page.html with it. The template escapes every value."""

import re
from pathlib import Path, PureWindowsPath
from typing import Any

import jinja2
import numpy as np

from packer.audit.findings import audit
from packer.commands.audit import examples, sample_text, sections
from packer.commands.info import by_split, info_rows, unit_of
from packer.console import Progress, counted, printable, size_text
from packer.errors import BuildError
from packer.info import describe
from packer.kinds import BUILDERS, label_values
from packer.kinds.drawing import class_colour
from packer.report.pictures import Thumbnails, gallery
from readers.format.fields import KINDS
from readers.format.pack import Pack

_GROUPS_SHOWN, _BAD_FILES_SHOWN, _BARS, _SIZE_BINS = 12, 200, 40, 24
_FEW_PICTURES, _LARGE_SIDE, _SMALL_SIDE, _OVERLAID_SIDE = 400, 176, 80, 384
_TEXT_CHARACTERS = 200
_ABSOLUTE_FOLDERS = re.compile(r"(?<=\s)(/|[A-Za-z]:\\|\\\\)(.*[/\\])?")
_MARK = b'<meta name="generator" content="lmdb-packer">'


def write_report(pack: Pack, output: Path, *, exact: bool, workers: int | None, progress: Progress) -> int:
    """Returns the page's size in bytes."""
    if output.suffix.lower() not in (".html", ".htm"):
        raise BuildError(f"The report is a web page, but {output} does not end in .html.")
    if pack.contains(output):
        raise BuildError(f"{output} is inside the pack. Choose another place with -o.")
    if output.exists() and output.stat().st_size and _MARK not in output.read_bytes():
        raise BuildError(f"{output} exists and is no earlier report, so it is left alone. Choose another name with -o.")
    output.parent.mkdir(parents=True, exist_ok=True)
    facts, findings = describe(pack), audit([pack], exact=exact, workers=workers, progress=progress)
    is_spatial = pack.header.is_spatial
    rows, found = gallery(pack), sections(findings)
    thumbnails, few = Thumbnails(pack), _FEW_PICTURES // 3 if is_spatial else _FEW_PICTURES
    is_crowded = sum(len(samples) for _, samples in rows) > few
    groups = [group for section in found for group in section.groups[:_GROUPS_SHOWN]]
    thumbnails.add([sample for group in groups for sample in examples(group)], _LARGE_SIDE)
    side = _SMALL_SIDE if is_crowded else _OVERLAID_SIDE if is_spatial else _LARGE_SIDE
    thumbnails.add([sample for _, samples in rows for sample in samples], side)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value[: 2 * _TEXT_CHARACTERS]) if type(value) is str else value,
    )
    environment.filters.update(counted=counted, size=size_text, examples=examples, number="{:,}".format)
    source = {**facts["source"], "path": Path(facts["source"]["path"]).name}
    facts["bad_files"] = [
        {"path": _shareable(entry["path"]), "reason": _ABSOLUTE_FOLDERS.sub("", entry["reason"])}
        for entry in facts["bad_files"]
    ]
    with_classes = [field for field in facts["labels"] if field.get("classes")]
    page = environment.get_template("page.html").render(
        name=Path(pack.root).resolve().name,
        facts=facts,
        rows=info_rows({**facts, "source": source}),
        ok=findings.ok,
        sections=found,
        groups_shown=_GROUPS_SHOWN,
        bad_files_shown=_BAD_FILES_SHOWN,
        classes=with_classes[0] if with_classes else None,
        balances=list(map(_balance, with_classes)),
        sizes=_source_sizes(pack),
        gallery=rows,
        is_crowded=is_crowded,
        is_spatial=is_spatial,
        pictures=thumbnails.addresses,
        sample_text=lambda sample: sample_text(findings.samples, sample).replace(
            pack.path(sample), _shareable(pack.path(sample)), 1
        ),
        caption=lambda sample: _caption(pack, sample),
    )
    return output.write_bytes(page.encode())


def _shareable(path: str) -> str:
    """Cuts a path that leads out of the source down to its file's name, since a report gets passed around."""
    if PureWindowsPath(path).anchor or path.startswith("../"):
        return f".../{PureWindowsPath(path).name}"
    return path


def _caption(pack: Pack, sample: int) -> str:
    """Returns the labels that a picture's row does not already give."""
    plain = [n for n, field in enumerate(pack.header.fields) if BUILDERS[field.kind].is_caption]
    return ", ".join(str(label_values(pack, n, [sample])[0])[:_TEXT_CHARACTERS] for n in plain)


def _balance(field: dict[str, Any]) -> dict[str, Any]:
    """Returns the largest classes and, if there are too many to show, the smallest."""

    def colour(class_id: int) -> str:
        is_drawn = class_id and KINDS[field["kind"]].is_spatial
        return (
            f"rgb{class_colour(class_id)}" if is_drawn else "var(--faint)" if field["kind"] == "mask" else "var(--bar)"
        )

    counts = field["counts"]
    first_id = 1 if field["kind"] == "boxes" else 0  # no box is of the background
    order = sorted(range(first_id, len(counts)), key=lambda i: -counts[i])
    ends = [order] if len(order) <= _BARS else [order[: _BARS // 4], order[-_BARS // 4 :]]
    return {
        "name": field["name"],
        "unit": unit_of(field),
        "largest": max(counts),
        "median": counts[order[len(order) // 2]],
        "smallest": counts[order[-1]],
        "between": len(order) - sum(map(len, ends)),
        "ends": [[(field["classes"][i], counts[i], by_split(field, i), colour(i)) for i in end] for end in ends],
    }


def _source_sizes(pack: Pack) -> dict[str, Any]:
    origins = pack.column("origins")
    sides = np.minimum(origins["height"], origins["width"]).astype(np.int64)
    edges = np.unique(np.rint(np.geomspace(sides.min(), sides.max() + 1, _SIZE_BINS + 1)).astype(int))
    counts = np.histogram(sides, edges)[0].tolist()
    bins = list(zip(edges[:-1].tolist(), (edges[1:] - 1).tolist(), counts, strict=True))
    return {"bins": bins, "most": max(counts), "median": int(np.median(sides))}
