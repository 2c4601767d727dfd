"""Tells a moved file from a new one without reading it."""

import posixpath
from collections import Counter
from collections.abc import Sequence

from readers.format.pack import Pack

# An item's path, size and stamp
Key = tuple[str, int, int]


def keys_of(pack: Pack) -> list[Key]:
    origins = pack.column("origins")
    return list(
        zip(pack.ragged("paths").texts(), origins["size_bytes"].tolist(), origins["stamp"].tolist(), strict=True)
    )


def find_moves(old: Sequence[Key], new: Sequence[Key], *, certain: bool) -> dict[Key, Key]:
    """Each moved file's new key, and its old one. Moving keeps a file's size and stamp.

    To be `certain`, it must also keep its name, and no other file may share its size and stamp, as bitmaps out of
    one archive do.
    """
    before, after = set(old), set(new)
    gone, arrived = sorted(before - after), sorted(after - before)
    if not (gone and arrived):
        return {}
    by_name = {_named(key): key for key in gone}
    if not certain:
        by_stamp = {key[1:]: key for key in gone}
        return {key: origin for key in arrived if (origin := by_name.get(_named(key)) or by_stamp.get(key[1:]))}
    twins = Counter(key[1:] for key in before) | Counter(key[1:] for key in after)
    return {key: by_name[_named(key)] for key in arrived if _named(key) in by_name and twins[key[1:]] == 1}


def _named(key: Key) -> Key:
    return posixpath.basename(key[0]), key[1], key[2]
