"""`packer export`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

import click

from packer import console
from packer.commands import options
from packer.commands.shared import Command, check_is_on_disk, failures_as_messages, print_result
from packer.console import counted


@click.command("export", cls=Command)
@options.pack
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
@options.as_json
def command(pack: str, directory: Path, as_json: bool) -> None:
    """Write PACK's images and labels as ordinary files.

    DIR must be new or empty. `packer build` reads it again.
    """
    from packer.export.run import export
    from readers.format.pack import Pack

    check_is_on_disk(directory, "DIR")
    with failures_as_messages(as_json), console.progress("images") as progress:
        done = export(Pack.open(pack), directory, progress)
    lines = [f"Exported {counted(done.samples, 'sample')} to {directory}, as {done.layout}."]
    print_result(as_json, {"ok": True, **asdict(done)}, [*lines, "Pack them again with:", f"  {done.command}"])
