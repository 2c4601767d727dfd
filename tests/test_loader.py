"""What Loader yields. Each test with `device` runs on CPU threads, as batch operations on the CPU, and on a GPU."""

import os
import pickle
import threading

import numpy as np
import pytest
import simplejpeg
import torch
from helpers import build, called_steps, fill, flip_bit, picture, save, unfused
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import ImageOps
from torch.utils.data import ConcatDataset, DataLoader, Subset, default_collate, random_split
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from readers import LMDBDataset, Loader, PackError
from readers.loader import pipeline

BICUBIC = v1.InterpolationMode.BICUBIC
NORMALIZE = ([0.4, 0.5, 0.6], [0.2, 0.3, 0.25])


@pytest.fixture(scope="module")
def ragged(tmp_path_factory):
    """Ten pictures of unequal shapes, in each codec."""
    root = tmp_path_factory.mktemp("ragged")
    rng = np.random.default_rng(0)
    for i in range(10):
        smooth = np.asarray(picture(*rng.integers(70, 130, 2).tolist(), i), int)
        grainy = (smooth + rng.integers(-30, 30, (*smooth.shape[:2], 1))).clip(0, 255).astype(np.uint8)
        save(v1.functional.to_pil_image(grainy), root / f"raw/{i % 3}/{i}.png")
    for codec in ("jpeg", "raw", "float16"):
        build(root / "raw", root / f"{codec}.lmdb", "--codec", codec)
    return {codec: root / f"{codec}.lmdb" for codec in ("jpeg", "raw", "float16")}


@pytest.fixture(scope="module")
def ruler(tmp_path_factory):
    """One picture whose red is its row and whose green is its column, so that a crop tells its window."""
    root = tmp_path_factory.mktemp("ruler")
    rows, columns = np.indices((120, 200), np.uint8)
    save(v1.functional.to_pil_image(np.dstack([rows, columns, rows * 0 + 255])), root / "raw/0.png")
    build(root / "raw", root / "pack", "--codec", "raw")
    return root / "pack"


def joined(loader):
    return [torch.cat(part).cpu() for part in zip(*loader, strict=True)]


def one_level(dataset):
    """What one step of a stored pixel's 0..255 comes to in the dataset's images, as [C, 1, 1]."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    level, is_scaled = torch.ones(1), False
    for step in getattr(dataset.transform, "transforms", [dataset.transform]):
        if isinstance(step, v1.ToTensor | v2.ToTensor) or (isinstance(step, v2.ToDtype) and step.scale):
            level, is_scaled = level / 255, True
        elif isinstance(step, v1.Normalize | v2.Normalize):
            level = level / torch.tensor(step.std)
    if dataset.normalize or dataset.stored_normalized:
        level = level / torch.tensor(dataset.std) / (1 if is_scaled else 255)
    return level.view(-1, 1, 1)


def assert_like_dataloader(dataset, device, levels=0, **options):
    """`levels` is the error allowed on the 0..255 scale of the stored pixels, whatever the scale of the images."""
    loader, expected = Loader(dataset, 4, device=device, **options), list(DataLoader(unfused(dataset), 4))
    assert len(loader) == len(expected)
    allowed = 1e-5 + (levels * one_level(dataset) if levels else 0)
    for (images, targets), (wanted, wanted_targets) in zip(loader, expected, strict=True):
        assert images.is_contiguous(memory_format=torch.channels_last)
        assert images.device.type == targets.device.type == device
        assert (images.shape, images.dtype) == (wanted.shape, wanted.dtype)
        assert ((images.cpu().float() - wanted.float()).abs() / allowed).max() <= 1
        assert torch.equal(targets.cpu(), wanted_targets)
    if device == "cpu":  # the dataset runs the same plan
        for (images, _), (wanted, _) in zip(DataLoader(dataset, 4), expected, strict=True):
            assert (images.shape, images.dtype) == (wanted.shape, wanted.dtype)
            assert ((images.float() - wanted.float()).abs() / allowed).max() <= 1
    return loader


@pytest.mark.parametrize(
    ("steps", "normalize"),
    [
        ([], False),
        ([], True),
        ([v1.ToTensor()], False),
        ([v1.ToTensor()], True),
        ([v2.ToDtype(torch.float32)], False),
        ([v2.ToDtype(torch.float32, scale=True), v2.Normalize(*NORMALIZE)], False),
    ],
)
def test_a_level_in_these_tests_is_one_real_level(packs, steps, normalize):
    dark, light = (
        LMDBDataset(packs["raw"], transform=v1.Compose([v2.ToImage(), fill, *steps]), normalize=normalize)
        for fill in (lambda image: image * 0 + 100, lambda image: image * 0 + 101)
    )
    difference = light[0][0].float() - dark[0][0].float()
    torch.testing.assert_close(difference, one_level(dark).expand_as(difference), atol=0, rtol=1e-3)


@pytest.mark.parametrize("codec", ["jpeg", "raw", "float16"])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("cache", [None, "ram", "device"])
def test_it_yields_what_dataloader_does(packs, device, codec, normalize, cache):
    dataset = LMDBDataset(packs[codec], normalize=normalize, target_transform=lambda target: target / 2)
    assert_like_dataloader(dataset, device, jpeg_levels(device, codec), cache=cache, threads=2)


def jpeg_levels(device, codec):
    """nvJPEG's arithmetic is not promised to be libjpeg's."""
    return int(device == "cuda" and codec == "jpeg")


FUSED = {
    "centre": lambda t: [t.CenterCrop((41, 50))],
    "centre, padded": lambda t: [t.CenterCrop((101, 140))],
    "flips": lambda t: [t.RandomVerticalFlip(1), t.CenterCrop(41), t.RandomHorizontalFlip(1)],
    "shrink": lambda t: [t.Resize((20, 31))],
    "enlarge": lambda t: [t.Resize((150, 141)), t.RandomHorizontalFlip(1)],
    "evaluate": lambda t: [t.Resize(64, BICUBIC), t.CenterCrop(56), t.ToTensor(), t.Normalize(*NORMALIZE)],
    "twice": lambda t: [t.RandomHorizontalFlip(1), t.Resize(50), t.CenterCrop(61), t.Resize((30, 30))],
    "no window fits": lambda t: [t.RandomResizedCrop(40, scale=(3, 4))],
    "v2": lambda t: [v2.ToImage(), t.CenterCrop(40), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.5])],
    "unscaled": lambda t: [t.CenterCrop(40), v2.ToDtype(torch.float32)],
}


@pytest.mark.parametrize("name", FUSED)
@pytest.mark.parametrize("version", [v1, v2])
@pytest.mark.parametrize("codec", ["jpeg", "raw"])
def test_fused_steps_match_torchvision(ragged, device, name, version, codec):
    steps = FUSED[name](version)
    resizes = sum("Resize" in type(step).__name__ for step in steps)
    levels = (2 * resizes + jpeg_levels(device, codec)) * {"evaluate": 2}.get(name, 1)
    loader = assert_like_dataloader(LMDBDataset(ragged[codec], transform=version.Compose(steps)), device, levels)
    assert called_steps(loader) == []


@pytest.mark.parametrize("name", ["centre, padded", "flips", "shrink", "twice"])
def test_fused_steps_on_float16(ragged, device, name):
    assert_like_dataloader(LMDBDataset(ragged["float16"], transform=v2.Compose(FUSED[name](v2))), device, 0.5)


def test_lanczos_is_fused_too(ragged, device):
    transform = v1.Compose([v1.Resize((40, 50), v1.InterpolationMode.LANCZOS), v1.PILToTensor()])
    assert called_steps(assert_like_dataloader(LMDBDataset(ragged["raw"], transform=transform), device, 4)) == []


def test_subsampled_jpegs_decode_alike_when_cut_short(ragged, out, monkeypatch):
    """A crop ahead of a resize is decoded only down to its last row. A cache decodes whole images."""

    def decode_and_note(*arguments, **options):
        pixels = decode(*arguments, **options)
        decoded_rows.append(len(pixels))
        return pixels

    build(ragged["raw"].with_name("raw"), out, "--chroma", 420, "--no-restart-markers")
    whole_rows = sum(image.shape[1] for image, _ in LMDBDataset(out))
    decode, decoded_rows = simplejpeg.decode_jpeg, []
    monkeypatch.setattr(simplejpeg, "decode_jpeg", decode_and_note)
    for height in range(20, 38):
        dataset = LMDBDataset(out, transform=v2.Compose([v2.CenterCrop((height, 70)), v2.Resize((height, 80))]))
        whole = joined(Loader(dataset, cache="ram"))[0]
        decoded_rows.clear()
        assert torch.equal(joined(Loader(dataset))[0], whole)
        assert len(decoded_rows) == len(dataset) and sum(decoded_rows) < 0.8 * whole_rows


sizes = st.tuples(st.integers(1, 140), st.integers(1, 140))
moves = st.one_of(
    st.builds(v2.CenterCrop, sizes),
    st.builds(v2.Resize, sizes | st.integers(1, 60)),
    st.sampled_from([v2.RandomHorizontalFlip(1), v2.RandomVerticalFlip(1)]),
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(steps=st.lists(moves, max_size=4), last=st.builds(v2.CenterCrop, sizes))
def test_any_chain_of_moves_matches_torchvision(ragged, device, steps, last):
    dataset = Subset(LMDBDataset(ragged["raw"], transform=v2.Compose([*steps, last])), range(4))
    assert_like_dataloader(dataset, device, 2 * sum(isinstance(step, v2.Resize) for step in steps))


@pytest.mark.parametrize("version", [v1, v2])
@pytest.mark.parametrize(
    "padding",
    [
        {"padding": 3},
        {"padding": (1, 2, 3, 0), "fill": 9},
        {"padding": 1, "fill": (1, 2, 3)},
        {"padding": (2, 1), "padding_mode": "edge"},
        {"padding": 2, "padding_mode": "reflect"},
        {"padding": 2, "padding_mode": "symmetric"},
        {"pad_if_needed": True},
    ],
)
def test_random_crop_gives_torchvisions_windows_and_no_others(ruler, device, version, padding):
    size = (11, 9) if "pad_if_needed" in padding else (8, 9)
    steps = [
        version.CenterCrop((9, 10)),
        version.RandomHorizontalFlip(),
        version.RandomCrop(size, **padding),
        version.PILToTensor(),
    ]
    dataset = Subset(LMDBDataset(ruler, transform=version.Compose(steps)), [0] * 1500)
    torch.manual_seed(0)
    ours, theirs = joined(Loader(dataset, 500, device=device))[0], joined(DataLoader(unfused(dataset), 500))[0]
    assert {image.numpy().tobytes() for image in ours} == {image.numpy().tobytes() for image in theirs}


@pytest.mark.parametrize("version", [v1, v2])
def test_random_resized_crop_and_flip_have_torchvisions_distributions(ruler, device, version):
    def windows(loader):
        images = joined(loader)[0].float()
        top, left, bottom, right = images[:, 0, 0, 0], images[:, 1, 0, 0], images[:, 0, -1, 0], images[:, 1, 0, -1]
        return torch.stack([top, left, bottom - top, right - left, (bottom - top) / (right - left), top * left])

    steps = [version.RandomResizedCrop(16, (0.1, 0.9), (0.5, 1.5)), version.RandomHorizontalFlip(0.3)]
    dataset = Subset(LMDBDataset(ruler, transform=version.Compose(steps)), [0] * 2000)
    torch.manual_seed(0)
    for ours, theirs in zip(
        windows(Loader(dataset, device=device)), windows(DataLoader(unfused(dataset), 256)), strict=True
    ):
        gaps = [abs((ours <= x).float().mean() - (theirs <= x).float().mean()) for x in theirs[:100]]
        assert max(gaps) < 0.06  # Kolmogorov-Smirnov, at about p = 0.001


@pytest.mark.parametrize(
    ("steps", "normalize"),
    [
        ([v1.Lambda(ImageOps.mirror), v1.ToTensor(), v1.Normalize(*NORMALIZE)], False),
        ([v1.Lambda(np.array), v1.ToTensor()], True),
        ([v1.Lambda(ImageOps.grayscale), v1.ToTensor(), v1.Normalize([0.5], [0.5])], False),
        ([v2.Lambda(v2.functional.invert)], True),
        ([v2.ToDtype(torch.float32, scale=True), v2.Lambda(v2.functional.invert), v2.Normalize(*NORMALIZE)], False),
        ([v2.Resize(20, v1.InterpolationMode.NEAREST)], False),
    ],
)
def test_other_steps_run_per_sample(ragged, device, steps, normalize):
    dataset = LMDBDataset(ragged["jpeg"], transform=v1.Compose([v1.CenterCrop(40), *steps]), normalize=normalize)
    [described] = assert_like_dataloader(dataset, device).describe()
    assert described.steps[0].is_fused
    assert next(step.name for step in described.steps if not step.is_fused) in (type(step).__name__ for step in steps)


FOR_IMAGES = {
    "cast": v2.ToDtype({tv_tensors.Image: torch.float64, "others": None}, scale=True),
    "fill": v2.RandomCrop(36, padding=2, fill={tv_tensors.Image: 200, "others": 0}),
    "lambda": v2.Lambda(lambda image: image // 2, tv_tensors.Image),
}


@pytest.mark.filterwarnings("ignore:scale was set to True")
@pytest.mark.parametrize("name", FOR_IMAGES)
@pytest.mark.parametrize("collate_fn", [None, default_collate])
@pytest.mark.parametrize(
    "leading",
    [[v2.ToImage()], [v2.ToImage(), v2.RandomHorizontalFlip(1)], [v2.ToImage(), v2.ToPureTensor()]],
    ids=["alone", "then fused", "undone"],
)
def test_steps_for_tv_images_follow_a_leading_to_image(packs, device, leading, name, collate_fn):
    dataset = LMDBDataset(packs["raw"], transform=v2.Compose([*leading, FOR_IMAGES[name]]))
    assert_like_dataloader(dataset, device, collate_fn=collate_fn)


def test_a_tv_image_stays_one_in_a_float16_pack_and_for_a_collate_fn(packs):
    negate = v2.Compose([v2.ToImage(), v2.Lambda(torch.neg, tv_tensors.Image)])
    dataset = LMDBDataset(packs["float16"], transform=negate)
    assert torch.equal(dataset[0][0], -LMDBDataset(packs["float16"])[0][0])
    assert_like_dataloader(dataset, "cpu")
    [samples] = Loader(LMDBDataset(packs["raw"], transform=v2.ToImage()), collate_fn=lambda samples: {"all": samples})
    assert {type(image) for image, _ in samples["all"]} == {tv_tensors.Image}


@pytest.mark.parametrize("base", [v1.ToTensor, v1.PILToTensor, v2.ToTensor, v2.PILToTensor])
@pytest.mark.parametrize("before", [[], [v1.CenterCrop(32)]])
def test_a_subclass_of_to_tensor_is_called_with_a_pil_image(packs, device, base, before):
    class Mirrored(base):
        def __call__(self, image):
            return super().__call__(ImageOps.mirror(image))

    dataset = LMDBDataset(packs["raw"], transform=v1.Compose([*before, Mirrored()]))
    assert torch.equal(dataset[0][0], LMDBDataset(packs["raw"], transform=base(), fuse=False)[0][0].flip(2))
    assert_like_dataloader(dataset, device)


@pytest.mark.parametrize("cache", [None, "ram", "device"])
@pytest.mark.parametrize(("when_made", "when_read"), [(True, True), (True, False), (False, True)])
def test_inference_mode_changes_nothing(packs, device, cache, when_made, when_read):
    transforms = [None, v2.RandomResizedCrop(16), v2.RandomResizedCrop(80)]
    variants = [(transform, None) for transform in transforms]
    if cache != "device":
        variants += [(v2.RandomInvert(1), None), (None, default_collate)]
    for codec in ("jpeg", "float16"):
        for transform, collate_fn in variants:
            if codec == "float16" and isinstance(transform, v2.RandomInvert):
                continue
            options = {"batch_size": 5, "seed": 0, "device": device, "cache": cache, "collate_fn": collate_fn}
            with torch.inference_mode(when_made):
                dataset = LMDBDataset(packs[codec], transform=transform, normalize=True)
                loader = Loader(dataset, **options)
            plain = Loader(dataset, **options)
            for mode in (when_read, not when_read):
                with torch.inference_mode(mode):
                    found = [(images.cpu(), torch.is_inference_mode_enabled()) for images, _ in loader]
                assert {inside for _, inside in found} == {mode}
                assert torch.equal(torch.cat([images for images, _ in found]), joined(plain)[0])


@pytest.mark.parametrize("cache", [None, "ram", "device"])
@pytest.mark.parametrize("steps", [0, 1, None])
def test_a_pickled_loader_is_small_and_goes_on_as_the_original(source, out, device, cache, steps):
    build(source, out, "--size", 96, "--codec", "raw")
    loader = Loader(LMDBDataset(out, transform=v2.RandomCrop(20)), 5, True, device=device, cache=cache)
    joined(loader)
    for step, _ in enumerate(loader):
        if step == steps:
            break
    pickled = pickle.dumps(loader)
    assert len(pickled) < 10_000  # one image has 27,648 bytes
    copy = pickle.loads(pickled)
    assert (copy.state_dict(), repr(copy)) == (loader.state_dict(), repr(loader))
    assert torch.equal(joined(copy)[0], joined(loader)[0])


def test_the_datasets_guards_hold(packs):
    dataset = LMDBDataset(packs["raw"], transform=v2.ToDtype(torch.float32), normalize=True)
    with pytest.raises(ValueError, match="scale=True"):
        list(Loader(dataset))


def test_a_changed_transform_applies_from_the_next_pass(packs):
    dataset = LMDBDataset(packs["raw"], transform=v2.RandomResizedCrop(8))
    loader = Loader(dataset, cache="ram")
    assert joined(loader)[0].shape[-1] == 8
    dataset.transform = v2.RandomResizedCrop(16)
    assert joined(loader)[0].shape[-1] == 16


def test_a_subclass_and_a_collate_fn_see_whole_samples(packs, device):
    class WithPaths(LMDBDataset):
        def __getitem__(self, index):
            image, target = super().__getitem__(index)
            return 255 - image, {"label": target, "path": self.path(index)}

    loader = Loader(Subset(WithPaths(packs["raw"]), [4, 0]), device=device)
    [(images, targets)] = loader
    assert torch.equal(images[1].cpu(), 255 - LMDBDataset(packs["raw"])[0][0])
    assert (targets["label"].device.type, list(targets["path"])) == (device, ["bee/0.jpg", "ant/0.jpg"])
    assert called_steps(loader) == ["WithPaths"]

    dataset = LMDBDataset(packs["raw"], transform=v2.CenterCrop(8), normalize=True)
    [batch] = Loader(dataset, device=device, collate_fn=lambda samples: {"both": default_collate(samples[::-1])})
    torch.testing.assert_close(batch["both"][0].cpu(), joined(DataLoader(unfused(dataset)))[0].flip(0))


@pytest.mark.parametrize("other", [None, v2.RandomInvert(1)])
def test_subsets_and_concatenations_keep_their_own_transforms_and_statistics(packs, ragged, device, other):
    first = LMDBDataset(packs["raw"], transform=other, normalize=True)
    second = LMDBDataset(ragged["raw"], transform=v2.CenterCrop(32), normalize=True, target_transform=lambda t: t + 5)
    mixed, _ = random_split(ConcatDataset([first, Subset(second, [-1, 2, 2]), second]), [19, 6], torch.manual_seed(0))
    assert_like_dataloader(mixed, device)
    assert_like_dataloader(mixed, device, cache="ram")


def test_dtype_leaves_a_samples_integers_alone(packs):
    samples = [{"image": image, "mask": torch.zeros(1, 8, 8).long()} for image, _ in LMDBDataset(packs["float16"])]
    [batch] = Loader(samples, dtype=torch.bfloat16)
    assert (batch["image"].dtype, batch["mask"].dtype) == (torch.bfloat16, torch.int64)


@pytest.mark.parametrize("codec", ["jpeg", "raw"])
@pytest.mark.parametrize("cache", [None, "device"])
@pytest.mark.parametrize("transform", [None, v2.Resize((20, 40)), v2.CenterCrop(40)])
def test_gray_packs(source, out, device, codec, cache, transform):
    build(source, out, "--size", 32, "--mode", "gray", "--codec", codec)
    dataset = Subset(LMDBDataset(out, transform=transform), [5, 2, 7, 0, 1])
    assert_like_dataloader(dataset, device, 2 * bool(transform) + jpeg_levels(device, codec), cache=cache)


def test_datasets_on_different_scales_do_not_mix(packs):
    with pytest.raises(ValueError, match="different scales"):
        list(Loader(ConcatDataset([LMDBDataset(packs["raw"]), LMDBDataset(packs["float16"])])))


def test_a_split_is_read_from_its_own_samples(raw, out, device):
    build(fill(raw, ["train/a/0.png", "train/b/0.png", "val/b/0.png", "val/b/1.png"]), out, "--codec", "raw")
    assert_like_dataloader(LMDBDataset(out, "val"), device, cache="device")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("codec", "transform"), [("raw", None), ("float16", None), ("raw", torch.clone)])
def test_dtype(packs, device, dtype, codec, transform):
    dataset = LMDBDataset(packs[codec], transform=transform, normalize=True)
    images = joined(Loader(dataset, device=device, dtype=dtype))[0]
    torch.testing.assert_close(images, joined(DataLoader(unfused(dataset)))[0].to(dtype))


@pytest.mark.parametrize("cache", [None, "ram", "device"])
@pytest.mark.parametrize("transform", [None, v2.RandomResizedCrop(128)])
def test_a_kept_batch_is_never_overwritten_nor_shared_with_the_cache(source, out, device, cache, transform):
    build(source, out, "--size", 160, "--codec", "raw")
    loader = Loader(LMDBDataset(out, transform=transform), 3, shuffle=True, device=device, cache=cache)
    kept = [(images[1, :, 5:], images[1, :, 5:].clone()) for _ in range(5) for images, _ in loader]
    assert all(torch.equal(view, copy) for view, copy in kept)
    for view, _ in kept:
        view.zero_()
    assert all(images[:, :, 5:].flatten(1).any(1).all() for images, _ in loader)


@pytest.mark.parametrize("cache", ["ram", "device"])
def test_a_cache_reads_the_pack_once_and_augments_afresh(pack, device, cache):
    dataset = LMDBDataset(pack, transform=v2.RandomResizedCrop(16))
    cached, plain = (Loader(dataset, 5, True, seed=1, device=device, cache=c) for c in (cache, None))
    expected = [joined(plain)[0] for _ in range(2)]
    first = joined(cached)[0]
    shard = next(pack.glob("*.mdb"))
    with shard.open("r+b") as file:
        file.write(bytes(shard.stat().st_size))
    torch.testing.assert_close([first, joined(cached)[0]], expected, atol=jpeg_levels(device, "jpeg"), rtol=0)
    assert not torch.equal(*expected)


def test_a_cache_that_will_not_fit_is_refused_at_once(packs, monkeypatch):
    monkeypatch.setattr(pipeline, "usable_memory_bytes", lambda: 20_000)
    with pytest.raises(MemoryError, match="Leave out cache="):
        Loader(LMDBDataset(packs["jpeg"]), cache="ram")
    assert len(Loader(Subset(LMDBDataset(packs["jpeg"]), [0, 1]), cache="ram")) == 1


def test_batches_may_differ_in_shape_from_each_other(ragged, device):
    loader = Loader(LMDBDataset(ragged["raw"], transform=v2.Resize(20)), 1, device=device, cache="device")
    assert len({images.shape for images, _ in loader}) > 1


def test_large_images_are_cropped_in_parts(ragged, device, monkeypatch):
    monkeypatch.setattr(pipeline, "_MAX_PIXELS", 30_000)
    assert_like_dataloader(LMDBDataset(ragged["raw"], transform=v2.Resize((20, 20))), device, 2)


@pytest.mark.parametrize("transform", [None, v2.Resize(20), v2.RandomInvert()])
def test_unequal_shapes_name_the_fix(ragged, device, transform):
    with pytest.raises(ValueError, match=r"0/0.png is .*RandomResizedCrop"):
        list(Loader(LMDBDataset(ragged["raw"], transform=transform), device=device))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_workers": -1}, "num_workers must be"),
        ({"prefetch_factor": 0}, "prefetch_factor must be"),
        ({"seed": 0, "generator": torch.Generator()}, "not both"),
        ({"batch_sampler": [[0]], "batch_size": 4}, "batch_sampler decides"),
        ({"batch_sampler": [[0]], "rank": 0, "world_size": 2}, "cannot split"),
        ({"cache": "ram", "num_workers": 2, "worker_init_fn": print}, "would not run"),
        ({"shufle": True}, "shufle"),
        ({"dtype": torch.bfloat16}, "normalize=True"),
        ({"dtype": torch.int8}, "dtype must be"),
        ({"cache": "gpu"}, "'ram' or 'device'"),
        ({"batch_size": None}, "positive integer"),
        ({"shuffle": True, "sampler": [0]}, "not both"),
        ({"world_size": 2}, "needs rank="),
        ({"rank": 1}, "world_size"),
        ({"rank": 0, "world_size": 2, "shuffle": True}, "same seed="),
    ],
)
def test_a_senseless_option_gets_a_message(packs, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Loader(LMDBDataset(packs["jpeg"]), **options)


@pytest.mark.parametrize(
    "damage", [lambda shard, at: flip_bit(shard, at), os.truncate, lambda shard, at: shard.unlink()]
)
def test_damage_is_a_pack_error(pack, device, damage):
    dataset = LMDBDataset(pack)
    damage(next(pack.glob("*.mdb")), int(dataset.pack.records["offset"][5]) + 700)
    with pytest.raises(PackError, match=r"sample \d+ \("):
        list(Loader(dataset, 4, device=device))


@pytest.mark.parametrize("ending", ["break", ZeroDivisionError, KeyboardInterrupt])
def test_a_pass_ends_cleanly_however_it_ends(packs, device, ending):
    def transform(image):
        if ending is ZeroDivisionError:
            raise ending
        return image

    before = set(threading.enumerate()), torch.get_num_threads()
    loader = Loader(LMDBDataset(packs["raw"], transform=transform), 2, threads=3, device=device)
    if ending == "break":
        for _ in loader:
            break
    else:
        with pytest.raises(ending):
            for _ in loader:
                raise KeyboardInterrupt
    assert (set(threading.enumerate()), torch.get_num_threads()) == before


@pytest.mark.cuda
@pytest.mark.parametrize("threads", [1, 8])
def test_a_slow_consumer_on_the_gpu_sees_the_right_batches(ragged, threads):
    dataset = Subset(LMDBDataset(ragged["jpeg"], transform=v2.RandomResizedCrop(64)), [*range(10)] * 200)
    options = {"batch_size": 50, "seed": 0, "device": "cuda", "threads": threads}
    expected = [images.cpu() for images, _ in Loader(dataset, **options)]
    copies = []
    for images, _ in Loader(dataset, **options):
        torch.cuda._sleep(20_000_000)
        copies.append(images.clone())
    assert torch.equal(torch.cat(copies).cpu(), torch.cat(expected))
