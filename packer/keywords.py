"""The keywords of `build` and `update` to `Options`, refusing those that make no sense together."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from packer.building.remembered import check_paths_are_known, recall
from packer.errors import BuildError, OptionError
from packer.options import PYTHON_SOURCE, MaxBad, Options
from packer.parsing import NAMED_STATISTICS, PARSERS, flag, parse
from packer.sources.folder import is_pack
from readers.format.codecs import CODECS
from readers.format.files import is_url
from readers.format.geometry import BUCKET_STEP
from readers.format.header import read_header
from readers.format.recipe import Recipe

# The keywords that go into `Options` as they are, with the fields that they set there
_SHARED = {
    "label": "labels",
    "pattern": "patterns",
    "split": "split_files",
    "pair": "pairs",
    **{name: name for name in ("root", "masks", "classes", "exclude", "group", "max_bad", "workers", "scheduler")},
}
_UPDATE_ONLY = ("allow_removals", "recompute_stats")
_BUILD_ONLY = ("numeric_classes", "val_fraction", "mask_suffix", "path_column", "split_column", "overwrite")
_EXCLUSIVE = (
    ("strict", "max_bad"),
    ("workers", "scheduler"),
    ("stats", "mean"),
    ("stats", "std"),
    ("classes", "numeric_classes"),
    ("mask_colours", "mask_threshold"),
)
_NEEDS = {
    "group": "val_fraction",
    **dict.fromkeys(("ignore_index", "mask_colours", "mask_threshold", "mask_suffix"), "masks"),
}


def build_options(source: Any, out: str | os.PathLike[str], keywords: Mapping[str, Any]) -> Options:
    given = parse(keywords, PARSERS.keys() - {"source", *_UPDATE_ONLY})
    for one, other in _EXCLUSIVE:
        if one in given and other in given:
            raise OptionError(f"Give either {flag(one)} or {flag(other)}, not both.")
    for name, needed in _NEEDS.items():
        if name in given and needed not in given:
            raise OptionError(f"{flag(name)} needs {flag(needed)}.")
    fields = _source_fields(source) | _plain_fields(given, _BUILD_ONLY)
    if "strict" in given:
        fields["max_bad"] = MaxBad(0)

    like = read_header(given["like"]) if "like" in given else None
    source_recipe = read_header(fields["source"]).recipe if is_pack(str(fields["source"])) else Recipe()
    recipe = _recipe(
        given, like.recipe if like else Recipe(mode=source_recipe.mode, ignore_index=source_recipe.ignore_index)
    )
    mean, std = (like.statistics.mean, like.statistics.std) if like else (None, None)
    mean, std = (
        NAMED_STATISTICS[given["stats"]] if "stats" in given else (given.get("mean", mean), given.get("std", std))
    )
    if any(values and len(values) > recipe.channels for values in (mean, std)):
        raise OptionError(f"--mode {recipe.mode} has one channel, but --mean, --std, --stats or --like gives three.")
    mask = next((field for field in like.fields if field.kind == "mask"), None) if like else None
    if mask and "mask_threshold" in given and len(mask.classes) > 2:
        raise OptionError(f"--mask-threshold gives two classes, but the masks of --like have {len(mask.classes)}.")
    if is_url(out) and not Path(out).parent.exists():
        raise BuildError("A pack cannot be built at a URL. Build it on a local disk, and send it with `packer copy`.")
    return Options(
        out=Path(out).expanduser(),
        recipe=recipe,
        fit_is_default=bool(recipe.size) and not ("fit" in given or (like and like.recipe.size)),
        mean=mean and mean * (recipe.channels // len(mean)),
        std=std and std * (recipe.channels // len(std)),
        like=like.fields if like else (),
        like_palette=like.source.get("mask_palette", ()) if like else (),
        ignore_index_given="ignore_index" in given or bool(like and recall(like, given["like"]).ignore_index_given),
        mask_classes=tuple(given.get("mask_colours", {}).values()),
        **fields,
    )


def update_options(pack: str | os.PathLike[str], source: Any, keywords: Mapping[str, Any]) -> Options:
    """Returns the options that the pack remembers, with those that are given in their place."""
    given, root = parse(keywords, {*_SHARED, *_UPDATE_ONLY}), Path(pack).expanduser()
    known = recall(read_header(root), root)
    if "masks" in given and not known.masks:
        raise BuildError(f"{root} has no masks. To add them, build it again with --masks.")
    if "group" in given and not known.val_fraction:
        raise OptionError(f"--group is for a pack that was built with --val-fraction, which {root} was not.")
    options = replace(known, **_plain_fields(given, _UPDATE_ONLY), **({} if source is None else _source_fields(source)))
    check_paths_are_known(options)
    return options


def _source_fields(source: Any) -> dict[str, Any]:
    if isinstance(source, str | os.PathLike):
        return parse({"source": source}, ["source"])
    return {"source": PYTHON_SOURCE, "dataset": source}


def _plain_fields(given: Mapping[str, Any], more: tuple[str, ...]) -> dict[str, Any]:
    return {_SHARED.get(name, name): value for name, value in given.items() if name in _SHARED or name in more}


def _recipe(given: Mapping[str, Any], base: Recipe) -> Recipe:
    chosen = {name: given[name] for name in vars(base) if given.get(name, False) is not False}
    if "mask_colours" in chosen or "mask_threshold" in chosen:  # each replaces the other, which --like may have given
        base = replace(base, mask_colours=(), mask_threshold=None)
    recipe = replace(base, **chosen)
    recipe = replace(recipe, mask_colours=tuple(recipe.mask_colours))
    if recipe.mode == "gray16":
        if not CODECS[chosen.get("codec", "raw")].holds_16_bits:
            raise OptionError("--mode gray16 needs --codec raw: the others hold fewer than 16 bits.")
        recipe = replace(recipe, codec=chosen.get("codec", "raw"))
    for name in ("fit", "filter"):
        if name in chosen and not recipe.size:
            raise OptionError(f"--{name} needs --size: without it, images are not resized.")
    if recipe.size and recipe.fit == "bucket" and (recipe.size[0] != recipe.size[1] or recipe.size[0] % BUCKET_STEP):
        raise OptionError(f"--fit bucket takes a multiple of {BUCKET_STEP} as --size: the side of the square bucket.")
    if recipe.size and recipe.fit == "short" and recipe.size[0] != recipe.size[1]:
        raise OptionError("--fit short takes one number as --size: the length of the short side.")
    codec_options = CODECS[recipe.codec].options
    for name in ("quality", "chroma", "restart_markers"):
        if name in chosen:
            if name not in codec_options:
                raise OptionError(f"{flag(name)} is for --codec jpeg, not {recipe.codec}.")
            recipe = replace(recipe, keep_jpeg=False)
    markers = given.get("restart_markers")
    if markers is None and "like" in given and not chosen.keys() & {"size", "fit", "codec"}:
        markers = base.restart_markers
    elif markers is None:  # samples that differ in shape are there to be cropped
        markers = not recipe.size or recipe.fit == "short"
    return replace(recipe, restart_markers=markers and "restart_markers" in codec_options)
