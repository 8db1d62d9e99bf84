"""What a kernel may know of the GPU that it is being compiled for."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tilewright.language.trace import builtin
from tilewright_dialect.targets import Target

_target: ContextVar[Target] = ContextVar("tilewright.target")


@contextmanager
def compiling_for(target: Target) -> Iterator[None]:
    token = _target.set(target)
    try:
        yield
    finally:
        _target.reset(token)


@builtin
def shared_capacity() -> int:
    """The most bytes of shared memory that a block can have on the target, as a constant."""
    return _target.get().shared_bytes
