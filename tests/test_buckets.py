"""--fit bucket, batching by shape, and the fields that SDXL is conditioned on."""

import json
import math
from collections import Counter
from itertools import islice

import pytest
import torch
from helpers import build, examples, picture, rebuilt, result_of, run, save, torchrun
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchvision.transforms import v2

from readers import BucketSampler, LMDBDataset, Loader
from readers.format.geometry import bucket_shapes, plan_geometry

SHAPES = [(150, 140)] * 11 + [(80, 330)] * 7 + [(400, 90)] * 2 + [(70, 190)] * 3


@pytest.fixture(scope="module")
def buckets(tmp_path_factory):
    root = tmp_path_factory.mktemp("buckets")
    for i, shape in enumerate(SHAPES):
        save(picture(*shape, i), root / f"raw/{(i * 7) % 23:02}.png")
    build(root / "raw", root / "pack", "--size", 128, "--fit", "bucket", "--codec", "raw")
    return root / "pack"


@given(st.integers(1, 5000), st.integers(1, 5000), st.sampled_from([256, 512, 1024]))
def test_a_bucket_has_about_the_area_and_the_proportions(height, width, side):
    geometry = plan_geometry((height, width), (side, side), "bucket")
    rows, columns = geometry.canvas
    assert rows % 64 == columns % 64 == 0 and 0.75 * side**2 <= rows * columns <= side**2
    assert (columns, rows) in bucket_shapes(side)
    if 1 / 4 <= height / width <= 4 and min(height, width) > 50:
        errors = {(h, w): abs(math.log(h / w * width / height)) for h, w in bucket_shapes(side)}
        assert errors[rows, columns] == pytest.approx(min(errors.values()))
        # The widest gap at 256 is from 192 x 320 to 128 x 384. Halfway across it, 1 - 1.8 ** -0.5 is cut.
        assert geometry.cut_share < {256: 0.26, 512: 0.15, 1024: 0.08}[side]


def test_they_need_a_multiple_of_64_and_version_2(source, out, buckets, tmp_path):
    assert "multiple of 64" in run("build", source, out, "--size", 224, "--fit", "bucket").stderr
    assert result_of("info", buckets)["format_version"] == 2
    assert sorted(LMDBDataset(rebuilt(buckets, tmp_path)[1]).shapes.tolist()) == sorted(
        LMDBDataset(buckets).shapes.tolist()
    )


def indices(batches):
    return [targets.tolist() for _, targets in batches]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("world_size", [1, 2, 3])
@pytest.mark.parametrize("kind", ["Loader", "DataLoader"])
def test_ranks_take_as_many_steps_and_lose_no_sample(buckets, kind, world_size, shuffle):
    dataset, epochs = LMDBDataset(buckets, fields="index"), []
    for epoch in range(2):
        shares = []
        for rank in range(world_size):
            options = {"seed": 1, "rank": rank, "world_size": world_size}
            if kind == "Loader":
                loader = order = Loader(dataset, 4, shuffle, **options)
            else:
                loader = DataLoader(dataset, batch_sampler=(order := BucketSampler(dataset, 4, shuffle, **options)))
            order.set_epoch(epoch)
            shares.append(indices(loader))
            assert len(shares[-1]) == len(loader) == math.ceil(7 / world_size)
        batches = Counter(tuple(batch) for share in shares for batch in share)
        assert sorted(index for batch in batches for index in batch) == list(range(23))
        epochs.append(shares)
    assert (epochs[0] != epochs[1]) == shuffle


def test_drop_last_leaves_only_whole_batches(buckets, device):
    loader = Loader(LMDBDataset(buckets, normalize=True), 4, True, drop_last=True, device=device)
    assert [len(images) for images, _ in loader] == [4] * len(loader) == [4] * 3


@pytest.mark.parametrize("step", range(8))
def test_it_resumes_at_every_step(buckets, step):
    def make():
        return Loader(LMDBDataset(buckets, transform=v2.RandomHorizontalFlip()), 4, True, seed=2)

    first, second = make(), make()
    rest = iter(first)
    list(islice(rest, step))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    torch.testing.assert_close(list(second), list(rest) or list(first))


def test_wrappers_and_subclasses_are_batched_by_shape_but_not_a_fixed_crop(buckets):
    class Own(LMDBDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0], index

    whole = ConcatDataset([Subset(LMDBDataset(buckets), range(5, 23)), Own(buckets)])
    assert sum(len(images) for images, _ in Loader(whole, 4, True, num_workers=0)) == 41
    assert len(Loader(LMDBDataset(buckets, transform=v2.RandomCrop(32)), 4)) == 6


@pytest.mark.parametrize("steps", [[], [v2.RandomCrop(40)], [v2.RandomCrop(40), v2.RandomHorizontalFlip(1)]])
def test_the_corner_says_where_the_sample_lies_in_the_resized_original(raw, out, steps):
    save(picture(128, 704), raw / "1.png")
    build(raw, out, "--size", 128, "--fit", "bucket", "--codec", "raw")
    whole = v2.functional.resize(v2.functional.pil_to_tensor(picture(128, 704)), [64, 352])
    whole = whole.flip(2) if len(steps) == 2 else whole
    transform = v2.Compose([*steps, v2.RandomApply([v2.JPEG(50)], p=0)])  # which ends in a step that is not fused
    dataset = LMDBDataset(out, transform=transform, fields=["original_size", "crop_top_left"])
    images, targets = next(iter(Loader(dataset, num_workers=0)))
    for image, target in (dataset[0], (images[0], {name: values[0] for name, values in targets.items()})):
        assert target["original_size"].tolist() == [128, 704]
        expected = v2.functional.crop(whole, *target["crop_top_left"].tolist(), *image.shape[1:])
        assert (image.int() - expected).abs().max() <= 1
    with pytest.raises(ValueError, match="follows only the fused steps"):
        LMDBDataset(out, transform=v2.Compose([lambda image: image, v2.RandomCrop(8)]), fields="crop_top_left")


ACCELERATE = """
import json, sys, accelerate, readers
accelerator = accelerate.Accelerator(cpu=True)
loader = readers.prepare(accelerator, readers.Loader(readers.LMDBDataset(sys.argv[1], fields="index"), 4, True))
epochs = [[indices.tolist() for _, indices in loader] for _ in range(2)]
json.dump(epochs, open(f"{sys.argv[2]}/{accelerator.process_index}.json", "w"))
"""


def test_under_accelerate_two_ranks_see_every_sample_in_each_epoch(buckets, tmp_path):
    (tmp_path / "train.py").write_text(ACCELERATE)
    torchrun(2, tmp_path / "train.py", buckets, tmp_path)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    for first, second in zip(*ranks, strict=True):
        assert len(first) == len(second) == 4
        assert {index for batch in first + second for index in batch} == set(range(23))
    assert ranks[0][0] != ranks[0][1]


def test_the_manuals_example(raw, tmp_path, monkeypatch):
    for i, shape in enumerate(SHAPES[8:14]):
        save(picture(*shape), raw / f"{i}.png").with_suffix(".txt").write_text("a fern")
    monkeypatch.chdir(tmp_path)
    build(raw, "out.lmdb", "--size", 128, "--fit", "bucket")
    scope = {}
    for code in examples("docs/buckets.md"):
        exec(code, scope)
    assert scope["time_ids"].shape == (3, 6) and scope["images"].abs().max() == pytest.approx(1)


@pytest.mark.parametrize("field", ["original_size", "crop_top_left"])
def test_a_pack_of_a_pack_does_not_know_the_original(buckets, out, field):
    build(buckets, out, "--size", 64, "--fit", "bucket")
    with pytest.raises(ValueError, match="another pack"):
        LMDBDataset(out, fields=field)[0]


@pytest.mark.parametrize("move", [lambda image: image[:, 5:], lambda image: image.flip(2)])
@pytest.mark.parametrize("wrap", [lambda step: step, v2.Lambda, lambda step: v2.RandomApply([step])])
def test_the_corner_is_refused_with_a_step_of_the_users_which_may_crop_or_flip(buckets, move, wrap):
    options = {"fields": "crop_top_left", "fuse": False, "normalize": True}
    assert LMDBDataset(buckets, transform=v2.ColorJitter(0.2), **options)[0][1].shape == (2,)
    with pytest.raises(ValueError, match="crop_top_left"):
        LMDBDataset(buckets, transform=wrap(move), fields="crop_top_left")[0]
