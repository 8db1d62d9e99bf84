"""Where the commands put their results."""

import click


def write(output: str, result: bytes) -> None:
    try:
        with click.open_file(output, "wb") as file:
            file.write(result)
            file.flush()
    except BrokenPipeError:
        raise  # click ends quietly when the reader has gone
    except OSError as error:
        raise click.ClickException(f"cannot write {output}: {error.strerror}; give -o another path") from None
