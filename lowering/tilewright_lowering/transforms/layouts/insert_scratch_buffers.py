"""Layout conversions and reductions through scratch buffers, spelt out so that synchronisation sees every access.

before: y = convert_layout(x)
after:  store(scratch, x); y = load(scratch)
"""

from mlir import ir

from tilewright_dialect import ops, resources, types
from tilewright_dialect.definition import Op, defining_op
from tilewright_dialect.locations import source_lines
from tilewright_dialect.structure import Kernel
from tilewright_dialect.targets import Target
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import users
from tilewright_lowering.analysis.layouts import all_in_registers, assigned_layout, one_per_warp
from tilewright_lowering.analysis.memory.scratch import needs_scratch
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.analysis.resources.budget import Usage
from tilewright_lowering.builders.rewriting import Uses, after, before, remove_dead_code
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.transforms.layouts.scratch import Scratch

_LEAST_PIECE = 256
_HOPELESS_PIECE = 4096  # where the kernel is too large anyway, so that the error blames what the author asked for


@kernel_pass("tile-insert-scratch-buffers")
def insert_scratch_buffers(kernel: Kernel, options: Options) -> None:
    """Route through a scratch buffer each conversion, rearrangement, reduction or scan that crosses threads.

    A tile that is larger than the free shared memory goes in pieces.
    """
    if crossing := [op for op in tile_ops(kernel.body) if needs_scratch(op)]:
        scratch = Scratch(options.target, _largest_piece(kernel, options.target))
        for op in crossing:
            uses = Uses(op.operation.result)
            with (after if isinstance(op, ops.RegisterAccess) else before)(op.operation):
                expanded = _expanded(op, scratch)
            _report(op)
            uses.replace_with(expanded)
    remove_dead_code(kernel.operation)


def _report(op: Op) -> None:
    """Reductions, sorts and atomics have no other way, and get no remark. A conversion may be the kernel's aim."""
    where = op.operation.location
    if isinstance(op, ops.ConvertLayout) and any(
        isinstance(each, ops.Jointly) for each in (defining_op(op.source), *users(op.result))
    ):
        return
    if isinstance(op, ops.ConvertLayout):  # it stands where the tile is made, but a use asked for it
        uses = [user.operation.location for user in users(op.result) if user]
        remarks.missed(
            min(uses, key=source_lines, default=where),
            "layout conversion through shared memory",
            cause=f"{types.describe(op.result.type)} is made in one layout and used in another",
            remedy="unless the aim is to transpose it, load and store it along the same contiguous axis",
        )
    elif isinstance(op, ops.Rearrangement):
        remarks.slow_path(
            where,
            f"a scratch buffer for {types.describe(op.result.type)}, which takes elements that other threads hold",
            cost="a store, a barrier and a load",
            remedy="slice or reshape the view, and load each part in the shape that is needed",
        )


def _largest_piece(kernel: Kernel, target: Target) -> int:
    usage = Usage(kernel)
    budget, wanted = usage.shared_memory(target), usage.scratch()
    if usage.tensor_buffers:
        budget = budget.plus([resources.mbarriers(1)])  # for their address
    limit = max([_LEAST_PIECE, *(each.size for each in wanted)])
    while limit >= _LEAST_PIECE:
        if budget.plus(resources.unarranged(min(each.size, limit)).during(each.lifetime) for each in wanted).fits:
            return limit
        limit = 1 << (limit - 1).bit_length() - 1
    return _HOPELESS_PIECE


def _expanded(op: Op, scratch: Scratch) -> ir.Value:
    match op:
        case ops.Reduce():
            totals = _warp_totals(op, op.kind, scratch)
            return ops.Reduce.build(totals, type=op.result.type, kind=op.kind, axis=op.axis)
        case ops.Cumsum():
            return ops.Cumsum.build(op.source, _warp_totals(op, "sum", scratch), axis=op.axis)
        case ops.Atomic() | ops.Load():
            return scratch.converted(op.result, op.result.type)
        case ops.ConvertLayout():
            return scratch.converted(op.source, op.result.type)
        case ops.Concat():
            return scratch.concatenated(op)
        case ops.Reshape():
            return scratch.reshaped(op)
        case ops.Extract():
            return scratch.extracted(op)
    raise op.error(f"the layouts of {op.name} do not match", remedy="run --tile-assign-layouts first")


def _warp_totals(op: ops.AlongAxis, kind: str, scratch: Scratch) -> ir.Value:
    layout = assigned_layout(op.source)
    totals = ops.WarpReduce.build(op.source, kind=kind, axis=op.axis)
    totals.set_type(types.with_layout(totals.type, one_per_warp(layout, op.axis)))
    return scratch.converted(totals, types.with_layout(totals.type, all_in_registers(layout, op.axis)))
