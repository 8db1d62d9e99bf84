"""`wgmma`, and the care that its registers need while it runs."""

from mlir import ir
from mlir.dialects import nvvm

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import FLOAT32
from tilewright_dialect.layouts.fragments import MMA_DEPTH_BYTES, MMA_ROWS, WGMMA_MAX_COLUMNS, WGMMA_ROWS, wgmma_columns
from tilewright_dialect.resources import REGISTERS_BESIDE_ACCUMULATOR
from tilewright_dialect.targets import WARPGROUP_WARPS, launch_registers
from tilewright_lowering.analysis.dependence import statements
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit import inline_ptx
from tilewright_lowering.patterns.emit.emitter import Emitter
from tilewright_lowering.patterns.emit.words import to_words
from tilewright_lowering.patterns.mma import fragments, turns
from tilewright_lowering.patterns.mma.descriptors import Matrix
from tilewright_lowering.patterns.pinning import finish_earlier_work


@pattern(ops.Wgmma)
def lower_wgmma(op: ops.Wgmma, ctx: Context) -> list[ir.Value]:
    e, grid, (m, n, k), layout = ctx.e, fragments.grid_of(op, ctx), op.sizes, ctx.layout(op.result)
    if grid.rows % WARPGROUP_WARPS:
        raise op.error("this layout splits a warpgroup", remedy="let --tile-select-mma choose the instruction")
    a, b, acc_type = (types.dtype_of(value.type) for value in (op.lhs, op.rhs, op.result))
    width, depth, element = n // grid.columns, MMA_DEPTH_BYTES // a.itemsize, e.register_type(acc_type)
    columns, warp, depths = wgmma_columns(width), ctx.threads.warp, range(0, k, depth)
    if (
        columns == WGMMA_MAX_COLUMNS
        and launch_registers(ctx.kernel.warps) < columns // 2 + REGISTERS_BESIDE_ACCUMULATOR
    ):
        columns //= 2  # `ptxas` wants each instruction to fit a thread's share at launch
    pieces = [(row, column) for row in range(0, m, MMA_ROWS * grid.rows) for column in range(0, width, columns)]
    places = [fragments.accumulator_registers(layout, row, column, columns) for row, column in pieces]
    rhs = Matrix.of(op, op.rhs, 0, warp // grid.rows % grid.columns * width, ctx)
    lhs = (
        Matrix.of(op, op.lhs, 1, warp % grid.rows // WARPGROUP_WARPS * WGMMA_ROWS, ctx)
        if types.is_shared(op.lhs.type)
        else None
    )
    held: dict[tuple[int, int], list[ir.Value]] = {}
    for row, at in dict.fromkeys((row, at) for row, _ in pieces for at in depths) if lhs is None else ():
        registers = fragments.lhs_registers(ctx.layout(op.lhs), row, at, a.itemsize)
        held[row, at] = inline_ptx.pinned(e, to_words(e, [ctx.registers(op.lhs)[r] for r in registers], a))
    result = list(ctx.registers(op.acc)) if op.acc is not None else _spent_registers(op, ctx)
    accs = [[result[register] for register in registers] for registers in places]
    if op.fence:
        finish_earlier_work(op.operation, ctx)
    if op.takes_turn:
        turns.take_turn(ctx)
    if op.fence:
        accs = [inline_ptx.pinned(e, acc) for acc in accs]
        nvvm.wgmma_fence_aligned()
    kinds = ["f32" if acc_type == FLOAT32 else "s32", fragments.ptx_type(a), fragments.ptx_type(b)]
    for (row, column), registers, acc in zip(pieces, places, accs, strict=True):
        packed = e.pack(acc) if lhs else None
        for at in depths:
            adds = op.acc is not None or at > 0
            if lhs and packed:
                operands = lhs.descriptor(row, at), rhs.descriptor(at, column)
                packed = _from_shared(e, packed, operands, (columns, depth), kinds, adds, lhs, rhs)
            else:
                scales = [1, 1] * (acc_type == FLOAT32) + [int(rhs.is_transposed)] * (a.itemsize == 2)
                form = f"m{WGMMA_ROWS}n{columns}k{depth}.{'.'.join(kinds)}"
                acc = inline_ptx.wgmma_from_registers(
                    e, form, acc, held[row, at], rhs.descriptor(at, column), [int(adds), *scales]
                )
        for register, value in zip(registers, e.unpack(packed, element, len(acc)) if packed else acc, strict=True):
            result[register] = value
    nvvm.wgmma_commit_group_sync_aligned()
    if op.passes_turn:
        turns.pass_turn(ctx)
    return result


def _spent_registers(op: ops.Wgmma, ctx: Context) -> list[ir.Value]:
    """Registers for an MMA that overwrites them: those of the one before, if nothing needs that any more.

    Given fresh ones, `ptxas` starts this MMA before it has used up the last, and spills.
    """
    block = statements(op.operation.block)
    earlier = block[: block.index(op.operation)]
    last = next((other.result for other in reversed(earlier) if other.name == op.name), None)
    is_spent = last is not None and last in ctx.settled and all(use.owner.operation in earlier for use in last.uses)
    if last is not None and is_spent and last.type == op.result.type:
        return list(ctx.registers(last))
    element = ctx.e.register_type(types.dtype_of(op.result.type))
    return [ctx.e.undefined(element)] * ctx.layout(op.result).register_count


def _from_shared(
    e: Emitter,
    acc: ir.Value,
    descriptors: tuple[ir.Value, ir.Value],
    sizes: tuple[int, int],
    kinds: list[str],
    adds: bool,
    lhs: Matrix,
    rhs: Matrix,
) -> ir.Value:
    shape = e.attribute(f"#nvvm.shape<m = {WGMMA_ROWS}, n = {sizes[0]}, k = {sizes[1]}>")
    d, a, b = (nvvm.WGMMATypes[kind] for kind in kinds)
    scales = nvvm.WGMMAScaleOut["one" if adds else "zero"], nvvm.WGMMAScaleIn.one, nvvm.WGMMAScaleIn.one
    majors = (
        nvvm.MMALayout["col" if lhs.is_transposed else "row"],
        nvvm.MMALayout["row" if rhs.is_transposed else "col"],
    )
    return nvvm.wgmma_mma_async(acc.type, acc, *descriptors, shape, a, b, d, *scales, *majors)
