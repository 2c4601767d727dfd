"""Draws a small dataset to try things on: python scripts/make_samples.py DIR"""

import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

CORNERS = {"circle": 60, "square": 4, "triangle": 3}
HUES = {"circle": 0, "square": 120, "triangle": 240}


def draw(shape: str, rng: random.Random) -> Image.Image:
    width, height = rng.randint(160, 320), rng.randint(160, 320)
    image = Image.new("RGB", (width, height), f"hsl({rng.randrange(360)}, 20%, {rng.randint(60, 90)}%)")
    circle = (width / 2 + rng.randint(-20, 20), height / 2 + rng.randint(-20, 20), rng.randint(40, 70))
    colour = f"hsl({(HUES[shape] + rng.randint(-50, 50)) % 360}, 80%, 40%)"
    ImageDraw.Draw(image).regular_polygon(circle, CORNERS[shape], rng.randrange(360), colour)
    return image


if __name__ == "__main__":
    rng = random.Random(0)
    for shape in CORNERS:
        folder = Path(sys.argv[1], shape)
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(64):
            draw(shape, rng).save(folder / f"{number:03}.jpg", quality=92)
