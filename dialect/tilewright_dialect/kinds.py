"""What an op may ask of the type of an operand or a result."""

from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.dtypes import BOOL, INT64


@dataclass(frozen=True)
class Kind:
    """The types that an operand or a result may have."""

    description: str
    accepts: Callable[[ir.Type], bool]
    irdl_base: str | None = None
    is_memory: bool = False


SCALAR = Kind("a scalar", types.is_scalar)
INDEX = Kind("an int64 scalar", lambda t: str(t) == INT64.mlir, "!builtin.integer")
FLAG = Kind("a bool scalar", lambda t: str(t) == BOOL.mlir, "!builtin.integer")
TILE = Kind("a tile", types.is_tile, "!builtin.tensor")
VALUE = Kind("a scalar or a tile", lambda t: types.is_tile(t) or types.is_scalar(t))
MEMORY = Kind(
    "a tensor or a shared buffer", lambda t: types.is_global(t) or types.is_shared(t), "!builtin.memref", is_memory=True
)
GLOBAL = Kind("a tensor in global memory", types.is_global, "!builtin.memref", is_memory=True)
SHARED = Kind("a shared buffer", types.is_shared, "!builtin.memref", is_memory=True)
MATRIX = Kind("a tile or a shared buffer", lambda t: types.is_tile(t) or types.is_shared(t), is_memory=True)
TENSOR_MEMORY = Kind("a buffer in tensor memory", types.is_tensor_memory, "!builtin.memref", is_memory=True)
ON_CHIP = Kind(
    "a buffer in shared or tensor memory",
    lambda t: types.is_shared(t) or types.is_tensor_memory(t),
    "!builtin.memref",
    is_memory=True,
)
TENSOR_POOL = Kind("a pool of tensor memory", lambda t: types.is_handle(t, "tensor_pool"))
RING = Kind("a ring", lambda t: types.is_handle(t, "ring"))
SLOT = Kind("a ring's slot", lambda t: types.is_handle(t, "slot"))
MBARRIER = Kind("an mbarrier", lambda t: types.is_handle(t, "mbarrier"))
FIELD = Kind("a field of a message", lambda t: types.is_handle(t, "field"))
SIGNAL = Kind("a ring's slot or an mbarrier", lambda t: SLOT.accepts(t) or MBARRIER.accepts(t))
