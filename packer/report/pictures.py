"""Which samples the report shows, and their thumbnails."""

import base64
import io

import numpy as np

from packer.kinds import BUILDERS, class_uses
from packer.stored import read_preview
from readers.format.pack import Pack
from readers.format.pillow import as_pillow

# With more classes, each gets fewer and smaller pictures, so that the page stays small.
_PICTURES, _MOST_PER_CLASS, _MOST_CLASSES, _WITHOUT_CLASSES = 320, 8, 1000, 48
_FETCHED_AT_ONCE = 64


class Thumbnails:
    """Each is made once, and is in the page once, however often it is shown."""

    def __init__(self, pack: Pack) -> None:
        self._pack = pack
        self.addresses: dict[int, str] = {}

    def add(self, samples: list[int], side: int) -> None:
        samples = [sample for sample in dict.fromkeys(samples) if sample not in self.addresses]
        for start in range(0, len(samples), _FETCHED_AT_ONCE):
            with self._pack.preloaded(some := samples[start : start + _FETCHED_AT_ONCE]):
                for sample in some:
                    self._add(sample, side)

    def _add(self, sample: int, side: int) -> None:
        pixels, _ = read_preview(self._pack, sample, side)
        image = as_pillow(pixels)
        image.thumbnail((side, side))
        stream = io.BytesIO()
        subsampling = "4:4:4" if self._pack.header.is_spatial else "4:2:0"  # thin coloured lines need it
        for kind, builder in BUILDERS.items():
            for number, field in enumerate(self._pack.header.fields):
                image = builder.draw(image, self._pack, number, sample) if field.kind == kind else image
        image.save(stream, "JPEG", quality=80, optimize=True, subsampling=subsampling)
        self.addresses[sample] = "data:image/jpeg;base64," + base64.b64encode(stream.getbuffer()).decode()


def gallery(pack: Pack) -> list[tuple[int | None, list[int]]]:
    """Class ids, each with evenly spaced samples of its own. Samples with no class come under None."""
    fields, count = pack.header.fields, pack.header.samples
    number = next((n for n, field in enumerate(fields) if field.classes), None)
    if number is None:
        return [(None, _spaced(np.arange(count), _WITHOUT_CLASSES))]
    samples, ids = class_uses(pack, number)
    order = np.argsort(ids, kind="stable")
    present, starts = np.unique(ids[order], return_index=True)
    members = np.split(samples[order], starts[1:])
    larger = 2 if pack.header.is_spatial else 1
    each = int(np.clip(_PICTURES // larger**2 // max(1, len(present)), 1, _MOST_PER_CLASS // larger))
    rows: list[tuple[int | None, list[int]]] = [
        (present.item(i), _spaced(np.unique(members[i]), each)) for i in _spaced(np.arange(len(present)), _MOST_CLASSES)
    ]
    without = np.setdiff1d(np.arange(count), samples)
    if len(without):
        rows.append((None, _spaced(without, each)))
    return rows


def _spaced(values: np.ndarray, count: int) -> list[int]:
    count = min(count, len(values))
    return values[np.arange(count) * len(values) // max(1, count)].tolist()
