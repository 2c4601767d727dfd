"""Records to tensors."""

from typing import TypeVar

import torch
from torchvision.io import decode_jpeg

from readers.format import codecs
from readers.format.pack import Pack

Records = TypeVar("Records", torch.Tensor, list[torch.Tensor])


def decode_jpegs(records: Records, device: torch.device | str = "cpu") -> Records:
    """uint8 [C, H, W] for a record, or for each in a list.

    torchvision has deprecated its decoder, so this is the only call to it.
    """
    return decode_jpeg(records, device=device)


def read_image(pack: Pack, sample: int) -> torch.Tensor:
    """[C, H, W] with the channels last in memory, the caller's own."""
    data, height, width = pack.read(sample)
    recipe = pack.header.recipe
    try:
        if recipe.codec == "jpeg":
            return decode_jpegs(torch.from_numpy(data))
        return torch.from_numpy(codecs.decode(data, height, width, recipe).transpose(2, 0, 1))
    except (RuntimeError, ValueError) as error:
        raise pack.undecodable(sample, error) from error
