"""The `tilewright` command."""

import click

from tilewright.cli.bundle import bundle
from tilewright.cli.cache import cache
from tilewright.cli.check import check
from tilewright.cli.compile import compile_command
from tilewright.cli.doctor import doctor
from tilewright.cli.profile import profile
from tilewright.cli.show import show

__all__ = ["main"]


@click.group(
    commands=[bundle, cache, check, compile_command, doctor, profile, show], context_settings={"max_content_width": 120}
)
@click.version_option(package_name="tilewright")
def main() -> None:
    """Compiles tile kernels, and checks PTX on the CPU."""
