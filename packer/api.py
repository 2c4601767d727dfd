"""`packer.build`, `packer.update` and `packer.verify`. The commands of those names are thin layers over them."""

import gc
import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from packer import console, updating, verifying
from packer.building import run
from packer.building.estimate import estimate
from packer.changes import count_changes
from packer.errors import AmbiguousSource, OptionError
from packer.keywords import build_options, update_options
from packer.options import PYTHON_SOURCE
from packer.parsing import as_list, as_text, flag
from packer.summaries.build import build_data, build_lines
from packer.summaries.estimate import estimate_lines
from packer.summaries.verify import verify_data, verify_lines
from readers.format.files import is_remote, without_credentials
from readers.format.header import refuse_url
from readers.format.pack import Pack

PathLike = str | os.PathLike[str]

_REPEATED = ("label", "pattern", "split", "pair")
_GC_THRESHOLD = 200_000


class Result:
    """Has an attribute for each key that the command's --json prints. It prints as the command's summary."""

    def __init__(self, data: dict[str, Any], lines: list[str]) -> None:
        self.data, self.lines = data, lines

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("data", ()):
            raise AttributeError(name)
        return self.data[name]

    def __dir__(self) -> list[str]:
        return [*self.data, "data", "lines"]

    def __bool__(self) -> bool:
        return self.data["ok"]

    def __repr__(self) -> str:
        return "\n".join(map(console.printable, self.lines))


def build(source: Any, out: PathLike, *, dry_run: bool = False, progress: bool = True, **options: Any) -> Result:
    """Packs `source` into the directory `out`. The options are those of `packer build`, as in `val_fraction=0.1`.

    `source` is a path, or a sequence or map-style dataset of images, `(image, target)` pairs or dicts, or a dict of
    those by split. An image is a path, bytes, a PIL image, an array or a tensor. Raises `packer.BuildError`.
    """
    checked, stages = build_options(source, out, options), console.Stages(is_shown=progress)

    def command_for(changes: Mapping[str, Any]) -> str:
        keywords = {**options, **changes, "dry_run": dry_run}
        if checked.source == PYTHON_SOURCE:
            return _call("build", changes)
        return _command("build", [keywords.pop("source", checked.source), out], keywords)

    with _listing_work(command_for):
        if dry_run:
            expected = estimate(checked, stages)
            return Result({"ok": True, **asdict(expected)}, estimate_lines(expected))
        summary = run.build(checked, stages)
    return Result(build_data(summary), build_lines(summary))


def update(pack: PathLike, source: Any = None, *, progress: bool = True, **options: Any) -> Result:
    """Brings the pack in line with its source. One that was built from a Python object needs that `source` again."""
    checked = update_options(pack, source, options)

    def command_for(changes: Mapping[str, Any]) -> str:
        if checked.source == PYTHON_SOURCE:
            return _call("update", changes)
        return _command("update", [pack], {"source": source and checked.source, **options, **changes})

    with _listing_work(command_for):
        summary = updating.update(checked, console.Stages(is_shown=progress))
    return Result(build_data(summary), build_lines(summary))


def verify(
    pack: PathLike, *, quick: bool = False, deep: bool = False, source: Any = False, progress: bool = True
) -> Result:
    """Returns whether the pack is safe to train on, as a result that is false if not.

    With `source=True`, or a path or an object in its place, the pack must also be up to date with its source.
    """
    if quick and deep:
        raise OptionError("Give either --quick or --deep, not both.")
    root, depth = Path(pack).expanduser(), "quick" if quick else "deep" if deep else "full"
    compares_source = source is not False and source is not None
    if compares_source:
        refuse_url(root)
    with console.Stages(is_shown=progress and not quick).progress("MB", 10**6) as on_progress:
        verdict = verifying.verify(pack, depth, on_progress)
    if compares_source and not verdict.problems:
        options = update_options(root, None if source is True else source, {})
        with _listing_work(lambda changes: _command("update", [pack], changes)):
            changes = count_changes(Pack.open(root), options, console.Stages(is_shown=progress))
        verdict = replace(verdict, source_changes=changes)
    name = without_credentials(os.fspath(pack)).rstrip("/") if is_remote(pack) else str(root)
    return Result(verify_data(name, depth, verdict), verify_lines(name, depth, verdict))


@contextmanager
def _listing_work(command_for: Callable[[Mapping[str, Any]], str]) -> Iterator[None]:
    """Completes the commands that a doubt about the source offers, and keeps the garbage collector out of the way."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD)  # a listing is millions of objects and no cycles
    try:
        yield
    except AmbiguousSource as doubt:
        doubt.commands = [command_for(meaning.changes) for meaning in doubt.meanings]
        raise
    finally:
        gc.set_threshold(*thresholds)


def _call(function: str, keywords: Mapping[str, Any]) -> str:
    return f"packer.{function}(..., {', '.join(f'{name}={value!r}' for name, value in keywords.items())})"


def _command(name: str, paths: list[Any], keywords: Mapping[str, Any]) -> str:
    return shlex.join(["packer", name, *map(_as_argument, paths), *_words(keywords)])


def _as_argument(path: Any) -> str:
    text = os.fspath(path)
    return os.path.join(".", text) if text.startswith("-") else text


def _words(keywords: Mapping[str, Any]) -> Iterator[str]:
    """Yields the keywords as the options of a command."""
    for name, value in keywords.items():
        if name == "restart_markers" and value is False:
            yield "--no-restart-markers"
        elif value is True:
            yield flag(name)
        elif name == "range" and value is not None and len(value):
            yield from (flag(name), *map(str, value))
        elif value is not None and value is not False:
            for each in as_list(value) if name in _REPEATED else [value]:
                yield from (flag(name), as_text(each))
