"""Tells one version of the programs that make code from another, without importing any."""

import functools
import hashlib
import importlib.util
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import tilewright_dialect
import tilewright_lowering
from tilewright.runtime import _IMPORTED_AT
from tilewright_lowering import toolkit

# The front end is not among them: all that it decides is in the IR.
_SOURCE_FOLDERS = [Path(file).parent for file in (tilewright_dialect.__file__, tilewright_lowering.__file__, __file__)]
_LIBRARIES = {"mlir": "_mlir_libs/*.so*", "llvm": "lib/libLLVM*.so*"}
_SLACK = 2.0  # seconds, for coarse file times and for the first of our imports


class _Stamp(NamedTuple):
    path: str
    size: int
    modified_ns: int


def ptxas_path() -> str:
    if (path := toolkit.ptxas_path()) is None:
        raise RuntimeError(f"ptxas was not found; {toolkit.INSTALL}, or put a CUDA toolkit of that version on the PATH")
    return path


@functools.cache
def ptxas_version(path: str) -> str:
    return subprocess.run([path, "--version"], capture_output=True, encoding="utf-8", errors="replace").stdout


def lowering_identity() -> object | None:
    """Differs wherever the same IR may give other PTX. None if that cannot be known."""
    libraries = [
        file
        for package, pattern in _LIBRARIES.items()
        for folder in getattr(importlib.util.find_spec(package), "submodule_search_locations", None) or ()
        for file in Path(folder).glob(pattern)
    ]
    return _identity([*libraries, *map(Path, filter(None, [toolkit.libdevice_path()]))], sys.version)


def ptxas_identity() -> object | None:
    """Likewise, for the cubin of the same PTX."""
    path = ptxas_path()
    return _identity([Path(path).resolve()], ptxas_version(path))


def _identity(binaries: Iterable[Path], version: str) -> object | None:
    """Our own sources count by their contents, which tell more than a version does. The rest are too large for that."""
    folders = [list(folder.rglob("[!.]*.py")) for folder in _SOURCE_FOLDERS]
    try:
        sources, stamps = _stamps(file for files in folders for file in files), _stamps(binaries)
        return (_digest(sources), stamps, version) if all(folders) and sources and stamps else None
    except OSError:
        return None


def _stamps(files: Iterable[Path]) -> tuple[_Stamp, ...] | None:
    """None if one has changed under this process, which may then be running other code than the file holds."""
    found = [(file, file.stat()) for file in sorted(files)]
    if any(_IMPORTED_AT - _SLACK < status.st_ctime < time.time() + _SLACK for _, status in found):
        return None
    return tuple(_Stamp(str(file), status.st_size, status.st_mtime_ns) for file, status in found)


@functools.lru_cache(maxsize=1)
def _digest(sources: tuple[_Stamp, ...]) -> str:
    digests = (hashlib.sha256(Path(each.path).read_bytes()).digest() for each in sources)
    return hashlib.sha256(b"".join(digests)).hexdigest()
