"""Gives each batch its records, read ahead of need, where they cannot simply be mapped."""

from collections.abc import Generator, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from readers.format.index import Array
from readers.format.read_ahead import ReadAhead, Wanted
from readers.format.stores import blocks
from readers.format.stores.background import Background
from readers.loader.cache import PackReader
from readers.loader.flat import FlatDataset
from readers.loader.order import Batch

_WINDOW_BLOCKS_OF_OTHER_ORDERS = 128


@dataclass(frozen=True, kw_only=True)
class Fetching:
    window_blocks: int  # 0 unless the batches come from a block shuffle
    is_resumed: bool
    timeout: float


def with_records(
    batches: Iterable[Batch], flat: FlatDataset, readers: dict[int, PackReader], fetching: Fetching
) -> Generator[Batch]:
    """Yields the batches, each once its records have come. A server's lasting fault ends the pass."""
    window_blocks, is_resumed, timeout = fetching.window_blocks, fetching.is_resumed, fetching.timeout
    datasets = flat.packed().values()
    if not any(window_blocks or dataset.pack.store.is_remote for dataset in datasets):
        yield from batches
        return
    window_bytes = (window_blocks or _WINDOW_BLOCKS_OF_OTHER_ORDERS) * blocks.BLOCK_BYTES
    columns = max(len(dataset.record_columns) for dataset in datasets)
    with Background(max(dataset.pack.store.concurrency for dataset in datasets)) as background, ExitStack() as stack:
        ahead = None
        for batch in batches:
            if ahead is None or ahead.is_finished:
                stack.close()
                wanted_for = partial(_wanted, flat, readers)
                ahead = ReadAhead(batch.upcoming, wanted_for, columns, window_bytes, background, is_resumed)
                stack.callback(ahead.close)
            try:
                records = ahead.take(len(batch.indices), timeout or None)
            except TimeoutError:
                raise RuntimeError(f"Loader timed out after {timeout} seconds.") from None
            yield replace(batch, records=records)


def _wanted(flat: FlatDataset, readers: dict[int, PackReader], indices: Array) -> list[Wanted]:
    wanted, packed = [], flat.packed()
    for number, positions, local_indices in flat.groups(indices):
        if number not in packed:
            continue
        samples = flat.pack_samples(number, local_indices)
        images, *others = packed[number].pack.wanted(samples, positions, packed[number].record_columns)
        if number in readers and (is_cached := readers[number].is_cached(samples)).any():
            images = images._replace(positions=positions[~is_cached], records=images.records[~is_cached])
        wanted += [images, *others]
    return wanted
