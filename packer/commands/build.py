"""`packer build` and `packer.build`, and the summary of a build or an update."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import click

from packer import console
from packer.commands import options
from packer.commands.calls import PathLike, Result, as_call, as_command, listing_work
from packer.commands.dry_run import estimate_lines
from packer.commands.shared import Command, bad_data, bad_lines, failures_as_messages, print_result
from packer.console import channels_text, counted, counts_text, labelled, shortened, size_text
from readers.format.recipe import CHROMAS, FILTERS, FITS, MODES

if TYPE_CHECKING:
    from packer.building.summary import Summary


_CHANGES = {
    "kept": "stored without re-encoding",
    "turned": "rotated by their EXIF orientation",
    "converted": "converted to 8-bit sRGB",
    "flattened": "with transparency flattened",
    "enlarged": "enlarged",
}


def build(source: Any, out: PathLike, *, dry_run: bool = False, progress: bool = True, **keywords: Any) -> Result:
    """Packs `source` into the directory `out`. The options are those of `packer build`, as in `val_fraction=0.1`.

    `source` is a path, or a sequence or map-style dataset of images, `(image, target)` pairs or dicts, or a dict of
    those by split. An image is a path, bytes, a PIL image, an array or a tensor. Raises `packer.BuildError`.
    """
    from packer.building import run
    from packer.building.estimate import estimate
    from packer.keywords import build_options
    from packer.options import PYTHON_SOURCE

    checked, stages = build_options(source, out, keywords), console.Stages(is_shown=progress)

    def command_for(changes: Mapping[str, Any]) -> str:
        changed = {**keywords, **changes, "dry_run": dry_run}
        if checked.source == PYTHON_SOURCE:
            return as_call("build", changes)
        return as_command("build", [changed.pop("source", checked.source), out], changed)

    with listing_work(command_for):
        if dry_run:
            expected = estimate(checked, stages)
            return Result({"ok": True, **asdict(expected)}, estimate_lines(expected))
        summary = run.build(checked, stages)
    return Result(build_data(summary), build_lines(summary))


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


def _choice(values: Any) -> str:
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


@click.command("build", cls=BuildCommand)
@click.argument("source", type=click.Path(path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
@click.option("--size", metavar="N|HxW", help="Output size. Default: each image's own.")
@click.option(
    "--fit",
    metavar=_choice(FITS),
    help="crop (default): fill the size and cut off the rest. short: short side to N, for random crops. "
    "pad (default with masks or boxes): letterbox in black. stretch: squash. "
    "bucket: crop to the nearest of a set of shapes of about N x N pixels.",
)
@click.option("--filter", metavar=_choice(FILTERS), help="Antialiased resizing filter. Default: bilinear.")
@click.option(
    "--codec",
    metavar="NAME",
    help="jpeg (default), lossless raw, or already normalized float16.",
)
@click.option("--quality", metavar="N", help="JPEG quality, from 1 to 100. Default: 90.")
@click.option("--chroma", metavar=_choice(CHROMAS), help="JPEG chroma subsampling. Default: 444, which is none.")
@click.option(
    "--restart-markers/--no-restart-markers",
    default=None,
    help="JPEG restart markers, which let a crop decode without the rest. Default: with --fit short or no --size.",
)
@click.option("--mode", metavar=_choice(MODES), help="rgb (default), gray, or gray16, which keeps all 16 bits.")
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
@options.label
@options.pattern
@options.split
@options.classes
@click.option("--numeric-classes", is_flag=True, help="Give class folders named 0, 1, 2, ... those numbers as ids.")
@click.option(
    "--val-fraction",
    metavar="F",
    help="Hold out this share of each class as the split val.",
)
@options.group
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
@options.pair
@options.root
@options.exclude
@click.option("--path-column", metavar="COLUMN", help="The column, key or field of the images, if it is not obvious.")
@click.option("--split-column", metavar="COLUMN", help="The column of the splits, if it is not obvious.")
@click.option("--max-megapixels", metavar="N", help="Larger images are bad files. Default: 250.")
@options.workers
@options.scheduler
@click.option("--overwrite", is_flag=True, help="Replace an existing pack, once the new one is whole.")
@click.option("--strict", is_flag=True, help="Fail if any file is bad.")
@options.max_bad
@click.option("--dry-run", is_flag=True, help="Write nothing: estimate time, size and pixel error from a sample.")
@options.as_json
def command(source: Path, out: Path, as_json: bool, **given: Any) -> None:
    """Pack the images in SOURCE into the directory OUT.

    SOURCE is a folder (flat, by class, or by split), a CSV, TSV or JSONL manifest, a zip or tar archive, a Parquet
    or TFRecord file, a folder of those (WebDataset shards, or one for each class with --label archive), NumPy arrays,
    an LMDB of images, or another pack. For boxes, it is a COCO JSON file, a YOLO dataset's YAML file, or a Pascal
    VOC folder.

    Run the same command again to resume an interrupted build.
    """
    with failures_as_messages(as_json, resumes=not given["dry_run"]):
        result = build(source, out, **given)
    print_result(as_json, result.data, result.lines)


def build_data(summary: Summary) -> dict[str, Any]:
    from packer.sources.splits import is_training

    header = summary.header
    splits = {split.name: split.samples for split in header.splits if split.name}
    arguments = [repr(str(summary.out))]
    if len(splits) > 1:
        arguments.append(f"split={next(filter(is_training, splits), next(iter(splits)))!r}")
    if header.field_of_kind("boxes") is None:  # torchvision's detectors normalize for themselves
        arguments.append("normalize=True")
    return {
        "ok": True,
        "pack": str(summary.out),
        "samples": header.samples,
        "splits": splits,
        "classes": list(header.classes),
        "labels": {field.name: field.kind for field in header.fields},
        "recipe": asdict(header.recipe),
        **asdict(header.statistics),
        "bad_files": bad_data(summary.bad),
        "source_bytes": summary.source_bytes,
        "pack_bytes": sum(file.size_bytes for file in header.files),
        "shards": len(header.shards),
        "changes": summary.changes,
        "ambiguous_orientation": summary.ambiguous_orientation,
        "shared_between_splits": summary.shared_between_splits,
        "cut_share": summary.cut_share,
        "updated": summary.updated,
        "notes": summary.notes + _warnings(summary),
        "seconds": round(summary.seconds, 3),
        "python": f"dataset = readers.LMDBDataset({', '.join(arguments)})",
    }


def build_lines(summary: Summary) -> list[str]:
    data = build_data(summary)
    classes = data["classes"]
    names = ", ".join(classes[:8]) + (", ..." if len(classes) > 8 else "")
    rows = {
        "Changes": summary.updated and (counts_text(summary.updated) or "nothing had changed"),
        "Splits": ", ".join(f"{name} {count:,}" for name, count in data["splits"].items()),
        "Labels": ", ".join(f"{name} ({kind})" for name, kind in data["labels"].items()) or "none: every target is -1",
        "Classes": f"{len(classes):,}: {names}" if classes else "",
        "Size": f"{size_text(data['source_bytes'])} before, {size_text(data['pack_bytes'])} after, "
        f"in {counted(data['shards'], 'shard')}",
        "Mean": channels_text(data["mean"]),
        "Std": channels_text(data["std"]),
        "Images": ", ".join(f"{n:,} {_CHANGES[change]}" for change, n in summary.changes.items() if n),
        "Bad files": f"{len(summary.bad):,} skipped" if summary.bad else "none",
    }
    samples = counted(data["samples"], "sample")
    done = f"Updated {summary.out}, which has {samples}," if summary.updated else f"Packed {samples} into {summary.out}"
    lines = [f"{done} in {summary.seconds:.1f} s."]
    lines += labelled(rows)
    lines += bad_lines(summary.bad, summary.out / summary.header.skipped.name)
    lines += data["notes"]
    lines += shortened(summary.ambiguous_orientation)
    if summary.header.recipe.fit == "bucket":
        lines.append(
            f"The buckets cut off {summary.cut_share:.0%} of the average picture. Loader batches them by shape, and "
            "DataLoader does with batch_sampler=readers.BucketSampler(...)."
        )
    elif summary.cut_share > 0:
        lines.append(
            f"--fit crop cut off {summary.cut_share:.0%} of the average picture. "
            "--fit short keeps it all, and suits random crops."
        )
    if not summary.one_shape and summary.header.recipe.fit != "bucket":
        lines.append("Samples differ in shape: to batch them, give a transform that crops, such as RandomResizedCrop.")
    return [*lines, "Open it with:", "  import readers", f"  {data['python']}"]


def _warnings(summary: Summary) -> list[str]:
    notes = []
    if summary.shared_between_splits:
        notes.append(
            f"Samples whose identical image is in another split too: {summary.shared_between_splits:,}. That leaks "
            f"between the splits. `packer audit {shlex.quote(str(summary.out))}` lists them."
        )
    if summary.ambiguous_orientation:
        notes.append(
            "Images that were rotated or mirrored by their EXIF orientation, and whose masks or boxes may have been "
            f"drawn before that: {len(summary.ambiguous_orientation):,}. Check them, and if so, pass --ignore-exif."
        )
    return notes
