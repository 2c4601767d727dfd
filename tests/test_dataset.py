import copy
import json
import multiprocessing
import operator
import os
import pickle
import random
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import build, contents, fill, flip_bit, hwc, psnr, unfused
from PIL import ImageFilter
from torch.utils import data as torch_data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.models import ResNet18_Weights
from torchvision.transforms import v2

from packer.building import plan
from readers import LMDBDataset, Loader, PackError


def images_of(dataset):
    return torch.stack([image for image, _ in dataset])


def normalized(images, dataset):
    return v1.functional.normalize(images / 255, dataset.mean, dataset.std)


def test_it_indexes_as_a_list_does(packs):
    dataset = LMDBDataset(str(packs["jpeg"]))
    image, target = dataset[-1]
    assert (image.shape, image.dtype, target, type(target)) == ((3, 32, 32), torch.uint8, 2, int)
    assert all(torch.equal(dataset[i][0], image) for i in (11, np.int64(11), torch.tensor(11)))
    assert [target for _, target in dataset] == dataset.targets == [0] * 4 + [1] * 4 + [2] * 4
    assert (dataset.path(-1), dataset.encoded(0)[:2]) == ("cat/3.png", b"\xff\xd8")
    for index in (12, -13):
        with pytest.raises(IndexError):
            dataset[index]


def test_the_codecs_hold_the_same_pictures(packs):
    jpeg, raw, half = (LMDBDataset(packs[codec]) for codec in ("jpeg", "raw", "float16"))
    assert psnr(images_of(jpeg), images_of(raw)) > 32
    assert raw.encoded(3) == hwc(raw[3][0]).tobytes()
    assert half[0][0].dtype == torch.float16
    torch.testing.assert_close(images_of(half), normalized(images_of(raw), half).half())
    assert torch.equal(images_of(LMDBDataset(packs["float16"], normalize=True)), images_of(half))


@pytest.mark.parametrize("codec", ["jpeg", "raw", "float16"])
def test_the_image_is_the_callers_to_change(packs, codec):
    dataset = LMDBDataset(packs[codec])
    before = dataset[0][0].clone()
    dataset[0][0].zero_()
    assert torch.equal(dataset[0][0], before)


@pytest.mark.parametrize(
    "transform",
    [
        None,
        torch.Tensor.contiguous,
        v1.ToTensor(),
        v1.ToPILImage(),
        v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]),
        v1.Compose([v1.CenterCrop(32), v1.Compose([v2.ToTensor()])]),
        v1.Compose([v1.ToPILImage(), v1.ToTensor()]),
        v1.Compose([v1.PILToTensor(), v1.ConvertImageDtype(torch.float32)]),
    ],
)
def test_normalize_scales_once_whatever_the_transform_gives(packs, transform):
    plain = LMDBDataset(packs["raw"])
    images = images_of(LMDBDataset(packs["raw"], transform=transform, normalize=True))
    torch.testing.assert_close(images, normalized(images_of(plain), plain))


def test_normalize_reaches_each_view(packs):
    views = LMDBDataset(packs["raw"], transform=v1.FiveCrop(32), normalize=True)[0][0]
    assert all(torch.equal(view, LMDBDataset(packs["raw"], normalize=True, fuse=False)[0][0]) for view in views)


@pytest.mark.parametrize("version", [v1, v2])
def test_a_compose_from_imagefolder_gives_what_it_gave_there(raw, out, version):
    build(fill(raw, ["a/0.png", "b/0.png"]), out, "--codec", "raw")
    only_for_pil = version.Lambda(lambda image: image.filter(ImageFilter.BLUR))
    transform = version.Compose(
        [version.Resize(20), only_for_pil, version.ToTensor(), version.Normalize([0.5] * 3, [0.2] * 3)]
    )
    dataset = LMDBDataset(out, transform=transform, target_transform=str)
    expected = images_of(ImageFolder(raw, transform))
    assert torch.equal(images_of(unfused(dataset)), expected)
    torch.testing.assert_close(images_of(dataset), expected, atol=1.01 / 255 / 0.2, rtol=0)  # one level
    assert dataset[1][1] == "1"


def test_to_tensor_leaves_a_float16_pack_as_it_is(packs):
    dataset = LMDBDataset(packs["float16"], transform=v1.Compose([v1.CenterCrop(32), v1.ToTensor()]))
    assert torch.equal(images_of(dataset), images_of(LMDBDataset(packs["float16"])))


class TwoViews:
    def __init__(self, transform):
        self.transform = transform

    def __call__(self, image):
        return [self.transform(image), self.transform(image)]


@pytest.mark.parametrize("wrap", [lambda step: step, TwoViews, lambda step: v2.Compose([v2.RandomApply([step])])])
@pytest.mark.parametrize("version", [v1, v2])
@pytest.mark.parametrize(("codec", "normalize"), [("jpeg", True), ("float16", False)])
def test_nothing_normalizes_twice(packs, wrap, version, codec, normalize):
    transform = wrap(version.Normalize([0.5] * 3, [0.5] * 3))
    with pytest.raises(ValueError, match="Remove Normalize"):
        LMDBDataset(packs[codec], transform=transform, normalize=normalize)
    dataset = LMDBDataset(packs[codec], normalize=normalize)
    dataset.transform = transform
    with pytest.raises(ValueError, match="Remove Normalize"):
        dataset[0]


def test_unscaled_floats_are_not_normalized_in_silence(packs):
    with pytest.raises(ValueError, match="scale=True"):
        LMDBDataset(packs["raw"], transform=v2.ToDtype(torch.float32), normalize=True)[0]


@pytest.mark.parametrize("step", [v1.ColorJitter(0.4), v1.Pad(2, fill=255), v2.ToDtype(torch.uint8, scale=True)])
def test_steps_for_plain_pixels_refuse_normalized_ones(packs, step):
    with pytest.raises(ValueError, match="--codec raw"):
        LMDBDataset(packs["float16"], transform=step)


@pytest.mark.parametrize(("codec", "normalize"), [("jpeg", True), ("float16", False)])
def test_a_weights_preset_does_not_normalize_twice(packs, codec, normalize):
    with pytest.raises(ValueError, match="Remove ImageClassification"):
        LMDBDataset(packs[codec], transform=ResNet18_Weights.DEFAULT.transforms(), normalize=normalize)


def test_warps_of_float16_are_computed_in_float32(source, out):
    build(source, out, "--size", 224, "--codec", "float16")
    turn = v1.RandomRotation((15, 15))
    expected = turn(LMDBDataset(out)[0][0].float()).half()
    assert torch.equal(LMDBDataset(out, transform=turn, fuse=False)[0][0], expected)
    assert (LMDBDataset(out, transform=turn)[0][0] != expected).float().mean() < 0.001  # on a border between pixels


@pytest.mark.parametrize("version", [v1, v2])
def test_to_tensor_works_inside_a_wrapper(packs, version):
    views, _ = LMDBDataset(packs["raw"], transform=TwoViews(version.Compose([version.ToTensor()])))[0]
    assert torch.equal(views[1], LMDBDataset(packs["raw"])[0][0] / 255)


def test_imagefolders_argument_order_gets_a_message(packs):
    with pytest.raises(TypeError, match="transform= by name"):
        LMDBDataset(packs["raw"], v1.ToTensor())


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_the_normalizer_takes_uint8_batches_only(packs, device):
    dataset = LMDBDataset(packs["raw"])
    images = images_of(dataset).to(device)
    torch.testing.assert_close(dataset.normalizer(images), normalized(images, dataset))
    assert dataset.normalizer.to(device, torch.bfloat16)(images).dtype == torch.bfloat16
    with pytest.raises(TypeError, match="floats"):
        dataset.normalizer(images.float())


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_workers_read_after_the_parent_has(packs, method):
    dataset = LMDBDataset(packs["jpeg"], normalize=True)
    expected = images_of(dataset)
    loader = torch_data.DataLoader(dataset, 5, num_workers=2, multiprocessing_context=method)
    assert torch.equal(torch.cat([images for images, _ in loader]), expected)


def test_opened_twice_pickled_and_from_threads(packs, monkeypatch):
    monkeypatch.chdir(packs["jpeg"].parent)
    first, second = LMDBDataset("jpeg"), LMDBDataset("jpeg")
    expected = images_of(first)
    monkeypatch.chdir("/")
    for dataset in (second, pickle.loads(pickle.dumps(first))):
        with ThreadPoolExecutor(8) as threads:
            assert torch.equal(
                images_of(threads.map(dataset.__getitem__, [*range(12)] * 20)), expected.repeat(20, 1, 1, 1)
            )


def test_a_subclass_is_not_bypassed(packs):
    class WithPaths(LMDBDataset):
        def __getitem__(self, index):
            return *super().__getitem__(index), self.path(index)

    [batch] = torch_data.DataLoader(torch_data.Subset(WithPaths(packs["raw"]), [4, 0]), 2)
    assert list(batch[2]) == ["bee/0.jpg", "ant/0.jpg"]


def test_a_wrapper_that_forwards_attributes_is_not_bypassed(packs):
    class Relabelled:
        def __init__(self, dataset):
            self.dataset = dataset

        def __getattr__(self, name):
            return getattr(self.dataset, name)

        def __len__(self):
            return len(self.dataset)

        def __getitem__(self, index):
            return self.dataset[index][0], 100 + index

    wrapper = Relabelled(LMDBDataset(packs["raw"]))
    for dataset in (wrapper, torch_data.Subset(wrapper, range(12))):
        for make in (torch_data.DataLoader, Loader):
            [(_, targets)] = make(dataset, 12)
            assert targets.tolist() == list(range(100, 112))


@pytest.mark.parametrize(
    "edit",
    [
        lambda targets: operator.setitem(targets, 0, 3),
        lambda targets: operator.setitem(targets, slice(None), [3] * 12),
        lambda targets: operator.delitem(targets, 0),
        lambda targets: operator.iadd(targets, [3]),
        lambda targets: operator.imul(targets, 2),
        lambda targets: targets.append(3),
        lambda targets: targets.pop(),
        lambda targets: targets.sort(reverse=True),
        random.shuffle,
    ],
)
def test_targets_refuse_edits(packs, edit):
    dataset = LMDBDataset(packs["raw"])
    assert dataset.targets == [0] * 4 + [1] * 4 + [2] * 4
    for owner in (dataset, pickle.loads(pickle.dumps(dataset)), copy.deepcopy(dataset)):
        with pytest.raises(TypeError, match="target_transform"):
            edit(owner.targets)


def test_targets_of_several_labels_refuse_edits(source, tmp_path, out):
    (tmp_path / "list.csv").write_text("path,kind,weight\nant/0.jpg,ant,1.5\nbee/0.jpg,bee,2.5\n")
    build(tmp_path / "list.csv", out, "--root", source, "--label", "kind", "--label", "weight")
    targets = LMDBDataset(out).targets
    with pytest.raises(TypeError, match="target_transform"):
        targets[0]["kind"] = 1
    assert targets == pickle.loads(pickle.dumps(targets)) == [{"kind": 0, "weight": 1.5}, {"kind": 1, "weight": 2.5}]
    assert torch_data.default_collate(targets)["kind"].tolist() == [0, 1]


def test_targets_read_as_a_list_whose_copies_are_the_callers(packs):
    targets, expected = LMDBDataset(packs["raw"]).targets, [0] * 4 + [1] * 4 + [2] * 4
    assert isinstance(targets, list) and Counter(targets) == {0: 4, 1: 4, 2: 4}
    assert np.array(targets).tolist() == torch.tensor(targets).tolist() == json.loads(json.dumps(targets)) == expected
    for own in (targets[:], targets.copy(), copy.copy(targets), pickle.loads(pickle.dumps(targets))):
        assert own == expected
        own[0] = 3
    assert targets == expected


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize(("use_prefetcher", "message"), [(True, "prefetcher needs uint8"), (False, "Remove Normalize")])
@pytest.mark.parametrize(("codec", "normalize"), [("raw", True), ("float16", False)])
def test_timms_loader_never_gets_normalized_pixels(packs, is_training, use_prefetcher, message, codec, normalize):
    timm_data = pytest.importorskip("timm.data")
    dataset = LMDBDataset(packs[codec], normalize=normalize)
    options = {"is_training": is_training, "use_prefetcher": use_prefetcher, "color_jitter": None, "num_workers": 0}
    loader = timm_data.create_loader(dataset, (3, 32, 32), 4, device=torch.device("cpu"), **options)
    with pytest.raises(ValueError, match=message):
        next(iter(loader))


@pytest.mark.parametrize("use_prefetcher", [False, True])
def test_timm_and_the_pack_may_each_normalize_alone(packs, use_prefetcher):
    timm_data = pytest.importorskip("timm.data")
    dataset = LMDBDataset(packs["raw"])
    expected = normalized(images_of(dataset), dataset)
    options = {"mean": dataset.mean, "std": dataset.std, "crop_pct": 1, "use_prefetcher": use_prefetcher}
    loader = timm_data.create_loader(dataset, (3, 32, 32), 12, num_workers=0, device=torch.device("cpu"), **options)
    torch.testing.assert_close(next(iter(loader))[0], expected)
    transform = timm_data.create_transform(32, crop_pct=1, normalize=False)
    torch.testing.assert_close(images_of(LMDBDataset(packs["raw"], transform=transform, normalize=True)), expected)


@pytest.mark.parametrize("transform", [lambda image: image > 127, lambda image: image.long() // 255])
def test_other_integers_than_pixels_are_not_normalized(packs, transform):
    dataset = LMDBDataset(packs["raw"], transform=transform, normalize=True)
    for samples in (dataset, Loader(dataset)):
        with pytest.raises(ValueError, match="needs uint8"):
            list(samples)


def test_torchs_wrappers_and_samplers(packs):
    def targets(dataset, sampler=None):
        return [target for _, batch in torch_data.DataLoader(dataset, 4, sampler=sampler) for target in batch.tolist()]

    dataset = LMDBDataset(packs["jpeg"])
    assert sorted(targets(torch_data.ConcatDataset(torch_data.random_split(dataset, [0.5, 0.5])))) == dataset.targets
    ranks = [targets(dataset, torch_data.DistributedSampler(dataset, 2, rank)) for rank in range(2)]
    assert sorted(ranks[0] + ranks[1]) == dataset.targets
    assert targets(dataset, torch_data.WeightedRandomSampler([t == 1 for t in dataset.targets], 9)) == [1] * 9


def test_reading_writes_nothing(pack):
    before = contents(pack), pack.stat().st_mtime_ns
    for path in (*pack.iterdir(), pack):
        path.chmod(0o555)
    assert len(images_of(LMDBDataset(pack))) == 12
    assert (contents(pack), pack.stat().st_mtime_ns) == before
    pack.chmod(0o755)


def test_damage_names_the_pack_and_the_sample_even_from_a_worker(pack):
    dataset = LMDBDataset(pack)
    images_of(dataset)
    flip_bit(next(pack.glob("*.mdb")), int(dataset.pack.records["offset"][5]) + 700)
    with pytest.raises(PackError, match=r"sample 5 \(bee/1.png\) of .*pack.*verify"):
        list(torch_data.DataLoader(dataset, num_workers=1))


def test_a_shard_cut_while_open_is_an_error_not_a_signal(pack):
    dataset = LMDBDataset(pack)
    dataset[0]
    os.truncate(next(pack.glob("*.mdb")), 100)
    with pytest.raises(PackError):
        dataset[11]


def test_a_copy_never_reads_the_pack_that_replaced_its_own(source, pack):
    pickled = pickle.dumps(LMDBDataset(pack))
    build(source, pack, "--size", 8, "--overwrite")
    with pytest.raises(PackError):
        pickle.loads(pickled)[0]


@pytest.mark.skipif(sys.platform == "win32", reason="needs ulimit")
def test_more_shards_than_open_files(raw, out, monkeypatch):
    monkeypatch.setattr(plan, "_MIN_SECONDS", 0)
    assert build(fill(raw, [f"{i}.png" for i in range(120)], 4, 4), out)["shards"] > 100
    code = f"""import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
from readers import LMDBDataset
print(sum(1 for dataset in [LMDBDataset({str(out)!r}) for _ in range(3)] * 2 for _ in dataset))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "720\n"


def test_a_dataloader_gets_the_same_pixels_and_a_subclass_its_say(source, out):
    class Inverted(LMDBDataset):
        def __getitem__(self, index):
            return 255 - super().__getitem__(index)[0], index

    build(source, out, "--size", 96, "--codec", "raw")
    [(images, indices)] = torch.utils.data.DataLoader(Inverted(out), 12)
    assert indices.tolist() == list(range(12))
    assert torch.equal(255 - images, torch.stack([image for image, _ in LMDBDataset(out)]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"normalize": "imagenet"}, "True or False"),
        ({"transform": [v2.ToImage()]}, "Compose"),
        ({"transform": v2.Compose([v2.RandomHorizontalFlip])}, "Call it"),
    ],
)
def test_a_newcomers_slip_gets_its_fix(packs, options, message):
    with pytest.raises(TypeError, match=message):
        LMDBDataset(packs["raw"], **options)
