"""Tells one version of the programs that make code from another, without importing any."""

import functools
import hashlib
import importlib.util
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import tilewright_dialect
import tilewright_lowering
from tilewright import runtime
from tilewright.runtime import _IMPORTED_AT
from tilewright_lowering.support import toolkit

# The front end is not among them: all that it decides is in the IR.
_SOURCE_FOLDERS = [Path(package.__path__[0]) for package in (tilewright_dialect, tilewright_lowering, runtime)]
_LIBRARIES = {"mlir": "_mlir_libs/*.so*", "llvm": "lib/libLLVM*.so*"}
_SLACK = 2.0  # seconds, for coarse file times and for the first of our imports
_WHOLE_BYTES, _END_BYTES = 1 << 20, 256 << 10


class _Stamp(NamedTuple):
    path: str
    size: int
    changed_ns: int


def ptxas_path() -> str:
    if (path := toolkit.ptxas_path()) is None:
        raise RuntimeError(f"ptxas was not found; {toolkit.INSTALL}, or put a CUDA toolkit of that version on the PATH")
    return path


@functools.cache
def ptxas_version(path: str) -> str:
    return subprocess.run([path, "--version"], capture_output=True, encoding="utf-8", errors="replace").stdout


def lowering_identity() -> object | None:
    """Differs wherever the same IR may give other PTX. None if that cannot be known."""
    return _identity(_libraries(), [toolkit.libdevice_path()], sys.version)


def ptxas_identity() -> object | None:
    """Likewise, for the cubin of the same PTX."""
    path = ptxas_path()
    return _identity([], [path], ptxas_version(path))


@functools.cache
def _libraries() -> list[Path]:
    libraries = [
        file
        for package, pattern in _LIBRARIES.items()
        for folder in getattr(importlib.util.find_spec(package), "submodule_search_locations", None) or ()
        for file in Path(folder).glob(pattern)
    ]
    return sorted(libraries, key=lambda file: file.name)


@functools.cache
def _sources_in(folder: Path) -> list[Path]:
    """Listed once: a file that comes later is used only if one of these changes too."""
    return sorted(folder.rglob("[!.]*.py"))


def _identity(libraries: Sequence[Path], tools: Sequence[str | None], version: str) -> object | None:
    """Only contents count, since copying an installation changes its paths and its times.

    `libraries` are loaded once, as our own sources are. `tools` are read again for each kernel.
    """
    folders = [_sources_in(folder) for folder in _SOURCE_FOLDERS]
    sources = [file for files in folders for file in files]
    try:
        loaded = _stamps([*sources, *libraries])
        if not all(folders) or any(map(_has_changed_under_us, loaded)):
            return None
        return _digest(loaded), _digest(_stamps(map(Path, filter(None, tools)))), version
    except OSError:
        return None


def _stamps(files: Iterable[Path]) -> tuple[_Stamp, ...]:
    return tuple(_Stamp(str(file), (status := file.stat()).st_size, status.st_ctime_ns) for file in files)


def _has_changed_under_us(stamp: _Stamp) -> bool:
    """If so, this process may be running other code than the file holds."""
    return _IMPORTED_AT - _SLACK < stamp.changed_ns / 1e9 < time.time() + _SLACK


@functools.lru_cache(maxsize=4)
def _digest(files: tuple[_Stamp, ...]) -> str:
    return hashlib.sha256(b"".join(map(_fingerprint, files))).hexdigest()


def _fingerprint(stamp: _Stamp) -> bytes:
    """Sources and libdevice are read whole. A large binary is known by its size and its ends, which hold its build
    id and the addresses of its symbols and sections."""
    with Path(stamp.path).open("rb") as file:
        if stamp.size <= _WHOLE_BYTES:
            return hashlib.sha256(file.read()).digest()
        head = file.read(_END_BYTES)
        file.seek(stamp.size - _END_BYTES)
        return hashlib.sha256(b"%d " % stamp.size + head + file.read()).digest()
