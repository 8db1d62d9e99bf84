"""Writes files whole or not at all: each is written under another name, and then renamed."""

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

_MOST_LINKS = 40  # as in Linux
_MOST_NAME_BYTES = 200  # leaves room for the suffix in a name of 255


def write_all(files: Mapping[Path, bytes]) -> None:
    """No file is replaced until all are written. Symbolic links, permissions and owners stay as they are.

    A device or a pipe has no contents to keep, and is written directly. An `OSError` names the path as it was given.
    """
    with contextlib.ExitStack() as cleanup:
        staged = {}
        for path, contents in files.items():
            with _blaming(path):
                if (descriptor := _descriptor_named(path)) is not None:
                    with os.fdopen(descriptor, "wb", closefd=False) as stream:
                        stream.write(contents)
                elif (old := _status(path)) and not stat.S_ISREG(old.st_mode):
                    path.write_bytes(contents)
                elif old and not os.access(path, os.W_OK):  # a rename would not ask
                    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
                else:
                    target = path.resolve()
                    staged[path] = cleanup.enter_context(_staged(target, contents, old)), target
        for path, (partial, target) in staged.items():
            with _blaming(path):
                partial.replace(target)


def replace(path: Path, contents: bytes, mode: int) -> None:
    """Puts a new file in place of whatever has that name, even a link."""
    with _staged(path, contents, None) as partial:
        partial.chmod(mode)
        partial.replace(path)


@contextlib.contextmanager
def _staged(target: Path, contents: bytes, old: os.stat_result | None) -> Iterator[Path]:
    """A file beside `target`, which is removed unless it has been renamed."""
    stem = os.fsdecode(os.fsencode(target.name)[:_MOST_NAME_BYTES])
    partial = target.with_name(f"{stem}.{secrets.token_hex(4)}.part")
    descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(contents)
            file.flush()
            if old:
                _copy_permissions(old, descriptor)
            os.fsync(descriptor)  # some file systems only now find that they are full
        yield partial
    finally:
        partial.unlink(missing_ok=True)


def _copy_permissions(old: os.stat_result, descriptor: int) -> None:
    with contextlib.suppress(OSError):  # only root may give a file away, but any member may keep its group
        os.fchown(descriptor, -1, old.st_gid)
        os.fchown(descriptor, old.st_uid, -1)
    os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def _descriptor_named(path: Path) -> int | None:
    """1 for /dev/stdout. If that is a file, opening or replacing it would lose what the shell has put there."""
    descriptors = os.path.realpath("/dev/fd")
    for _ in range(_MOST_LINKS):
        if not path.is_symlink():
            break
        if os.path.realpath(path.parent) == descriptors:
            return int(path.name)
        path = path.parent / path.readlink()
    return None


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
