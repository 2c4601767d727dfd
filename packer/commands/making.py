"""The commands that write a pack."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar

import click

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
    help="Bad files to allow. Default: 10 files or 1%, whichever is more, and at most half of any class or split.",
)
root_option = click.option(
    "--root",
    metavar="DIRECTORY",
    help="Where the images of a manifest, COCO or YOLO file are. Default: beside it.",
)
label_option = click.option(
    "--label",
    metavar="COLUMN[:KIND]",
    multiple=True,
    help="A column to use as a label; repeat it for several, or pass --label none. NAME=COLUMN,COLUMN or "
    f"NAME=FIRST..LAST makes one label of several columns. Kinds: {', '.join(LABEL_KINDS)}. "
    "`instances` and `keypoints` add those to boxes.",
)
pattern_option = click.option(
    "--pattern",
    metavar="PATTERN",
    multiple=True,
    help="Take only the files that match, as in '{split}/{label}.*.jpg', and make a column of each named part.",
)
split_option = click.option(
    "--split",
    metavar="NAME=FILE",
    multiple=True,
    help="A file that lists one split's images, with their labels if it has any. Give it once for each split.",
)
pair_option = click.option(
    "--pair",
    metavar="NAME=DIR",
    multiple=True,
    help="A folder with a second image for each image, such as a low-resolution input, a translation target or depth.",
)
group_option = click.option(
    "--group", metavar="COLUMN", help="With --val-fraction, keep each group, such as a patient, on one side."
)
exclude_option = click.option(
    "--exclude", metavar="FILE", help="Leave out the paths in this file, also in later updates."
)
classes_option = click.option(
    "--classes",
    metavar="FILE",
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
        "masks": "Masks and pairs",
        "root": "Reading the source",
        "workers": "Running",
    }

    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        return super().parse_args(context, _join_channel_values(arguments))


def choice(values: Any) -> str:
    return f"[{'|'.join(values)}]"


def _join_channel_values(arguments: list[str]) -> list[str]:
    """`--mean 0.5 0.5 0.5` as `--mean 0.5,0.5,0.5`: click has no option of one value or three."""
    joined: list[str] = []
    for argument in arguments:
        if argument.startswith(("--mean=", "--std=")):
            option, _, argument = argument.partition("=")
            joined.append(option)
        if joined[-2:-1] in (["--mean"], ["--std"]) and re.fullmatch(r"\d*\.?\d+[,\])]?", argument):
            joined[-1] += f",{argument}"
        else:
            joined.append(argument)
    return joined


@click.command(cls=BuildCommand)
@click.argument("source", type=click.Path(path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--size", metavar="N|HxW", help="Output size. Default: each image's own.")
@click.option(
    "--fit",
    metavar=choice(FITS),
    help="crop (default): fill the size and cut off the rest. short: short side to N, for random crops. "
    "pad (default with masks or boxes): letterbox in black. stretch: squash. "
    "bucket: crop to the nearest of a set of shapes of about N x N pixels.",
)
@click.option("--filter", metavar=choice(FILTERS), help="Antialiased resizing filter. Default: bilinear.")
@click.option(
    "--codec",
    metavar="NAME",
    help="jpeg (default), lossless raw, or already normalized float16.",
)
@click.option("--quality", metavar="N", help="JPEG quality, from 1 to 100. Default: 90.")
@click.option("--chroma", metavar=choice(CHROMAS), help="JPEG chroma subsampling. Default: 444, which is none.")
@click.option(
    "--restart-markers/--no-restart-markers",
    default=None,
    help="JPEG restart markers, which let a crop decode without the rest. Default: with --fit short or no --size.",
)
@click.option("--mode", metavar=choice(MODES), help="rgb (default), gray, or gray16, which keeps all 16 bits.")
@click.option("--background", metavar="COLOUR", help="Behind transparency. Default: white.")
@click.option("--ignore-icc", is_flag=True, help="Do not convert embedded colour profiles to sRGB.")
@click.option("--ignore-exif", is_flag=True, help="Do not rotate or mirror images by their EXIF orientation.")
@click.option(
    "--range",
    type=(float, float),
    metavar="LO HI",
    help="Black and white in 16-bit and float images. Default: 0 65535, or 0 1.",
)
@click.option("--mean", metavar="R,G,B", help="Per channel, on a 0..1 scale. Default: measured.")
@click.option("--std", metavar="R,G,B", help="Likewise, the standard deviation.")
@click.option("--stats", metavar="imagenet", help="Use a well-known mean and std.")
@click.option(
    "--like",
    metavar="PACK",
    help="Take the recipe, class ids and statistics from this pack. Other options override them.",
)
@label_option
@pattern_option
@split_option
@classes_option
@click.option("--numeric-classes", is_flag=True, help="Give class folders named 0, 1, 2, ... those numbers as ids.")
@click.option(
    "--val-fraction",
    metavar="F",
    help="Hold out this share of each class as the split val.",
)
@group_option
@click.option(
    "--masks",
    metavar="DIRECTORY",
    help="A folder with a mask for each image, of the same name or with a suffix such as _mask.",
)
@click.option("--mask-suffix", metavar="TEXT", help="Of several masks for each image, the kind whose names end so.")
@click.option("--ignore-index", metavar="N", help="What a mask's padding holds. Default: 255.")
@click.option(
    "--mask-colours",
    "--mask-colors",
    metavar="FILE",
    help="For masks in colour: a line such as road,128,64,128 for each class, in the order of their ids.",
)
@click.option(
    "--mask-threshold",
    metavar="N",
    help="For black and white masks with soft edges or in JPEG: values of N or more become 1, and the rest 0.",
)
@pair_option
@root_option
@exclude_option
@click.option("--path-column", metavar="COLUMN", help="The column, key or field of the images, if it is not obvious.")
@click.option("--split-column", metavar="COLUMN", help="The column of the splits, if it is not obvious.")
@click.option("--max-megapixels", metavar="N", help="Larger images are bad files. Default: 250.")
@workers_option
@scheduler_option
@click.option("--overwrite", is_flag=True, help="Replace an existing pack, once the new one is whole.")
@click.option("--strict", is_flag=True, help="Fail if any file is bad.")
@max_bad_option
@click.option("--dry-run", is_flag=True, help="Write nothing: estimate time, size and pixel error from a sample.")
@json_option
def build(source: Path, out: Path, as_json: bool, **given: Any) -> None:
    """Pack the images in SOURCE into the directory OUT.

    SOURCE is a folder (flat, by class, or by split), a CSV, TSV or JSONL manifest, a zip or tar archive, a Parquet
    or TFRecord file, a folder of those (WebDataset shards, or one for each class with --label archive), NumPy arrays,
    an LMDB of images, or another pack. For boxes, it is a COCO JSON file, a YOLO dataset's YAML file, or a Pascal
    VOC folder.

    Run the same command again to resume an interrupted build.
    """
    from packer import api

    with failures_as_messages(as_json, resumes=not given["dry_run"]):
        result = api.build(source, out, **given)
    print_result(as_json, result.data, result.lines)


@click.command(cls=Command)
@pack_argument
@click.option("--source", metavar="PATH", help="The source's new place, if it moved.")
@root_option
@click.option("--masks", metavar="DIRECTORY", help="The masks' new place.")
@pair_option
@label_option
@pattern_option
@split_option
@group_option
@exclude_option
@classes_option
@click.option("--allow-removals", is_flag=True, help="Go on even if over a tenth of the samples or labels would go.")
@click.option("--recompute-stats", is_flag=True, help="Measure the mean and std again. Trained models expect the old.")
@workers_option
@scheduler_option
@max_bad_option
@json_option
def update(pack: str, as_json: bool, **given: Any) -> None:
    """Bring PACK in line with its source, preparing only what changed.

    It uses the build's options and checks, but class ids never shift and the statistics stay. It also rebuilds
    damaged shards and reclaims dead space. Options given here replace the remembered ones.
    """
    from packer import api

    with failures_as_messages(as_json, resumes=True):
        result = api.update(pack, **given)
    print_result(as_json, result.data, result.lines)


@click.command(cls=Command)
@click.argument("source", metavar="SRC")
@click.argument("destination", metavar="DST")
@click.option("--overwrite", is_flag=True, help="Replace a pack at DST that is not an earlier copy of SRC.")
@json_option
def copy(source: str, destination: str, overwrite: bool, as_json: bool) -> None:
    """Copy a pack between paths and URLs, such as s3://.

    Only the files that DST lacks are sent, and each is checked. A pack at DST stays whole until the new one is.
    """
    from packer import console
    from packer.copying import copy
    from readers.format.stores.place import Place

    with failures_as_messages(as_json, resumes=True), console.progress("MB", 1_000_000) as progress:
        done = copy(Place(source), Place(destination), overwrite=overwrite, progress=progress)
    sent = f"{done.copied_files:,} of {console.counted(done.files, 'file')}, {console.size_text(done.copied_bytes)}"
    print_result(as_json, {"ok": True, **asdict(done)}, [f"Copied {done.source} to {done.destination}: {sent}."])
