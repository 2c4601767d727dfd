import os

import numpy as np
import pytest
import torch
from helpers import build, encoded, fill, flip_bit, picture, rebuilt, result_of, run, save
from hypothesis import given
from hypothesis import strategies as st
from painting import paint
from PIL import Image, ImageFilter
from torchvision import tv_tensors
from torchvision.transforms import v2

from packer.labels.colours import read_colours
from packer.preparation.mask import prepare_mask
from readers import LMDBDataset, Loader, PackError
from readers.format.geometry import plan_geometry
from readers.format.recipe import Recipe

IDS = np.array([[0, 1, 2, 2], [3, 3, 0, 1]], np.uint8)


def one(raw, out, mask, *options, name="a.png"):
    """Packs one image with `mask`, and returns the result."""
    mask = Image.fromarray(mask) if isinstance(mask, np.ndarray) else mask
    save(picture(mask.height, mask.width), raw / "images/a.png")
    save(mask, raw / "masks" / name)
    return run("build", raw / "images", out, "--masks", raw / "masks", "--workers", 1, "--overwrite", *options)


def stored(out):
    return LMDBDataset(out)[0][1].tolist()


@given(st.tuples(*[st.integers(1, 90)] * 2), st.integers(1, 70), st.sampled_from(["crop", "short", "pad", "stretch"]))
def test_masks_are_resized_as_pillow_does(shape, size, fit):
    mask = Image.fromarray(np.random.default_rng(size).integers(0, 9, shape, np.uint8) * 7)
    geometry = plan_geometry(shape, (size, size), fit)
    resize = v2.Resize(size if fit == "crop" else geometry.content, v2.InterpolationMode.NEAREST)
    expected = v2.CenterCrop(geometry.content)(resize(mask))
    assert (prepare_mask(encoded(mask), geometry, Recipe())[0] == np.asarray(expected)).all()


def palette(ids):
    image = Image.fromarray(ids).convert("P")
    image.putpalette([0, 0, 0, 200, 0, 0, 0, 90, 0, 9, 9, 9])
    return image


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (IDS, IDS),
        (palette(IDS), IDS),
        (np.dstack([IDS] * 3), IDS),
        (np.dstack([IDS] * 3 + [IDS * 0 + 255]), IDS),
        (IDS * np.uint16(21845), IDS * np.uint16(21845)),
        (IDS > 1, IDS > 1),
        (Image.fromarray((IDS > 1) * np.uint8(255)).quantize(2), IDS > 1),
        ((IDS > 1) * np.uint8(255), IDS > 1),
    ],
    ids=["grey", "palette", "rgb", "rgba", "16-bit", "1-bit", "black and white palette", "binary"],
)
def test_ids_are_kept(raw, out, mask, expected):
    assert one(raw, out, mask).exit_code == 0
    _, target = LMDBDataset(out)[0]
    assert type(target) is tv_tensors.Mask and target.dtype == torch.int64
    assert target.tolist() == expected.tolist()
    assert len(LMDBDataset(out).classes) == int(expected.max()) + 1


@pytest.mark.parametrize(
    ("options", "ignore"), [((), 255), (("--ignore-index", -100), -100), (("--ignore-index", 0), 0)]
)
def test_the_default_fit_pads_with_the_ignore_index(raw, out, options, ignore):
    assert "binary" in one(raw, out, (IDS > 1) * np.uint8(255), "--size", 4, *options).stdout
    assert stored(out) == [[ignore] * 4, *(IDS > 1).tolist(), [ignore] * 4]
    assert LMDBDataset(out).ignore_index == ignore


def test_whether_masks_are_binary_is_decided_for_the_set_and_stays(raw, out, tmp_path):
    white = (IDS > 1) * np.uint8(255)
    save(picture(2, 4), raw / "images/b.png")
    save(Image.fromarray(np.where(IDS == 3, np.uint8(255), IDS)), raw / "masks/b.png")
    assert "255, which is ignored" in one(raw, out, white).stdout
    assert stored(out) == white.tolist()
    (raw / "images/b.png").rename(tmp_path / "b.png")
    assert "hold only 0 and 255" in one(raw, tmp_path / "val", white, "--like", out).stderr
    one(raw, tmp_path / "val", white, "--like", out, "--ignore-index", 255)
    assert stored(tmp_path / "val") == white.tolist()
    one(raw, out, white)
    (tmp_path / "b.png").rename(raw / "images/b.png")
    assert "are binary, but a new one holds 1" in run("update", out).stderr


@pytest.mark.parametrize(
    "table",
    [
        "sky,0,0,0\nred car,200,0,0\ngrass,0,90,0\nroad,9,9,9\n",
        "\ufeffMy classes\r\n\r\nname;R;G;B\r\nsky;0;0;0\r\nred car;200;0;0\r\n;;;\r\ngrass;0;90;0\r\nroad;9;9;9",
        "0 0 0\tsky\n200 0 0\tred car\n0 90 0\tgrass\n9 9 9\troad\n",
        "# label:color_rgb:parts:actions\nsky:0,0,0::\nred car:200,0,0::\ngrass:0,90,0::\nroad:9,9,9::\n",
        "Blue,note,Name,Green,Red\n0,x,sky,0,0\n0,,red car,0,200\n0,y,grass,90,0\n9,z,road,9,9\n",
        "#000000 sky\n#C80000 red car\n#005a00 grass\n#090909 road\n",
        'id,name,rgb\n0,sky,"(0, 0, 0)"\n1,red car,"(200, 0, 0)"\n2,grass,"(0, 90, 0)"\n3,road,"(9, 9, 9)"\n',
    ],
    ids=range(7),
)
def test_colour_masks_need_a_table(raw, out, table):
    (raw / "colours.txt").write_bytes(table.encode())
    assert "--mask-colours FILE" in one(raw, out, palette(IDS).convert("RGB")).stderr
    one(raw, out, palette(IDS).convert("RGB"), "--mask-colours", raw / "colours.txt")
    assert (stored(out), LMDBDataset(out).classes) == (IDS.tolist(), ["sky", "red car", "grass", "road"])


@pytest.mark.parametrize("table", ["a,1,2\n", "a,1,2,3\nb,1,2,3", "id,r,g,b\n5,1,2,3", "a,1,2,3,255", "a,1,2,300", ""])
def test_a_doubtful_colour_table_is_refused(raw, table):
    (raw / "colours.txt").write_text(table)
    with pytest.raises(ValueError, match="line"):
        read_colours(raw / "colours.txt")


def test_a_colour_that_the_table_lacks_is_a_bad_file(raw, out):
    (raw / "colours.txt").write_text("sky,0,0,0\n")
    assert "#c80000" in one(raw, out, palette(IDS), "--mask-colours", raw / "colours.txt").stderr


@pytest.mark.parametrize(("name", "reason"), [("a.jpg", "is a JPEG"), ("a.png", "soft edges")])
def test_soft_masks_need_a_threshold(raw, out, name, reason):
    rows, columns = np.indices((200, 200))
    disc = np.hypot(rows - 100, columns - 100) < 80
    soft = Image.fromarray(disc * np.uint8(255)).filter(ImageFilter.GaussianBlur(1))
    assert reason in one(raw, out, soft, name=name).stderr
    one(raw, out, soft, "--mask-threshold", 128, name=name)
    assert (np.array(stored(out)) != disc).mean() < 0.002


def test_masks_that_are_missing_or_do_not_fit_make_bad_files(raw, out):
    for i in range(12):
        paint(raw, f"{i}.png")
    paint(raw, "turned.jpg", orientation=6)
    (raw / "masks/0_mask.png").unlink()
    (raw / "masks/1_mask.png").write_bytes((raw / "masks/1_mask.png").read_bytes()[:60])
    save(Image.new("L", (40, 30)), raw / "masks/2_mask.png")
    save(Image.new("L", (60, 80)), raw / "masks/turned_mask.png")
    save(Image.fromarray(np.uint8(np.eye(60, 80)[..., None] * (0, 0, 0, 255))), raw / "masks/3_mask.png")
    reasons = [entry["reason"] for entry in build(raw, out, "--masks", raw / "masks")["bad_files"]]
    wanted = ["has no mask", "truncated", "30x40, but the image is 60x80", "transparency", "on its side"]
    assert [part in reason for part, reason in zip(wanted, reasons, strict=True)] == [True] * 5


@pytest.mark.parametrize(
    ("source", "folder", "pairs"),
    [
        ("i", "m", {"i/a.jpg": "m/A.PNG", "i/a_b.jpg": "m/a_b_mask.png", "i/c.jpg": "m/c.jpg.png"}),
        ("i", "m", {"i/a.jpg": "m/a_L.png", "i/b.jpg": "m/b_L.png"}),
        ("i", "m", {"i/1_sat.jpg": "m/1_mask.png", "i/2_sat.jpg": "m/2_mask.png"}),
        ("i", "m", {"i/train/1.jpg": "m/train/1.png", "i/val/1.jpg": "m/val/1.png", "i/val/2.jpg": "m/2.png"}),
        ("d", "d/masks", {"d/images/train/1.jpg": "d/masks/train/1.png", "d/images/val/1.jpg": "d/masks/val/1.png"}),
        ("d", "d", {"d/train/images/1.png": "d/train/masks/1.png", "d/val/images/1.png": "d/val/masks/1.png"}),
        ("d", "d", {"d/1.png": "d/1_mask.png", "d/2.jpg": "d/2.png"}),
        ("d", "d", {"d/train/1.png": "d/train_labels/1_L.png", "d/val/1.png": "d/valannot/1_L.png"}),
        ("d/images", "d", {"d/images/1.png": "d/labels/1.png"}),
    ],
    ids=range(9),
)
def test_masks_are_paired_by_name(raw, out, source, folder, pairs):
    fill(raw, pairs, 4, 4)
    for value, mask in enumerate(pairs.values(), 1):
        save(Image.new("L", (4, 4), value), raw / mask)
    summary = build(raw / source, out, "--masks", raw / folder, "--strict")
    datasets = [LMDBDataset(out, split) for split in summary["splits"] or [None]]
    found = {f"{source}/{d.path(i)}": d.targets[i].max().item() for d in datasets for i in range(len(d))}
    assert found == {image: value for value, image in enumerate(pairs, 1)}


def test_an_image_never_takes_the_mask_of_another(raw, out):
    fill(
        raw,
        ["i/train/1.png", "i/val/1.png", "i/val/2.png", "i/val/a.png", *(f"i/train/x{i}.png" for i in range(4))],
        4,
        4,
    )
    for name in ["train/1", "train/2", "val/a_2", *(f"train/x{i}" for i in range(4))]:
        save(Image.new("L", (4, 4)), raw / f"m/{name}.png")
    bad = build(raw / "i", out, "--masks", raw / "m", "--max-bad", 9)["bad_files"]
    assert [entry["path"] for entry in bad] == ["val/1.png", "val/2.png", "val/a.png"]
    save(Image.new("L", (4, 4)), raw / "m/train/1_mask.png")
    assert "could be" in run("build", raw / "i", out, "--masks", raw / "m", "--overwrite").stderr


@pytest.fixture
def masked(raw, out):
    for i in range(12):
        paint(raw, f"{'ab'[i % 2]}/{i}.png", boxes=[(1 + i % 2, i, 5, 30, 25)])
    build(raw / "images", out, "--masks", raw / "masks", "--size", 40, "--codec", "raw")
    return out


def test_update_follows_a_changed_mask(raw, masked, tmp_path):
    before = LMDBDataset(masked).targets[:]
    save(Image.new("L", (80, 60), 7), raw / "masks/a/2_mask.png")
    assert run("verify", masked, "--source").exit_code == 1
    (raw / "masks").rename(raw / "moved")
    assert "--masks" in run("update", masked).stderr
    assert result_of("update", masked, "--masks", raw / "moved")["updated"]["changed"] == 1
    after = LMDBDataset(masked)
    assert [after.path(i) for i in range(12) if not after.targets[i].equal(before[i])] == ["a/2.png"]
    assert result_of("verify", masked, "--deep", "--source")["ok"]
    build(raw / "images", tmp_path / "fresh", "--masks", raw / "moved", "--like", masked)
    assert result_of("info", masked)["fingerprint"] == result_of("info", tmp_path / "fresh")["fingerprint"]
    assert result_of("info", masked)["labels"][0]["counts"] == [11, 5, 6, 0, 0, 0, 0, 1]


def test_a_damaged_mask_is_caught_and_mended(masked):
    dataset = LMDBDataset(masked)
    record = dataset.pack.column("masks")[3]
    flip_bit(masked / dataset.pack.header.shards[record["shard"]].name, int(record["offset"]) + 5)
    assert dataset.path(3) in run("verify", masked).stdout
    for read in (lambda: dataset[3], lambda: list(Loader(dataset))):
        with pytest.raises(PackError, match="sample 3"):
            read()
    result_of("update", masked)
    assert result_of("verify", masked, "--deep")["ok"]


@pytest.mark.parametrize("label", [(), ("--label", "label")])
def test_an_export_builds_the_same_masks(raw, masked, tmp_path, label):
    options = "--size", 40, "--codec", "raw", "--stats", "imagenet", "--ignore-index", -1, "--overwrite"
    build(raw / "images", masked, "--masks", raw / "masks", *options, *label)
    _, again = rebuilt(masked, tmp_path, "--stats", "imagenet")
    one, other = (
        {
            d.encoded(i): str(d.targets[i]) + str(d.pack.load(d.pack.header.field_of_kind("mask"), i).tolist())
            for i in range(12)
        }
        for d in map(LMDBDataset, (masked, again))
    )
    assert one == other
    assert not label or list(LMDBDataset(masked)[0][1]) == ["label", "mask"]


def test_sets_that_could_mean_two_things_are_refused(raw, out):
    fill(raw, ["images/b.png", "images/c.png"], 2, 4)
    for name in "bc":
        save(Image.fromarray((IDS > 1) * np.uint8(255)), raw / f"masks/{name}.png")
    assert "that of a.png" in one(raw, out, IDS * np.uint8(85)).stderr
    assert one(raw, out, IDS * np.uint8(85), "--ignore-index", 255).exit_code == 0
    for name in "bc":
        save(palette(IDS).remap_palette([1, 0, 2, 3]), raw / f"masks/{name}.png")
    assert "palettes disagree" in one(raw, out, palette(IDS)).stderr
    (raw / "classes.txt").write_text("sky\nroad\n")
    assert "names only 0 to 1" in one(raw, out, IDS, "--classes", raw / "classes.txt").stderr
    assert f"--masks {raw / 'masks'}" in run("build", raw, out, "--overwrite").stderr


def test_a_suffix_chooses_among_several_masks(raw, out):
    fill(raw, ["left/train/town/a_1_leftImg8bit.png"], 2, 4)
    for kind, value in (("color", 9), ("labelIds", 7), ("instanceIds", 8)):
        save(Image.new("L", (4, 2), value), raw / f"fine/train/town/a_1_gtFine_{kind}.png")
    assert "--mask-suffix" in run("build", raw / "left", out, "--masks", raw / "fine").stderr
    build(raw / "left", out, "--masks", raw / "fine", "--mask-suffix", "_labelIds")
    assert stored(out) == [[7] * 4] * 2 and result_of("verify", out, "--source")["ok"]


def test_mask_options_need_masks(source, out):
    assert "--ignore-index needs --masks" in run("build", source, out, "--ignore-index", 0).stderr


def add_masked(raw, name, mask):
    save(picture(2, 4, seed=ord(name)), raw / f"images/{name}.png")
    save(Image.fromarray(mask) if isinstance(mask, np.ndarray) else mask, raw / f"masks/{name}.png")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (palette(IDS), palette(IDS).remap_palette([1, 0, 2, 3]), "palettes disagree"),
        ((IDS > 1).astype(np.uint8), (IDS > 1) * np.uint8(255), "only 0 and 255"),
        (IDS, (IDS > 1) * np.uint8(255), "only 0 and 255"),
    ],
    ids=["palette", "0 and 1", "ids"],
)
def test_new_masks_must_agree_with_the_packed_ones(raw, out, tmp_path, old, new, message):
    for name in "abc":
        add_masked(raw, name, old)
    options = "--masks", raw / "masks"
    build(raw / "images", out, *options)
    add_masked(raw, "d", new)
    assert message in run("update", out).stderr
    assert message in run("build", raw / "images", tmp_path / "fresh", *options).stderr
    for name in "abc":
        add_masked(raw, name, new)
    assert message in run("update", out).stderr
    assert message in run("build", raw / "images", tmp_path / "val", *options, "--like", out).stderr
    assert stored(out) == np.asarray(old).tolist()


def test_swapped_masks_of_one_size_and_time_are_noticed(raw, out):
    fill(raw, ["images/a.png", "images/b.png"], 2, 4)
    for name, value in (("a", 1), ("b", 2)):
        os.utime(save(Image.new("L", (4, 2), value), raw / f"masks/{name}.bmp"), (1, 1))
    build(raw / "images", out, "--masks", raw / "masks")
    for old, new in ("ax", "ba", "xb"):
        (raw / f"masks/{old}.bmp").rename(raw / f"masks/{new}.bmp")
    assert result_of("update", out)["updated"]["changed"] == 2
    assert stored(out) == [[2] * 4] * 2


def test_mask_options_replace_those_of_like(raw, out, tmp_path):
    (raw / "colours.txt").write_text("sky,0,0,0\ncar,200,0,0\ngrass,0,90,0\nroad,9,9,9\n")
    val, white = tmp_path / "val", (IDS > 1) * np.uint8(255)
    one(raw, out, white, "--mask-threshold", 128)
    one(raw, val, palette(IDS), "--like", out, "--mask-colours", raw / "colours.txt")
    assert (stored(val), LMDBDataset(val).classes) == (IDS.tolist(), ["sky", "car", "grass", "road"])
    assert "gives two classes" in one(raw, out, white, "--like", val, "--mask-threshold", 128).stderr
    one(raw, out, white)
    assert one(raw, val, IDS * np.uint8(80), "--like", out, "--mask-threshold", 128).exit_code == 0
    assert stored(val) == stored(out) == (IDS > 1).tolist()


def test_like_refuses_an_id_that_its_masks_lack_and_a_source_without_masks(raw, out, tmp_path):
    one(raw, out, IDS % 3)
    assert "--like names only 0 to 2" in one(raw, tmp_path / "val", IDS, "--like", out).stderr
    assert "Pass --masks" in run("build", raw / "images", tmp_path / "val", "--like", out).stderr


def test_a_threshold_never_erases_class_ids(raw, out):
    assert "look like class ids" in one(raw, out, IDS, "--mask-threshold", 128).stderr
    assert one(raw, out, IDS * 0, "--mask-threshold", 128).exit_code == 0


def test_unique_names_pair_across_folders_that_have_no_counterparts(raw, out):
    fill(raw, ["i/train/a.png", "i/val/b.png"], 4, 4)
    for value, name in enumerate(("batch0/b", "batch1/a"), 1):
        save(Image.new("L", (4, 4), value), raw / f"m/{name}.png")
    build(raw / "i", out, "--masks", raw / "m", "--strict")
    assert [LMDBDataset(out, split).targets[0].max() for split in ("train", "val")] == [2, 1]
