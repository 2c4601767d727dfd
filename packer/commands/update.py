"""`packer update` and `packer.update`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import click

from packer import console
from packer.commands import options
from packer.commands.build import build_data, build_lines
from packer.commands.calls import PathLike, Result, as_call, as_command, listing_work
from packer.commands.shared import Command, failures_as_messages, print_result


def update(pack: PathLike, source: Any = None, *, progress: bool = True, **keywords: Any) -> Result:
    """Brings the pack in line with its source. One that was built from a Python object needs that `source` again."""
    from packer import updating
    from packer.keywords import update_options
    from packer.options import PYTHON_SOURCE

    checked = update_options(pack, source, keywords)

    def command_for(changes: Mapping[str, Any]) -> str:
        if checked.source == PYTHON_SOURCE:
            return as_call("update", changes)
        return as_command("update", [pack], {"source": source and checked.source, **keywords, **changes})

    with listing_work(command_for):
        summary = updating.update(checked, console.Stages(is_shown=progress))
    return Result(build_data(summary), build_lines(summary))


@click.command("update", cls=Command)
@options.pack
@click.option("--source", metavar="PATH", help="The source's new place, if it moved.")
@options.root
@click.option("--masks", metavar="DIRECTORY", help="The masks' new place.")
@options.pair
@options.label
@options.pattern
@options.split
@options.group
@options.exclude
@options.classes
@click.option("--allow-removals", is_flag=True, help="Go on even if over a tenth of the samples or labels would go.")
@click.option("--recompute-stats", is_flag=True, help="Measure the mean and std again. Trained models expect the old.")
@options.workers
@options.scheduler
@options.max_bad
@options.as_json
def command(pack: str, as_json: bool, **given: Any) -> None:
    """Bring PACK in line with its source, preparing only what changed.

    It uses the build's options and checks, but class ids never shift and the statistics stay. It also rebuilds
    damaged shards and reclaims dead space. Options given here replace the remembered ones.
    """
    with failures_as_messages(as_json, resumes=True):
        result = update(pack, **given)
    print_result(as_json, result.data, result.lines)
