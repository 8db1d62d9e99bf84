"""`tilewright cache`: shows and clears the disk cache."""

from pathlib import Path

import click

from tilewright.runtime.storage import store

_KINDS = {"ptx": "kernels as PTX", "cubin": "cubins", "tuning": "tuned choices"}


def _mib(entries: list[store.Entry]) -> str:
    return f"{sum(entry.size for entry in entries) / (1 << 20):.1f} MiB"


def state() -> str:
    """The limit, and whatever keeps the cache from working."""
    if not (limit := store.limit()):
        return f"off, as {store.SIZE_VARIABLE} is 0"
    read_only = "; nothing can be added, as it cannot be written"
    return f"at most {limit >> 20} MiB" + ("" if store.is_writable() else read_only)


@click.command()
@click.option("--clear", is_flag=True, help="Remove every entry, and no other file.")
def cache(clear: bool) -> None:
    """Shows or clears the disk cache."""
    directory = click.format_filename(store.directory())
    try:
        entries = store.entries()
        if clear:
            for entry in entries:
                Path(entry.path).unlink(missing_ok=True)
            click.echo(f"removed {_mib(entries)} from {directory}")
            return
        click.echo(f"{directory}: {_mib(entries)}, {state()}")
    except OSError as error:
        action = "clear" if clear else "read"
        raise click.ClickException(f"cannot {action} {directory}: {error.strerror}; check its permissions") from None
    except ValueError as error:
        raise click.ClickException(str(error)) from None
    for kind, description in _KINDS.items():
        whole = [entry for entry in entries if entry.kind == kind and not entry.is_partial]
        click.echo(f"{len(whole):7} {description:15}{_mib(whole):>11}")
