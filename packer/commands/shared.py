"""What all commands have in common: how they print results and failures."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import click


class Command(click.Command):
    """Its help has a heading before each option in `headings`, and no ranges: a wrong value's message gives those."""

    headings: ClassVar[dict[str, str]] = {}

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        sections, title = defaultdict(list), "Options"
        for parameter in self.get_params(context):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(context)):
                title = self.headings.get(str(parameter.name), title)
                sections[title].append((record[0], parameter.help or ""))
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


pack_argument = click.argument("pack")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
workers_option = click.option(
    "--workers",
    type=click.IntRange(1, 4096),
    metavar="N",
    help="Processes to use. Default: one for every core this process may use.",
)


def print_result(as_json: bool, data: dict[str, Any], lines: list[str]) -> None:
    import json

    from packer.console import say

    say(*([json.dumps(data)] if as_json else lines))


@contextmanager
def failures_as_messages(as_json: bool, *, resumes: bool = False) -> Iterator[None]:
    from packer import console
    from packer.errors import AmbiguousSource, BuildError, OptionError, TooManyBad
    from packer.summaries.build import bad_data, bad_lines
    from readers.format.errors import PackError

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
