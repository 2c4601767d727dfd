"""The commands that write a pack."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar

import click

from packer.commands import options
from packer.commands.shared import (
    Command,
    failures_as_messages,
    json_option,
    pack_argument,
    print_result,
    workers_option,
)
from readers.format.recipe import CHROMAS, FILTERS, FITS, LABEL_KINDS, MODES

max_bad_option = click.option(
    "--max-bad",
    metavar="N|P%",
    callback=options.parse_max_bad,
    help="Bad files to allow. Default: 10 files or 1%, whichever is more, and at most half of any class or split.",
)
root_option = click.option(
    "--root",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Where the images of a manifest, COCO or YOLO file are. Default: beside it.",
)
label_option = click.option(
    "--label",
    metavar="COLUMN[:KIND]",
    multiple=True,
    callback=options.parse_labels,
    help=f"A column to use as a label; repeat it for several, or pass --label none. Kinds: {', '.join(LABEL_KINDS)}.",
)
classes_option = click.option(
    "--classes",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    callback=options.parse_classes,
    help="A file with one class on each line, in the order of their ids.",
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, whose workers see the same paths."
)


class BuildCommand(Command):
    headings: ClassVar = {
        "size": "Pixels",
        "mean": "Statistics",
        "label": "Labels and splits",
        "masks": "Masks",
        "root": "Reading the source",
        "workers": "Running",
    }

    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        return super().parse_args(context, options.join_channel_values(arguments))


def choice(values: Any) -> click.Choice[str]:
    return click.Choice(list(values), case_sensitive=False)


@click.command(cls=BuildCommand)
@click.argument("source", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--size", metavar="N|HxW", callback=options.parse_size, help="Output size. Default: each image's own.")
@click.option(
    "--fit",
    type=choice(FITS),
    help="crop (default): fill the size and cut off the rest. short: short side to N, for random crops. "
    "pad (default with masks or boxes): letterbox in black. stretch: squash.",
)
@click.option("--filter", type=choice(FILTERS), help="Antialiased resizing filter. Default: bilinear.")
@click.option(
    "--codec",
    metavar="NAME",
    callback=options.parse_codec,
    help="jpeg (default), lossless raw, or already normalized float16.",
)
@click.option("--quality", type=click.IntRange(1, 100), metavar="N", help="JPEG quality, from 1 to 100. Default: 90.")
@click.option("--chroma", type=choice(CHROMAS), help="JPEG chroma subsampling. Default: 444, which is none.")
@click.option(
    "--restart-markers/--no-restart-markers",
    default=None,
    help="JPEG restart markers, which let a crop decode without the rest. Default: with --fit short or no --size.",
)
@click.option("--mode", type=choice(MODES), help="rgb (default), gray, or gray16, which keeps all 16 bits.")
@click.option(
    "--background", metavar="COLOUR", callback=options.parse_colour, help="Behind transparency. Default: white."
)
@click.option("--ignore-icc", is_flag=True, help="Do not convert embedded colour profiles to sRGB.")
@click.option("--ignore-exif", is_flag=True, help="Do not rotate or mirror images by their EXIF orientation.")
@click.option(
    "--range",
    type=(float, float),
    metavar="LO HI",
    help="Black and white in 16-bit and float images. Default: 0 65535, or 0 1.",
)
@click.option(
    "--mean", metavar="R,G,B", callback=options.parse_channels, help="Per channel, on a 0..1 scale. Default: measured."
)
@click.option("--std", metavar="R,G,B", callback=options.parse_channels, help="Likewise, the standard deviation.")
@click.option("--stats", type=choice(options.NAMED_STATISTICS), help="Use a well-known mean and std.")
@click.option(
    "--like",
    metavar="PACK",
    type=click.Path(exists=True, path_type=Path),
    help="Take the recipe, class ids and statistics from this pack. Other options override them.",
)
@label_option
@classes_option
@click.option("--numeric-classes", is_flag=True, help="Give class folders named 0, 1, 2, ... those numbers as ids.")
@click.option(
    "--val-fraction",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="F",
    help="Hold out this share of each class as the split val.",
)
@click.option(
    "--masks",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder with a mask for each image, of the same name or with a suffix such as _mask.",
)
@click.option("--mask-suffix", metavar="TEXT", help="Of several masks for each image, the kind whose names end so.")
@click.option(
    "--ignore-index", type=click.IntRange(-32768, 65535), metavar="N", help="What a mask's padding holds. Default: 255."
)
@click.option(
    "--mask-colours",
    "--mask-colors",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    callback=options.parse_colours,
    help="For masks in colour: a line such as road,128,64,128 for each class, in the order of their ids.",
)
@click.option(
    "--mask-threshold",
    type=click.IntRange(1, 65535),
    metavar="N",
    help="For black and white masks with soft edges or in JPEG: values of N or more become 1, and the rest 0.",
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
@click.option("--dry-run", is_flag=True, help="Write nothing: estimate time, size and pixel error from a sample.")
@json_option
def build(out: Path, dry_run: bool, as_json: bool, **given: Any) -> None:
    """Pack the images in SOURCE into the directory OUT.

    SOURCE is a folder (flat, by class, or by split), a CSV, TSV or JSONL manifest, a zip or tar archive, a Parquet
    file, a folder of those (WebDataset shards, or one for each class with --label archive), an LMDB of images, or
    another pack. For boxes, it is a COCO JSON file, a YOLO dataset's YAML file, or a Pascal VOC folder.

    Run the same command again to resume an interrupted build.
    """
    from packer import console
    from packer.build.run import build
    from packer.summaries.build import build_data, build_lines

    with failures_as_messages(as_json, resumes=not dry_run):
        checked = options.build_options(given)
        if dry_run:
            from packer.build.estimate import estimate
            from packer.summaries.estimate import estimate_lines

            expected = estimate(out, checked, console.Stages())
            return print_result(as_json, {"ok": True, **asdict(expected)}, estimate_lines(expected))
        summary = build(out, checked, console.Stages())
    print_result(as_json, build_data(summary), build_lines(summary))


@click.command(cls=Command)
@pack_argument
@click.option("--source", type=click.Path(exists=True, path_type=Path), help="The source's new place, if it moved.")
@root_option
@click.option("--masks", type=click.Path(exists=True, file_okay=False, path_type=Path), help="The masks' new place.")
@label_option
@classes_option
@click.option("--allow-removals", is_flag=True, help="Go on even if over a tenth of the samples or labels would go.")
@click.option("--recompute-stats", is_flag=True, help="Measure the mean and std again. Trained models expect the old.")
@workers_option
@scheduler_option
@max_bad_option
@json_option
def update(pack: Path, as_json: bool, **given: Any) -> None:
    """Bring PACK in line with its source, preparing only what changed.

    It uses the build's options and checks, but class ids never shift and the statistics stay. It also rebuilds
    damaged shards and reclaims dead space. Options given here replace the remembered ones.
    """
    from packer import console
    from packer.summaries.build import build_data, build_lines
    from packer.update import UpdateOptions, update

    with failures_as_messages(as_json, resumes=True):
        summary = update(pack, UpdateOptions(**given), console.Stages())
    print_result(as_json, build_data(summary), build_lines(summary))
