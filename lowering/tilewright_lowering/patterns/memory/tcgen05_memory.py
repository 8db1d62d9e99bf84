"""Addresses in tensor memory, and `tcgen05.ld` and `st`."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import nvvm

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op
from tilewright_dialect.layouts.tensor_layout import CELL_BYTES, Move, plan_moves
from tilewright_dialect.ops.tensor_memory import cells_of
from tilewright_dialect.targets import WARPGROUP_WARPS
from tilewright_lowering.patterns.addressing import shared_address
from tilewright_lowering.patterns.context import ALL_LANES, Context, pattern
from tilewright_lowering.patterns.emit.integers import Int, Number, less, value_of
from tilewright_lowering.patterns.emit.words import from_words, to_words

_LANE_SHIFT = 16
_FORMS = {"16x256b": nvvm.Tcgen05LdStShape.SHAPE_16X256B, "32x32b": nvvm.Tcgen05LdStShape.SHAPE_32X32B}


@pattern(ops.TensorPool)
def lower_pool(op: ops.TensorPool, ctx: Context) -> ops.TensorPool:
    if op.offset < 0:
        raise op.error("this pool has no place in shared memory", remedy="run --tile-allocate first")
    ctx.tensor_pool = op
    return op


def read_pool_address(ctx: Context) -> None:
    """Every thread does so once, before the roles. The shuffle tells `ptxas` that the address is warp-uniform."""
    if pool := ctx.tensor_pool:
        e = ctx.e
        word = e.op("llvm.load", e.i32, shared_address(e, pool.offset).pointer(e))
        word = nvvm.shfl_sync(e.i32, e.constant(ALL_LANES), word, e.constant(0), e.constant(31), nvvm.ShflKind.idx)
        ctx.tensor_base = Int(e, word, 32, 0, 1 << _LANE_SHIFT + 7)


@pattern(ops.TensorBuffer)
def lower_buffer(op: ops.TensorBuffer, ctx: Context) -> Number:
    """A buffer stands for its first column."""
    if op.column < 0:
        raise op.error("this buffer has no place in tensor memory", remedy="run --tile-allocate first")
    return op.column


def cell_pointer(op: Op, buffer: ir.Value, coordinates: Sequence[Number], ctx: Context, warp: Number = 0) -> ir.Value:
    if ctx.tensor_base is None:
        raise op.error("the kernel holds no tensor memory", remedy="run --tile-allocate first")
    lane, column = cells_of(buffer.type).cell(coordinates, warp)
    address = ctx.tensor_base + ctx.lowered[buffer] + lane * (1 << _LANE_SHIFT) + column
    return ctx.e.convert("inttoptr", value_of(ctx.e, address), ctx.e.type("!llvm.ptr<6>"))


def _moves(op: Op, buffer: ir.Value, tile: ir.Value, ctx: Context) -> list[tuple[Move, ir.Value]]:
    layout, itemsize, warp = ctx.layout(tile), types.dtype_of(tile.type).itemsize, ctx.threads.warp
    moves = plan_moves(cells_of(buffer.type), layout, itemsize)
    if moves is None or (ctx.role and ctx.role.first_warp % WARPGROUP_WARPS):
        raise op.error(
            "this layout cannot reach tensor memory",
            cause="a warp reaches only the quarter of the lanes that its number modulo 4 names",
            remedy="let --tile-assign-layouts choose the layout, in a role of whole warpgroups",
        )
    origin = layout.thread_origin(0, warp)

    def pointer(move: Move) -> ir.Value:
        offsets = layout.offsets[move.first * CELL_BYTES // itemsize]
        return cell_pointer(op, buffer, [a + b for a, b in zip(origin, offsets, strict=True)], ctx, warp)

    return [(move, pointer(move)) for move in moves]


@pattern(ops.TmemLoad)
def lower_load(op: ops.TmemLoad, ctx: Context) -> list[ir.Value]:
    e, words = ctx.e, []
    for move, pointer in _moves(op, op.source, op.result, ctx):
        loaded = nvvm.tcgen05_ld(
            e.type(f"vector<{move.count}xi32>" if move.count > 1 else "i32"), _FORMS[move.form], pointer
        )
        words += e.elements(loaded) if move.count > 1 else [loaded]
    return from_words(e, words, types.dtype_of(op.result.type))


@pattern(ops.TmemStore)
def lower_store(op: ops.TmemStore, ctx: Context) -> None:
    """Of the warps that hold the same elements, one for each quarter of the lanes stores them."""
    e, layout = ctx.e, ctx.layout(op.value)
    words = to_words(e, ctx.registers(op.value), types.dtype_of(op.value.type))
    copies = layout.warps[-1].size if layout.warps and layout.warps[-1].axis is None else 1
    first_copies = max(layout.warp_count // copies, WARPGROUP_WARPS)

    def store() -> None:
        for move, pointer in _moves(op, op.target, op.value, ctx):
            part = words[move.first : move.first + move.count]
            nvvm.tcgen05_st(_FORMS[move.form], pointer, e.vector(part) if move.count > 1 else part[0])

    e.when(less(ctx.threads.warp, first_copies), store)
