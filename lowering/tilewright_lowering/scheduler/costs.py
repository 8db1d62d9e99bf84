"""The unit that each op runs on, and how long it takes.

The figures are an H100's, rounded. They only rank schedules, so a wrong one can cost speed but never a right result.
"""

import math
from enum import Enum
from typing import NamedTuple

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op
from tilewright_dialect.structure import Branch, blocks_of
from tilewright_dialect.targets import WARPGROUP_WARPS
from tilewright_lowering.analysis.dependence import statements
from tilewright_lowering.analysis.layouts import assigned_layout

_MMA_BYTES_PER_CYCLE = 4096  # multiply-adds, times the bytes of an operand's element
_MMA_START = 64
_SHARED_BYTES_PER_CYCLE, _GLOBAL_BYTES_PER_CYCLE = 128, 32
_SHARED_LATENCY, _GLOBAL_LATENCY = 32, 600
_SFU_CYCLES = 8  # for one register of a warp, which the ALU does in one
_SYNC_CYCLES = 32
_ASSUMED_TRIPS = 16


class Unit(Enum):
    ALU = "arithmetic"
    SFU = "special functions"
    MEMORY = "loads and stores"
    MATRIX = "tensor cores"


class Cost(NamedTuple):
    """In cycles."""

    unit: Unit
    busy: int  # that the unit is taken for. So is the role, unless the op is an asynchronous MMA.
    latency: int = 0  # more, until the result can be used


def cost_of(operation: ir.Operation, warps: int) -> Cost:
    """For a role of so many warps. A branch costs what its dearer side does, not counting a fallback."""
    if op := as_tile_op(operation):
        return _cost_of_op(op, warps)
    blocks = blocks_of(operation)
    is_branch = operation.name == Branch.OP_NAME
    blocks = blocks[:1] if is_branch and Branch(operation).slow_else else blocks
    sides = [[cost_of(each, warps) for each in statements(block)] for block in blocks]
    costs = max(sides, key=lambda side: sum(cost.busy for cost in side), default=[])
    unit = max(costs, key=lambda cost: cost.busy).unit if costs else Unit.ALU
    return Cost(unit, sum(cost.busy for cost in costs) * (1 if is_branch else _ASSUMED_TRIPS))


def cycles_to_copy(value: ir.Value, warps: int) -> int:
    """One instruction for each register. An SM issues for a warpgroup at a time."""
    return (
        assigned_layout(value).register_count * math.ceil(warps / WARPGROUP_WARPS) if types.is_tile(value.type) else 1
    )


def _cost_of_op(op: Op, warps: int) -> Cost:
    match op:
        case ops.MatrixMultiply():
            work = math.prod(op.sizes) * types.dtype_of(op.lhs.type).itemsize
            return Cost(Unit.MATRIX, work // _MMA_BYTES_PER_CYCLE, _MMA_START)
        case ops.RegisterAccess():
            size = types.dtype_of(op.data.type).bytes_of(op.access_shape())
            if types.is_global(op.tensor.type):
                return Cost(Unit.MEMORY, math.ceil(size / _GLOBAL_BYTES_PER_CYCLE), _GLOBAL_LATENCY)
            return Cost(Unit.MEMORY, math.ceil(size / _SHARED_BYTES_PER_CYCLE), _SHARED_LATENCY)
        case ops.FloatFunction() | ops.Div():
            return Cost(Unit.SFU, _SFU_CYCLES * cycles_to_copy(op.operation.result, warps))
        case ops.Elementwise():
            return Cost(Unit.ALU, cycles_to_copy(op.operation.result, warps))
        case ops.AlongAxis():
            return Cost(Unit.ALU, cycles_to_copy(op.source, warps), _SHARED_LATENCY)
    return Cost(Unit.MEMORY, _SYNC_CYCLES) if op.ordered or any(op.memory_uses()) else Cost(Unit.ALU, 0)
