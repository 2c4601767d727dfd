"""Each entry of the cookbook, on a small generated copy of that dataset's layout."""

import json
import pickle
import re
import shlex
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from helpers import encoded, fill, hwc, labels_in, picture, result_of, run, save, write, write_tar
from painting import coco, voc, yolo
from PIL import Image

from readers import LMDBDataset

PAGE = (Path(__file__).parents[1] / "docs/cookbook.md").read_text()
SECTIONS = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])
WNIDS = ["n01440764", "n01443537", "n02084071"]
VAL_NAMES = [f"ILSVRC2012_val_{i:08}" for i in range(1, 7)]
HERE = Path()


@pytest.fixture(autouse=True)
def in_the_download_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torchvision.datasets.utils, "download_url", lambda *_, **__: pytest.fail("it would download"))


def follow(heading, pack="out.lmdb"):
    [(language, code)] = re.findall(r"```(\w+)\n(.*?)```", SECTIONS[heading], re.S)
    if language == "python":
        exec(code, {})
    for line in code.splitlines() if language == "sh" else ():
        result_of(*shlex.split(line)[1:]) if line.startswith("packer") else subprocess.run(line, shell=True, check=True)
    return labels_in(pack)


def files(root, expected):
    """Makes the images that `expected` names, and returns it."""
    fill(Path(root), expected)
    return expected


def kaggles_val_solution():
    rows = [f"{name}," + f"{WNIDS[i % 3]} 8 {i} 32 24 " * (1 + i % 2) for i, name in enumerate(VAL_NAMES)]
    write(HERE / "LOC_val_solution.csv", "ImageId,PredictionString", *reversed(rows))
    return {f"{name}.JPEG": ("val", WNIDS[i % 3]) for i, name in enumerate(VAL_NAMES)}


def test_every_entry_has_a_test():
    assert [heading for heading in SECTIONS if f'follow("{heading}"' not in Path(__file__).read_text()] == []


def test_imagenet_from_kaggle():
    expected = {f"train/{wnid}/{wnid}_{i}.JPEG": ("train", wnid) for wnid in WNIDS for i in range(2)}
    expected |= {f"val/{name}": facts for name, facts in kaggles_val_solution().items()}
    files("ILSVRC/Data/CLS-LOC", expected := expected | {"test/ILSVRC2012_test_00000001.JPEG": ("test", None)})
    assert follow("ImageNet from Kaggle") == expected
    assert LMDBDataset("out.lmdb", "val").classes == WNIDS


def test_imagenet_from_the_tars():
    def tar_of(path, names):
        return write_tar(path, [(name, encoded(picture(seed=i), "JPEG")) for i, name in enumerate(names)]).read_bytes()

    inner = [(f"{wnid}.tar", tar_of(HERE / "scratch", [f"{wnid}_1.JPEG"])) for wnid in WNIDS]
    write_tar(HERE / "ILSVRC2012_img_train.tar", inner)
    tar_of(HERE / "ILSVRC2012_img_val.tar", val := kaggles_val_solution())
    assert follow("ImageNet from the original tars", "val.lmdb") == val
    assert labels_in("train.lmdb") == {f"{wnid}_1.JPEG": ("", wnid) for wnid in WNIDS}
    assert LMDBDataset("val.lmdb").classes == LMDBDataset("train.lmdb").classes == WNIDS


def test_imagenet_through_torchvision():
    torch.save((dict(zip(WNIDS, [("tench", "Tinca tinca"), ("crane",), ("crane",)], strict=True)), []), "meta.bin")
    names = dict(zip(WNIDS, ["tench, Tinca tinca", "crane (1)", "crane (2)"], strict=True))
    expected = files(".", {f"{split}/{w}/1.JPEG": (split, names[w]) for split in ("train", "val") for w in WNIDS})
    assert follow("ImageNet through torchvision") == expected


def test_tiny_imagenet():
    root = HERE / "tiny-imagenet-200"
    expected = {f"train/{wnid}/images/{wnid}_{i}.JPEG": ("train", wnid) for wnid in WNIDS for i in range(2)}
    expected |= {f"val/images/val_{i}.JPEG": ("val", WNIDS[-i % 3]) for i in range(4)}
    files(root, expected := expected | {"test/images/test_0.JPEG": ("test", None)})
    write(root / "val/val_annotations.txt", *(f"val_{i}.JPEG\t{WNIDS[-i % 3]}\t0\t{i}\t44\t42" for i in range(4)))
    write(root / f"train/{WNIDS[0]}/{WNIDS[0]}_boxes.txt", f"{WNIDS[0]}_0.JPEG\t0\t10\t63\t40")
    assert follow("Tiny ImageNet") == expected


def test_cifar(monkeypatch):
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *_: True)
    (root := HERE / "data/cifar-10-batches-py").mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(0, 256, (6, 2, 3072), np.uint8)
    for i, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        (root / name).write_bytes(pickle.dumps({"data": pixels[i], "labels": [i % 3, 2]}))
    (root / "batches.meta").write_bytes(pickle.dumps({"label_names": ["airplane", "truck", "bird"]}))
    follow("CIFAR")
    for split in ("train", "test"):
        ours, theirs = LMDBDataset("out.lmdb", split), torchvision.datasets.CIFAR10("data", split == "train")
        assert (ours.classes, list(ours.targets)) == (theirs.classes, theirs.targets)
        assert np.array_equal([hwc(image) for image, _ in ours], theirs.data)


def test_mnist():
    (root := HERE / "data/MNIST/raw").mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(0, 256, (3, 28, 28), np.uint8)
    for name, digits in (("train", [5, 0, 4]), ("t10k", [7, 2, 1])):
        (root / f"{name}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 2051, 3, 28, 28) + pixels.tobytes())
        (root / f"{name}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, 3) + bytes(digits))
    assert follow("MNIST")["train/0"] == ("train", "5 - five")
    test = LMDBDataset("out.lmdb", "test")
    assert list(test.targets) == [7, 2, 1] and np.array_equal(torch.cat([image for image, _ in test]), pixels)


def test_cub():
    root, birds = HERE / "CUB_200_2011", ["001.Albatross", "002.Auklet"]
    expected = {f"{bird}/{i}.jpg": ("train" if i % 2 else "test", bird) for bird in birds for i in range(3)}
    write(root / "images.txt", *(f"{i} {path}" for i, path in enumerate(files(root / "images", expected), 1)))
    rows = (f"{i} {int(split == 'train')}" for i, (split, _) in enumerate(expected.values(), 1))
    write(root / "train_test_split.txt", *rows)
    assert follow("CUB-200-2011") == expected


def test_food():
    dishes = ["apple_pie", "waffles"]
    expected = {f"{d}/{k}0{i}.jpg": ("train" if i else "test", d) for k, d in enumerate(dishes, 1) for i in range(3)}
    for split in ("train", "test"):
        write(HERE / f"food-101/meta/{split}.txt", *(path[:-4] for path, facts in expected.items() if split in facts))
    files("food-101/images", expected)
    assert follow("Food-101") == expected


def test_oxford_pets():
    breeds = ["Abyssinian", "american_bulldog", "Bengal"]
    expected = files("images", {f"{b}_{i}.jpg": ("test" if i > 1 else "train", b) for b in breeds for i in (1, 10)})
    fill(HERE / "images", ["Bengal_99.jpg"])
    write(HERE / "images/Abyssinian_100.mat", "MATLAB 5.0")
    for name, i in (("trainval", 1), ("test", 10)):
        write(HERE / f"annotations/{name}.txt", *(f"{breed}_{i} {k} 1 {k}" for k, breed in enumerate(breeds, 1)))
    assert follow("Oxford-IIIT Pets") == expected


def test_places():
    places = ["/a/abbey", "/a/apartment_building/outdoor", "/b/bar"]
    classes = [f"{place} {k}" for k, place in enumerate(places)]
    expected = {f"data_256{place}/00000001.jpg": ("train", name) for place, name in zip(places, classes, strict=True)}
    expected |= {f"val_256/Places365_val_{i:08}.jpg": ("val", classes[2 - i]) for i in range(3)}
    files(".", expected)
    write(HERE / "categories_places365.txt", *classes)
    write(HERE / "places365_train_standard.txt", *(f"{place}/00000001.jpg {k}" for k, place in enumerate(places)))
    write(HERE / "places365_val.txt", *(f"Places365_val_{i:08}.jpg {2 - i}" for i in range(3)))
    assert follow("Places365") == expected


def test_celeba():
    fill(HERE / "img_align_celeba", [f"00000{i}.jpg" for i in range(1, 5)])
    rows = ["000001.jpg  1 -1  1", "000002.jpg -1 -1 -1", "000003.jpg -1  1  1", "000004.jpg -1 -1  1"]
    write(HERE / "list_attr_celeba.txt", "4", "5_o_Clock_Shadow Smiling Young ", *rows)
    write(HERE / "list_eval_partition.txt", *(f"00000{i}.jpg {part}\r" for i, part in enumerate([0, 0, 1, 2], 1)))
    assert follow("CelebA") == {
        "img_align_celeba/000001.jpg": ("train", ["5_o_Clock_Shadow", "Young"]),
        "img_align_celeba/000002.jpg": ("train", []),
        "img_align_celeba/000003.jpg": ("val", ["Smiling", "Young"]),
        "img_align_celeba/000004.jpg": ("test", ["Young"]),
    }


def test_dogs_vs_cats():
    fill(HERE / "train", [f"{animal}.{i}.jpg" for animal in ("cat", "dog") for i in range(10)])
    found = follow("Dogs vs Cats")
    assert len(found) == 20 and all(path.startswith(animal) for path, (_, animal) in found.items())
    assert sorted(animal for split, animal in found.values() if split == "val") == ["cat", "dog"]


def test_cityscapes():
    cities = {"aachen": "train", "bochum": "train", "lindau": "val"}
    for i, (city, split) in enumerate(cities.items()):
        stem = f"{split}/{city}/{city}_000000_000019"
        fill(HERE / "leftImg8bit", [f"{stem}_leftImg8bit.png"], first_seed=i)
        for kind, value in (("labelIds", 7 + i), ("instanceIds", 1), ("color", 2)):
            save(Image.new("L", (64, 48), value), HERE / f"gtFine/{stem}_gtFine_{kind}.png")
    assert [split for (split,) in follow("Cityscapes").values()] == list(cities.values())
    masks = [mask for split in ("train", "val") for _, mask in LMDBDataset("out.lmdb", split)]
    assert [mask.unique().item() for mask in masks] == [7, 8, 9]


def test_mvtec():
    kinds = [("train", "good"), ("test", "good"), ("test", "crack")]
    expected = {f"{o}/{split}/{kind}/000.png": (split, o, kind) for o in ("bottle", "tile") for split, kind in kinds}
    fill(HERE / "mvtec_anomaly_detection", [*expected, "tile/ground_truth/crack/000_mask.png"])
    assert follow("MVTec AD") == expected


@pytest.mark.parametrize("export", ["folders", "one-hot", "coco", "voc", "yolo"])
def test_roboflow(export):
    root, expected = HERE / "export", {}
    write(root / "README.roboflow.txt", "This dataset was exported via roboflow.com")
    for split in ("train", "valid", "test"):
        name = f"{split}_jpg.rf.0a1b.jpg"
        if export == "folders":
            expected |= files(root, {f"{split}/{label}/{name}": (split, label) for label in ("fresh", "rotten")})
        elif export == "one-hot":
            expected |= files(root, {f"{split}/a{name}": (split, "rotten"), f"{split}/b{name}": (split, "fresh")})
            write(root / split / "_classes.csv", "filename, fresh, rotten", f"a{name}, 0, 1", f"b{name}, 1, 0")
        else:
            folder = root / split / ("images" if export == "yolo" else "")
            fill(folder, [name], 60, 80)
            boxes = [(1, 10, 5, 30, 25)]
            if export == "coco":
                coco(folder / "_annotations.coco.json", [(name, (60, 80), boxes)])
            else:
                (voc if export == "voc" else yolo)(label_file(root / split, name, export), boxes)
    if export == "yolo":
        splits = {"train": "../train/images", "val": "../valid/images", "test": "../test/images"}
        write(root / "data.yaml", json.dumps(splits | {"names": ["red", "green"]}))
        assert "data.yaml" in run("build", root, "out.lmdb").stderr
        result_of("build", root / "data.yaml", "out.lmdb", "--size", 512)
    elif expected:
        assert follow("Roboflow") == expected
        return
    else:
        follow("Roboflow")
    for split in ("train", "val" if export == "yolo" else "valid", "test"):
        [(_, target)] = dataset = LMDBDataset("out.lmdb", split)
        assert [dataset.classes[label] for label in target["labels"]] == ["red"]


def label_file(split_folder, name, export):
    return split_folder / (f"{name[:-4]}.xml" if export == "voc" else f"labels/{name[:-4]}.txt")
