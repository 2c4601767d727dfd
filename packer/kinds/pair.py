"""A second image for each sample."""

import io
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from packer.errors import BadFile, BuildError
from packer.kinds.builder import Builder, Choice, Packed, Settled
from packer.kinds.drawing import png_of
from packer.labels.labels import Labels
from packer.preparation.item import read_part
from packer.preparation.pair import pair_geometry, prepare_pair, read_values
from packer.preparation.sample import Prepared
from packer.sources.source import Column, Part
from readers.format.codecs import CODECS
from readers.format.fields import Field
from readers.format.geometry import Geometry
from readers.format.header import Header
from readers.format.pack import Pack
from readers.format.pillow import as_pillow
from readers.format.recipe import Recipe

_FILES_TO_TRY = 20
_NAME_OF_VALUES = re.compile("depth|disparit|disps?(?![a-z])", re.IGNORECASE)


class PairBuilder(Builder):
    is_cell = False

    def parse(self, choice: Choice) -> Labels:
        details = choice.column.details or (choice.like.details if choice.like else _details_of_files(choice))
        if details["is_picture"] and CODECS[choice.options.recipe.codec].is_normalized:
            raise BuildError(f"The pair {choice.name!r} could not be normalized as its image is. Use --codec raw.")
        if details["is_picture"]:
            details = details | {"channels": choice.options.recipe.channels}
        return Labels(Field(choice.name, choice.kind, details=details), choice.column.values, from_records=True)

    def keep(self, earlier: Field, labels: Labels, header: Header) -> Labels:
        return replace(labels, field=earlier)

    def prepare(self, field: Field, content: Any, geometry: Geometry, recipe: Recipe) -> Prepared:
        try:
            pixels = prepare_pair(content, field.details, geometry, recipe)
        except BadFile as reason:
            raise BadFile(f"its pair {field.name!r}: {reason}") from None
        return Prepared(pixels.tobytes(), pixels.shape[:2])

    def settle(self, labels: Labels, packed: Packed) -> Settled:
        name, details = labels.field.name, labels.field.details
        if not details["is_picture"]:
            note = f"The pair {name!r} holds {details['dtype']} values, which are never interpolated."
        elif CODECS[packed.recipe.codec].is_compressed:
            note = f"The pair {name!r} is a picture, stored without loss. For the images too, pass --codec raw."
        else:
            note = f"The pair {name!r} is a picture."
        return Settled(labels.field, (), [note])

    def as_column(self, pack: Pack, number: int, part_of: Callable[[int], Part]) -> Column:
        details = pack.header.fields[number].details
        return Column(list(map(part_of, range(pack.header.samples))), "pair", details=details)

    def content(self, pack: Pack, number: int, sample: int) -> Any:
        pixels = pack.load(number, sample)
        return pixels[pair_geometry(pack.geometry(sample), pixels.shape[:2]).window]

    def export_file(self, pack: Pack, number: int, sample: int, stem: str) -> tuple[str, bytes]:
        field, pixels = pack.header.fields[number], self.content(pack, number, sample)
        if field.details["is_picture"] or (pixels.dtype.kind == "u" and pixels.shape[2] == 1):
            return f"{_folder(number)}/{stem}.png", png_of(pixels)
        np.save(stream := io.BytesIO(), pixels)
        return f"{_folder(number)}/{stem}.npy", stream.getvalue()

    def export_options(self, pack: Pack, number: int, directory: Path) -> list[str]:
        return [f"--pair={pack.header.fields[number].name}={directory / _folder(number)}"]

    def draw(self, image: Image.Image, pack: Pack, number: int, sample: int) -> Image.Image:
        """Puts the pair in the lower right quarter. Values are stretched from black to white."""
        pixels = pack.load(number, sample)
        if not pack.header.fields[number].details["is_picture"]:
            values = np.nan_to_num(pixels[..., :1].astype(np.float64), posinf=0, neginf=0)
            pixels = ((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8)
        image, size = image.convert("RGB"), (max(1, image.width // 2), max(1, image.height // 2))
        image.paste(as_pillow(pixels).resize(size), (image.width - size[0], image.height - size[1]))
        return image


def _folder(number: int) -> str:
    """Returns a folder name for the field. Its own name might be that of a class, or unfit for a folder."""
    return f"pairs{number}"


def _details_of_files(choice: Choice) -> dict[str, Any]:
    recipe, reason = choice.options.recipe, ""
    for part in [part for part in choice.column.values if part and part.path][:_FILES_TO_TRY]:
        try:
            values = read_values(read_part(part), recipe)
        except BadFile as error:
            reason = reason or f" {part.path}: {error}."
            continue
        is_picture = values.dtype == np.uint8 and recipe.mode != "gray16" and not _NAME_OF_VALUES.search(choice.name)
        return {"is_picture": is_picture, "dtype": values.dtype.name, "channels": values.shape[2]}
    raise BuildError(f"The first files of the pair {choice.name!r} cannot be read.{reason}")
