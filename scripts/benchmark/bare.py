"""The floor of a build: only the library calls that no build can do without, on all cores. SOURCE SIZE FIT CODEC

It reads, decodes, resizes and encodes. It turns nothing, converts no colours, checks nothing, and keeps nothing.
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


def prepare(path: str, size: int, fit: str, codec: str) -> None:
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
        return
    simplejpeg.encode_jpeg(pixels, 90) if codec == "jpeg" else pixels.astype("u1" if codec == "raw" else "f4")


if __name__ == "__main__":
    source, size, fit, codec = sys.argv[1:]
    started = time.perf_counter()
    paths = list(map(str, Path(source).glob("*/*")))
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.map(partial(prepare, size=int(size), fit=fit, codec=codec), paths, len(paths) // 64 + 1)
    print(f"figure {time.perf_counter() - started}", flush=True)
