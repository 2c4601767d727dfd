"""`packer copy`: files first and the header last, so that the destination is a whole pack at every moment."""

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from packer.building import output
from packer.building.remembered import is_copy, without_paths
from packer.errors import BuildError
from readers.format.errors import PackError
from readers.format.files import LISTED_NAME, File
from readers.format.header import HEADER_NAME, UNFINISHED_NAME, Header
from readers.format.stores.place import DamagedReply, Place

_TRANSFERS = 8
_WRITTEN = "original_written"  # when the original's header was, in seconds since 1970. Copies of copies pass it on.


@dataclass(frozen=True)
class Copied:
    source: str
    destination: str
    files: int
    copied_files: int
    copied_bytes: int


def copy(source: Place, destination: Place, *, overwrite: bool, progress: Callable[[int, int], None]) -> Copied:
    if destination.is_web:
        raise BuildError(f"{destination.name} can only be read. Copy to the folder or the bucket that it serves.")
    header = source.whole_header()
    if source.local and not is_copy(header):
        header = replace(header, source=header.source | {_WRITTEN: (source.local / HEADER_NAME).stat().st_mtime})
    header = replace(header, source=without_paths(header.source))
    target = _Folder(destination.local) if destination.local else _Bucket(destination)
    target.check(source)
    if not overwrite and HEADER_NAME in destination.sizes():
        _check_is_earlier_copy(destination, header)
    with target.writing() as drafts, ThreadPoolExecutor(_TRANSFERS) as pool:
        files = list(dict.fromkeys(header.files))
        wanted = [file for file, is_there in zip(files, pool.map(target.has, files), strict=True) if not is_there]
        done, total = 0, sum(file.size_bytes for file in wanted)
        progress(done, total)
        for size_bytes in pool.map(lambda file: _transfer(file, source, target, drafts), wanted):
            done += size_bytes
            progress(done, total)
        target.publish(header, drafts)
    return Copied(source.name, destination.name, len(files), len(wanted), total)


def _check_is_earlier_copy(destination: Place, header: Header) -> None:
    """Refuses to replace another pack, so that swapped arguments or a name that is taken cost none."""
    try:
        there = destination.header()
    except PackError as error:
        raise BuildError(f"The header in {destination.name} cannot be read. --overwrite replaces it.") from error
    if there and not (is_copy(there) and set(there.shards) & set(header.shards)):
        raise BuildError(
            f"{destination.name} holds a pack that is not known to be an earlier copy of this one. To replace it, pass "
            "--overwrite."
        )
    if there and there.source.get(_WRITTEN, 0) > header.source.get(_WRITTEN, 0) and there.files != header.files:
        raise BuildError(f"{destination.name} holds a newer version of this pack. To go back, pass --overwrite.")


def _transfer(file: File, source: Place, target: "_Folder | _Bucket", drafts: Path) -> int:
    is_upload = source.local is not None and isinstance(target, _Bucket)
    path = source.local / file.name if source.local and is_upload else drafts / f"{file.name}.part"

    def fetch() -> None:
        if not is_upload:
            source.download(file.name, path)
        if not file.is_intact(path):
            raise DamagedReply(f"{file.name} does not have the checksum that the header lists, so that pack is damaged")

    source.retried(fetch)
    target.take(path, file)
    if not is_upload:
        path.unlink(missing_ok=True)
    return file.size_bytes


class _Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def check(self, source: Place) -> None:
        output.check_output(self._root, source.local, overwrite=True)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields a folder for drafts."""
        with output.sole_writer(self._root):
            yield self._root / UNFINISHED_NAME

    def has(self, file: File) -> bool:
        return (self._root / file.name).is_file() and file.is_intact(self._root / file.name)

    def take(self, draft: Path, file: File) -> None:
        output.sync(draft)
        output.move_into_place(draft, self._root / file.name)

    def publish(self, header: Header, drafts: Path) -> None:
        output.publish(self._root, header)
        output.remove_all_but(self._root, header.files)


class _Bucket:
    def __init__(self, place: Place) -> None:
        self._place, self._sizes = place, place.sizes()

    def check(self, source: Place) -> None:
        if self._sizes and not any(map(LISTED_NAME.fullmatch, self._sizes)):
            raise BuildError(
                f"{self._place.name} exists and is not a pack, so it is left alone. Add a name to the URL."
            )

    @contextmanager
    def writing(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="packer-copy-") as drafts:
            yield Path(drafts)

    def has(self, file: File) -> bool:
        """A name includes its file's checksum, and only checked files are sent."""
        return self._sizes.get(file.name) == file.size_bytes

    def take(self, draft: Path, file: File) -> None:
        self._place.upload(draft, file.name)

    def publish(self, header: Header, drafts: Path) -> None:
        self._sizes = self._place.sizes()
        if lost := [file.name for file in header.files if not self.has(file)]:
            raise PackError(f"{lost[0]} did not arrive whole at {self._place.name}. Run the command again.")
        (drafts / HEADER_NAME).write_bytes(header.encode())
        self._place.upload(drafts / HEADER_NAME, HEADER_NAME)
        for name in set(filter(LISTED_NAME.fullmatch, self._sizes)) - {file.name for file in header.files}:
            self._place.remove(name)
