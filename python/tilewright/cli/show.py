"""`tilewright show`: one HTML page that explains a kernel."""

from pathlib import Path

import click

from tilewright.cli.inputs import apart, build, check_not_source, kernel_options
from tilewright_lowering.support.output import write


@click.command()
@kernel_options
@click.option("-o", "output", metavar="PATH", help="By default NAME.html here, after --kernel or FILE.")
def show(
    file: Path, name: str | None, args: tuple[str, ...], consts: tuple[str, ...], target: str | None, output: str | None
) -> None:
    """Writes one HTML page with a kernel's source, IR, PTX, layouts, memory and synchronisation."""
    path = Path(output or f"{name or file.stem}.html")
    check_not_source(path, file)

    def page() -> bytes:
        from tilewright.show.page import page_for

        built = build(file, name, args, consts, target)
        return page_for(built).encode(errors="backslashreplace")  # a constant need not be UTF-8

    write({str(path): apart(file, page)})
    if output != "-":
        click.echo(path.resolve().as_uri())
