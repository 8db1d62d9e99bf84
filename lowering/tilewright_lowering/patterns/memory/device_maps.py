"""Tensor maps that the kernel makes itself, for views whose strides only it knows.

TMA reads a map from global memory, so the module has a pool of them. A block locks a place there while its producer
runs. In it, each load has a map for each stage of its ring and takes them in turn, one whenever its view is made anew.
By the time that a map is rewritten, the slots that were loaded through it have therefore been filled.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import llvm

from tilewright_dialect import ops, resources, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.structure import Role
from tilewright_lowering.abi import tensor_map_of
from tilewright_lowering.analysis.memory.views import ViewInfo, tile_ops
from tilewright_lowering.analysis.resources.footprint import ring_of
from tilewright_lowering.interface import LARGEST_EXTENT, MAP_BYTES, STRIDE_LIMIT
from tilewright_lowering.patterns.addressing import GlobalMemory, address, memory_of
from tilewright_lowering.patterns.barriers.closing import wait_for_puts
from tilewright_lowering.patterns.context import Context
from tilewright_lowering.patterns.emit import inline_ptx
from tilewright_lowering.patterns.emit.emitter import Flag
from tilewright_lowering.patterns.emit.integers import Int, value_of, within

_MAPS, _LOCKS = "tilewright_tensor_maps", "tilewright_tensor_map_locks"
_SMS, _MOST_BLOCKS = 160, 4  # that the pool has places for. A block beyond those waits for one.
_ELEMENT_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}  # unsigned integers, by their bytes
_SWIZZLE_MODES = {0: 0, 32: 1, 64: 2, 128: 3}


def can_be_mapped(view: ir.Value, ctx: Context) -> Flag:
    """Whether the extents and strides are within TMA's limits, if strides describe the view."""
    if (memory := _strided(view, ctx)) is None:
        return False
    extents = (within(size - 1, LARGEST_EXTENT) for size in memory.sizes)
    return ctx.e.all(*extents, *(within(stride, STRIDE_LIMIT) for stride in memory.strides))


def retire_maps(view: ir.Value, ctx: Context) -> None:
    """Where `view` is made."""
    for load in _loads_of(ctx.role) if ctx.role else ():
        if ViewInfo.of(load.tensor).base == view:
            ctx.e.statement("llvm.store", ctx.e.flag(True), _is_stale(load, ctx))


def current_map(load: ops.TmaLoad, ctx: Context) -> ir.Value:
    """A pointer to it, for the role's leader alone."""
    assert ctx.role is not None
    e, loads, stages = ctx.e, _loads_of(ctx.role), _stages(load)
    turn, is_stale = e.variable((load.operation, "map"), e.constant(0)), _is_stale(load, ctx)
    earlier = sum(map(_stages, loads[: [each.operation for each in loads].index(load.operation)]))

    def pointer() -> ir.Value:
        number = _place(ctx) * sum(map(_stages, loads)) + earlier + _number_in(turn, stages, ctx)
        return address(e, "global", _symbol(_MAPS, ctx), number * MAP_BYTES).pointer(e)

    def renew() -> None:
        e.statement("llvm.store", value_of(e, (_number_in(turn, stages, ctx) + 1) % stages), turn)
        e.statement("llvm.store", e.flag(False), is_stale)
        inline_ptx.write_tensor_map(e, pointer(), _fields(load, ctx))

    e.when(e.op("llvm.load", e.i1, is_stale), renew)
    return e.convert("addrspacecast", pointer(), e.type("!llvm.ptr"))


@contextmanager
def holding_maps(role: Role, ctx: Context) -> Iterator[None]:
    """Around a role's code."""
    if not (loads := _loads_of(role)):
        yield
        return
    e, cell = ctx.e, _place_cell(ctx)
    _declare(_MAPS, _places(ctx) * sum(map(_stages, loads)) * MAP_BYTES, ctx)
    _declare(_LOCKS, _places(ctx) * 4, ctx)

    def lock() -> ir.Value:
        return address(e, "global", _symbol(_LOCKS, ctx), _place(ctx) * 4).pointer(e)

    def try_the_next() -> ir.Value:
        e.statement("llvm.store", value_of(e, (_place(ctx) + 1) % _places(ctx)), cell)
        old = llvm.atomicrmw(
            llvm.AtomicBinOp.xchg, lock(), e.constant(1), llvm.AtomicOrdering.acquire, syncscope="device"
        )
        return e.compare("eq", old, e.constant(0))

    def take_a_place() -> None:
        first = ctx.special("smid", 0, 1 << 16) % _SMS * (_places(ctx) // _SMS)
        e.statement("llvm.store", value_of(e, first), cell)
        e.until(try_the_next)

    def leave_it() -> None:
        for put in {(put := _put_of(load)).ring: put for load in loads}.values():
            wait_for_puts(put, ctx)
        llvm.store(e.constant(0), lock(), alignment=4, ordering=llvm.AtomicOrdering.release, syncscope="device")

    ctx.as_leader(take_a_place)
    yield
    ctx.as_leader(leave_it)


def _loads_of(role: Role) -> list[ops.TmaLoad]:
    return [op for op in tile_ops(role.body) if isinstance(op, ops.TmaLoad) and ViewInfo.of(op.tensor).is_regrouped]


def _put_of(load: ops.TmaLoad) -> ops.Put:
    if not isinstance(put := defining_op(load.signal), ops.Put):
        raise load.error("only a load into a slot can make its own map", remedy="let --tile-select-transfers choose")
    return put


def _stages(load: ops.TmaLoad) -> int:
    return ring_of(_put_of(load)).stages


def _places(ctx: Context) -> int:
    return _SMS * min(resources.blocks_that_fit(ctx.target, ctx.kernel.shared_bytes), _MOST_BLOCKS)


def _is_stale(load: ops.TmaLoad, ctx: Context) -> ir.Value:
    return ctx.e.variable((load.operation, "stale"), ctx.e.flag(True))


def _place_cell(ctx: Context) -> ir.Value:
    return ctx.e.variable(_LOCKS, ctx.e.constant(0))


def _place(ctx: Context) -> Int:
    return _number_in(_place_cell(ctx), _places(ctx), ctx)


def _number_in(cell: ir.Value, count: int, ctx: Context) -> Int:
    return Int(ctx.e, ctx.e.op("llvm.load", ctx.e.i32, cell), 32, 0, count - 1)


def _declare(name: str, size: int, ctx: Context) -> None:
    e, form = ctx.e, {"addr_space": types.GLOBAL_SPACE, "alignment": MAP_BYTES}
    with ir.InsertionPoint(ctx.function), ir.Location.unknown():
        type_ = e.type(f"!llvm.array<{size} x i8>")
        llvm.GlobalOp(type_, name, e.attribute("#llvm.linkage<internal>"), value=e.attribute("#llvm.zero"), **form)


def _symbol(name: str, ctx: Context) -> ir.Value:
    return llvm.mlir_addressof(ctx.e.type("!llvm.ptr<1>"), name)


def _strided(view: ir.Value, ctx: Context) -> GlobalMemory | None:
    return memory_of(view, ctx).strided()[1].as_pointer()


def _fields(load: ops.TmaLoad, ctx: Context) -> list[tuple[str, ir.Value | int]]:
    """As `tensormap.replace` names them. It counts axes from the innermost, whose stride it leaves out."""
    e, wanted, memory = ctx.e, tensor_map_of(load), _strided(ViewInfo.of(load.tensor).base, ctx)
    assert memory is not None
    fields: list[tuple[str, ir.Value | int]] = [
        ("global_address", e.convert("ptrtoint", memory.pointer, e.i64)),
        ("rank", len(wanted.box) - 1),
        ("elemtype", _ELEMENT_TYPES[memory.itemsize]),
        ("swizzle_mode", _SWIZZLE_MODES[wanted.swizzle]),
    ]
    for number, (side, size, stride) in enumerate(
        zip(wanted.box[::-1], memory.sizes[::-1], memory.strides[::-1], strict=True)
    ):
        fields += [
            (f"box_dim {number}", side),
            (f"element_stride {number}", 1),
            (f"global_dim {number}", value_of(e, size)),
        ]
        fields += [(f"global_stride {number - 1}", value_of(e, stride, 64))] if number else []
    return fields
