"""--dry-run: what a build would cost, from a sample of its items. Nothing is written to the output."""

import math
import shutil
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import joblib
import numpy as np

from packer.building import output
from packer.building.listing import Listing, label_source, list_source
from packer.building.plan import rough_seconds
from packer.building.skipped import allowed_bad
from packer.console import Stages
from packer.errors import BadFile, BuildError, Unsupported
from packer.options import Options
from packer.preparation.item import prepare_item, read_item
from packer.preparation.pillow import silence_pillow
from packer.preparation.sample import Sample
from packer.preparation.statistics import PixelSums
from packer.sources.source import Item, close_cached
from readers.format.codecs import CODECS, make_codec
from readers.format.index import ORIGIN, RECORD
from readers.format.recipe import Recipe, Statistics
from readers.format.shard import write_shard
from readers.machine import usable_memory_bytes

_SAMPLE_SECONDS, _LEAST_ITEMS, _MOST_ITEMS = 0.5, 12, 1000
_TRIAL_SHARD_BYTES = 8 << 20
_WILL_FAIL = "At this rate of bad files the build will fail. Mend them, or raise --max-bad."
_START_SECONDS = 0.6
# float16 keeps all 256 levels apart whatever the statistics are, so any will do.
_ANY_STATISTICS = 0.45, 0.25


@dataclass(frozen=True, kw_only=True)
class Choice:
    options: str
    chosen: bool
    seconds: float
    size_bytes: int
    psnr: float | None  # the median, in dB, against the resized pixels; None if nothing is lost
    fits_disk: bool
    fits_memory: bool


@dataclass(frozen=True, kw_only=True)
class Estimate:
    items: int
    tried: int
    bad_files: list[dict[str, str]]  # among those tried
    workers: int
    free_disk_bytes: int
    free_memory_bytes: int
    choices: list[Choice]
    notes: list[str]


class _Tally:
    """One codec's totals over the sample."""

    def __init__(self, recipe: Recipe) -> None:
        self.seconds, self.size_bytes = 0.0, 0
        self.errors: list[float] = []
        self._records: list[bytes] = []
        self._codec = make_codec(recipe, Statistics(*((value,) * recipe.channels for value in _ANY_STATISTICS)))

    def add(self, sample: Sample) -> None:
        codec, started = self._codec, time.perf_counter()
        record = sample.record(codec) if codec.takes_jpeg_files(codec.recipe) else codec.encode(sample.pixels())
        records = [record, *(prepared.record for prepared in sample.prepared)]
        self.seconds += time.perf_counter() - started
        if self.size_bytes < _TRIAL_SHARD_BYTES:
            self._records += records
        self.size_bytes += sum(map(len, records))
        if codec.is_compressed:
            decoded = codec.decode_plain(np.frombuffer(record, np.uint8), sample.geometry.canvas)
            error = decoded.astype(np.int32) - sample.pixels()
            self.errors.append(float(np.square(error, dtype=np.float32).mean()))

    def finish(self) -> None:
        """Adds what LMDB costs in time and padding, measured on a real shard."""
        with tempfile.TemporaryDirectory() as scratch:
            started = time.perf_counter()
            shard, _ = write_shard(Path(scratch, "trial"), "shard-0", self._records)
        share = sum(map(len, self._records)) / self.size_bytes
        self.seconds += (time.perf_counter() - started) / share
        self.size_bytes = round(shard.size_bytes / share)


def estimate(options: Options, stages: Stages) -> Estimate:
    started, out = time.perf_counter(), options.out
    output.check_output(out, options.source, overwrite=True)
    listing = label_source(list_source(options, stages), options)
    recipe = listing.recipe_for(options)
    listing_seconds, count = time.perf_counter() - started, len(listing.items)
    tallies = {name: _Tally(variant) for name, variant in _variants(recipe).items()}
    items = _spread(listing, recipe)
    seconds, bad = _try(items, listing, recipe, list(tallies.values()))
    if len(bad) == len(items):
        raise BuildError(f"All {len(items):,} files tried are bad, such as {bad[0]['path']}: {bad[0]['reason']}.")

    workers = options.workers or joblib.cpu_count()
    disk = shutil.disk_usage(output.nearest_existing(out)).free
    memory, scale, choices = usable_memory_bytes(), count / len(items), list[Choice]()
    index_bytes = sum(len(item.path) + RECORD.itemsize + ORIGIN.itemsize + 16 for item in listing.items)
    for name, tally in tallies.items():
        tally.finish()
        size_bytes, error = round(tally.size_bytes * scale) + index_bytes, np.median(tally.errors or [0])
        work = (seconds + tally.seconds) * scale / min(workers, joblib.cpu_count(), count)
        choice = Choice(
            options=name,
            chosen=not choices,
            seconds=_START_SECONDS + 2 * listing_seconds + work,  # the index takes about as long as the listing
            size_bytes=size_bytes,
            psnr=10 * math.log10(255**2 / error) if error else None,
            fits_disk=size_bytes < disk,
            fits_memory=size_bytes < memory,
        )
        choices.append(choice)
    will_fail = len(bad) * scale > allowed_bad(count, options.max_bad)
    return Estimate(
        items=count,
        tried=len(items),
        bad_files=bad,
        workers=workers,
        free_disk_bytes=disk,
        free_memory_bytes=memory,
        choices=choices,
        notes=[*listing.notes, _WILL_FAIL] if will_fail else listing.notes,
    )


def _variants(recipe: Recipe) -> dict[str, Recipe]:
    """Returns recipes by their options, with the user's own first."""
    recipes = [recipe]
    for name, codec in CODECS.items():
        if recipe.mode != "gray16" or codec.holds_16_bits:
            recipes.append(replace(recipe, codec=name))
            if "quality" in codec.options:
                recipes.append(replace(recipe, codec=name, quality=95, keep_jpeg=False))
            if "chroma" in codec.options and recipe.channels == 3:
                recipes.append(replace(recipe, codec=name, chroma="420", keep_jpeg=False))
    variants: dict[str, Recipe] = {}
    for variant in recipes:
        options = f"--codec {variant.codec}"
        if "quality" in CODECS[variant.codec].options and not variant.keep_jpeg:
            options += f" --quality {variant.quality} --chroma {variant.chroma}"
        variants.setdefault(options, variant)
    return variants


def _spread(listing: Listing, recipe: Recipe) -> list[Item]:
    """Evenly spaced by size, so that a few huge files get their share, and in reading order."""
    items = [listing.items[i] for i in listing.to_read]
    costs = rough_seconds(items, recipe)
    count = min(len(items), int(np.clip(_SAMPLE_SECONDS / costs.mean(), _LEAST_ITEMS, _MOST_ITEMS)))
    chosen = np.argsort(costs, kind="stable")[((np.arange(count) + 0.5) * len(items) / count).astype(int)]
    return [items[i] for i in sorted(chosen)]


def _try(
    items: list[Item], listing: Listing, recipe: Recipe, tallies: list[_Tally]
) -> tuple[float, list[dict[str, str]]]:
    """Returns the seconds that every codec shares, and the bad files."""
    silence_pillow()
    sums, seconds, bad = PixelSums(recipe), 0.0, []
    for item in items:
        started = time.perf_counter()
        try:
            files = read_item(listing.source.read, item)
            if listing.source.sequential:  # skipping to an item costs what the build spends on all in between
                started = time.perf_counter()
            sample = prepare_item(files, recipe, list(listing.preparers.values()))
        except BadFile as reason:
            bad.append({"path": item.path, "reason": str(reason)})
            continue
        except Unsupported as need:
            raise BuildError(f"{item.path}: {need}") from None
        sums.add(sample.content)
        seconds += time.perf_counter() - started
        for tally in tallies:
            tally.add(sample)
    close_cached()
    return seconds, bad
