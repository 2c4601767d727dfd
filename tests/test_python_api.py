"""`packer.build`, `packer.update` and `packer.verify`, and sources that are Python objects."""

import subprocess
import sys
import threading
from contextlib import nullcontext

import datasets
import numpy as np
import pytest
import torch
from helpers import build, contents, encoded, fill, flip_bit, hwc, labels_in, picture, save, write
from PIL import Image
from test_faults import cluster
from torch.utils.data import Subset, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import packer
from readers import LMDBDataset

STACK = np.array([picture(seed=seed) for seed in range(6)])
TENSOR = torch.from_numpy(STACK).permute(0, 3, 1, 2)
LABELS = [1, 0, 2, 1, 0, 2]
PNGS = [encoded(Image.fromarray(image)) for image in STACK]


def own_dataset(images=STACK, labels=LABELS, broken=(), **attributes):
    """Its class is local, as a notebook's is."""

    class Own:
        def __len__(self):
            return len(images)

        def __getitem__(self, index):
            if index in broken:
                raise OSError("no such scan")
            return images[index], labels[index]

    dataset = Own()
    vars(dataset).update(attributes)
    return dataset


def hugging_face(images=PNGS):
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["z", "y", "x"]))
    return datasets.Dataset.from_dict({"image": images, "label": LABELS}, features)


def assert_holds(pack, images=STACK, labels=LABELS, split=None):
    dataset = LMDBDataset(pack, split)
    assert np.array_equal([hwc(image) for image, _ in dataset], images) and list(dataset.targets) == list(labels)


SOURCES = {
    "arrays": lambda: (STACK, np.array(LABELS)),
    "channels first": lambda: (STACK.transpose(0, 3, 1, 2), LABELS),
    "float tensors": lambda: (TENSOR / 255, torch.tensor(LABELS)),
    "one-hot": lambda: (STACK, np.eye(3)[LABELS]),
    "pairs of PIL images": lambda: [(Image.fromarray(i), label) for i, label in zip(STACK, LABELS, strict=True)],
    "dicts of bytes": lambda: [{"photo": png, "label": label} for png, label in zip(PNGS, LABELS, strict=True)],
    "columns": lambda: {"image": list(TENSOR), "label": LABELS},
    "data frame": lambda: hugging_face().to_pandas(),
    "TensorDataset": lambda: TensorDataset(TENSOR, torch.tensor(LABELS)),
    "own class": own_dataset,
    "unpicklable": lambda: own_dataset(lock=threading.Lock()),
    "Hugging Face": hugging_face,
    "Hugging Face, reordered": lambda: hugging_face(PNGS[3:] + PNGS[:3]).select([3, 4, 5, 0, 1, 2]),
}


@pytest.mark.parametrize("name", SOURCES)
def test_each_kind_of_object(out, name):
    result = packer.build(SOURCES[name](), out, codec="raw", workers=2, progress=False)
    assert result and result.samples == 6 and "Packed 6 samples" in str(result)
    assert_holds(out)
    assert packer.verify(out, source=SOURCES[name]())


def test_class_names_and_splits_are_kept(out):
    splits = datasets.DatasetDict(train=hugging_face(), test=hugging_face().select([2]))
    result = packer.build(splits, out, codec="raw")
    assert (result.classes, result.splits) == (["z", "y", "x"], {"test": 1, "train": 6})
    assert_holds(out, STACK[2:3], [2], "test")
    assert packer.build(Subset(own_dataset(classes=list("cba")), [0]), out, overwrite=True).classes == list("cba")
    with pytest.raises(packer.BuildError, match="other classes"):
        packer.build({"a": hugging_face(), "b": own_dataset(classes=list("abc"))}, out, overwrite=True)


def test_a_path_and_an_imagefolder_give_the_commands_pack(source, tmp_path):
    options = {"size": (24, 32), "val_fraction": 0.25, "mean": [0.5, 0.5, 0.5]}
    build(source, tmp_path / "command", "--size", "24x32", "--val-fraction", 0.25, "--mean", 0.5)
    packer.build(source, tmp_path / "path", **options)
    packer.build(ImageFolder(source), tmp_path / "object", **options)
    assert contents(tmp_path / "path") == contents(tmp_path / "command")
    assert labels_in(tmp_path / "object") == labels_in(tmp_path / "command")


@pytest.mark.parametrize("kind", ["ImageFolder", "opened", "Hugging Face"])
def test_encoded_images_reach_the_workers_undecoded(raw, out, kind):
    paths = [save(Image.fromarray(image), raw / f"a/{i}.jpg") for i, image in enumerate(STACK)]
    if kind == "Hugging Face":
        source = hugging_face([path.read_bytes() for path in paths])
    else:
        source = ImageFolder(raw) if kind == "ImageFolder" else list(map(Image.open, paths))
    assert packer.build(source, out).changes["kept"] == 6


def test_a_transform_is_applied_and_noted(source, out):
    result = packer.build(ImageFolder(source, v2.CenterCrop(8)), out)
    assert LMDBDataset(out)[0][0].shape == (3, 8, 8) and any("transform was applied" in note for note in result.notes)


def test_a_sample_that_raises_is_a_bad_file(out):
    result = packer.build(own_dataset(broken={1}), out, codec="raw")
    assert result.bad_files == [{"path": "1", "reason": "the dataset raised OSError: no such scan"}]
    assert_holds(out, np.delete(STACK, 1, 0), np.delete(LABELS, 1))


@pytest.mark.parametrize("make", [own_dataset, lambda images, labels, broken: [*zip(images, labels, strict=True), 0]])
@pytest.mark.parametrize("change", ["nothing", "images", "labels"])
def test_it_resumes_only_onto_the_same_data(out, make, change):
    def source(images, labels):
        return make([*images, b""], [*labels, 0], broken=())

    with pytest.raises(packer.BuildError, match="files are bad"):
        packer.build(source(STACK, LABELS), out, codec="raw", strict=True)
    images, labels = STACK[::-1] if change == "images" else STACK, LABELS[::-1] if change == "labels" else LABELS
    result = packer.build(source(images, labels), out, codec="raw")
    assert_holds(out, images, labels)
    assert change == "labels" or any("Resumed" in note for note in result.notes) == (change == "nothing")


@pytest.mark.parametrize("make", [own_dataset, lambda images, labels: (images, labels)])
def test_update_takes_the_object_again(out, make):
    packer.build(make(STACK[:4], LABELS[:4]), out, codec="raw")
    with pytest.raises(packer.BuildError, match="built from a Python object"):
        packer.update(out)
    assert not packer.verify(out, source=make(STACK, LABELS))
    assert packer.update(out, make(STACK, LABELS)).updated["added"] == 2
    assert_holds(out)


def test_groups_and_masks_go_with_a_dataset_that_is_called(raw, out):
    samples = [{"image": image, "label": i % 2, "patient": i // 2} for i, image in enumerate(STACK)]
    for i in range(6):
        save(Image.new("L", (64, 48), i), raw / f"{i}.png")
    packer.build(Subset(samples, range(6)), out, group="patient", val_fraction=0.3, masks=raw)
    val = LMDBDataset(out, "val")
    assert [mask.unique().item() for _, mask in val] in ([0, 1], [2, 3], [4, 5])


def test_verify_returns_what_it_found(pack):
    assert packer.verify(pack, deep=True).samples == 12
    flip_bit(next(pack.glob("shard-*")), 9000)
    assert not packer.verify(pack) and "FAILED" in str(packer.verify(pack))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (iter(STACK), {}, "Make a list of a generator"),
        ([], {}, "no samples"),
        ((STACK, LABELS[:2]), {}, "6 images, but 2 values"),
        (STACK.reshape(6, -1), {}, "Reshape it"),
        ([{"left": PNGS[0], "right": PNGS[1]}], {}, "path_column="),
        (STACK, {"sise": 8}, "There is no option sise"),
        (STACK, {"size": 0}, "--size"),
        (own_dataset(), {"label": "breed"}, "no column 'breed'"),
    ],
)
def test_bad_input_raises_before_any_work(out, source, options, message):
    with pytest.raises(packer.BuildError, match=message):
        packer.build(source, out, **options)
    assert not out.exists()


def test_a_doubt_about_a_path_raises_with_its_commands(raw, out):
    with pytest.raises(packer.BuildError, match="--size 8 --pattern"):
        packer.build(fill(raw, ["trainA/1.png", "trainB/1.png"]), out, size=8)


SCRIPT = """
import sys, numpy as np, packer
print("started")
images = np.zeros((400, 128, 128, 3), np.uint8) + np.arange(400, dtype=np.uint8)[:, None, None, None]

class Own:
    def __init__(self):
        self.images = images
    def __len__(self):
        return len(self.images)
    def __getitem__(self, index):
        return self.images[index], {"is_mapped": str(not self.images.flags.owndata and "torch" not in sys.modules)}

print(packer.build(Own(), sys.argv[1], codec="raw", scheduler=sys.argv[2] or None).classes)
"""


@pytest.mark.parametrize("on_dask", [False, True])
def test_a_script_needs_no_main_guard_and_its_arrays_are_shared(out, tmp_path, on_dask):
    (tmp_path / "make.py").write_text(SCRIPT)
    with cluster(tmp_path, 1, 2) if on_dask else nullcontext(("", None)) as (address, _):
        done = subprocess.run([sys.executable, tmp_path / "make.py", out, address], capture_output=True, text=True)
    assert done.stdout == "started\n['True']\n" and "400/400 images" in done.stderr, done.stderr
    assert LMDBDataset(out)[399][0].unique().item() == 399 % 256 and not list(out.rglob("*.shipped"))


def test_a_tables_split_column_gives_the_splits(out):
    rows = [{"image": PNGS[i], "label": LABELS[i], "split": "test" if i < 2 else "train"} for i in range(6)]
    assert packer.build(rows, out).splits == {"test": 2, "train": 4}
    with pytest.raises(packer.BuildError, match="a `Subset` for each split"):
        packer.build(Subset(rows, range(6)), out, overwrite=True)


def test_names_as_targets_keep_the_order_of_the_classes(out):
    packer.build(own_dataset(labels=["cat", "dog"] * 3, classes=["dog", "cat"]), out)
    assert list(LMDBDataset(out).targets) == [1, 0] * 3


def test_excluded_row_numbers_are_not_applied_to_rows_that_moved(out, tmp_path):
    packer.build(STACK[1:], out)
    assert packer.update(out, STACK[1:], exclude=write(tmp_path / "no.txt", "2", "3")).samples == 3
    with pytest.raises(packer.BuildError, match="rows have moved"):
        packer.update(out, STACK)


def test_a_doubt_about_an_object_names_keywords(out):
    with pytest.raises(packer.BuildError, match=r"packer.build\(..., label='kind'\)"):
        packer.build([{"image": PNGS[0], "label": f"file{i}", "kind": i % 2} for i in range(60)], out)
