"""What `packer tune` measured."""

from packer.console import size_text
from packer.tune.run import Trial, Tuning


def tune_lines(tuning: Tuning) -> list[str]:
    lines = [f"  {'Images/s':>9} {'Memory':>8}  Setting"]
    lines += [f"{' *'[trial is tuning.chosen]} {trial_line(trial)}" for trial in tuning.trials]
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
