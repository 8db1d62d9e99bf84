"""Where the commands put their results."""

from collections.abc import Mapping
from pathlib import Path

import click

from tilewright_lowering.support import files


def write(results: Mapping[str, bytes]) -> None:
    """Writes each result to its path, or to standard output for '-'. If one fails, every file stays as it was."""
    try:
        files.write_all({Path(path): contents for path, contents in results.items() if path != "-"})
        if "-" in results:
            click.echo(results["-"], nl=False)
    except BrokenPipeError:
        raise  # click ends quietly when the reader has gone
    except OSError as error:
        name = click.format_filename(error.filename or "standard output")
        raise click.ClickException(f"cannot write {name}: {error.strerror}; give -o another path") from None
