"""The floor of a build: only the library calls that no build can do without, on all cores. SOURCE SIZE FIT CODEC OUT

It reads, decodes, resizes, encodes and appends to a file. It turns nothing, converts no colours, checks nothing,
gathers no statistics and syncs nothing.
"""

import io
import multiprocessing
import sys
import time
from functools import cache, partial
from pathlib import Path

import cykooz_resizer as simd
import numpy as np
import simplejpeg
from PIL import Image

from readers.format.geometry import plan_geometry

resizer = cache(simd.Resizer)


def prepare(path: str, size: int, fit: str, codec: str) -> bytes | np.ndarray:
    with open(path, "rb") as file:
        data = file.read()
    if path.endswith(".jpg"):
        height, width, *_ = simplejpeg.decode_jpeg_header(data)
        by = next(by for by in (8, 4, 2, 1) if min(height, width) >= 2 * by * size or by == 1)
        pixels = simplejpeg.decode_jpeg(data, min_height=-(-height // by), min_width=-(-width // by), min_factor=by)
    else:
        pixels = np.asarray(Image.open(io.BytesIO(data)))
    geometry = plan_geometry(pixels.shape[:2], (size, size), fit)
    if geometry.content != geometry.source:
        left, top, right, bottom = geometry.box
        how = (
            simd.ResizeAlg.convolution(simd.FilterType.bilinear),
            False,
            simd.CropBox(left, top, right - left, bottom - top),
        )
        source = simd.ImageData(*pixels.shape[1::-1], simd.PixelType.U8x3, pixels.tobytes())
        resizer().resize(
            source, resized := simd.ImageData(*geometry.content[::-1], simd.PixelType.U8x3), simd.ResizeOptions(*how)
        )
        pixels = np.ndarray((*geometry.content, 3), np.uint8, resized.get_buffer())
    elif path.endswith(".jpg") and codec == "jpeg":
        return data
    if codec == "jpeg":
        return simplejpeg.encode_jpeg(pixels, 90)
    return pixels if codec == "raw" else np.arange(256, dtype="f2").take(pixels)


def write(paths: list[str], out: str, **options) -> None:
    with open(Path(out, Path(paths[0]).name), "wb") as file:
        file.writelines(prepare(path, **options) for path in paths)


if __name__ == "__main__":
    source, size, fit, codec, out = sys.argv[1:]
    started = time.perf_counter()
    paths = list(map(str, Path(source).glob("*/*")))
    with multiprocessing.get_context("fork").Pool() as pool:
        runs = [paths[i::64] for i in range(min(64, len(paths)))]
        pool.map(partial(write, out=out, size=int(size), fit=fit, codec=codec), runs, 1)
    print(f"figure {time.perf_counter() - started}", flush=True)
