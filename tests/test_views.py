"""`Views` and `batch_transform`."""

import numpy as np
import pytest
import torch
from helpers import called_steps, unfused
from timm.data import Mixup
from torch.utils.data import ConcatDataset, DataLoader
from torchvision import transforms as v1
from torchvision.transforms import v2

from readers import LMDBDataset, Loader, Views
from readers.format.codecs.jpeg import JpegCodec
from readers.loader import on_device, pipeline

FIXED = {
    "alone": Views([v2.CenterCrop(20), v2.RandomInvert(1), v2.Compose([v2.Pad(2), v2.RandomHorizontalFlip(1)])]),
    "after other steps": v2.Compose([v2.CenterCrop(25), Views([v2.RandomInvert(1), v2.CenterCrop(9)])]),
    "on PIL": Views([v1.Compose([v1.RandomInvert(1), v1.ToTensor()]), v2.CenterCrop(9)]),
    "with own steps": v2.Compose([lambda image: image // 2, Views([lambda image: image.add_(9), v2.CenterCrop(9)])]),
    "not last": v2.Compose([Views([v2.CenterCrop(9), v2.RandomInvert(1)]), lambda views: views[::-1]]),
}


@pytest.mark.parametrize("name", FIXED)
@pytest.mark.parametrize("normalize", [False, True])
def test_views_are_what_their_transforms_give(packs, name, normalize, device):
    dataset = LMDBDataset(packs["raw"], transform=FIXED[name], normalize=normalize)
    expected = next(iter(DataLoader(unfused(dataset), 12)))
    if name != "on PIL" and not normalize:
        torch.testing.assert_close(dataset[3][0], FIXED[name](LMDBDataset(packs["raw"])[3][0]))
    loader = Loader(dataset, 12, device=device)
    assert bool(called_steps(loader)) == (name in ("with own steps", "not last"))
    both = Loader(ConcatDataset([dataset, unfused(dataset)]), 12, sampler=[*range(6), *range(18, 24)], device=device)
    loaders = [loader, both, DataLoader(dataset, 12), Loader(dataset, 12, device=device, cache="ram")]
    if not called_steps(loader):
        loaders.append(Loader(dataset, 12, device=device, cache="device"))
    for each in loaders:
        torch.testing.assert_close(next(iter(each)), expected, check_device=False)


def _note_decoded_windows(monkeypatch):
    noted, decode_into, decode_windows = [], JpegCodec.decode_into, JpegCodec.decode_windows

    def whole(codec, records, shapes, out):
        noted.extend([0, 0, *shape] for shape in shapes.tolist())
        return decode_into(codec, records, shapes, out)

    def in_part(codec, records, shapes, windows, scratch):
        noted.extend(windows.tolist())
        return decode_windows(codec, records, shapes, windows, scratch)

    monkeypatch.setattr(JpegCodec, "decode_into", whole)
    monkeypatch.setattr(JpegCodec, "decode_windows", in_part)
    return noted


def test_only_the_window_around_all_views_is_decoded(packs, monkeypatch):
    views = Views([v2.CenterCrop((4, 20)), v2.Compose([v2.CenterCrop((12, 6)), v2.RandomHorizontalFlip(1)])])
    dataset = LMDBDataset(packs["jpeg"], transform=views)
    expected = next(iter(DataLoader(unfused(dataset), 12)))
    decoded = _note_decoded_windows(monkeypatch)
    for loader in (Loader(dataset, 12), DataLoader(dataset, 12)):
        torch.testing.assert_close(next(iter(loader)), expected)
    assert decoded == [[10, 6, 12, 20]] * 24


def test_each_view_has_its_own_draws_from_one_decode(packs, device, monkeypatch):
    decoded = _note_decoded_windows(monkeypatch)
    monkeypatch.setattr(pipeline, "_MAX_PIXELS", 5000)
    large, small = (v2.Compose([v2.RandomResizedCrop(side), v2.ColorJitter(0.5)]) for side in (24, 8))
    dataset = LMDBDataset(packs["jpeg"], transform=Views([large, large, small]), normalize=True)
    [(views, targets)] = Loader(dataset, 12, device=device, dtype=torch.bfloat16)
    assert [(view.shape[2], view.dtype) for view in views] == [(side, torch.bfloat16) for side in (24, 24, 8)]
    assert targets.tolist() == dataset.targets and len(decoded) <= 12
    assert not any(torch.equal(*pair) for pair in zip(*views[:2], strict=True))


def test_views_run_on_the_meta_device(packs, monkeypatch):
    monkeypatch.setattr(on_device, "uses_batch_kernels", lambda device: True)
    views, _ = next(iter(Loader(LMDBDataset(packs["jpeg"], transform=FIXED["alone"]), device="meta")))
    assert [(view.is_meta, view.shape[2]) for view in views] == [(True, 20), (True, 32), (True, 36)]


@pytest.mark.parametrize("given", [[], v2.RandomInvert(), [v2.RandomInvert(), 2]])
def test_views_takes_a_list_of_transforms(given):
    with pytest.raises(TypeError, match="one transform for each view"):
        Views(given)


MIXERS = {
    "MixUp": v2.MixUp(num_classes=3),
    "either": v2.RandomChoice([v2.MixUp(num_classes=3), v2.CutMix(num_classes=3)]),
    "timm": Mixup(0.8, 1, num_classes=3),
}


@pytest.mark.parametrize("name", MIXERS)
def test_a_batch_transform_repeats_with_the_seed_and_on_resuming(packs, name, device):
    def loader(seed):
        dataset = LMDBDataset(packs["raw"], transform=v2.RandomResizedCrop(16), normalize=True)
        return Loader(dataset, 4, True, seed=seed, device=device, batch_transform=MIXERS[name])

    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    first, resumed = loader(0), loader(9)
    epochs = [list(first), list(first)]
    assert torch.equal(torch.get_rng_state(), before[0]) and (np.random.get_state()[1] == before[1]).all()
    assert len({share for epoch in epochs for _, targets in epoch for share in targets.flatten().tolist()}) > 6
    assert epochs[0][0][1].shape == (4, 3) and called_steps(first) == []
    torch.manual_seed(5), np.random.seed(5)
    torch.testing.assert_close(next(iter(again := loader(0))), epochs[0][0])
    resumed.load_state_dict(again.state_dict())
    torch.testing.assert_close(list(resumed), epochs[0][1:])


def test_steps_on_other_threads_do_not_disturb_a_batch_transforms_draws(packs):
    def noisy(image):
        for _ in range(20):
            torch.rand(1)
        return image

    def draws(images, targets):
        return {"draws": torch.cat([torch.rand(1) for _ in range(300)])}

    def epoch(transform):
        return list(Loader(LMDBDataset(packs["raw"], transform=transform), 1, seed=0, threads=2, batch_transform=draws))

    torch.testing.assert_close(epoch(noisy), epoch(None))
