"""Which loops are pipelined though their author gave no `stages`, how deeply, and which loads gain by it."""

import math
from collections.abc import Iterable

from mlir import ir

from tilewright_dialect import ops, resources, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.layouts.fragments import VECTOR_BYTES
from tilewright_dialect.structure import Kernel, Loop, is_within, loops_around
from tilewright_dialect.targets import Target
from tilewright_lowering.analysis.dependence import backward_slice, users
from tilewright_lowering.analysis.memory.views import ViewInfo, name_of, root_of, tile_ops
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges
from tilewright_lowering.remarks import Obstacle

FOR_STORES = 12 << 10  # of shared memory, to stage an epilogue's results
_USUAL_STAGES, _LEAST_TRIPS = 4, 3
_SMALLEST_COPY, _MOST_SINGLE_COPIES = 4, 256  # `cp.async` takes elements of so many bytes, one by one


def mainloops_without_a_hint(kernel: Kernel) -> list[Loop]:
    """The innermost loops around dots of loaded tiles. An author who has written roles has placed the loads too."""
    dots = [] if kernel.roles else [op for op in tile_ops(kernel.body) if isinstance(op, ops.AnyDot)]
    nests = [nest for dot in dots if (nest := loops_around(dot.operation))]
    outer, ranges = {loop for nest in nests for loop in nest[1:]}, IntegerRanges()
    loops = [Loop(each) for each in dict.fromkeys(nest[0] for nest in nests) if each.name == Loop.OP_NAME]
    return [loop for loop in loops if not loop.stages and loop.operation not in outer and _may_be_long(loop, ranges)]


def _may_be_long(loop: Loop, ranges: IntegerRanges) -> bool:
    start, stop, step = list(loop.operation.operands)[:3]
    return ranges.difference(stop, start)[1] > (_LEAST_TRIPS - 1) * ranges.bounds(step)[0]


def operand_loads(loop: Loop) -> set[ir.Operation]:
    """The loads that the loop's dots multiply, as they are or after element-wise steps."""
    pending = [each for op in tile_ops(loop.body) if isinstance(op, ops.AnyDot) for each in (op.lhs, op.rhs)]
    found, seen = set[ir.Operation](), set[ir.Value]()
    while pending:
        seen.add(value := pending.pop())
        if isinstance(op := defining_op(value), ops.Load):
            found.add(op.operation)
        elif isinstance(op, ops.Elementwise | ops.Rearrangement):
            pending += [each for each in op.operation.operands if each not in seen]
    return found


def by_phase(loop: Loop, loads: list[ops.Load]) -> list[list[ops.Load]]:
    """Sets apart the loads that only a dot of another dot's result needs, so that they can be taken later."""
    dots = [op.operation for op in tile_ops(loop.body) if isinstance(op, ops.AnyDot)]
    needs = {dot: backward_slice([], loop.operation, results=list(dot.operands)[:2]).operations for dot in dots}
    chained = {dot for dot in dots if any(other in needs[dot] for other in dots)}
    is_late = {load: _is_only_for(load.result, chained) for load in loads}
    return [group for late in (False, True) if (group := [load for load in loads if is_late[load] == late])]


def is_only_multiplied(tile: ir.Value) -> bool:
    return all(
        isinstance(user, ops.AnyDot) or (isinstance(user, ops.Transpose) and is_only_multiplied(user.result))
        for user in users(tile)
    )


def _is_only_for(value: ir.Value, dots: set[ir.Operation]) -> bool:
    return all(
        user is not None
        and (user.operation in dots or (isinstance(user, ops.Rearrangement) and _is_only_for(user.result, dots)))
        for user in users(value)
    )


def bytes_of(loads: Iterable[ops.Load]) -> int:
    return sum(types.dtype_of(load.result.type).bytes_of(load.access_shape()) for load in loads)


def stages_for(loop: Loop, loads: list[ops.Load], target: Target) -> int:
    """`tile-deepen-rings` may add more, once it is known what else the block holds."""
    held = [ops.Load(each) for each in operand_loads(loop) if not is_within(each, loop.operation)]
    room, size = target.shared_bytes - resources.HEADROOM_BYTES, bytes_of(loads)
    return min(_USUAL_STAGES, room // size, max((room - bytes_of(held) - FOR_STORES * bool(held)) // size, 2))


def obstacle_to_a_gain(load: ops.Load) -> Obstacle | None:
    """For a load that would not pass through shared memory otherwise. It gains only by an asynchronous copy."""
    view, name = ViewInfo.of(load.source), name_of(root_of(load.source))
    shape, itemsize = load.access_shape() or (1,), types.dtype_of(load.result.type).itemsize
    if itemsize >= _SMALLEST_COPY and math.prod(shape) == max(shape) <= _MOST_SINGLE_COPIES:
        return None
    if not view.is_aligned:
        return Obstacle(f"the address or a stride of {name} is not a multiple of 16 bytes", "pad its rows")
    if view.inner is None or view.inner in view.gathers:
        return Obstacle(f"no axis of the tile runs along neighbouring elements of {name}", "transpose the tensor")
    if shape[view.inner] * itemsize % VECTOR_BYTES:
        return Obstacle("the tile's rows are no multiple of 16 bytes", "load a wider tile")
    return None
