"""The output directory. A pack exists once its header does, so all else is written and synced first."""

import filecmp
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from packer.errors import BuildError
from packer.sources.source import SHIPPED
from readers.format.files import LISTED_NAME, File
from readers.format.header import FORMAT, HEADER_NAME, UNFINISHED_NAME, Header


def check_output(out: Path, source: Path | None, *, overwrite: bool) -> None:
    """Refuses an output that holds anything but an unfinished build, or a pack that may be replaced."""
    if source and source.resolve().is_relative_to(out.resolve()):
        raise BuildError(f"{out} is the source, or holds it. Choose another output.")
    if not out.exists():
        if not (home := nearest_existing(out)).is_dir():
            raise BuildError(f"{home} is a file, so {out} cannot be made. Choose another output.")
        return
    if not out.is_dir():
        raise BuildError(f"{out} is a file, but a pack is a directory. Choose another output.")
    names = set(os.listdir(out))
    has_our_files = any(map(LISTED_NAME.fullmatch, names))
    if HEADER_NAME in names:
        is_pack = has_our_files or f'"format": "{FORMAT}"'.encode() in (out / HEADER_NAME).read_bytes()
    elif not names or UNFINISHED_NAME in names:
        return
    else:
        is_pack = has_our_files
    if not is_pack:
        raise BuildError(
            f"{out} exists and is not a pack, so it is left alone. Choose another output: the order is SOURCE OUT."
        )
    if not overwrite:
        raise BuildError(
            f"{out} already holds a pack. `packer update` brings it up to date, and --overwrite replaces it."
        )


def nearest_existing(path: Path) -> Path:
    return next(place for place in (path.absolute(), *path.absolute().parents) if place.exists())


@contextmanager
def sole_writer(out: Path) -> Iterator[None]:
    """Marks `out` as being built. The mark, with the receipts in it, stays unless the block succeeds."""
    unfinished = out / UNFINISHED_NAME
    unfinished.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(unfinished / "lock", timeout=0):
            for draft in (*unfinished.glob("*.part"), *unfinished.glob("*.marker"), *unfinished.glob(f"*{SHIPPED}")):
                draft.unlink(missing_ok=True)
            try:
                yield
            except BaseException:
                for copy in unfinished.glob(f"*{SHIPPED}"):
                    with suppress(PermissionError):
                        copy.unlink()
                if (out / HEADER_NAME).exists() and os.listdir(unfinished) in ([], ["lock"]):  # nothing to resume
                    shutil.rmtree(unfinished, ignore_errors=True)
                raise
    except Timeout:
        raise BuildError(f"Another packer is writing {out}. Wait for it, or choose another output.") from None
    shutil.rmtree(unfinished, ignore_errors=True)


def add_file(out: Path, stem: str, suffix: str, content: bytes | memoryview) -> File:
    file = File.describe(stem, suffix, content)
    _write(out, file.name, content)
    return file


def publish(out: Path, header: Header) -> None:
    """Makes `header` the pack."""
    _sync_directory(out)
    _write(out, HEADER_NAME, header.encode())
    _sync_directory(out)


def remove_all_but(out: Path, files: Iterable[File]) -> None:
    """Removes the files of any earlier pack or attempt.

    Windows refuses to remove a file that is open or mapped, so the caller has let go of the earlier pack. What a
    training job still holds there is left for the next update.
    """
    kept = {file.name for file in files}
    for name in os.listdir(out):
        if LISTED_NAME.fullmatch(name) and name not in kept:
            with suppress(PermissionError):
                (out / name).unlink()


def move_into_place(draft: Path, path: Path) -> None:
    """Renames the draft, unless `path` has those bytes already.

    That file may be mapped, and Windows then refuses to replace it.
    """
    filecmp.clear_cache()  # which goes by size and time
    if path.is_file() and filecmp.cmp(draft, path, shallow=False):
        draft.unlink()
    else:
        draft.replace(path)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _sync_directory(path: Path) -> None:
    if sys.platform != "win32":  # which cannot open one
        sync(path)


def _write(out: Path, name: str, content: bytes | memoryview) -> None:
    # By rename: a running training job may have a file of this name mapped.
    draft = out / UNFINISHED_NAME / f"{name}.part"
    draft.write_bytes(content)
    sync(draft)
    move_into_place(draft, out / name)
