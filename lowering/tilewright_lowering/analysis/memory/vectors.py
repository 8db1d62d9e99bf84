"""How many neighbouring elements one instruction of an access can move."""

import math

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import BFLOAT16, FLOAT16
from tilewright_dialect.layouts.fragments import VECTOR_BYTES
from tilewright_dialect.targets import Feature, Target
from tilewright_lowering.analysis.memory.views import ViewInfo
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges


def is_reduction(op: ops.RegisterAccess, target: Target) -> bool:
    """Whether it is an atomic add that `red` can make: to global memory, with no use for the old values."""
    if not isinstance(op, ops.AtomicAdd) or op.ordered or not types.is_global(op.target.type) or any(op.result.uses):
        return False
    return types.dtype_of(op.value.type) != BFLOAT16 or target.has(Feature.BF16_ATOMICS)


def widest_instruction(op: ops.RegisterAccess, target: Target) -> int:
    dtype = types.dtype_of(op.data.type)
    if op.ordered or (isinstance(op, ops.Atomic) and not (dtype.is_float and is_reduction(op, target))):
        return 1
    if isinstance(op, ops.Atomic) and not target.has(Feature.VECTOR_ATOMICS):
        return 2 if dtype == FLOAT16 else 1
    return VECTOR_BYTES // dtype.itemsize


def widest_vector(op: ops.RegisterAccess, ranges: IntegerRanges, target: Target) -> int:
    """A start that is known to be only partly aligned settles for that; an unknown one is tested at run time."""
    place = ViewInfo.of(op.tensor)
    if (inner := place.inner) is None or inner in place.gathers or not place.may_be_aligned:
        return 1
    width = math.gcd(widest_instruction(op, target), op.access_shape()[inner])
    start = place.start(ranges, op.coords)[place.axes[inner]]
    known = math.gcd(width, start.factor)
    return known if known > 1 or start.step % width == 0 else width
