"""What the user typed after `packer build`, as checked options."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from readers.format.recipe import LABEL_KINDS, MAX_SIDE, Recipe

if TYPE_CHECKING:
    from packer.build.run import Options
    from packer.build.selection import MaxBad

NAMED_STATISTICS = {"imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))}


def parse_size(context: click.Context, option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,9})(?:\s*[x\u00d7,]\s*(\d{1,9}))?", text.strip().lower())
    sides = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not all(1 <= side <= MAX_SIDE for side in sides):
        raise click.BadParameter(f"{text!r} is not N or HxW, such as 224 or 480x640, with sides of 1 to {MAX_SIDE:,}.")
    return sides


def parse_codec(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    from readers.format.codecs import CODECS

    return click.Choice(list(CODECS), case_sensitive=False).convert(text, option, context)


def parse_channels(context: click.Context, option: click.Parameter, text: str | None) -> tuple[float, ...] | None:
    if text is None:
        return None
    lowest = 1e-4 if option.name == "std" else 0
    try:
        values = tuple(map(float, re.split(r"[\s,]+", text.strip("[](), "))))
    except ValueError:
        values = ()
    if len(values) not in (1, 3) or not all(lowest <= value <= 1 for value in values):
        raise click.BadParameter(
            f"{text!r} is not one number or three, from {lowest:g} to 1, such as 0.485,0.456,0.406. "
            "Divide values on a 0..255 scale by 255."
        )
    return values


def parse_max_bad(context: click.Context, option: click.Parameter, text: str | None) -> "MaxBad | None":
    if text is None:
        return None
    from packer.build.selection import MaxBad

    if not re.fullmatch(r"\d+|(100|\d?\d?(\.\d+)?)(?<=\d)\s*%", text.strip()):
        raise click.BadParameter(f"{text!r} is not a count or a percentage, such as 100 or 5%.")
    return MaxBad(float(text.strip("% ")), "%" in text)


def parse_labels(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> tuple[tuple[str, str | None], ...]:
    kinds = {kind.replace("-", ""): kind for kind in LABEL_KINDS}
    labels = []
    for text in texts:
        name, colon, kind = text.rpartition(":")
        if colon and (kind := re.sub("[-_ ]", "", kind.lower())) not in kinds:
            raise click.BadParameter(f"{text!r} does not end in one of the kinds {', '.join(LABEL_KINDS)}.")
        labels.append((name, kinds[kind]) if colon else (text, None))
    return tuple(labels)


def parse_classes(context: click.Context, option: click.Parameter, path: Path | None) -> tuple[str, ...] | None:
    if path is None:
        return None
    try:
        names = tuple(filter(None, map(str.strip, path.read_text("utf-8-sig").splitlines())))
    except UnicodeDecodeError:
        raise click.BadParameter(f"{path} is not UTF-8 text.") from None
    if not names or len(set(names)) < len(names):
        raise click.BadParameter(f"{path} must have one class on each line, and none twice.")
    return names


def parse_colours(context: click.Context, option: click.Parameter, path: Path | None) -> dict[int, str] | None:
    if path is None:
        return None
    from packer.labels.colours import read_colours

    try:
        return read_colours(path)
    except UnicodeDecodeError:
        raise click.BadParameter(f"{path} is not UTF-8 text.") from None
    except ValueError as problem:
        raise click.BadParameter(f"{path}: {problem}.") from None


def parse_colour(context: click.Context, option: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    from PIL import ImageColor

    try:
        colour = ImageColor.getrgb(f"rgb({text})" if text[:1].isdigit() else text)
    except ValueError:
        colour = None
    if not colour or len(colour) > 3 or max(colour) > 255:
        raise click.BadParameter(f"{text!r} is not a colour such as black, '#808080' or 128,128,128.")
    return colour


def join_channel_values(arguments: list[str]) -> list[str]:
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


def build_options(given: dict[str, Any]) -> "Options":
    """`given` holds None for each option left out. Raises click.UsageError for options that make no sense together."""
    from packer.build.run import Options
    from packer.build.selection import MaxBad, Selection
    from packer.labels.choose import LabelOptions
    from packer.sources.folder import is_pack
    from readers.format.header import read_header

    for one, other in (
        ("strict", "max_bad"),
        ("workers", "scheduler"),
        ("stats", "mean"),
        ("stats", "std"),
        ("classes", "numeric_classes"),
        ("mask_colours", "mask_threshold"),
    ):
        if given[one] and given[other]:
            raise click.UsageError(f"Give either {_flag(one)} or {_flag(other)}, not both.")
    for name in ("ignore_index", "mask_colours", "mask_threshold", "mask_suffix"):
        if given[name] is not None and not given["masks"]:
            raise click.UsageError(f"{_flag(name)} needs --masks.")
    like = read_header(given["like"]) if given["like"] else None
    mode = read_header(given["source"]).recipe.mode if is_pack(str(given["source"])) else Recipe().mode
    recipe = _recipe(given, like.recipe if like else Recipe(mode=mode))
    mean, std = (like.statistics.mean, like.statistics.std) if like else (None, None)
    mean, std = NAMED_STATISTICS[given["stats"]] if given["stats"] else (given["mean"] or mean, given["std"] or std)
    if any(values and len(values) > recipe.channels for values in (mean, std)):
        raise click.UsageError(
            f"--mode {recipe.mode} has one channel, but --mean, --std, --stats or --like gives three."
        )
    mask = next((field for field in like.fields if field.kind == "mask"), None) if like else None
    if mask and given["mask_threshold"] and len(mask.classes) > 2:
        raise click.UsageError(f"--mask-threshold gives two classes, but the masks of --like have {len(mask.classes)}.")
    return Options(
        recipe=recipe,
        mean=mean and mean * (recipe.channels // len(mean)),
        std=std and std * (recipe.channels // len(std)),
        selection=Selection(
            labels=LabelOptions(
                columns=given["label"],
                classes=given["classes"],
                numeric_classes=given["numeric_classes"],
                like=like.fields if like else (),
                like_palette=like.source.get("mask_palette", ()) if like else (),
                masks=bool(given["masks"]),
                ignore_index_given=given["ignore_index"] is not None
                or bool(like and Selection.recall(like).labels.ignore_index_given),
                mask_classes=tuple((given["mask_colours"] or {}).values()),
            ),
            max_bad=MaxBad(0) if given["strict"] else given["max_bad"],
            **{
                name: given[name]
                for name in ("source", "val_fraction", "root", "masks", "mask_suffix", "path_column", "split_column")
            },
        ),
        fit_is_default=bool(recipe.size) and not (given["fit"] or (like and like.recipe.size)),
        scheduler=given["scheduler"],
        workers=given["workers"],
        overwrite=given["overwrite"],
    )


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _recipe(given: dict[str, Any], base: Recipe) -> Recipe:
    from readers.format.codecs import CODECS

    chosen = {name: given[name] for name in vars(base) if given.get(name) is not None and given[name] is not False}
    if "mask_colours" in chosen or "mask_threshold" in chosen:  # each replaces the other, which --like may have given
        base = replace(base, mask_colours=(), mask_threshold=None)
    recipe = replace(base, **chosen)
    recipe = replace(recipe, mask_colours=tuple(recipe.mask_colours))
    if recipe.mode == "gray16":
        if not CODECS[chosen.get("codec", "raw")].holds_16_bits:
            raise click.UsageError("--mode gray16 needs --codec raw: the others hold fewer than 16 bits.")
        recipe = replace(recipe, codec=chosen.get("codec", "raw"))
    for name in ("fit", "filter"):
        if name in chosen and not recipe.size:
            raise click.UsageError(f"--{name} needs --size: without it, images are not resized.")
    if recipe.size and recipe.fit == "short" and recipe.size[0] != recipe.size[1]:
        raise click.UsageError("--fit short takes one number as --size: the length of the short side.")
    if recipe.range and not -math.inf < recipe.range[0] < recipe.range[1] < math.inf:
        raise click.UsageError("--range needs LO below HI, such as --range 0 4095 for 12-bit data.")
    codec_options = CODECS[recipe.codec].options
    for name in ("quality", "chroma", "restart_markers"):
        if name in chosen:
            if name not in codec_options:
                raise click.UsageError(f"{_flag(name)} is for --codec jpeg, not {recipe.codec}.")
            recipe = replace(recipe, keep_jpeg=False)
    markers = given["restart_markers"]
    if markers is None and given["like"] and not chosen.keys() & {"size", "fit", "codec"}:
        markers = base.restart_markers
    elif markers is None:  # samples that differ in shape are there to be cropped
        markers = not recipe.size or recipe.fit == "short"
    return replace(recipe, restart_markers=markers and "restart_markers" in codec_options)
