"""The cache directory: bytes under keys, shared by any number of processes.

An entry is one file, written under another name and then renamed, so there are no locks and none to be left behind.
It starts with a digest of its name and contents, and one that fails it is a miss. No fault of the disk is an error.
"""

import contextlib
import hashlib
import os
import re
import stat
import time
from pathlib import Path
from typing import Literal, NamedTuple

from tilewright_lowering.support import files

Kind = Literal["ptx", "cubin", "tuning"]

DIRECTORY_VARIABLE, SIZE_VARIABLE = "TILEWRIGHT_CACHE_DIR", "TILEWRIGHT_CACHE_MIB"
_DEFAULT_MIB = 512
_MAGIC = b"tilewright cache 1\n"
_HEADER_BYTES = len(_MAGIC) + hashlib.sha256().digest_size
_BLOCK_BYTES = 4096  # what even the smallest file takes of a disk
_ABANDONED_AFTER = 3600  # seconds
# The directory may be one that holds other things, so only files with these names are ever counted or removed.
_OURS = re.compile(r"[0-9a-f]{64}\.(ptx|cubin|tuning)(\.\w+\.part)?")
# Listing a full cache takes longer than compiling. So a trim leaves this share free, and the next waits for its use.
_SPARE_SHARE = 64
_unlisted: dict[Path, int] = {}  # bytes that this process has written to a directory since it last listed it


class Entry(NamedTuple):
    used_at: float
    size: int
    kind: str
    is_partial: bool
    path: str


def directory() -> Path:
    if chosen := os.environ.get(DIRECTORY_VARIABLE):
        return _expanded(chosen)
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))  # its specification says to ignore a relative one
    return (base if base.is_absolute() else _expanded("~/.cache")) / "tilewright"


def _expanded(path: str) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:  # a user with no home, as in some containers, gets a directory that cannot be made
        return Path(os.devnull, path)


def limit() -> int:
    """The most bytes to keep. With 0, nothing is read or written."""
    text = os.environ.get(SIZE_VARIABLE, "").strip() or str(_DEFAULT_MIB)
    if not re.fullmatch(r"[0-9]{1,12}", text):
        raise ValueError(f"{SIZE_VARIABLE} is {text!r}; set it to a whole number of MiB, or to 0 for no disk cache")
    return int(text) << 20


def key(*parts: object) -> str:
    """Each part's `repr` must say all there is to it, and be the same in every process."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _header(name: str, contents: bytes) -> bytes:
    return _MAGIC + hashlib.sha256(name.encode() + contents).digest()


def read(key: str, kind: Kind) -> bytes | None:
    path, most = directory() / f"{key}.{kind}", limit()
    try:
        if not stat.S_ISREG((status := path.stat()).st_mode) or status.st_size > most:
            return None
        data = path.read_bytes()
    except OSError:
        return None
    if data[:_HEADER_BYTES] != _header(path.name, contents := data[_HEADER_BYTES:]):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the entries unused for longest go first
    return contents


def write(key: str, kind: Kind, contents: bytes) -> None:
    folder, name, most = directory(), f"{key}.{kind}", limit()
    if _HEADER_BYTES + len(contents) > most:
        return
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The directory says who may read, so that an image can ship a warm one.
        files.replace(folder / name, _header(name, contents) + contents, mode=0o644)
        spare, size = most // _SPARE_SHARE, max(_HEADER_BYTES + len(contents), _BLOCK_BYTES)
        _unlisted[folder] = _unlisted.get(folder, spare) + size
        if _unlisted[folder] > spare:
            _unlisted[folder] = 0
            _trim(most - spare)


def entries() -> list[Entry]:
    """Least recently used first."""
    found = []
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(directory()) as listing:
        for item in listing:
            with contextlib.suppress(FileNotFoundError):  # another process has removed it
                if (match := _OURS.fullmatch(item.name)) and not item.is_dir(follow_symlinks=False):
                    status = item.stat(follow_symlinks=False)
                    size = max(status.st_size, _BLOCK_BYTES)
                    found.append(Entry(status.st_mtime, size, match[1], bool(match[2]), item.path))
    return sorted(found)


def _trim(most: int) -> None:
    found, now = entries(), time.time()
    excess = sum(entry.size for entry in found) - most
    for entry in found:
        if excess > 0 or (entry.is_partial and now - entry.used_at > _ABANDONED_AFTER):
            with contextlib.suppress(OSError):
                Path(entry.path).unlink()
            excess -= entry.size


def is_writable() -> bool:
    nearest = next(folder for folder in (directory(), *directory().absolute().parents) if os.access(folder, os.F_OK))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
