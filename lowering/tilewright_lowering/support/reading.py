"""Where the commands get their text."""

import codecs
import io
from pathlib import Path

import click


def read(path: str | Path) -> bytes:
    """A file's bytes, or those of standard input for '-'."""
    try:
        with click.open_file(str(path), "rb") as file:
            return bytes(file.read())
    except OSError as error:
        raise click.ClickException(f"cannot read {path}: {error.strerror}; give another file") from None


def read_text(path: str | Path) -> str:
    """With any byte order mark gone, and every line ending as on Unix."""
    try:
        return io.TextIOWrapper(io.BytesIO(read(path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        is_wide = error.object.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        problem = "is UTF-16" if is_wide else f"is not UTF-8 at byte {error.start}"
        raise click.ClickException(f"{path} {problem}; save it as UTF-8") from None
