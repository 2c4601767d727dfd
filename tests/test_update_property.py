"""After random changes to a source, valid or not, `update` gives what a fresh build gives, or refuses as it does."""

import json
import os
import random
import shutil

import numpy as np
import pytest
from helpers import contents, picture, run, save
from PIL import Image

from readers.format.pack import Pack

CLASSES = ["a", "b", "A", "cat", "Cat"]
CELLS = {"names": ["cat", "dog"] * 4 + ["Cat", "bird", "", "cat;dog"], "integers": [0, 1] * 4 + [2, "?", ""]}
PALETTE = [0, 0, 0, 200, 0, 0, 0, 90, 0]


class Source:
    """Bitmaps that all have one size and time, so that only their content tells them apart."""

    def __init__(self, root, kind, rng):
        self.root, self.kind, self.rng = root, kind, rng
        self.cells = {}
        for i in range(10):
            self.write(f"{'ab'[i % 2]}/{i // 2}.bmp", valid=True)

    def paths(self):
        return sorted(path.relative_to(self.root / "images").as_posix() for path in self.root.glob("images/*/*"))

    def write(self, path, valid=False):
        os.utime(save(picture(4, 4, self.rng.randrange(40)), self.root / "images" / path), (1, 1))
        self.label(path, valid)

    def label(self, path, valid=False):
        if self.kind in CELLS:
            self.cells[path] = self.rng.choice(CELLS[self.kind][: 2 if valid else None])
        elif self.kind == "masks":
            mask = Image.fromarray(np.array(self.rng.choices(range(3), k=16), np.uint8).reshape(4, 4)).convert("P")
            mask.putpalette(PALETTE)
            if not valid and self.rng.random() < 0.2:
                mask = mask.remap_palette([1, 0, 2])
            os.utime(save(mask, self.root / "masks" / path), (1, 1))

    def change(self):
        rng, images = self.rng, self.root / "images"
        one, other = rng.sample(self.paths(), 2)
        new = f"{rng.choice(CLASSES)}/{rng.randrange(7)}.bmp"
        (images / new).parent.mkdir(exist_ok=True)
        match rng.choice(["write", "write", "label", "delete", "move", "swap", "copy", "spoil"]):
            case "write":
                self.write(new)
            case "label":
                self.label(one)
            case "delete":
                (images / one).unlink()
            case "move":
                (images / one).replace(images / new)
                self.label(new)
            case "swap":
                for old, name in ((one, "x"), (other, one), ("x", other)):
                    (images / old).rename(images / name)
            case "copy" if new != one:
                shutil.copy2(images / one, images / new)
                self.label(new)
            case "spoil":
                (images / one).write_bytes(bytes((images / one).stat().st_size))
                os.utime(images / one, (1, 1))

    def arguments(self):
        if self.kind in CELLS:
            rows = "".join(f"images/{path},{cell}\n" for path, cell in self.cells.items())
            (self.root / "list.csv").write_text(f"path,label\n{rows}")
            (self.root / "classes.txt").write_text("cat\ndog\nbird\n")
            return [
                self.root / "list.csv",
                *(["--classes", self.root / "classes.txt"] if self.kind == "integers" else []),
            ]
        return [self.root / "images", *(["--masks", self.root / "masks"] if self.kind == "masks" else [])]


def samples(root):
    """Each sample's path, pixels and label, with its split."""
    pack = Pack.open(root)
    classes, found = pack.header.classes, []
    for i, split in enumerate(pack.split_names()):
        label = (
            pack.load(0, i).tobytes() if pack.header.is_spatial else [*classes, "no label"][pack.column("field0")[i]]
        )
        found.append(((pack.path(i), pack.read(i)[0].tobytes(), label), split))
    return found


@pytest.mark.parametrize("kind", ["folders", "names", "integers", "masks"])
@pytest.mark.parametrize("seed", range(6))
def test_an_update_is_a_fresh_build(raw, out, tmp_path, kind, seed):
    source = Source(raw, kind, random.Random(f"{kind}{seed}"))
    options = ["--codec", "raw", "--json", *[[], ["--val-fraction", 0.3], ["--max-bad", 1]][seed % 3]]
    assert run("build", *source.arguments(), out, *options).exit_code == 0
    for step in range(5):
        for _ in range(2):
            source.change()
        fresh = json.loads(run("build", *source.arguments(), tmp_path / str(step), *options).stdout)
        files, before, classes = contents(out), samples(out), Pack.open(out).header.classes
        updated = json.loads(run("update", out, "--allow-removals", "--json").stdout)
        if "--val-fraction" in options and "would lose" in updated.get("error", "") + fresh.get("error", ""):
            continue  # which depends on the sides that the bad files are on
        assert updated.get("error") == fresh.get("error")
        if not fresh["ok"]:
            assert files.items() <= contents(out).items()
            continue
        after, expected = samples(out), samples(tmp_path / str(step))
        assert [name.lower() for name in updated["classes"][: len(classes)]] == [name.lower() for name in classes]
        assert updated["bad_files"] == fresh["bad_files"]
        assert any(updated["updated"].values()) or after == before
        assert run("verify", out, "--deep", "--source").exit_code == 0
        if "--val-fraction" not in options:
            assert after == expected
            continue
        assert sorted(sample for sample, _ in after) == sorted(sample for sample, _ in expected)
        sides = {(pixels, split) for (_, pixels, _), split in before + after}
        assert len(sides) == len(dict(sides))
