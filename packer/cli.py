"""The `packer` command: options and exit codes. Heavy imports wait until a command runs, so that --help is instant."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from packer import options
from readers.format.recipe import CHROMAS, CODECS, FILTERS, FITS, LABEL_KINDS, MODES

RESUME = "Interrupted. Run the same command again to resume."

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
workers_option = click.option(
    "--workers", type=click.IntRange(1, 4096), metavar="N", help="Default: every core this process may use."
)
max_bad_option = click.option(
    "--max-bad",
    metavar="N|P%",
    callback=options.parse_max_bad,
    help="Bad files to allow. Default: 10 files or 1%, whichever is more, and at most half of any class or split.",
)
root_option = click.option(
    "--root",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Where a manifest's images are. Default: beside it.",
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, whose workers see the same paths."
)


class BuildCommand(click.Command):
    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        return super().parse_args(context, options.join_channel_values(arguments))


def choice(values: Any) -> click.Choice[str]:
    return click.Choice(list(values), case_sensitive=False)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="lmdb-packer")
def main() -> None:
    """Prepare an image dataset once, so that training only moves bytes."""
    gc.set_threshold(200_000)  # a listing is millions of objects and no cycles


@main.command(cls=BuildCommand)
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--size", metavar="N|HxW", callback=options.parse_size, help="Output size. Default: each image's own.")
@click.option(
    "--fit",
    type=choice(FITS),
    help="crop (default): fill the size and cut off the rest. short: short side to N, for random crops. "
    "pad: letterbox in black. stretch: squash.",
)
@click.option("--filter", type=choice(FILTERS), help="Antialiased resizing filter. Default: bilinear.")
@click.option("--codec", type=choice(CODECS), help="jpeg (default), lossless raw, or already normalized float16.")
@click.option("--quality", type=click.IntRange(1, 100), help="JPEG quality. Default: 90.")
@click.option("--chroma", type=choice(CHROMAS), help="JPEG chroma subsampling. Default: 444, which is none.")
@click.option("--mode", type=choice(MODES), help="rgb (default), gray, or gray16, which keeps all 16 bits.")
@click.option(
    "--background", metavar="COLOUR", callback=options.parse_colour, help="Behind transparency. Default: white."
)
@click.option("--ignore-icc", is_flag=True, help="Do not convert embedded colour profiles to sRGB.")
@click.option(
    "--range",
    type=(float, float),
    metavar="LO HI",
    help="Black and white in 16-bit and float images. Default: 0 65535, or 0 1.",
)
@click.option("--mean", metavar="R,G,B", callback=options.parse_channels, help="On a 0..1 scale. Default: measured.")
@click.option("--std", metavar="R,G,B", callback=options.parse_channels, help="On a 0..1 scale. Default: measured.")
@click.option("--stats", type=choice(options.NAMED_STATISTICS), help="Use a well-known mean and std.")
@click.option(
    "--like",
    metavar="PACK",
    type=click.Path(exists=True, path_type=Path),
    help="Take the recipe, class ids and statistics from this pack. Other options override them.",
)
@click.option(
    "--label",
    metavar="COLUMN[:KIND]",
    multiple=True,
    callback=options.parse_labels,
    help=f"A column to use as a label; repeat it for several, or give none. Kinds: {', '.join(LABEL_KINDS)}.",
)
@click.option(
    "--classes",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    callback=options.parse_classes,
    help="A file with one class on each line, in the order of their ids.",
)
@click.option("--numeric-classes", is_flag=True, help="Give class folders named 0, 1, 2, ... those numbers as ids.")
@click.option(
    "--val-fraction",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="F",
    help="Hold out this share of each class as the split val.",
)
@root_option
@click.option("--path-column", metavar="COLUMN", help="The column of the images, if it is not obvious.")
@click.option("--split-column", metavar="COLUMN", help="The column of the splits, if it is not obvious.")
@click.option(
    "--max-megapixels", type=click.IntRange(1), metavar="N", help="Larger images are bad files. Default: 250."
)
@workers_option
@scheduler_option
@click.option("--overwrite", is_flag=True, help="Replace an existing pack, once the new one is whole.")
@click.option("--strict", is_flag=True, help="Fail if any file is bad.")
@max_bad_option
@json_option
def build(out: Path, as_json: bool, **given: Any) -> None:
    """Pack the images in SOURCE into the directory OUT.

    SOURCE is a folder (flat, by class, or by split), a CSV, TSV or JSONL manifest, a zip or tar archive, a Parquet
    file, a folder of WebDataset or Parquet shards, an LMDB of images, or another pack.

    Run the same command again to resume an interrupted build.
    """
    from packer import console, summaries
    from packer.build.run import build

    with failures_as_messages(as_json, RESUME):
        checked = options.build_options(given)
        with console.progress("images") as progress:
            summary = build(out, checked, progress)
    report(as_json, summaries.build_data(summary), summaries.build_lines(summary))


@main.command()
@click.argument("pack", type=click.Path(path_type=Path))
@click.option("--source", type=click.Path(exists=True, path_type=Path), help="The source's new place, if it moved.")
@root_option
@click.option("--allow-removals", is_flag=True, help="Go on even if over a tenth of the samples would be removed.")
@click.option("--recompute-stats", is_flag=True, help="Measure the mean and std again. Trained models expect the old.")
@workers_option
@scheduler_option
@max_bad_option
@json_option
def update(pack: Path, as_json: bool, **given: Any) -> None:
    """Bring PACK in line with its source, preparing only what changed.

    Class ids never shift, and the statistics stay. It also rebuilds damaged shards and reclaims dead space.
    """
    from packer import console, summaries
    from packer.update import UpdateOptions, update

    with failures_as_messages(as_json, RESUME), console.progress("images") as progress:
        summary = update(pack, UpdateOptions(**given), progress)
    report(as_json, summaries.build_data(summary), summaries.build_lines(summary))


@main.command()
@click.argument("pack", type=click.Path(path_type=Path))
@click.option("--quick", is_flag=True, help="Check only the header and the files' sizes.")
@click.option("--deep", is_flag=True, help="Also decode every sample, and read it through py-lmdb.")
@click.option("--source", is_flag=True, help="Also fail if the source has changed since the pack was made.")
@json_option
def verify(pack: Path, quick: bool, deep: bool, source: bool, as_json: bool) -> None:
    """Say whether PACK is safe to train on.

    Checks every file and record against its checksum. Exits with 0 if all is well, and 1 if not.
    """
    from packer import console, summaries
    from packer.verify import verify

    if quick and deep:
        raise click.UsageError("Give either --quick or --deep, not both.")
    depth = "quick" if quick else "deep" if deep else "full"
    with failures_as_messages(as_json, "Interrupted."), console.progress("MB", 10**6) as progress:
        verdict = verify(pack, depth) if quick else verify(pack, depth, progress)
        if source and not verdict.problems:
            from packer.changes import find_changes
            from readers.format.pack import Pack

            verdict = replace(verdict, source_changes=find_changes(Pack(pack)).counts)
    report(as_json, summaries.verify_data(pack, depth, verdict), summaries.verify_lines(pack, depth, verdict))
    sys.exit(0 if verdict.ok else 1)


def report(as_json: bool, data: dict[str, Any], lines: list[str]) -> None:
    import json

    from packer.console import say

    say(*([json.dumps(data)] if as_json else lines))


@contextmanager
def failures_as_messages(as_json: bool, interrupted: str) -> Iterator[None]:
    from packer import console, summaries
    from packer.errors import BuildError, TooManyBad
    from readers.format.errors import PackError

    details: dict[str, Any] = {}
    try:
        yield
        return
    except TooManyBad as error:
        console.say("Bad files:", *summaries.bad_lines(error.bad, error.listing), err=True)
        message, details = str(error), {"bad_files": summaries.bad_data(error.bad)}
    except (BuildError, PackError) as error:
        message = str(error)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        message = f"{where}{error.strerror or error}. Mend that and run the command again; finished work is kept."
    except MemoryError:
        message = "Out of memory. Run the command again with fewer --workers; finished work is kept."
    except KeyboardInterrupt:
        message = interrupted
    console.say(f"Error: {message}", err=True)
    report(as_json, {"ok": False, "error": message, **details}, [])
    sys.exit(1)
