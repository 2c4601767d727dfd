"""--exclude: leaves out the listed paths."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from packer.errors import BuildError
from packer.sources.finder import as_path
from packer.sources.lists import read_exclusions
from packer.sources.names import spelling_key
from packer.sources.source import Source


def apply_exclusions(source: Source, file: Path, root: Path) -> Source:
    """A listed path is the pack's own, or that file's absolute path or its path from here, in any letter case."""
    entries = read_exclusions(file)
    exact, respelled = defaultdict(list), defaultdict(list)
    for position, item in enumerate(source.items):
        exact[item.path].append(position)
        respelled[spelling_key(item.path)].append(position)
    excluded, unknown = set(), []
    for split, name in entries:
        path, whole = as_path(name), Path(as_path(name).replace("\0", "")).absolute()
        inner = whole.relative_to(root.absolute()).as_posix() if whole.is_relative_to(root.absolute()) else path
        found = exact.get(name) or exact.get(path) or exact.get(inner) or respelled.get(spelling_key(path), [])
        found = [position for position in found if split in (None, source.items[position].split)]
        excluded.update(found)
        if not found:
            unknown.append(name)
    if entries and not excluded:
        raise BuildError(
            f"No line of {file}, such as {unknown[0]!r}, is one of the source's paths, such as "
            f"{source.items[0].path!r}. Mend it, or empty it if those files are gone."
        )
    if len(excluded) == len(source.items):
        raise BuildError(f"{file} excludes every image.")
    kept = [position for position in range(len(source.items)) if position not in excluded]
    source = replace(source, excluded=[source.items[position] for position in excluded])
    source = source.subset(kept, f"Images left out by --exclude: {len(excluded):,}")
    if unknown:
        return source.with_notes(f"Lines of {file} that name no image: {len(unknown):,}, such as {unknown[0]}")
    return source
