"""Draws the README's chart from the results of the suites `recipes`, `loading` and `building`.

PYTHONPATH=scripts python -m benchmark.chart .bench/work > docs/speed.svg
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

PANELS = [
    ("recipes", "RandAugment", "RandAugment and erasing"),
    ("recipes", "timm's default", "timm's default recipe"),
    ("recipes", "SimCLR", "SimCLR, two views"),
    ("loading", "train, JPEG", "Crop and flip only, all from the same 4:2:0 JPEGs"),
    ("loading", "fixed, default JPEG", "No transform, each tool's default JPEG"),
    ("building", "web photos", "Building from web photos"),
]
OURS = ("Loader", "packer build", "DataLoader, our dataset")
NAMES = {
    **dict.fromkeys(("loader", "Loader"), "Loader"),
    "packer": "packer build",
    "DataLoader": "DataLoader, our dataset",
    "stock": "DataLoader, resized JPEGs",
    "imagefolder": "ImageFolder, resized",
    "ImageFolder": "ImageFolder",
    **dict.fromkeys(("ffcv", "ffcv_pillow", "FFCV"), "FFCV"),
    **dict.fromkeys(("dali", "DALI"), "DALI (CPU)"),
    "Kornia": "Kornia (CPU)",
    "Albumentations": "Albumentations",
    "litdata": "LitData",
    "webdataset": "WebDataset",
    **dict.fromkeys(("spdl", "spdl_torchvision"), "SPDL"),
    **dict.fromkeys(("joblib_simd", "joblib_simd_careful"), "pillow-simd script"),
}
_PANEL_WIDTH, _LABEL_WIDTH, _BAR_WIDTH, _ROW_HEIGHT = 440, 175, 200, 21


def rates_of(work: Path, suite: str, row: str) -> dict[str, float]:
    """Returns each tool's best images a second. The suite `recipes` measures microseconds."""
    figures = json.loads((work / f"{suite}.json").read_text())[row]
    rates = {key: 1e6 / figures[key] if suite == "recipes" else figures[key] for key in NAMES.keys() & figures.keys()}
    return {NAMES[key]: rates[key] for key in sorted(rates, key=rates.get)}


def panel(title: str, rates: dict[str, float]) -> Iterator[str]:
    yield f'<text y="14" font-weight="bold">{title}</text>'
    for row, (name, rate) in enumerate(sorted(rates.items(), key=lambda pair: -pair[1])):
        y, width = 26 + row * _ROW_HEIGHT, round(_BAR_WIDTH * rate / max(rates.values()))
        colour = "#2f6fd0" if name in OURS else "#b4bac2"
        yield f'<text x="{_LABEL_WIDTH - 8}" y="{y + 12}" text-anchor="end">{name}</text>'
        yield f'<rect x="{_LABEL_WIDTH}" y="{y}" width="{width}" height="15" rx="2" fill="{colour}"/>'
        yield f'<text x="{_LABEL_WIDTH + width + 6}" y="{y + 12}">{float(f"{rate:.3g}"):,.0f}</text>'


def chart(work: Path) -> Iterator[str]:
    panels, top, body = [(title, rates_of(work, suite, row)) for suite, row, title in PANELS], 14, []
    for pair in zip(panels[::2], panels[1::2], strict=True):
        for column, (title, rates) in enumerate(pair):
            body += [f'<g transform="translate({16 + column * _PANEL_WIDTH} {top})">', *panel(title, rates), "</g>"]
        top += 42 + _ROW_HEIGHT * max(len(rates) for _, rates in pair)
    width, height = 2 * _PANEL_WIDTH + 20, top + 22
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}"'
    yield ' font-family="sans-serif" font-size="13" fill="#1d2125">'
    yield f'<rect width="{width}" height="{height}" rx="8" fill="#fff"/>'
    yield from body
    note = "Images a second. Loading runs on one CPU core, and building on two. Blue is lmdb-packer."
    yield f'<text x="16" y="{top + 8}" fill="#626a73">{note}</text>'
    yield "</svg>"


if __name__ == "__main__":
    print(*chart(Path(sys.argv[1])), sep="\n")
