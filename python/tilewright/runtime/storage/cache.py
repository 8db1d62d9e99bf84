"""Keeps what the lowering and `ptxas` make, under a key of their whole input and of the programs themselves.

The lowering's input is the front end's IR with its locations. So helpers, globals and captured constants are in the key
by their effect, and nothing has to guess at what Python code depends on. No key holds the name of a folder.
"""

import contextlib
import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from tilewright.runtime.storage import records, relocation, store, toolchain
from tilewright_lowering.interface import Compiled, Options

T = TypeVar("T")


@dataclass(frozen=True)
class _Lowered:
    compiled: Compiled
    files: tuple[str, ...]  # where its sources lay when it was compiled


def lowered(ir: str, options: Options, lower: Callable[[], Compiled]) -> Compiled:
    """What `lower` gives for this IR. A hit names the files of this IR, wherever those of its entry lay."""
    portable, files = relocation.split_files(ir)
    entry = cached("ptx", _Lowered, toolchain.lowering_identity, (portable, options), lambda: _Lowered(lower(), files))
    if entry.files == files:
        return entry.compiled
    return replace(entry.compiled, ptx=relocation.moved(entry.compiled.ptx, dict(zip(entry.files, files, strict=True))))


def cached(kind: store.Kind, shape: type[T], maker: Callable[[], object], inputs: object, make: Callable[[], T]) -> T:
    """What `make` gives, a dataclass of type `shape`. `maker` gives the identity of the programs that it runs."""
    if not store.limit() or (identity := maker()) is None:
        return make()
    key = store.key(identity, inputs)
    if (contents := store.read(key, kind)) is not None:
        with contextlib.suppress(ValueError, RecursionError, zlib.error):
            return records.typed(shape, json.loads(zlib.decompress(contents)))
    made = make()
    if maker() == identity:
        store.write(key, kind, zlib.compress(json.dumps(records.plain(made)).encode(), level=1))
    return made
