"""What `packer build --dry-run` expects."""

from __future__ import annotations

from typing import TYPE_CHECKING

from packer.console import counted, shortened, size_text

if TYPE_CHECKING:
    from packer.building.estimate import Choice, Estimate


def estimate_lines(expected: Estimate) -> list[str]:
    chosen = expected.choices[0]
    lines = [
        f"Dry run: tried {expected.tried:,} of {counted(expected.items, 'image')}, and wrote nothing. "
        f"With {counted(expected.workers, 'worker')} on this machine, expect:",
        f"  {'':<40} {'Time':>8} {'Size':>9} {'Pixel error':>12}  Fits",
        *map(_row, expected.choices),
        "* is your choice. Pixel error is the median PSNR against the resized image: higher is closer.",
        f"Free: {size_text(expected.free_disk_bytes)} of disk, {size_text(expected.free_memory_bytes)} of RAM.",
        *expected.notes,
    ]
    if bad := expected.bad_files:
        lines += [f"Bad among those tried: {len(bad):,}", *shortened([f"{e['path']}: {e['reason']}" for e in bad])]
    if not chosen.fits_disk:
        lines.append("Your choice does not fit the disk. Free some room, or choose a smaller --size or another codec.")
    elif not chosen.fits_memory:
        lines.append("Your choice is larger than the RAM, so every epoch will read the disk. Keep it on a local SSD.")
    return lines


def _row(choice: Choice) -> str:
    error = f"{choice.psnr:.1f} dB" if choice.psnr else "none"
    fits = [name for name, does in {"disk": choice.fits_disk, "RAM": choice.fits_memory}.items() if does]
    figures = f"{_duration(choice.seconds):>8} {size_text(choice.size_bytes):>9} {error:>12}"
    return f"{'*' if choice.chosen else ' '} {choice.options:<40} {figures}  {' and '.join(fits) or 'neither'}"


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
