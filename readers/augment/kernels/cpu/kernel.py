"""What the CPU kernels have in common."""

from collections.abc import Callable

import numpy as np
import torch

from readers.compiled.vectors import BFLOAT16, FLOAT16
from readers.format.index import Array

# Called with a run of the batch's samples, and the tables of their input `Images` and their output `Images`
Kernel = Callable[[slice, Array, Array], None]

# A kernel is compiled for the dtype of such an array, and reads the images as that.
LIKE: dict[torch.dtype, Array] = {
    torch.uint8: np.empty(0, np.uint8),
    torch.uint16: np.empty(0, np.uint16),
    torch.float16: np.empty(0, FLOAT16),
    torch.bfloat16: np.empty(0, BFLOAT16),
    torch.float32: np.empty(0, np.float32),
}
