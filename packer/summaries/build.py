"""What a build or an update did."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packer.console import channels_text, counted, counts_text, labelled, shortened, size_text
from packer.sources.splits import is_training

if TYPE_CHECKING:
    from packer.building.summary import Summary

_CHANGES = {
    "kept": "stored without re-encoding",
    "turned": "turned upright",
    "converted": "converted to 8-bit sRGB",
    "flattened": "with transparency flattened",
    "enlarged": "enlarged",
}


def build_data(summary: "Summary") -> dict[str, Any]:
    header = summary.header
    splits = {split.name: split.samples for split in header.splits if split.name}
    split = f", split={next(filter(is_training, splits), next(iter(splits)))!r}" if len(splits) > 1 else ""
    # torchvision's detectors normalize for themselves.
    normalize = ", normalize=True" * (header.field_of_kind("boxes") is None)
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
        "python": f"dataset = readers.LMDBDataset({str(summary.out)!r}{split}{normalize})",
    }


def build_lines(summary: "Summary") -> list[str]:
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


def _warnings(summary: "Summary") -> list[str]:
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


def bad_data(bad: Sequence[tuple[str, str]]) -> list[dict[str, str]]:
    return [{"path": path, "reason": reason} for path, reason in bad]


def bad_lines(bad: Sequence[tuple[str, str]], listing: Path) -> list[str]:
    return shortened([f"{path}: {reason}" for path, reason in bad], f"all are in {listing}")
