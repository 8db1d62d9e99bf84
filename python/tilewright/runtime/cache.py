"""Keeps what the lowering and `ptxas` make, under a key of their whole input and of the programs themselves.

The lowering's input is the front end's IR with its locations. So helpers, globals and captured constants are in the key
by their effect, and nothing has to guess at what Python code depends on.
"""

import contextlib
import json
import zlib
from collections.abc import Callable
from typing import TypeVar

from tilewright.runtime import records, store

T = TypeVar("T")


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
