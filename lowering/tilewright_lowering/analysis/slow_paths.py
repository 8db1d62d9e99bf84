"""Finds the slow paths and fallbacks that are left in a kernel once it is scheduled and folded."""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import as_tile_op
from tilewright_dialect.layouts.fragments import VECTOR_BYTES
from tilewright_dialect.structure import Branch, Kernel, Loop, walk
from tilewright_lowering import remarks
from tilewright_lowering.analysis.memory.views import name_of, root_of

_ALIGN = "start each row on a multiple of 16 bytes, as a slice of a padded tensor does"


def remark_on_slow_paths(kernel: Kernel) -> None:
    for operation in walk(kernel.body):
        op, location = as_tile_op(operation), operation.location
        if operation.name == Branch.OP_NAME and (condition := Branch(operation).slow_else):
            remarks.fallback(location, f"for {condition}")
        elif isinstance(op, ops.Transfer) and op.detour and not Branch.is_slow_side(operation):
            _remark_on_detour(op)
        elif operation.name == Loop.OP_NAME and Loop(operation).stages > 1:
            remarks.slow_path(
                location,
                "no load of this loop can be started early, so stages has no effect",
                cost="each iteration waits for memory",
                remedy="load tiles in the loop's own body, from tensors that it does not write, and do not break",
            )


def _remark_on_detour(op: ops.Transfer) -> None:
    how, cost = "cp.async of single elements", _more_instructions(op.buffer)
    if not isinstance(op, ops.AsyncCopy):
        how, cost = "plain loads and stores", "the threads move the tile themselves, and wait for it"
    remarks.slow_path(
        op.operation.location,
        f"{how} for {name_of(root_of(op.tensor))}, because {op.detour}",
        cost=cost,
        remedy=f"{_ALIGN}; and move whole buffers along the tensor's contiguous axis",
    )


def _more_instructions(data: ir.Value) -> str:
    return f"{VECTOR_BYTES // types.dtype_of(data.type).itemsize} times the memory instructions"
