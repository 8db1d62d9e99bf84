"""How many neighbouring elements one instruction of an access can move."""

import math

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import BFLOAT16, FLOAT16
from tilewright_dialect.layouts.fragments import VECTOR_BYTES
from tilewright_dialect.targets import Feature, Target
from tilewright_lowering.analysis.memory.views import ViewInfo, is_read_only, root_of
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges

_LEAST_REALIGNED = 4  # elements; fewer take no more loads one by one
_LEAST_WORTH_KEEPING = 8  # bytes in an aligned vector


def is_reduction(op: ops.RegisterAccess, target: Target) -> bool:
    """Whether it is an atomic add that `red` can make: to global memory, with no use for the old values."""
    if not isinstance(op, ops.AtomicAdd) or op.ordered or not types.is_global(op.target.type) or any(op.result.uses):
        return False
    return types.dtype_of(op.value.type) != BFLOAT16 or target.has(Feature.BF16_ATOMICS)


def widest_instruction(op: ops.RegisterAccess, target: Target) -> int:
    dtype = types.dtype_of(op.data.type)
    if op.ordered or (isinstance(op, ops.Atomic) and not (dtype.is_float and is_reduction(op, target))):
        return 1
    if isinstance(op, ops.Atomic) and (dtype.bits == 64 or not target.has(Feature.VECTOR_ATOMICS)):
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


def may_realign(op: ops.TileAccess, width: int) -> bool:
    """Whether runs of `width` elements may be moved as the aligned vectors that they straddle.

    A read then also takes elements beside the tile, which must not race with a write.
    """
    place, itemsize = ViewInfo.of(op.tensor), types.dtype_of(op.tensor.type).itemsize
    if not types.is_global(op.tensor.type) or place.inner is None or place.inner in place.gathers:
        return False
    if itemsize > types.dtype_of(root_of(op.tensor).type).itemsize:  # an element itself may be misaligned
        return False
    is_wide = width >= _LEAST_REALIGNED and width * itemsize >= _LEAST_WORTH_KEEPING
    return is_wide and (not isinstance(op, ops.Load | ops.Copy) or is_read_only(root_of(op.tensor)))


def realigned_vector(op: ops.RegisterAccess, aligned: int, run: int) -> int | None:
    """How many of `run` neighbours a load should realign, if it has aligned vectors of only `aligned` elements."""
    itemsize, inner = types.dtype_of(op.data.type).itemsize, ViewInfo.of(op.tensor).inner
    if not isinstance(op, ops.Load) or op.ordered or inner is None or aligned * itemsize >= _LEAST_WORTH_KEEPING:
        return None
    width = math.gcd(VECTOR_BYTES // itemsize, op.access_shape()[inner], run)
    return width if width > aligned and may_realign(op, width) else None


def known_excess(op: ops.RegisterAccess, width: int, ranges: IntegerRanges) -> int | None:
    """By how many bytes each run of `width` elements misses an aligned address, if that is always the same."""
    place = ViewInfo.of(op.tensor)
    if place.inner is None or place.is_regrouped or not place.is_aligned:
        return None
    start = place.start(ranges, op.coords)[place.axes[place.inner]]
    return start.constant % width * types.dtype_of(op.data.type).itemsize if start.step % width == 0 else None
