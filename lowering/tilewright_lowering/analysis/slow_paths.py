"""Finds the slow paths and fallbacks that are left in a kernel once it is scheduled and folded."""

from tilewright_dialect import ops, types
from tilewright_dialect.definition import as_tile_op
from tilewright_dialect.structure import Branch, Kernel, Loop, walk
from tilewright_lowering import remarks
from tilewright_lowering.analysis.memory.views import ViewInfo, name_of, root_of


def remark_on_slow_paths(kernel: Kernel) -> None:
    for operation in walk(kernel.body):
        op, location = as_tile_op(operation), operation.location
        if operation.name == Branch.OP_NAME and (condition := Branch(operation).slow_else):
            remarks.fallback(location, f"for {condition}")
        elif isinstance(op, ops.Transfer) and op.detour and not Branch.is_slow_side(operation):
            how = "cp.async of single elements" if isinstance(op, ops.AsyncCopy) else "plain loads and stores"
            remarks.slow_path(location, f"{how} for {name_of(root_of(op.tensor))}, because {op.detour}")
        elif isinstance(op, ops.Load | ops.Store) and types.is_global(op.tensor.type) and types.is_tile(op.data.type):
            if not ViewInfo.of(op.tensor).may_be_aligned:
                name = name_of(root_of(op.tensor))
                remarks.slow_path(location, f"single elements of {name}, which is not 16-byte aligned")
        elif operation.name == Loop.OP_NAME and Loop(operation).stages > 1:
            remarks.slow_path(location, "no load of this loop can be started early, so stages has no effect")
