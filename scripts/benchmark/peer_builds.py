"""One peer's build, in a process of its own: PEER SOURCE OUT SIZE.

All store JPEG at quality 90, and at our 4:4:4, except FFCV, which has only the cheaper 4:2:0.
"""

import io
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import joblib
from PIL import Image, ImageOps

WORKERS = joblib.cpu_count()
Build = Callable[[Path, Path, int], None]


def ffcv(*, resize_in_pillow: bool = False) -> Build:
    """FFCV resizes by the long side and cannot crop, so try both its own resize and torchvision's ahead of it."""
    from ffcv.fields import IntField, RGBImageField
    from ffcv.writer import DatasetWriter
    from torchvision import datasets, transforms

    def build(source: Path, out: Path, size: int) -> None:
        dataset = datasets.ImageFolder(source)
        if resize_in_pillow:
            dataset.transform, long_side = (
                transforms.Compose([transforms.Resize(size), transforms.CenterCrop(size)]),
                None,
            )
        else:
            long_side = size * 4 // 3  # a 4:3 photo gets our short side, and a wider one less
        fields = {"image": RGBImageField("jpg", long_side, jpeg_quality=90), "label": IntField()}
        writer = DatasetWriter(str(out / "data.beton"), fields, num_workers=WORKERS)
        writer.from_indexed_dataset(dataset, chunksize=min(100, len(dataset) // (16 * WORKERS) + 1))

    return build


def litdata() -> Build:
    from litdata import optimize

    def build(source: Path, out: Path, size: int) -> None:
        optimize(
            partial(_shrink, size=size),
            _listing(source),
            str(out),
            chunk_bytes="64MB",
            num_workers=WORKERS,
            start_method="fork",
        )

    return build


def joblib_simd(*, draft: int = 1) -> Build:
    """Decodes at a reduced scale, to no less than `draft` times the size. Ours is 2."""
    import lmdb
    import PIL

    if "post" not in PIL.__version__:
        raise SystemExit("pillow-simd is not on PYTHONPATH")

    def build(source: Path, out: Path, size: int) -> None:
        files = _listing(source)
        step = min(256, len(files) // (16 * WORKERS) + 1)
        jobs = (joblib.delayed(_shrink_all)(files[i : i + step], size, draft) for i in range(0, len(files), step))
        with lmdb.open(str(out), map_size=1 << 36, sync=False) as database:
            for i, samples in enumerate(joblib.Parallel(WORKERS, return_as="generator")(jobs)):
                with database.begin(write=True) as transaction:
                    for key, (data, label) in enumerate(samples, i * step):
                        transaction.put(b"%09d" % key, label.to_bytes(4) + data, append=True)

    return build


def _listing(source: Path) -> list[tuple[str, int]]:
    return [
        (str(path), label) for label, folder in enumerate(sorted(source.iterdir())) for path in sorted(folder.iterdir())
    ]


def _shrink(file: tuple[str, int], size: int, draft: int = 0) -> tuple[bytes, int]:
    image, stream = Image.open(file[0]), io.BytesIO()
    if draft:
        image.draft("RGB", (draft * size, draft * size))
    ImageOps.fit(image.convert("RGB"), (size, size), Image.Resampling.BILINEAR).save(
        stream, "JPEG", quality=90, subsampling=0
    )
    return stream.getvalue(), file[1]


def _shrink_all(files: list[tuple[str, int]], size: int, draft: int) -> list[tuple[bytes, int]]:
    return [_shrink(file, size, draft) for file in files]


PEERS = {
    "ffcv": ffcv,
    "ffcv_pillow": partial(ffcv, resize_in_pillow=True),
    "litdata": litdata,
    "joblib_simd": joblib_simd,
    "joblib_simd_careful": partial(joblib_simd, draft=2),
}

if __name__ == "__main__":
    peer, source, out, size = sys.argv[1:]
    build = PEERS[peer]()
    Path(out).mkdir()
    started = time.perf_counter()
    build(Path(source), Path(out), int(size))
    print(f"\nfigure {time.perf_counter() - started}", flush=True)
