"""The `packer` command."""

import click

from packer.commands import audit, build, copy, export, info, report, tune, update, verify


class InOrder(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=InOrder,
    commands=[module.command for module in (build, verify, update, copy, info, report, audit, export, tune)],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="lmdb-packer")
def main() -> None:
    """Prepare an image dataset once, so that training only moves bytes."""
