"""One way to load a pack, and the code for it."""

from dataclasses import dataclass

from readers.format.pack import Pack

# The steps that follow the crop and the flip
RECIPES = {
    "crop": [],
    "jitter": ["v2.ColorJitter(0.4, 0.4, 0.4, 0.1)"],
    "randaugment": ["v2.RandAugment()", "v2.RandomErasing(0.25)"],
    "trivialaugment": ["v2.TrivialAugmentWide()", "v2.RandomErasing(0.1)"],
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
        """What it holds in /dev/shm."""
        return self.num_workers and (self.num_workers * self.prefetch_factor + 1) * job.batch_bytes

    def call(self) -> tuple[str, list[str]]:
        options = [f"prefetch_factor={self.prefetch_factor}"] * (self.prefetch_factor != 2)
        options += ["persistent_workers=True"] * self.persistent_workers
        options += ["worker_init_fn=readers.pin_worker"] * self.pin_worker
        options = [f"num_workers={self.num_workers}", *(options if self.num_workers else [])]
        return "torch.utils.data.DataLoader", options + ["pin_memory=True"] * self.pin_memory


@dataclass(frozen=True, kw_only=True)
class Ours:
    """readers.Loader."""

    cores: int
    threads: int | None = None
    cache: str | None = None

    def shared_bytes(self, job: Job) -> int:
        return 0

    def call(self) -> tuple[str, list[str]]:
        options = {"threads": self.threads, "cache": self.cache}
        return "readers.Loader", [f"{name}={value!r}" for name, value in options.items() if value]


Setting = Stock | Ours


def name_of(setting: Setting) -> str:
    loader, options = setting.call()
    return f"{loader.removeprefix('torch.utils.data.')}({', '.join(options)})"


def code_for(setting: Setting, job: Job) -> tuple[list[str], str]:
    """The lines that make `loader`, and the one that leaves a batch's `images` normalized on the device."""
    loader, options = setting.call()
    dataset = [
        repr(str(job.pack.root)),
        *[f"split={job.split!r}"] * bool(job.split),
        *["transform=augment"] * bool(job.crop),
    ]
    lines = ["import torch", *["from torchvision.transforms import v2"] * bool(job.crop), "", "import readers", ""]
    lines.append(f"device = torch.device({'cuda' if job.cuda else 'cpu'!r})")
    if job.crop:
        steps = [f"v2.RandomResizedCrop({job.crop})", "v2.RandomHorizontalFlip()", *RECIPES[job.recipe]]
        lines.append(f"augment = v2.Compose([{', '.join(steps)}])")
    step, after = "images.to(device, non_blocking=True)", []
    if isinstance(setting, Ours):
        step, dataset, options = "", [*dataset, "normalize=True"], ["device=device", *options]
    elif not job.pack.codec.is_normalized:
        step, after = f"normalizer({step})", ["normalizer = dataset.normalizer.to(device)"]
    if isinstance(setting, Stock) and job.pack.header.field_of_kind("boxes") is not None:
        options.append("collate_fn=readers.collate")
    lines.append(f"dataset = readers.LMDBDataset({', '.join(dataset)})")
    lines.append(
        f"loader = {loader}({', '.join(['dataset', f'batch_size={job.batch_size}', 'shuffle=True', *options])})"
    )
    return lines + after, step and f"images = {step}"
