"""One way to load a pack, and the code for it."""

from dataclasses import dataclass
from typing import Any

from readers.format.pack import Pack
from readers.trial_setup import FUNCTION_OPTIONS, Setup, Step

# The steps that follow the crop and the flip
RECIPES: dict[str, list[Step]] = {
    "crop": [],
    "jitter": [Step("ColorJitter", (0.4, 0.4, 0.4, 0.1))],
    "randaugment": [Step("RandAugment"), Step("RandomErasing", (0.25,))],
    "trivialaugment": [Step("TrivialAugmentWide"), Step("RandomErasing", (0.1,))],
}


@dataclass(frozen=True, kw_only=True)
class Job:
    """What every trial has in common."""

    pack: Pack
    split: str | None
    batch_size: int
    crop: int | None
    cuda: bool
    recipe: str = "crop"  # used if there is a crop

    @property
    def batch_bytes(self) -> int:
        first = self.pack.records[self.pack.split(self.split).start]
        pixels = self.crop**2 if self.crop else int(first["height"]) * int(first["width"])
        count = min(self.batch_size, len(self.pack.split(self.split)))
        return count * pixels * self.pack.codec.pixel_bytes


@dataclass(frozen=True, kw_only=True)
class Stock:
    """torch's DataLoader."""

    num_workers: int
    prefetch_factor: int = 2
    persistent_workers: bool = True
    pin_memory: bool = False
    pin_worker: bool = False

    @property
    def cores(self) -> int:
        return self.num_workers + 1

    def shared_bytes(self, job: Job) -> int:
        """Returns what it holds in /dev/shm."""
        return self.num_workers and (self.num_workers * self.prefetch_factor + 1) * job.batch_bytes

    def options(self) -> dict[str, Any]:
        """Returns those that differ from DataLoader's defaults."""
        options: dict[str, Any] = {"num_workers": self.num_workers}
        if self.num_workers and self.prefetch_factor != 2:
            options["prefetch_factor"] = self.prefetch_factor
        if self.num_workers and self.persistent_workers:
            options["persistent_workers"] = True
        if self.num_workers and self.pin_worker:
            options["worker_init_fn"] = "pin_worker"
        if self.pin_memory:
            options["pin_memory"] = True
        return options


@dataclass(frozen=True, kw_only=True)
class Ours:
    """readers.Loader."""

    cores: int
    threads: int | None = None
    cache: str | None = None

    def shared_bytes(self, job: Job) -> int:
        return 0

    def options(self) -> dict[str, Any]:
        return {name: value for name, value in {"threads": self.threads, "cache": self.cache}.items() if value}


Setting = Stock | Ours


def name_of(setting: Setting) -> str:
    return f"{'DataLoader' if isinstance(setting, Stock) else 'readers.Loader'}({_as_keywords(setting.options())})"


def setup_for(setting: Setting, job: Job) -> Setup:
    is_stock = isinstance(setting, Stock)
    options = {"batch_size": job.batch_size, "shuffle": True, **setting.options()}
    if is_stock and job.pack.header.field_of_kind("boxes") is not None:
        options["collate_fn"] = "collate"
    steps = []
    if job.crop:
        steps = [Step("RandomResizedCrop", (job.crop,)), Step("RandomHorizontalFlip"), *RECIPES[job.recipe]]
    return Setup(
        root=str(job.pack.root),
        split=job.split,
        device="cuda" if job.cuda else "cpu",
        steps=steps,
        is_stock=is_stock,
        options=options,
        uses_normalizer=is_stock and not job.pack.codec.is_normalized,
    )


def code_for(setup: Setup) -> str:
    """Returns a program that loads as the trial of `setup` did."""
    lines, dataset = ["import torch"], [repr(setup.root)]
    if setup.split:
        dataset.append(f"split={setup.split!r}")
    if setup.steps:
        lines.append("from torchvision.transforms import v2")
    lines += ["", "import readers", "", f"device = torch.device({setup.device!r})"]
    if setup.steps:
        steps = [f"v2.{name}({', '.join(map(repr, arguments))})" for name, arguments in setup.steps]
        lines.append(f"augment = v2.Compose([{', '.join(steps)}])")
        dataset.append("transform=augment")
    if setup.is_stock:
        loader = f"torch.utils.data.DataLoader(dataset, {_as_keywords(setup.options)})"
        step = "images = images.to(device, non_blocking=True)"
    else:
        dataset.append("normalize=True")
        loader, step = f"readers.Loader(dataset, {_as_keywords(setup.options)}, device=device)", "..."
    lines += [f"dataset = readers.LMDBDataset({', '.join(dataset)})", f"loader = {loader}"]
    if setup.uses_normalizer:
        lines.append("normalizer = dataset.normalizer.to(device)")
        step = "images = normalizer(images.to(device, non_blocking=True))"
    return "\n".join([*lines, "for images, targets in loader:", f"    {step}"])


def _as_keywords(options: dict[str, Any]) -> str:
    return ", ".join(
        f"{name}=readers.{value}" if name in FUNCTION_OPTIONS else f"{name}={value!r}"
        for name, value in options.items()
    )
