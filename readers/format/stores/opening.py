"""Chooses the store for a path or a URL."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from readers.format.files import is_remote
from readers.format.header import Header, read_header
from readers.format.stores.local import LocalStore
from readers.format.stores.store import Store


def open_store(
    location: str | os.PathLike[str],
    *,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_limit: float | str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> tuple[Header, Store]:
    """With `cache_dir`, a path is read as a URL is, which suits a network mount."""
    if cache_limit is not None and cache_dir is None:
        raise ValueError("cache_limit= is the size of the cache in cache_dir=. Pass that too.")
    if cache_dir is not None and (is_remote(cache_dir) or os.path.isfile(cache_dir)):
        raise ValueError("cache_dir= must be a folder on this machine.")
    if storage_options and not is_remote(location):
        raise ValueError(f"storage_options= is for a URL, but {location} is a path.")
    if not is_remote(location):
        location = Path(location).expanduser().absolute()
        if cache_dir is None:
            header = read_header(location)
            return header, LocalStore(location, header)
    # These load fsspec, which a local pack does without.
    from readers.format.stores.background import in_parallel
    from readers.format.stores.caches import DiskCache
    from readers.format.stores.place import Place
    from readers.format.stores.remote import RemoteStore

    place = Place(os.fspath(location), storage_options)
    if place.local and cache_dir is None:
        return open_store(place.local)
    cache = None if cache_dir is None else DiskCache(cache_dir, cache_limit)
    header, _ = in_parallel([place.whole_header, place.check_serves_ranges])
    return header, RemoteStore(place, header, cache)
