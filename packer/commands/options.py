"""The arguments and options that several commands have."""

import click

from readers.format.recipe import LABEL_KINDS

pack = click.argument("pack")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
workers = click.option(
    "--workers",
    type=click.IntRange(1, 4096),
    metavar="N",
    help="Processes to use. Default: one for every core this process may use.",
)
exact = click.option("--exact", is_flag=True, help="Count only identical samples as duplicates.")
max_bad = click.option(
    "--max-bad",
    metavar="N|P%",
    help="Bad files to allow. Default: 10 files or 1%, whichever is more, and at most half of any class or split.",
)
root = click.option(
    "--root",
    metavar="DIRECTORY",
    help="Where the images of a manifest, COCO or YOLO file are. Default: beside it.",
)
label = click.option(
    "--label",
    metavar="COLUMN[:KIND]",
    multiple=True,
    help="A column to use as a label; repeat it for several, or pass --label none. NAME=COLUMN,COLUMN or "
    f"NAME=FIRST..LAST makes one label of several columns. Kinds: {', '.join(LABEL_KINDS)}. "
    "`instances` and `keypoints` add those to boxes.",
)
pattern = click.option(
    "--pattern",
    metavar="PATTERN",
    multiple=True,
    help="Take only the files that match, as in '{split}/{label}.*.jpg', and make a column of each named part.",
)
split = click.option(
    "--split",
    metavar="NAME=FILE",
    multiple=True,
    help="A file that lists one split's images, with their labels if it has any. Give it once for each split.",
)
pair = click.option(
    "--pair",
    metavar="NAME=DIR",
    multiple=True,
    help="A folder with a second image for each image, such as a low-resolution input, a translation target or depth.",
)
group = click.option(
    "--group", metavar="COLUMN", help="With --val-fraction, keep each group, such as a patient, on one side."
)
exclude = click.option("--exclude", metavar="FILE", help="Leave out the paths in this file, also in later updates.")
classes = click.option(
    "--classes",
    metavar="FILE",
    help="A file with one class on each line, in the order of their ids.",
)
scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, whose workers see the same paths."
)
