"""`packer info`, and what it found. The report shows the same rows."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from packer.commands import options
from packer.commands.shared import Command, failures_as_messages, print_result
from packer.console import LISTED, channels_text, counted, labelled, shortened, size_text


@click.command("info", cls=Command)
@options.pack
@options.as_json
def command(pack: str, as_json: bool) -> None:
    """Show what PACK holds, and how it was made."""
    from packer.info import describe
    from readers.format.pack import Pack

    with failures_as_messages(as_json):
        facts = describe(Pack.open(pack))
    print_result(as_json, {"ok": True, **facts}, info_lines(facts))


def info_lines(facts: dict[str, Any]) -> list[str]:
    lines = [f"{Path(facts['pack']).name}: {counted(facts['samples'], 'sample')}", *labelled(info_rows(facts))]
    for field in facts["labels"]:
        if classes := field.get("classes"):
            lines.append(f"{counted(len(classes), 'class')} in {field['name']!r}, by id, with their {unit_of(field)}:")
            width = min(40, max(map(len, classes[:LISTED])))
            entries = [
                f"{i:>2}  {name:<{width}}  {field['counts'][i]:>9,}  {by_split(field, i)}".rstrip()
                for i, name in enumerate(classes[:LISTED])
            ]
            lines += shortened(entries, total=len(classes))
            if field["unlabelled"]:
                lines.append(f"    {counted(field['unlabelled'], 'sample')} with none")
    if bad := facts["bad_files"]:
        lines += ["Bad files:", *shortened([f"{entry['path']}: {entry['reason']}" for entry in bad])]
    return lines


def info_rows(facts: dict[str, Any]) -> dict[str, str]:
    return {
        "Splits": ", ".join(f"{name} {count:,}" for name, count in facts["splits"].items()),
        "Labels": ", ".join(f"{field['name']} ({field['kind']})" for field in facts["labels"]) or "none",
        "Shape": _shapes(facts["shapes"]),
        "Recipe": _recipe(facts["recipe"]),
        "Masks": _masks(facts),
        "Mean": channels_text(facts["mean"]),
        "Std": channels_text(facts["std"]),
        "Size": f"{size_text(facts['pack_bytes'])} in {counted(facts['shards'], 'shard')}, "
        f"from {size_text(facts['source_bytes'])}",
        "Source": f"{facts['source']['path']} ({facts['source']['kind']})",
        "Source shape": _shapes(facts["source_shapes"]),
        "Bad files": f"{len(facts['bad_files']):,} skipped" if facts["bad_files"] else "none",
        "Fingerprint": facts["fingerprint"],
    }


def unit_of(field: dict[str, Any]) -> str:
    """Returns the noun for what the field's class counts count, such as boxes."""
    from packer.kinds import BUILDERS

    return BUILDERS[field["kind"]].unit


def by_split(field: dict[str, Any], class_id: int) -> str:
    return ", ".join(f"{name} {counts[class_id]:,}" for name, counts in field["split_counts"].items())


def _masks(facts: dict[str, Any]) -> str:
    return "".join(
        f"{'binary, ' if field['binary'] else ''}ignore index {facts['recipe']['ignore_index']}"
        for field in facts["labels"]
        if field["kind"] == "mask"
    )


def _shapes(shapes: dict[str, Any]) -> str:
    commonest, smallest, largest = ("{}x{}".format(*shapes[name]) for name in ("commonest", "smallest", "largest"))
    if shapes["distinct"] == 1:
        return commonest
    return f"{smallest} to {largest}, most often {commonest} ({shapes['distinct']:,} shapes, height first)"


def _recipe(recipe: dict[str, Any]) -> str:
    """Returns the recipe as the options that would make it again."""
    from readers.format.codecs import CODECS

    size, codec_options = recipe["size"], CODECS[recipe["codec"]].options
    shown = {
        "size": size and (size[0] if size[0] == size[1] else "{}x{}".format(*size)),
        "fit": size and recipe["fit"],
        "filter": size and recipe["filter"],
        "codec": recipe["codec"],
        "quality": "quality" in codec_options and recipe["quality"],
        "chroma": "chroma" in codec_options and recipe["chroma"],
        "mode": recipe["mode"],
        "background": min(recipe["background"]) < 255 and ",".join(map(str, recipe["background"])),
        "range": recipe["range"] and "{:g} {:g}".format(*recipe["range"]),
    }
    options = [f"--{name} {value}" for name, value in shown.items() if value]
    flags = [name for name in ("restart_markers", "ignore_icc", "ignore_exif") if recipe[name]]
    options += [f"--{name.replace('_', '-')}" for name in flags]
    if "restart_markers" in codec_options and recipe["fit"] == "short" and not recipe["restart_markers"]:
        options.append("--no-restart-markers")
    return " ".join(options)
