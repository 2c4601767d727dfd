"""--val-fraction: a validation split with the same share of each class."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from packer.errors import BuildError
from packer.sources.moves import find_moves, keys_of
from packer.sources.source import Item
from packer.sources.splits import is_training, is_validation
from readers.format.errors import PackError
from readers.format.files import checksum
from readers.format.pack import Pack


def hold_out(
    items: Sequence[Item], class_ids: Sequence[int], fraction: float, earlier: Mapping[str, bool]
) -> list[Item]:
    """Each class gives up the paths with the lowest hashes. Those in `earlier` stay on their side (True for val)."""
    splits = {item.split for item in items}
    if any(map(is_validation, splits)) or not any(not name or is_training(name) for name in splits):
        raise BuildError(
            f"--val-fraction needs a training split and no validation split, but found: {', '.join(sorted(splits))}."
        )
    # Rows that share an image stay together.
    class_of = {i.path: c for i, c in zip(items, class_ids, strict=True) if not i.split or is_training(i.split)}
    classes = defaultdict(list)
    for path, class_id in class_of.items():
        classes[class_id].append(path)
    held: set[str] = set()
    for paths in classes.values():
        kept = [path for path in paths if earlier.get(path)]
        fresh = sorted(
            (p for p in paths if p not in earlier), key=lambda p: checksum(p.encode("utf-8", "surrogateescape"))
        )
        wanted = min(max(1, round(fraction * len(paths))), len(paths) - 1)
        held.update(kept, fresh[: max(0, wanted - len(kept))])
    if not held:
        raise BuildError("--val-fraction finds nothing to hold out: no class has two images.")
    return [
        item._replace(split="val" if item.path in held else item.split or "train")
        if not item.split or is_training(item.split)
        else item
        for item in items
    ]


def earlier_sides(out: Path, fraction: float, items: Sequence[Item]) -> dict[str, bool]:
    """Which paths the pack that is being replaced held out, if it did so at the same fraction. Moves count."""
    try:
        pack = Pack(out)
        if pack.header.source.get("val_fraction") != fraction:
            return {}
        val, old = pack.split("val"), keys_of(pack)
    except PackError:
        return {}
    sides = {key[0]: sample in val for sample, key in enumerate(old)}
    moves = find_moves(old, [item[:3] for item in items], certain=False)
    return sides | {key[0]: sides[origin[0]] for key, origin in moves.items()}
