"""`packer copy`."""

from __future__ import annotations

from dataclasses import asdict

import click

from packer import console
from packer.commands import options
from packer.commands.shared import Command, failures_as_messages, print_result
from packer.console import counted, size_text


@click.command("copy", cls=Command)
@click.argument("source", metavar="SRC")
@click.argument("destination", metavar="DST")
@click.option("--overwrite", is_flag=True, help="Replace a pack at DST that is not an earlier copy of SRC.")
@options.as_json
def command(source: str, destination: str, overwrite: bool, as_json: bool) -> None:
    """Copy a pack between paths and URLs, such as s3://.

    Only the files that DST lacks are sent, and each is checked. A pack at DST stays whole until the new one is.
    """
    from packer.copying import copy
    from readers.format.stores.place import Place

    with failures_as_messages(as_json, resumes=True), console.progress("MB", 1_000_000) as progress:
        done = copy(Place(source), Place(destination), overwrite=overwrite, progress=progress)
    sent = f"{done.copied_files:,} of {counted(done.files, 'file')}, {size_text(done.copied_bytes)}"
    print_result(as_json, {"ok": True, **asdict(done)}, [f"Copied {done.source} to {done.destination}: {sent}."])
