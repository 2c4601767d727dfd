"""--mask-colours: a table with each class's colour, in the order of their ids."""

import re
from pathlib import Path

from packer.sources.names import column_key

_HEX = re.compile(r"#[0-9a-f]{6}", re.IGNORECASE)
_LEVEL = re.compile(r"\d{1,3}(\.0+)?")
_COLUMNS = {
    "id": ("id", "classid", "index"),
    "name": ("name", "classname", "label", "class", "category"),
    "r": ("r", "red"),
    "g": ("g", "green"),
    "b": ("b", "blue"),
}


def read_colours(path: Path) -> dict[int, str]:
    """Returns each colour, as 0xRRGGBB, and its class's name. Raises ValueError with what is wrong."""
    table: dict[int, str] = {}
    places: list[int] = []
    for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
        cells = re.split(r"[,;:|\t]" if re.search(r"[,;:|\t]", line) else r"\s+", line.strip(" "))
        cells = [cell.strip(" \"'()[]\xa0") for cell in cells]
        if not table and (header := _header(cells)):
            places = header
            continue
        levels, words = _sorted([cells[i] for i in places if i < len(cells)] if places else cells)
        is_title = not table and len(levels) < 3 and (not levels or len(levels + words) < 3)
        if line.startswith("# ") or not any(cells) or is_title:
            continue
        if len(levels) == 4 and levels[0] == len(table):
            del levels[0]
        if len(levels) != 3 or max(levels) > 255 or list(map(str.lower, words)) == ["total"]:
            raise ValueError(
                f"line {number}, {line.strip()[:80]!r}, is not a class and its colour, such as road,128,64,128"
            )
        if (colour := int.from_bytes(levels)) in table:
            raise ValueError(f"line {number} repeats the colour of {table[colour]!r}")
        table[colour] = " ".join(words) or str(len(table))
    if not table or len(set(table.values())) < len(table):
        raise ValueError("it needs a line such as road,128,64,128 for each class, and no name twice")
    return table


def _header(cells: list[str]) -> list[int]:
    """If `cells` name the three channels: the places of the id and the name, where there are any, and then theirs."""
    keys = list(map(column_key, cells))
    found = {
        column: next((keys.index(name) for name in names if name in keys), None) for column, names in _COLUMNS.items()
    }
    if None in (found["r"], found["g"], found["b"]):
        return []
    return [place for place in found.values() if place is not None]


def _sorted(cells: list[str]) -> tuple[list[int], list[str]]:
    """Returns a row's numbers, and its words. One cell may hold a whole colour, as "64 128 64" and "#408040" do."""
    cells = [part for cell in cells if cell for part in (cell.split() if re.fullmatch(r"[\d ]+", cell) else [cell])]
    levels = [int(float(cell)) for cell in cells if _LEVEL.fullmatch(cell)]
    levels += [level for cell in cells if _HEX.fullmatch(cell) for level in bytes.fromhex(cell[1:])]
    return levels, [cell for cell in cells if not (_LEVEL.fullmatch(cell) or _HEX.fullmatch(cell))]
