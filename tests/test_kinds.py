"""A kind of label needs only its three classes and their table entries."""

import numpy as np
import pytest
import torch
from helpers import build, fill, rebuilt, result_of, write
from torchvision import tv_tensors
from torchvision.transforms import v2

from packer.kinds import BUILDERS
from packer.kinds.builder import Builder, Settled
from packer.labels.labels import Labels
from packer.preparation.sample import Prepared
from packer.sources.source import Part
from readers import LMDBDataset, Loader
from readers.augment.spatial import transform_points
from readers.format.fields import KINDS, Field
from readers.format.fields.plain import FixedKind
from readers.format.geometry import plan_geometry
from readers.targets import TARGETS
from readers.targets.target import Target


@pytest.fixture
def pins(monkeypatch):
    """A pin, such as "8 4 hello", is a point in the index and a text in a record. The classes travel to the workers."""

    class PinKind(FixedKind):
        version = 2
        is_spatial = has_record = True

        def decode(self, field, record, shape, canvas, recipe):
            return record.tobytes().decode()

    class PinBuilder(Builder):
        def parse(self, choice):
            return Labels(Field(choice.name, "pin"), [cell.split() for cell in choice.column.values])

        def part(self, value):
            return Part(len(value[2]), sum(value[2].encode()), value=value[2])

        def prepare(self, field, content, geometry, recipe):
            return Prepared(content.encode(), (1, 1))

        def settle(self, labels, packed):
            points = []
            for (x, y, _), shape in zip(labels.values, packed.origins[["height", "width"]].tolist(), strict=True):
                scale, shift = plan_geometry(shape, packed.recipe.size, packed.recipe.fit).scale_and_shift()
                points.append(np.array([x, y], float) * scale + shift)
            return Settled(labels.field, points)

        def cells(self, pack, number, samples):
            return ["{:g} {:g} ".format(*pack.labels(number, [i])[0]) + pack.load(number, i) for i in samples]

    class PinTarget(Target):
        def read(self, batch):
            points = np.array(super().read(batch))[:, None]
            points, _ = transform_points(batch.moves, points, np.arange(len(points)))
            return [
                {"at": tv_tensors.KeyPoints(point, canvas_size=tuple(shape)), "text": batch.pack.load(self.number, i)}
                for point, shape, i in zip(points, batch.shapes.tolist(), batch.samples, strict=True)
            ]

    monkeypatch.setitem(KINDS, "pin", PinKind("<f4"))
    monkeypatch.setitem(BUILDERS, "pin", PinBuilder())
    monkeypatch.setitem(TARGETS, "pin", PinTarget)


def test_a_new_kind_builds_verifies_updates_loads_and_exports(pins, raw, out, tmp_path):
    def pins_in(pack, **options):
        return [(*target["at"][0].tolist(), target["text"]) for _, target in LMDBDataset(pack, **options)]

    fill(raw, [f"{i}.png" for i in range(3)])
    manifest = write(raw / "a.csv", "path,mark", "0.png,8 4 one", "1.png,20 10 two")
    build(manifest, out, "--label", "mark:pin", "--size", "24x32")
    assert pins_in(out) == [(4, 2, "one"), (10, 5, "two")] and result_of("verify", out, "--deep")["ok"]

    write(manifest, "path,mark", "0.png,8 6 one", "1.png,20 10 deux", "2.png,2 2 three")
    assert result_of("update", out)["updated"].items() >= {"added": 1, "changed": 1, "relabelled": 1}.items()
    flipped = [(27, 3, "one"), (21, 5, "deux"), (30, 1, "three")]
    for fuse in (True, False):
        assert pins_in(out, transform=v2.RandomHorizontalFlip(1), fuse=fuse) == flipped
    [(_, targets)] = Loader(LMDBDataset(out, transform=v2.RandomHorizontalFlip(1)))
    assert torch.equal(targets["at"][:, 0, 0], torch.tensor([27.0, 21, 30]))

    assert pins_in(rebuilt(out, tmp_path)[1]) == pins_in(out)
    assert result_of("report", out, "-o", tmp_path / "r.html")["ok"]
