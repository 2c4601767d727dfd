"""`packer tune`, and what it measured."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from packer import console
from packer.commands import options
from packer.commands.shared import Command, failures_as_messages, print_result
from packer.console import size_text

if TYPE_CHECKING:
    from packer.tune.run import Trial, Tuning


@click.command("tune", cls=Command)
@options.pack
@click.option("--split", metavar="NAME", help="The split to load. Default: the training split.")
@click.option(
    "--batch-size", type=click.IntRange(1, 65_536), default=256, metavar="N", help="Your batch size. Default: 256."
)
@click.option(
    "--crop",
    type=click.IntRange(1, 4096),
    metavar="N",
    help="Time with RandomResizedCrop(N) and a flip. Default: only if the samples differ in shape.",
)
@click.option(
    "--recipe",
    type=click.Choice(["crop", "jitter", "randaugment", "trivialaugment"]),
    help="Time with this augmentation, after a random crop and a flip.",
)
@click.option(
    "--seconds", type=click.FloatRange(1, 3600), default=45, metavar="N", help="For all trials together. Default: 45."
)
@options.as_json
def command(
    pack: str, split: str | None, batch_size: int, crop: int | None, recipe: str | None, seconds: float, as_json: bool
) -> None:
    """Measure which loader settings suit this machine.

    Runs short trials on PACK, checks the machine, and ends with code to paste.
    """
    from packer.tune.run import tune
    from readers.format.header import refuse_url
    from readers.format.pack import Pack

    def show(trial: Trial) -> None:
        console.say(f"Tried: {trial_line(trial).strip()}", err=True)

    with failures_as_messages(as_json):
        refuse_url(Path(pack))
        tuning = tune(
            Pack.open(pack),
            split=split,
            batch_size=batch_size,
            crop=crop,
            recipe=recipe,
            seconds=seconds,
            on_trial=show,
        )
    print_result(as_json, {"ok": True, **asdict(tuning)}, tune_lines(tuning))


def tune_lines(tuning: Tuning) -> list[str]:
    lines = [f"  {'Images/s':>9} {'Memory':>8}  Setting"]
    lines += [f"{'*' if trial is tuning.chosen else ' '} {trial_line(trial)}" for trial in tuning.trials]
    lines.append(
        f"* is the cheapest within {tuning.noise:.0%} of the best. Each delivers normalized batches to the "
        + ("GPU." if tuning.cuda else "CPU; without a GPU, pin_memory does nothing.")
    )
    lines.append("No model ran, and nor did your own transform: confirm it in your loop with readers.watch.")
    if tuning.faults:
        lines += ["", "On this machine:", *(f"  - {fault}" for fault in tuning.faults)]
    return [*lines, "", "Paste this:", "", *tuning.code.splitlines()]


def trial_line(trial: Trial) -> str:
    if trial.error:
        return f"{'failed':>9} {'':>8}  {trial.name}: {trial.error}"
    return f"{trial.images_per_second:>7,.0f}/s {size_text(trial.memory_bytes):>8}  {trial.name}"
