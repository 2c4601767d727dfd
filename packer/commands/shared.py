"""What all commands have in common: how they print results and failures."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import click

from packer import console
from packer.errors import AmbiguousSource, BuildError, OptionError, TooManyBad
from readers.format.errors import PackError


class Command(click.Command):
    """Its help has a heading before each option in `headings`, and no ranges: a wrong value's message gives those."""

    headings: ClassVar[dict[str, str]] = {}

    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        try:
            return super().parse_args(context, list(arguments))
        except click.UsageError as error:
            from readers.format.files import without_credentials

            message = error.format_message()
            for argument in arguments:
                message = message.replace(argument, without_credentials(argument))
            raise click.UsageError(message, context) from None

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        sections, title = defaultdict(list), "Options"
        for parameter in self.get_params(context):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(context)):
                title = self.headings.get(str(parameter.name), title)
                sections[title].append((record[0], parameter.help or ""))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


def check_is_on_disk(path: Path, what: str) -> None:
    from readers.format.files import is_remote

    if is_remote(path):
        raise click.UsageError(f"{what} must be on a disk, not at a URL.")


def print_result(as_json: bool, data: dict[str, Any], lines: list[str]) -> None:
    console.say(*([json.dumps(data)] if as_json else lines))


@contextmanager
def failures_as_messages(as_json: bool, *, resumes: bool = False) -> Iterator[None]:
    kept = "; finished work is kept" if resumes else ""
    details: dict[str, Any] = {}
    advice: list[str] = []
    try:
        yield
        return
    except OptionError as error:
        raise click.UsageError(console.printable(str(error))) from None
    except AmbiguousSource as error:
        message, *advice = error.lines
        details = {"commands": error.commands}
    except TooManyBad as error:
        console.say("Bad files:", *bad_lines(error.bad, error.listing), err=True)
        message, details = error.args[0], {"bad_files": bad_data(error.bad)}
    except (BuildError, PackError) as error:
        message = str(error)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        message = f"{where}{error.strerror or error}. Mend that and run the command again{kept}."
    except MemoryError:
        message = f"Out of memory. Run the command again with fewer --workers{kept}."
    except KeyboardInterrupt:
        message = "Interrupted. Run the same command again to resume." if resumes else "Interrupted."
    console.say(f"Error: {message}", *advice, err=True)
    print_result(as_json, {"ok": False, "error": message, **details}, [])
    sys.exit(1)


def bad_data(bad: Sequence[tuple[str, str]]) -> list[dict[str, str]]:
    return [{"path": path, "reason": reason} for path, reason in bad]


def bad_lines(bad: Sequence[tuple[str, str]], listing: Path) -> list[str]:
    return console.shortened([f"{path}: {reason}" for path, reason in bad], f"all are in {listing}")
