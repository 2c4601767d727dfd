"""Whole records to tensors, with torchvision's decoder where it has one. This is the only file that calls it."""

from functools import cache

import numpy as np
import torch
import torchvision

from readers.format.codecs import Codec
from readers.format.codecs.jpeg import JpegCodec
from readers.format.geometry import Size
from readers.format.index import Array
from readers.format.pack import Pack
from readers.format.recipe import Recipe


def read_image(pack: Pack, sample: int) -> torch.Tensor:
    """Returns [C, H, W] with the channels last in memory, the caller's own."""
    try:
        return decode_image(pack.codec, *pack.read(sample))
    except (RuntimeError, ValueError) as error:
        raise pack.undecodable(sample, error) from error


def decode_image(codec: Codec, record: Array, shape: Size) -> torch.Tensor:
    if torchvision_reads(codec) and _decodes_on_cpu():
        return torchvision.io.decode_jpeg(torch.from_numpy(record))
    return torch.from_numpy(codec.decode(record, shape).transpose(2, 0, 1))


def decode_on_device(records: list[torch.Tensor], device: torch.device) -> list[torch.Tensor]:
    """Returns a planar uint8 [C, H, W] for each record. Raises one of MISSING_DECODER if there is no nvJPEG."""
    return torchvision.io.decode_jpeg(records, device=device)


def torchvision_reads(codec: Codec) -> bool:
    return codec.file_suffix == JpegCodec.file_suffix


# torchvision has announced the removal of its decoder, and builds for ROCm and Jetson have no nvJPEG.
MISSING_DECODER = (AttributeError, ImportError, RuntimeError)


def trial_record() -> Array:
    """Returns a small JPEG to try a decoder on."""
    return np.frombuffer(bytearray(JpegCodec(Recipe(), None).encode(np.zeros((16, 16, 3), np.uint8))), np.uint8)


@cache
def _decodes_on_cpu() -> bool:
    try:
        torchvision.io.decode_jpeg(torch.from_numpy(trial_record()))
    except MISSING_DECODER:
        return False
    return True
