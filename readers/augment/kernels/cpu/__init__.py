"""The primitives as Numba kernels. Each call works through a run of samples without the GIL."""

from collections.abc import Callable
from typing import Any

import numpy as np

from readers.augment import folding
from readers.augment.inputs import Inputs
from readers.augment.kernels.cpu.channels import prepare_first_channel
from readers.augment.kernels.cpu.crop import prepare_crop
from readers.augment.kernels.cpu.edits import prepare_edits
from readers.augment.kernels.cpu.kernel import Kernel
from readers.augment.kernels.cpu.resize import prepare_resize
from readers.augment.kernels.cpu.scale_shift import prepare_scale_shift
from readers.augment.primitives import Edits, FirstChannel, Layout, ScaleShift, Stage
from readers.augment.program import Program
from readers.compiled.copying import lay_out, size_of
from readers.format.buffers import Images, borrow_scratch
from readers.format.index import Array

# A run's intermediate images should stay in the CPU's cache, and a run should still be worth its calls from Python.
_RUN_BYTES = 2 << 20
_NO_RADII = np.empty(0, np.int64)


def _prepare_stage(stage: Stage, before: Layout, after: Layout) -> Kernel:
    return (prepare_crop if stage.radii is None else prepare_resize)(stage, before, after)


KERNELS: dict[type, Callable[[Any, Layout, Layout], Kernel]] = {
    Stage: _prepare_stage,
    ScaleShift: prepare_scale_shift,
    Edits: prepare_edits,
    FirstChannel: prepare_first_channel,
}


class CpuProgram:
    """A program that threads run on parts of its batch. The results lie one after another in the uint8 memory `out`."""

    def __init__(self, program: Program, inputs: Inputs) -> None:
        self._inputs, self._passes, self._last = inputs, program.passes, program.layout
        first = program.passes[0].primitive if program.passes else None
        stage = first if isinstance(first, Stage) else Stage(folding.identity(program.first.shapes))
        if stage.only_moves:
            folding.narrow_to_crop(stage.table)
        self._windows = folding.take_windows(stage.table, _NO_RADII if stage.radii is None else stage.radii)
        self._kernels = [
            KERNELS[type(primitive)](primitive, before, after) for primitive, before, after in self._passes
        ]
        # Edits work in the memory of the pass before them.
        self._writers = [each for each in self._passes if not isinstance(each.primitive, Edits)]
        self._run_length = self._samples_in_a_run(program) if len(self._windows) > 1 else 1

    def run(self, part: slice, out: Array) -> None:
        out = out[size_of(self._last.shapes[: part.start], self._last.pixel_bytes) if part.start else 0 :]
        if not self._passes:
            self._inputs.decode_into(part, out)
            return
        with borrow_scratch() as scratch:
            for start in range(part.start, part.stop, self._run_length):
                run = slice(start, min(start + self._run_length, part.stop))
                images = self._inputs.decode_windows(run, self._windows[run], scratch)
                for kernel, each in zip(self._kernels, self._passes, strict=True):
                    sources = images
                    if not isinstance(each.primitive, Edits):
                        shapes, pixel_bytes = each.after.shapes[run], each.after.pixel_bytes
                        size_bytes = size_of(shapes, pixel_bytes)
                        memory = out if each is self._writers[-1] else scratch.take(size_bytes)
                        images = Images(lay_out(memory, shapes, pixel_bytes), memory)
                    kernel(run, sources.table, images.table)
                out = out[size_bytes:]
                scratch.reset()

    def _samples_in_a_run(self, program: Program) -> int:
        layouts = [after for _, _, after in self._writers[:-1]]
        if self._inputs.needs_decoding:
            layouts.append(program.first._replace(shapes=self._windows[:, 2:]))
        scratch_bytes = sum(np.prod(layout.shapes, 1).mean() * layout.pixel_bytes for layout in layouts)
        return max(1, int(_RUN_BYTES / max(1, scratch_bytes)))
