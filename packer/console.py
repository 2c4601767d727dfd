"""Progress, and text that is safe to print."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import click

# Called with the work done and the work in all.
Progress = Callable[[int, int], None]

LISTED = 20
_PLAIN_INTERVAL_SECONDS, _TERMINAL_INTERVAL_SECONDS = 5, 0.5


def say(*lines: str, err: bool = False) -> None:
    for line in lines:
        click.echo(printable(line), err=err)


def printable(text: str) -> str:
    """File names may hold control characters or undecodable bytes: show them as escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def size_text(size_bytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size_bytes < 999.5:
            return f"{size_bytes:.3g} {unit}"
        size_bytes /= 1000
    return f"{size_bytes:,.2f} TB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def counts_text(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count)


def channels_text(values: Sequence[float]) -> str:
    return ", ".join(f"{value:.4f}" for value in values)


def labelled(rows: Mapping[str, object]) -> list[str]:
    """Returns an aligned line for each row that is not empty."""
    width = max(map(len, rows))
    return [f"  {name:<{width}}  {text}" for name, text in rows.items() if text]


def shortened(entries: Sequence[str], hint: str = "--json lists all", total: int | None = None) -> list[str]:
    """Returns indented lines for the first entries. `total` is their number, if only the first are given."""
    lines, left = [f"    {entry}" for entry in entries[:LISTED]], (total or len(entries)) - LISTED
    if left > 0:
        lines.append(f"    and {left:,} more; {hint}")
    return lines


@contextmanager
def progress(unit: str, per_unit: int = 1) -> Iterator[Progress]:
    """Shows a bar on a terminal or in a notebook, and elsewhere a plain line every few seconds and at the end."""
    bar = None
    started = shown = time.monotonic()

    def show_bar(done: int, total: int) -> None:
        nonlocal bar
        from tqdm import tqdm

        if bar is None:
            bar = tqdm(total=total // per_unit, unit=f" {unit}", smoothing=0.05, leave=False, dynamic_ncols=True)
        bar.update(done // per_unit - bar.n)

    def show_line(done: int, total: int) -> None:
        nonlocal started, shown
        now = time.monotonic()
        if not done:
            started = shown = now
        elif (done == total >= per_unit) or now - shown >= _PLAIN_INTERVAL_SECONDS:
            shown, rate = now, done / max(now - started, 1e-3)
            minutes, seconds = divmod(round((total - done) / rate), 60)
            count = f"{done // per_unit:,}/{total // per_unit:,} {unit}"
            say(f"{count} ({done / total:.0%}), {rate / per_unit:,.0f} {unit}/s, {minutes}:{seconds:02} left", err=True)

    try:
        yield show_bar if sys.stderr.isatty() or "ipykernel" in sys.modules else show_line
    finally:
        if bar is not None:
            bar.close()


class Stages:
    """Shows on stderr how far each stage of a build has got."""

    def __init__(self, *, is_shown: bool = True) -> None:
        self._is_shown = is_shown

    def progress(self, unit: str, per_unit: int = 1) -> AbstractContextManager[Progress]:
        return progress(unit, per_unit) if self._is_shown else nullcontext(lambda done, total: None)

    @contextmanager
    def listing(self) -> Iterator[Callable[[int], None]]:
        """Yields a function to call with each further number of entries. A quick listing shows nothing."""
        is_terminal = sys.stderr.isatty()
        seconds = _TERMINAL_INTERVAL_SECONDS if is_terminal else _PLAIN_INTERVAL_SECONDS
        listed, shown, due = 0, "", time.monotonic() + seconds

        def on_listed(count: int) -> None:
            nonlocal listed, shown, due
            listed += count
            if self._is_shown and (now := time.monotonic()) >= due:
                shown, due = f"Listing the source: {listed:,} entries so far", now + seconds
                click.echo(f"\r{shown}" if is_terminal else shown, nl=not is_terminal, err=True)

        try:
            yield on_listed
        finally:
            if is_terminal and shown:
                click.echo(f"\r{' ' * len(shown)}\r", nl=False, err=True)
