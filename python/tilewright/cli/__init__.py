"""The `tilewright` command."""

import click

from tilewright.cli.check import check
from tilewright.cli.compile import compile_command

__all__ = ["main"]


@click.group(commands=[check, compile_command], context_settings={"max_content_width": 120})
@click.version_option(package_name="tilewright")
def main() -> None:
    """Compiles tile kernels, and checks PTX on the CPU."""
