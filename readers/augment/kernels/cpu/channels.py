"""Turns one channel into three, or three equal ones into one."""

from readers.augment.kernels.cpu.kernel import LIKE, Kernel
from readers.augment.primitives import FirstChannel, Layout
from readers.compiled.jit import kernel
from readers.compiled.memory import pointer
from readers.format.index import Array


def prepare_first_channel(primitive: FirstChannel, before: Layout, after: Layout) -> Kernel:
    bits = LIKE[before.dtype].view(f"u{before.dtype.itemsize}")
    return lambda run, sources, outputs: _first_channel(sources, outputs, before.channels, bits)


@kernel
def _first_channel(sources: Array, outputs: Array, channels: int, like: Array) -> None:
    for i in range(len(sources)):
        for y in range(sources[i, 2]):
            row = pointer(sources[i, 0] + y * sources[i, 1], like)
            result = pointer(outputs[i, 0] + y * outputs[i, 1], like)
            for x in range(sources[i, 3]):
                if channels == 3:
                    result[x] = row[3 * x]
                else:
                    result[3 * x] = result[3 * x + 1] = result[3 * x + 2] = row[x]
