"""Is a pack safe to train on? Checks by depth: sizes, then checksums, then decoding."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import joblib
import numpy as np

from packer.console import Progress
from readers.format.errors import RESTORE, PackError, Unreachable
from readers.format.files import File, RunningChecksum, checksum
from readers.format.header import HEADER_NAME, Header
from readers.format.index import RECORD, Array
from readers.format.pack import Pack
from readers.format.shard import read_shard

_CHUNK_BYTES = 1 << 20
_DOWNLOADS = 8


@dataclass(frozen=True)
class Problem:
    file: str
    message: str
    paths: tuple[str, ...] = ()  # the source paths of the samples that it costs


@dataclass(frozen=True)
class Verdict:
    header: Header | None
    problems: list[Problem]
    source_changes: dict[str, int] | None = None  # if the source was compared

    @property
    def ok(self) -> bool:
        return not self.problems and not any((self.source_changes or {}).values())


def verify(root: str | os.PathLike[str], depth: str = "full", progress: Progress = lambda done, total: None) -> Verdict:
    """`depth` is "quick", "full" or "deep". `progress` counts bytes."""
    try:
        pack = Pack.open(root)
    except Unreachable:
        raise
    except PackError as error:
        return Verdict(None, [Problem(HEADER_NAME, str(error))])
    header = pack.header
    total, done = sum(file.size_bytes for file in header.files), 0
    problems: list[Problem] = []
    samples_of = _SamplesByShard(pack)
    shard_numbers = [None] * (len(header.files) - len(header.shards)) + list(range(len(header.shards)))
    # Reading, hashing and decoding all release the GIL.
    threads = _DOWNLOADS if pack.store.is_remote else -1
    checks = joblib.Parallel(threads, backend="threading", return_as="generator")(
        joblib.delayed(_check)(pack, file, shard, samples_of, depth)
        for file, shard in zip(header.files, shard_numbers, strict=True)
    )
    for found, file in zip(checks, header.files, strict=True):
        problems += found
        done += file.size_bytes
        progress(done, total)
    if depth != "quick" and not problems:
        problems += _check_index(pack)
    return Verdict(header, problems)


class _SamplesByShard:
    """Each shard's records in file order; none if the index is unreadable, which has its own report."""

    def __init__(self, pack: Pack) -> None:
        self._pack = pack

    @cached_property
    def _sorted(self) -> tuple[Array, Array, Array]:
        pack, others = self._pack, list(self._pack.header.record_columns)[1:]
        try:
            records = np.concatenate([pack.records, *map(pack.column, others)]) if others else pack.records
        except PackError:
            records = np.empty(0, RECORD)
        order = np.argsort(records["shard"], kind="stable")
        return records, order, np.searchsorted(records["shard"][order], range(len(pack.header.shards) + 1))

    def __call__(self, shard: int | None) -> tuple[Array, Array]:
        """Returns the numbers and the RECORDs of a shard's records. Numbers count on from one column to the next."""
        records, order, bounds = self._sorted
        numbers = order[:0] if shard is None else order[bounds[shard] : bounds[shard + 1]]
        numbers = numbers[np.argsort(records["offset"][numbers])]
        return numbers, records[numbers]


def _check(pack: Pack, file: File, shard: int | None, samples_of: _SamplesByShard, depth: str) -> list[Problem]:
    try:
        if depth == "quick":
            pack.store.check_size(file)
            return []
        with pack.store.on_disk(file) as path:
            return _check_content(pack, file, path, *samples_of(shard), depth)
    except Unreachable:
        raise
    except (PackError, OSError) as error:
        message = str(file.unreadable(pack.root, error) if isinstance(error, OSError) else error)
        return [Problem(file.name, message, _paths(pack, samples_of(shard)[0]))]


def _check_content(pack: Pack, file: File, path: Path, samples: Array, records: Array, depth: str) -> list[Problem]:
    with path.open("rb") as stream:
        whole, wrong = _checksums(stream.read, records)
    if wrong:
        message = f"{pack.root}/{file.name} has damaged records: {len(wrong):,} of {len(records):,}. {RESTORE}"
        return [Problem(file.name, message, _paths(pack, samples[wrong]))]
    try:
        file.confirm(pack.root, whole)
    except PackError as error:
        return [Problem(file.name, str(error))]
    return list(_decode_all(pack, file, path, samples, records)) if depth == "deep" and len(samples) else []


def _checksums(read: Callable[[int], bytes], records: Array) -> tuple[int, list[int]]:
    """Returns the file's checksum, and the positions in `records` of those that fail theirs. It reads once."""
    running, wrong, position = RunningChecksum(), [], 0
    starts, sums = records["offset"].tolist(), records["checksum"].tolist()
    ends = (records["offset"] + records["length"]).tolist()
    cuts = np.flatnonzero(np.diff(records["offset"] // _CHUNK_BYTES)) + 1
    for first, last in pairwise([0, *cuts.tolist(), len(records)] if len(records) else []):
        chunk = memoryview(read(max(0, ends[last - 1] - position)))
        running.update(chunk)
        wrong += [
            i for i in range(first, last) if checksum(chunk[starts[i] - position : ends[i] - position]) != sums[i]
        ]
        position += len(chunk)
    while rest := read(_CHUNK_BYTES):
        running.update(rest)
    return running.intdigest(), wrong


def _decode_all(pack: Pack, file: File, path: Path, samples: Array, records: Array) -> Iterator[Problem]:
    fields = list(pack.header.record_columns.values())
    values = read_shard(path, records["key"].tolist())
    for value, sample, record in zip(values, samples.tolist(), records, strict=True):
        try:
            if value is None or checksum(value) != record["checksum"]:
                raise ValueError("LMDB and the index disagree")
            data, shape = np.frombuffer(value, np.uint8), (int(record["height"]), int(record["width"]))
            if (number := fields[sample // pack.header.samples]) is None:
                pack.codec.decode(data, shape)
            else:
                pack.decode_field(number, sample % pack.header.samples, data, shape)
        except ValueError as error:
            message = f"{pack.root}/{file.name} has an unusable record ({error}). {RESTORE}"
            yield Problem(file.name, message, _paths(pack, np.array([sample])))


def _check_index(pack: Pack) -> list[Problem]:
    """Checks that files which are whole also fit together."""
    try:
        if pack.records["shard"].max(initial=0) >= len(pack.header.shards):
            raise PackError(f"{pack.root} indexes a shard that its header does not list. {RESTORE}")
    except PackError as error:
        return [Problem(HEADER_NAME, str(error))]
    return []


def _paths(pack: Pack, samples: Array) -> tuple[str, ...]:
    try:
        return tuple(map(pack.path, np.unique(samples % pack.header.samples).tolist()))
    except PackError:  # the paths' own file is damaged, and has its own report
        return ()
