"""Dresses pointers and integers up as the types that NVGPU ops take. The casts cancel when those are lowered."""

from collections.abc import Sequence

from mlir import ir

from tilewright_lowering.patterns.emit.emitter import Emitter
from tilewright_lowering.patterns.emit.integers import Number, value_of


def cast_to(e: Emitter, value: ir.Value, type_: str) -> ir.Value:
    return e.pure("builtin.unrealized_conversion_cast", e.type(type_), value)


def index(e: Emitter, number: Number) -> ir.Value:
    return cast_to(e, value_of(e, number, 64), "index")


def described(e: Emitter, pointer: ir.Value, rank: int, type_: str) -> ir.Value:
    """A value of a type that lowers to a memref descriptor. With a static shape, only its pointer is ever read."""
    address = str(pointer.type).removeprefix("!llvm.")
    struct = e.type(f"!llvm.struct<({address}, {address}, i64, array<{rank} x i64>, array<{rank} x i64>)>")
    descriptor = e.pure("llvm.insertvalue", struct, e.undefined(struct), pointer, position=e.attribute("array<i64: 1>"))
    return cast_to(e, descriptor, type_)


def memref_type(shape: Sequence[int], itemsize: int, space: int) -> str:
    return f"memref<{'x'.join(map(str, shape))}xi{8 * itemsize}, {space}>"
