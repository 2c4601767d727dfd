"""The commands that read a pack and leave it as it is."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from packer.commands.shared import (
    Command,
    failures_as_messages,
    json_option,
    pack_argument,
    print_result,
    workers_option,
)

if TYPE_CHECKING:
    from packer.tune.run import Trial

exact_option = click.option("--exact", is_flag=True, help="Count only identical samples as duplicates.")


@click.command(cls=Command)
@pack_argument
@click.option("--quick", is_flag=True, help="Check only the header and the files' sizes.")
@click.option("--deep", is_flag=True, help="Also decode every sample, and read it through py-lmdb.")
@click.option("--source", is_flag=True, help="Also fail if the source has changed since the pack was made.")
@json_option
def verify(pack: str, quick: bool, deep: bool, source: bool, as_json: bool) -> None:
    """Say whether PACK is safe to train on.

    Checks every file and record against its checksum. Exits with 0 if all is well, and 1 if not.
    """
    from packer import api

    with failures_as_messages(as_json):
        result = api.verify(pack, quick=quick, deep=deep, source=source)
    print_result(as_json, result.data, result.lines)
    sys.exit(0 if result else 1)


@click.command(cls=Command)
@pack_argument
@json_option
def info(pack: str, as_json: bool) -> None:
    """Show what PACK holds, and how it was made."""
    from packer.info import describe
    from packer.summaries.info import info_lines
    from readers.format.pack import Pack

    with failures_as_messages(as_json):
        facts = describe(Pack.open(pack))
    print_result(as_json, {"ok": True, **facts}, info_lines(facts))


@click.command(cls=Command)
@pack_argument
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="report.html",
    metavar="FILE.html",
    help="Where to write the page. Default: report.html.",
)
@exact_option
@workers_option
@json_option
def report(pack: str, output: Path, exact: bool, workers: int | None, as_json: bool) -> None:
    """Write one self-contained web page about PACK.

    It shows samples as training will see them, the class balance, source sizes, bad files and the audit's findings.
    """
    from packer import console
    from packer.report.page import write_report
    from readers.format.pack import Pack

    with failures_as_messages(as_json), console.progress("images") as progress:
        size_bytes = write_report(Pack.open(pack), output, exact=exact, workers=workers, progress=progress)
    data = {"ok": True, "report": str(output), "size_bytes": size_bytes}
    print_result(as_json, data, [f"Wrote {output} ({console.size_text(size_bytes)}). Open it in a browser."])


@click.command(cls=Command)
@click.argument("packs", metavar="PACK...", nargs=-1, required=True)
@exact_option
@click.option(
    "--write-exclusions",
    "exclusions",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Add the first pack's duplicates and leaks to FILE, for --exclude.",
)
@workers_option
@json_option
def audit(packs: tuple[str, ...], exact: bool, exclusions: Path | None, workers: int | None, as_json: bool) -> None:
    """Find duplicates, leaks, blank and enlarged images.

    Exits with 1 if a picture is in two splits or packs, or if the packs' classes or statistics disagree.
    """
    from packer import console
    from packer.audit.exclusions import write_exclusions
    from packer.audit.findings import audit
    from packer.summaries.audit import audit_data, audit_lines, exclusion_advice
    from readers.format.pack import Pack

    if len({Path(pack).resolve() for pack in packs}) < len(packs):
        raise click.UsageError("The same pack is given twice. To compare its splits, give it once.")
    with failures_as_messages(as_json):
        with console.progress("images") as progress:
            findings = audit(list(map(Pack.open, packs)), exact=exact, workers=workers, progress=progress)
        data, lines = audit_data(findings) if as_json else {}, audit_lines(findings)
        if exclusions:
            data["exclusions"] = write_exclusions(findings, exclusions)
            lines += exclusion_advice(data["exclusions"], exclusions, findings.samples.packs[0])
        print_result(as_json, data, lines)
    sys.exit(0 if findings.ok else 1)


@click.command(cls=Command)
@pack_argument
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
@json_option
def export(pack: str, directory: Path, as_json: bool) -> None:
    """Write PACK's images and labels as ordinary files.

    DIR must be new or empty. `packer build` reads it again.
    """
    from packer import console
    from packer.export.run import export
    from readers.format.pack import Pack

    with failures_as_messages(as_json), console.progress("images") as progress:
        done = export(Pack.open(pack), directory, progress)
    lines = [f"Exported {console.counted(done.samples, 'sample')} to {directory}, as {done.layout}."]
    print_result(as_json, {"ok": True, **asdict(done)}, [*lines, "Pack them again with:", f"  {done.command}"])


@click.command(cls=Command)
@pack_argument
@click.option("--split", metavar="NAME", help="The split to load. Default: the training split.")
@click.option(
    "--batch-size", type=click.IntRange(1, 65_536), default=256, metavar="N", help="Your batch size. Default: 256."
)
@click.option(
    "--crop",
    type=click.IntRange(1, 4096),
    metavar="N",
    help="Time with RandomResizedCrop(N) and a flip. Default: only if the samples differ in shape.",
)
@click.option(
    "--recipe",
    type=click.Choice(["crop", "jitter", "randaugment", "trivialaugment"]),
    help="Time with this augmentation, after a random crop and a flip.",
)
@click.option(
    "--seconds", type=click.FloatRange(1, 3600), default=45, metavar="N", help="For all trials together. Default: 45."
)
@json_option
def tune(
    pack: str, split: str | None, batch_size: int, crop: int | None, recipe: str | None, seconds: float, as_json: bool
) -> None:
    """Measure which loader settings suit this machine.

    Runs short trials on PACK, checks the machine, and ends with code to paste.
    """
    from packer import console
    from packer.summaries.tune import trial_line, tune_lines
    from packer.tune.run import tune
    from readers.format.header import refuse_url
    from readers.format.pack import Pack

    def show(trial: "Trial") -> None:
        console.say(f"Tried: {trial_line(trial).strip()}", err=True)

    with failures_as_messages(as_json):
        refuse_url(Path(pack))
        tuning = tune(
            Pack.open(pack),
            split=split,
            batch_size=batch_size,
            crop=crop,
            recipe=recipe,
            seconds=seconds,
            on_trial=show,
        )
    print_result(as_json, {"ok": True, **asdict(tuning)}, tune_lines(tuning))
