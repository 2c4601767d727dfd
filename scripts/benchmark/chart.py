"""Draws the README's chart from the results of the suites `building` and `loading`.

PYTHONPATH=scripts python -m benchmark.chart .bench/work > docs/speed.svg
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

PANELS = [
    ("loading", "train, JPEG", "Loading JPEG, random crops"),
    ("loading", "train, raw", "Loading raw, random crops"),
    ("building", "web photos", "Building from web photos"),
    ("building", "10 MP photos", "Building from 10 MP photos"),
]
OURS = ("loader", "packer")
NAMES = {
    **dict.fromkeys(OURS, "lmdb-packer"),
    **dict.fromkeys(("ffcv", "ffcv_pillow"), "FFCV"),
    "dali": "DALI (CPU)",
    "litdata": "LitData",
    "webdataset": "WebDataset",
    "imagefolder": "ImageFolder",
    "joblib_simd": "pillow-simd script",
}
_PANEL_WIDTH, _LABEL_WIDTH, _BAR_WIDTH, _ROW_HEIGHT = 420, 130, 220, 21


def panel(title: str, figures: dict[str, float]) -> Iterator[str]:
    rates = {
        NAMES[key]: figures[key] for key in sorted(NAMES.keys() & figures.keys(), key=figures.get)
    }  # the best last
    yield f'<text y="14" font-weight="bold">{title}</text>'
    for row, (name, rate) in enumerate(sorted(rates.items(), key=lambda pair: -pair[1])):
        y, width = 26 + row * _ROW_HEIGHT, round(_BAR_WIDTH * rate / max(rates.values()))
        colour = "#2f6fd0" if name == NAMES[OURS[0]] else "#b4bac2"
        yield f'<text x="{_LABEL_WIDTH - 8}" y="{y + 12}" text-anchor="end">{name}</text>'
        yield f'<rect x="{_LABEL_WIDTH}" y="{y}" width="{width}" height="15" rx="2" fill="{colour}"/>'
        yield f'<text x="{_LABEL_WIDTH + width + 6}" y="{y + 12}">{float(f"{rate:.3g}"):,.0f}</text>'


def chart(work: Path) -> Iterator[str]:
    yield '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 330"'
    yield ' font-family="sans-serif" font-size="13" fill="#1d2125">'
    yield '<rect width="860" height="330" rx="8" fill="#fff"/>'
    for number, (suite, row, title) in enumerate(PANELS):
        yield f'<g transform="translate({16 + number % 2 * _PANEL_WIDTH} {14 + number // 2 * 172})">'
        yield from panel(title, json.loads((work / f"{suite}.json").read_text())[row])
        yield "</g>"
    yield '<text x="16" y="318" fill="#626a73">Images a second. Loading runs on one core, and building on two.</text>'
    yield "</svg>"


if __name__ == "__main__":
    print(*chart(Path(sys.argv[1])), sep="\n")
