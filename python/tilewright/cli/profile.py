"""`tilewright profile`: runs a script, and says where its kernels spend their time."""

import runpy
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

import tilewright as tw

if TYPE_CHECKING:
    from tilewright.profiling.report import Profile


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--kernel", "name", metavar="NAME", help="Profile only the kernels of this name.")
@click.option(
    "-o", "folder", default=".", type=click.Path(file_okay=False, path_type=Path), help="The folder for the files."
)
@click.argument("script", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def profile(name: str | None, folder: Path, script: Path, arguments: tuple[str, ...]) -> None:
    """Runs a Python script, and profiles each kernel that it launches from the inside.

    It prints what bounds each, and writes NAME.profile.html and NAME.trace.json, a trace for Perfetto.
    """
    if script.suffix.lower() != ".py":
        raise click.UsageError(f"{script} is not a .py file; give a Python script that launches the kernel")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise click.UsageError(f"cannot make the folder {folder}: {error.strerror}; give -o another") from None
    folder, profiler = folder.resolve(), tw.profile(name)  # the script may change the working directory
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        with profiler:
            runpy.run_path(str(script.absolute()), run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise
    finally:
        _report(profiler.reports, folder)  # what a script that fails has launched so far is still of use
    if not profiler.reports:
        problem, remedy = (f" named '{name}'", "correct --kernel") if name else ("", "give a script that does")
        raise click.ClickException(f"{script} launched no kernel{problem} outside a CUDA graph; {remedy}")


def _report(reports: "Sequence[Profile]", folder: Path) -> None:
    seen: Counter[str] = Counter()
    for report in reports:
        stem = "".join(letter if letter.isalnum() else "_" for letter in report.kernel)[:100]
        seen[stem] += 1
        stem += f"-{seen[stem]}" * (seen[stem] > 1)
        page, trace = folder / f"{stem}.profile.html", folder / f"{stem}.trace.json"
        click.echo(f"\n{report}\n")
        try:
            report.save_trace(trace)
            report.save_page(page)
        except OSError as error:
            raise click.ClickException(f"cannot write in {folder}: {error.strerror}; give -o another folder") from None
        click.echo(f"timeline: {page.as_uri()}\ntrace:    {trace}")
