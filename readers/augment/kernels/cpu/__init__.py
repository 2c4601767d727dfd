"""The primitives as Numba kernels. Each call works through a run of samples without the GIL."""

from collections.abc import Callable, Sequence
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
from readers.augment.primitives import Edits, FirstChannel, Layout, Pass, ScaleShift, Stage
from readers.augment.program import Program
from readers.compiled.copying import lay_out, size_of, windows_within
from readers.format.buffers import Images, Scratch, borrow_scratch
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


class CpuPrograms:
    """Programs that start from the same images. Only the part of an image that any of them reads is decoded, once.

    Threads run them on parts of the batch. Each program's results lie one after another in its own uint8 memory.
    """

    def __init__(self, programs: Sequence[Program], inputs: Inputs) -> None:
        self._inputs, self._programs = inputs, list(map(_Passes, programs))
        self._windows = self._programs[0].windows
        if len(programs) > 1:
            windows = np.stack([program.windows for program in self._programs])
            corners, ends = windows[..., :2].min(0), (windows[..., :2] + windows[..., 2:]).max(0)
            self._windows = np.concatenate([corners, ends - corners], 1)
        self._only_decodes = len(programs) == 1 and not programs[0].passes
        self._run_length = self._samples_in_a_run() if len(self._windows) > 1 else 1

    def run(self, part: slice, outs: Sequence[Array]) -> None:
        outs = [program.memory_from(part.start, out) for program, out in zip(self._programs, outs, strict=True)]
        if self._only_decodes:
            self._inputs.decode_into(part, outs[0])
            return
        pixel_bytes = self._inputs.layout.pixel_bytes
        with borrow_scratch() as decoding_scratch, borrow_scratch() as scratch:
            for start in range(part.start, part.stop, self._run_length):
                run = slice(start, min(start + self._run_length, part.stop))
                decoded = self._inputs.decode_windows(run, self._windows[run], decoding_scratch)
                for number, program in enumerate(self._programs):
                    table = decoded.table
                    if program.windows is not self._windows:
                        table = windows_within(table, self._windows[run], program.windows[run], pixel_bytes)
                    outs[number] = program.run(run, Images(table, decoded), outs[number], scratch)
                    scratch.reset()
                decoding_scratch.reset()

    def _samples_in_a_run(self) -> int:
        scratch_bytes = max(sum(map(_mean_bytes, program.intermediates)) for program in self._programs)
        if self._inputs.needs_decoding:
            scratch_bytes += _mean_bytes(self._inputs.layout._replace(shapes=self._windows[:, 2:].copy()))
        return max(1, int(_RUN_BYTES / max(1, scratch_bytes)))


class _Passes:
    """One program's kernels. They start from each image's window: its top, left, height and width."""

    def __init__(self, program: Program) -> None:
        self._last = program.layout
        self._passes = program.passes or [Pass(Stage(folding.identity(program.shapes)), self._last, self._last)]
        first = self._passes[0].primitive
        stage = first if isinstance(first, Stage) else Stage(folding.identity(program.first.shapes))
        if stage.only_moves:
            folding.narrow_to_crop(stage.table)
        self.windows = folding.take_windows(stage.table, _NO_RADII if stage.radii is None else stage.radii)
        self._kernels = [
            KERNELS[type(primitive)](primitive, before, after) for primitive, before, after in self._passes
        ]
        # Edits work in the memory of the pass before them.
        *earlier, self._last_writer = [each for each in self._passes if not isinstance(each.primitive, Edits)]
        self.intermediates = [each.after for each in earlier]

    def memory_from(self, sample: int, out: Array) -> Array:
        return out[size_of(self._last.shapes[:sample], self._last.pixel_bytes) :] if sample else out

    def run(self, run: slice, images: Images, out: Array, scratch: Scratch) -> Array:
        """Writes the run's results at the start of `out`, and returns the rest of that."""
        for kernel, each in zip(self._kernels, self._passes, strict=True):
            sources = images
            if not isinstance(each.primitive, Edits):
                shapes, pixel_bytes = each.after.shapes[run], each.after.pixel_bytes
                size_bytes = size_of(shapes, pixel_bytes)
                memory = out if each is self._last_writer else scratch.take(size_bytes)
                images = Images(lay_out(memory, shapes, pixel_bytes), memory)
            kernel(run, sources.table, images.table)
        return out[size_bytes:]


def _mean_bytes(layout: Layout) -> float:
    return size_of(layout.shapes, layout.pixel_bytes) / len(layout.shapes)
