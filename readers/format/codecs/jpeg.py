"""Records that are baseline JPEG files. With restart markers, a window decodes without the rest of its image."""

import io

import numpy as np
import simplejpeg

from readers.format.buffers import Images, Records, Scratch, offsets_of
from readers.format.codecs.codec import Codec
from readers.format.geometry import Size
from readers.format.index import Array
from readers.format.recipe import Recipe


class JpegCodec(Codec):
    options = ("quality", "chroma", "restart_markers")
    file_suffix = ".jpg"
    max_side = 65_500

    @staticmethod
    def takes_jpeg_files(recipe: Recipe) -> bool:
        return recipe.keep_jpeg and recipe.mode == "rgb"

    def encode(self, pixels: Array) -> bytes:
        if self.recipe.restart_markers:
            return self._encode_with_markers(pixels)
        chroma = self.recipe.chroma if self.channels == 3 else "Gray"
        return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), self.recipe.quality, self._colours, chroma)

    def decode(self, record: Array, shape: Size) -> Array:
        pixels = simplejpeg.decode_jpeg(record, self._colours)
        _check_shape(pixels, shape)
        return pixels

    def decode_preview(self, record: Array, shape: Size, side: int) -> tuple[Array, int]:
        reduction = next((reduction for reduction in (8, 4, 2) if min(shape) >= reduction * side), 1)
        return decode_reduced(record, *shape, reduction, self._colours), reduction

    def decode_into(self, records: Records, shapes: Array, out: Array) -> None:
        offsets, colours = offsets_of(shapes, self.channels).tolist(), self._colours
        for i, (record, shape) in enumerate(zip(records.arrays(), shapes.tolist(), strict=True)):
            _check_shape(simplejpeg.decode_jpeg(record, colours, buffer=out[offsets[i] : offsets[i + 1]]), shape)

    def decode_windows(self, records: Records, shapes: Array, windows: Array, scratch: Scratch) -> Images:
        from readers.format.codecs import jpeg_windows  # Numba is slow to import, and a build never needs it

        files = scratch.take(jpeg_windows.room_for(records.lengths))
        cuts, offsets = jpeg_windows.cut_out(records.addresses, records.lengths, shapes, windows, self.channels, files)
        file_offsets, pixel_offsets = offsets.tolist()
        memory, colours = scratch.take(pixel_offsets[-1]), self._colours
        for i in range(len(shapes)):
            file, out = files[file_offsets[i] : file_offsets[i + 1]], memory[pixel_offsets[i] : pixel_offsets[i + 1]]
            simplejpeg.decode_jpeg(file, colours, buffer=out, strict=False)  # it may have rows to spare
        return Images(jpeg_windows.find_windows(cuts, offsets[1], windows, self.channels, memory), memory)

    @property
    def _colours(self) -> str:
        return "RGB" if self.channels == 3 else "GRAY"

    def _encode_with_markers(self, pixels: Array) -> bytes:
        """Encodes with Pillow, since simplejpeg writes no markers. One every six 8x8 blocks costs 2 to 7% in size."""
        from readers.format.pillow import as_pillow

        if self.channels == 1:
            options = {"restart_marker_blocks": 4}
        else:
            chroma = self.recipe.chroma
            options = {"restart_marker_blocks": 2 if chroma == "444" else 1, "subsampling": _PILLOW_CHROMAS[chroma]}
        stream = io.BytesIO()
        as_pillow(pixels).save(stream, "JPEG", quality=self.recipe.quality, **options)
        return stream.getvalue()


_PILLOW_CHROMAS = {"444": 0, "422": 1, "420": 2}


def decode_reduced(data: Array | bytes, height: int, width: int, reduction: int, colours: str = "RGB") -> Array:
    """Decodes a JPEG of that shape at 1/`reduction` (1, 2, 4 or 8) of it, rounded up. That skips most arithmetic."""
    return simplejpeg.decode_jpeg(
        data, colours, min_height=-(-height // reduction), min_width=-(-width // reduction), min_factor=reduction
    )


def _check_shape(pixels: Array, shape: Size) -> None:
    if len(pixels) != shape[0] or pixels.shape[1] != shape[1]:
        raise ValueError(f"the image is {pixels.shape[0]}x{pixels.shape[1]}, not {shape[0]}x{shape[1]}")
