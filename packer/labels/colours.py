"""--mask-colours: a table with each class's colour, in the order of their ids."""

import re
from pathlib import Path

_HEX = re.compile(r"#[0-9a-f]{6}", re.IGNORECASE)
_LEVEL = re.compile(r"\d{1,3}([.,]0+)?")


def read_colours(path: Path) -> dict[int, str]:
    """Each colour, as 0xRRGGBB, and its class's name. Raises ValueError with what is wrong."""
    table: dict[int, str] = {}
    for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
        cells = re.split(r"[,;:|\t]" if re.search(r"[,;:|\t]", line) else r"\s", line)
        cells = [cell for cell in (cell.strip(" \"'()[]\xa0") for cell in cells) if cell]
        # "64 128 64<tab>Animal" has both kinds of separator.
        cells = [part for cell in cells for part in (cell.split() if re.fullmatch(r"[\d ]+", cell) else [cell])]
        levels = [int(float(cell)) for cell in cells if _LEVEL.fullmatch(cell)]
        levels += [level for cell in cells if _HEX.fullmatch(cell) for level in bytes.fromhex(cell[1:])]
        words = [cell for cell in cells if not (_LEVEL.fullmatch(cell) or _HEX.fullmatch(cell))]
        channels = "".join(word[0] for word in map(str.lower, words) if word in ("r", "g", "b", "red", "green", "blue"))
        if len(levels) < 3 and len(channels) == 3 and channels != "rgb":
            raise ValueError(f"line {number} has the columns in another order than red, green, blue")
        if line.startswith("# ") or not cells or (len(levels) < 3 and not table and (not levels or len(cells) < 3)):
            continue
        if len(levels) == 4 and levels[0] == len(table):
            del levels[0]
        if len(levels) != 3 or max(levels) > 255:
            raise ValueError(
                f"line {number}, {line.strip()[:80]!r}, is not a name and a colour, such as road,128,64,128"
            )
        if (colour := int.from_bytes(levels)) in table:
            raise ValueError(f"line {number} repeats the colour of {table[colour]!r}")
        table[colour] = " ".join(words) or str(len(table))
    if not table or len(set(table.values())) < len(table):
        raise ValueError("it needs a line such as road,128,64,128 for each class, and no name twice")
    return table
