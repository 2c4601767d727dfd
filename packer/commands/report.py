"""`packer report`."""

from __future__ import annotations

from pathlib import Path

import click

from packer import console
from packer.commands import options
from packer.commands.shared import Command, check_is_on_disk, failures_as_messages, print_result
from packer.console import size_text


@click.command("report", cls=Command)
@options.pack
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="report.html",
    metavar="FILE.html",
    help="Where to write the page. Default: report.html.",
)
@options.exact
@options.workers
@options.as_json
def command(pack: str, output: Path, exact: bool, workers: int | None, as_json: bool) -> None:
    """Write one self-contained web page about PACK.

    It shows samples as training will see them, the class balance, source sizes, bad files and the audit's findings.
    """
    from packer.report.page import write_report
    from readers.format.pack import Pack

    check_is_on_disk(output, "--output")
    with failures_as_messages(as_json), console.progress("images") as progress:
        size_bytes = write_report(Pack.open(pack), output, exact=exact, workers=workers, progress=progress)
    data = {"ok": True, "report": str(output), "size_bytes": size_bytes}
    print_result(as_json, data, [f"Wrote {output} ({size_text(size_bytes)}). Open it in a browser."])
