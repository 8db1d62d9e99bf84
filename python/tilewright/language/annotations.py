"""What `tw.Tile`, `tw.Scalar` and `tw.Tensor` are when a program runs.

A type checker sees the front end's own classes under those names. They need MLIR, which an annotation must not load.
"""

from typing import NoReturn


class _Annotation(type):
    def __instancecheck__(cls, instance: object) -> NoReturn:
        raise TypeError(f"tw.{cls.__name__} is only for annotations; test `x.shape`, `x.dtype` or `x is None` instead")


class Tile(metaclass=_Annotation):
    """Annotates an array in registers, as `tw.load` and `tw.dot` give. Its shape is known at compile time."""


class Scalar(metaclass=_Annotation):
    """Annotates a number that is known only when the kernel runs: an argument, an extent or a block's index."""


class Tensor(metaclass=_Annotation):
    """Annotates an array in global or shared memory: an argument, a shared buffer, or a view of either."""
