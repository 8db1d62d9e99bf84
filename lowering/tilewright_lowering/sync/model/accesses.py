"""Describes an op's use of a piece of memory as an access, and tells when two accesses conflict."""

from collections.abc import Hashable
from typing import NamedTuple

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import MemoryUse, Op, defining_op
from tilewright_dialect.effects import Completion
from tilewright_lowering.analysis.dependence import users
from tilewright_lowering.analysis.memory.clusters import may_be_remote
from tilewright_lowering.analysis.memory.regions import Region
from tilewright_lowering.analysis.memory.tensor_memory import columns_of
from tilewright_lowering.analysis.memory.views import ViewInfo, root_of, slot_of
from tilewright_lowering.analysis.resources.footprint import size_of
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges
from tilewright_lowering.sync.model.flags import acquires
from tilewright_lowering.sync.model.nodes import EVERYWHERE, Access, Statement

FIRST_THREAD = "the first thread"  # the owner of each write of a scalar, and of each read of one flag


class Elected(NamedTuple):
    """The elected thread of the role, or of each warp for its copy of a per-warp `buffer`."""

    buffer: int | None


def _start_terms(use: MemoryUse, ranges: IntegerRanges) -> tuple[tuple[ir.Value, ...], ...]:
    place = ViewInfo.of(use.view)
    terms = [
        *enumerate(place.subview.origin if place.subview else ()),
        *zip(place.axes, use.coords or (), strict=False),
    ]
    return tuple(
        tuple(value for own, value in terms if own == axis and ranges.constant(value) != 0)
        for axis in range(types.rank_of(place.base.type))
    )


def access_of(statement: Statement, op: Op, use: MemoryUse, ranges: IntegerRanges) -> Access:
    access = Access(statement, root_of(use.view), use.effect, slot=slot_of(use.view))
    if isinstance(buffer := defining_op(access.root), ops.TensorBuffer):
        access.space, access.byte_range = "tensor", columns_of(buffer)
    else:
        access.space, access.region = "global", Region.of(op, use, ranges)
        access.start_terms = _start_terms(use, ranges) if types.is_global(use.view.type) else ()
    if isinstance(buffer, ops.Buffer):
        access.space, access.per_warp = "shared", ViewInfo.of(use.view).is_per_warp
        if buffer.offset >= 0:
            access.byte_range = range(buffer.offset, buffer.offset + size_of(buffer))
        access.warp_owner = _warp_owner(op, use, buffer, ranges)
    if isinstance(buffer, ops.ClusterShared) and isinstance(op, ops.RegisterAccess):
        access.spans_cluster, access.is_remote = True, may_be_remote(op)
    if isinstance(op, ops.SignallingLoad):
        access.signal = op.signal
    access.owner, access.acquires = _owner(op, use, access), acquires(op)
    if use.effect.atomic and not any(users(result) for result in op.operation.results):
        access.commutes = _commuting_kind(op, use)
    return access


def _commuting_kind(op: Op, use: MemoryUse) -> str | None:
    if isinstance(op, ops.AtomicExtreme | ops.AtomicBitwise):
        return op.name
    return "sum" if isinstance(op, ops.AtomicAdd | ops.Transfer) and types.dtype_of(use.view.type).is_integer else None


def _owner(op: Op, use: MemoryUse, access: Access) -> Hashable:
    if use.effect.until is Completion.TENSOR_MMA:
        return Elected(None)
    if access.space == "tensor":
        values = (*op.operation.operands, *op.operation.results)
        return _holders(next(value for value in values if types.is_tile(value.type)), use)
    if isinstance(op, ops.SignallingLoad | ops.GroupedStore):
        if ViewInfo.of(op.tensor).gathers or access.per_warp != ViewInfo.of(op.buffer).is_per_warp:
            return None
        return Elected(hash(access.root) if access.per_warp else None)
    if not isinstance(op, ops.RegisterAccess) or access.space != "global":
        return None
    if types.is_scalar(op.data.type):
        return FIRST_THREAD if use.effect.writes or op.ordered else None
    return _holders(op.data, use)


def _warp_owner(op: Op, use: MemoryUse, buffer: ops.Buffer, ranges: IntegerRanges) -> Hashable:
    """Known where each warp has a copy, or where a tile that no two warps share covers the whole buffer."""
    if not isinstance(buffer, ops.Shared):
        return None
    if buffer.per_warp:
        return hash(buffer.result)
    if not isinstance(op, ops.RegisterAccess) or use.view != buffer.result:
        return None
    layout, is_at_start = types.layout_of(op.data.type), all(ranges.constant(coord) == 0 for coord in op.coords)
    if not layout or not is_at_start or types.shape_of(op.data.type) != buffer.layout.shape:
        return None
    return None if any(digit.axis is None for digit in layout.warps) else (buffer.offset, buffer.layout, layout.warps)


def _holders(tile: ir.Value, use: MemoryUse) -> Hashable:
    """Of several threads that hold an element, all read it but only the first writes it."""
    layout = types.layout_of(tile.type)
    return (layout, ViewInfo.of(use.view).axes) if layout and (use.effect.writes or not layout.has_copies) else None


def share_memory(first: Access, second: Access) -> bool:
    """Whether both are to the same tensor or bytes, and one writes."""
    a, b = first.byte_range, second.byte_range
    return (first.effect.writes or second.effect.writes) and (
        first.root == second.root or (first.space == second.space and a.start < b.stop and b.start < a.stop)
    )


def may_meet(first: Access, second: Access) -> bool:
    """Whether they share memory, and can both happen in one block."""
    return share_memory(first, second) and not any(
        (name, not holds) in second.conditions for name, holds in first.conditions
    )


def meet_across_blocks(first: Access, second: Access) -> bool:
    """Whether their order matters if two blocks of a cluster make them, each with coordinates of its own."""
    commute = first.commutes is not None and first.commutes == second.commutes
    is_changed = first.effect.writes or second.effect.writes
    return first.root == second.root and (first.is_remote or second.is_remote) and is_changed and not commute


def run_in_order(first: Access, second: Access) -> bool:
    """Whether both are MMAs of one kind that add to the same accumulator, if one thread starts them."""
    if not all(each.effect.until is Completion.TENSOR_MMA and each.effect.writes for each in (first, second)):
        return False
    kinds = {
        (op.name, types.dtype_of(op.operands[0].type).bits)
        for op in (first.statement.operation, second.statement.operation)
    }
    return first.root == second.root and len(kinds) == 1


def conflict(first: Access, region: Region, second: Access) -> bool:
    """Whether the order of two accesses matters. `region` is the first's, as seen from the second."""
    if not may_meet(first, second) or (
        first.commutes and first.commutes == second.commutes and first.effect.proxy is second.effect.proxy
    ):
        return False
    return first.root != second.root or EVERYWHERE in (region, second.region) or region.may_overlap(second.region)
