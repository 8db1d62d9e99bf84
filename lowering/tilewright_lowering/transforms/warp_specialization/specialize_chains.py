"""Warp specialisation of a chain of dots: one role makes the operand that another multiplies.

before: role:   for j: s = dot(q, k); p, c = f(s); o = dot(p, v, o * c)
after:  first:  for j: s = dot(q, k); put(ring) = f(s)
        second: for j: p, c = take(ring); o = dot(p, v, o * c)

In attention these are the softmax role and the correction role.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import as_tile_op, defining_op
from tilewright_dialect.layouts.fragments import WarpGrid
from tilewright_dialect.structure import USEFUL_STAGES, Kernel, Loop, Role, definer, nested_in
from tilewright_dialect.targets import MAX_ROLES, WARP_SIZE, WARPGROUP_WARPS, Feature, Target
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import backward_slice, forward_slice, statements, terminator
from tilewright_lowering.analysis.layouts import assigned_layout
from tilewright_lowering.analysis.memory.global_order import GlobalOrder
from tilewright_lowering.analysis.memory.tensor_memory import suits_tensor_memory
from tilewright_lowering.analysis.memory.views import root_of, slot_of, tile_ops, written_roots
from tilewright_lowering.builders.rewriting import after, before, keep_only
from tilewright_lowering.builders.subviews import load_whole, store_whole
from tilewright_lowering.builders.tiles import tiles_defined_by
from tilewright_lowering.economies import Economy
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.remarks import Obstacle
from tilewright_lowering.transforms.warp_specialization.roles import clone_role, effects_of

_MOST_WARPS = 12  # of both roles. With a warpgroup for the narrow ones, a thread then starts with 128 registers.
_MOST_ACCUMULATED = 128  # elements in a thread of the second role


@dataclass
class _Chain:
    dot: ops.Dot  # the last of a loop
    early: set[ir.Value]  # what comes of the loop's other dots, and not of this one
    late: set[ir.Value]
    warps: tuple[int, int]  # of the two roles


@kernel_pass("tile-specialize-chains", only_with=ops.Dot)
def specialize_chains(kernel: Kernel, options: Options) -> None:
    """Give a role of its own to a pipelined loop's last dot, if its left operand is computed from the other dots.

    That pays where the operand goes through shared memory in any case, as for `tcgen05`, and where several warpgroups
    would each compute all of it. The first role then runs an iteration ahead of the second.
    """
    if Economy.NO_OPTIONAL_BUFFERS.is_made_in(kernel):
        return
    for role in kernel.roles:
        dots = [op for op in tile_ops(role.body) if isinstance(op, ops.Dot)]
        if len(dots) > 1 and (chain := _chain_of(dots, role, options.target)):
            where = chain.dot.operation.location
            try:
                _check(chain, role, kernel)
            except Obstacle as obstacle:
                obstacle.remark(where, "dot not given a role of its own")
            else:
                remarks.applied(where, "dot given a role of its own, to which another hands its operand")
                _specialize(chain, role)


def _chain_of(dots: list[ops.Dot], role: Role, target: Target) -> _Chain | None:
    *others, last = dots
    loop = last.operation.parent
    takes = [op for op in map(as_tile_op, statements(last.operation.block)) if isinstance(op, ops.Take)]
    if loop.name != Loop.OP_NAME or any(dot.operation.parent != loop for dot in others):
        return None
    if not takes or not all(ops.Ring(take.ring.owner).elastic for take in takes):  # so the compiler made this role
        return None
    if suits_tensor_memory(last, target):
        warps = role.warps, WARPGROUP_WARPS
    elif target.has(Feature.WGMMA) and WarpGrid.of(assigned_layout(others[-1].result)).rows % WARPGROUP_WARPS == 0:
        warps = role.warps // WarpGrid.of(assigned_layout(others[-1].result)).copies, role.warps
    else:
        return None
    fits = sum(warps) <= _MOST_WARPS and math.prod(last.sizes[:2]) <= _MOST_ACCUMULATED * WARP_SIZE * warps[1]
    late = forward_slice([last.result])
    early = forward_slice([dot.result for dot in others]) - late
    is_chain = last.lhs in early and late.isdisjoint(dot.result for dot in others)
    is_idle = warps[0] == role.warps and not suits_tensor_memory(last, target)  # the operand stays in registers
    return _Chain(last, early, late, warps) if fits and is_chain and not is_idle else None


def _check(chain: _Chain, role: Role, kernel: Kernel) -> None:
    operations, written = tile_ops(role.body), written_roots(kernel.body)
    stores = [op for op in effects_of(role) if not isinstance(op, ops.Release)]
    views = [use.view for op in operations for use in op.memory_uses() if slot_of(use.view) is None]
    accesses = [view for view in views if root_of(view) in written]
    is_plain = all(isinstance(op, ops.Store) and not op.ordered and types.is_global(op.target.type) for op in stores)
    has_one_each = len({root_of(use.view) for op in stores for use in op.memory_uses()}) == len(accesses)
    if not is_plain or not has_one_each or GlobalOrder(kernel).is_needed or len(kernel.roles) + 2 > MAX_ROLES:
        raise Obstacle("the role does more than store each of its results once", "move the rest to another kernel")
    if not all(types.is_tile(value.type) for value in chain.early | chain.late):
        raise Obstacle("a scalar or a view is computed from the dots", "keep what comes of them in tiles")
    for value in chain.early:
        if any(len(use.owner.regions) and _is_late(use.owner.operation, chain) for use in value.uses):
            raise Obstacle("its accumulator starts from another dot's result", "add that after the loop")
    for op in (op for op in operations if isinstance(op, ops.AlongAxis)):
        sides = [side for side, values in enumerate((chain.early, chain.late)) if op.operation.operands[0] in values]
        # On other warps it could add in another order, and `stages` would change the result.
        if sides != [0] and any(chain.warps[side] != role.warps for side in sides or (0, 1)):
            raise Obstacle("a reduction would move to other warps", "reduce only what the earlier dots give")


def _is_late(operation: ir.Operation, chain: _Chain) -> bool:
    is_op = as_tile_op(operation) is not None
    return not chain.late.isdisjoint([*operation.results, *(operation.operands if is_op else ())])


def _specialize(chain: _Chain, role: Role) -> None:
    stores = [op.operation for op in effects_of(role) if isinstance(op, ops.Store)]
    late_stores = [store for store in stores if _is_late(store, chain)]
    crossing: dict[ir.Operation, list[tuple[ir.Operation, int]]] = defaultdict(list)
    for operation in nested_in(role.body):
        is_user = _is_late(operation, chain) if as_tile_op(operation) else False
        for index, operand in enumerate(operation.operands):
            if operand in chain.early and (is_user or _yields_late(operation, index, chain)):
                crossing[terminator(operation.block)].append((operation, index))
    filled = [_hand_over(uses, end, role, chain) for end, uses in crossing.items()]
    first, copies = clone_role(role, chain.warps[0], role.operation.location)
    _cut_down(first, [copies[each] for each in [*filled, *(store for store in stores if store not in late_stores)]])
    _cut_down(role, late_stores)
    for each, warps in zip((first, role), chain.warps, strict=True):
        if warps != role.warps:
            _clear_layouts(each)
    role.warps, role.operation.location = chain.warps[1], chain.dot.operation.location


def _yields_late(end: ir.Operation, index: int, chain: _Chain) -> bool:
    return end.name == "scf.yield" and end.parent.results[index] in chain.late


def _hand_over(uses: list[tuple[ir.Operation, int]], end: ir.Operation, role: Role, chain: _Chain) -> ir.Operation:
    """Sends the operands of these ops of one block through a ring. Gives the last step of filling its slot."""
    where, block = uses[0][0].location, statements(end.block)
    paths = {use: _before_broadcasts(use[0].operands[use[1]]) for use in uses}
    sent = list(dict.fromkeys(path[0] for path in paths.values()))
    with before(role.operation, where):
        elastic = USEFUL_STAGES if end.block == chain.dot.operation.block else 0
        ring = ops.Ring.build(stages=1, label="operands", elastic=elastic)
        kinds = [types.shared_type(types.shape_of(each.type), types.dtype_of(each.type)) for each in sent]
        buffers = [ops.RingBuffer.build(ring, type=kind, label="operand") for kind in kinds]
    makers = [each for each in block if any(definer(value) == each for value in sent)]
    with after(makers[-1]) if makers else before(uses[0][0]), where:
        slot = ops.Put.build(ring)
        for value, buffer in zip(sent, buffers, strict=True):
            store_whole(value, ops.SlotBuffer.build(slot, buffer))
        filled = ops.Release.create(slot).operation
    with before(uses[0][0]):
        slot = ops.Take.build(ring)
        views = [ops.SlotBuffer.build(slot, buffer) for buffer in buffers]
        received = {value: load_whole(view, value.type) for value, view in zip(sent, views, strict=True)}
    for (user, index), (source, *steps) in paths.items():
        value = received[source]
        with before(user):
            for step in steps:
                copy = definer(step).clone().operation
                copy.operands[0], value = value, copy.result
        user.operands[index] = value
    with before(end, where):
        ops.Release.create(slot)
    return filled


def _before_broadcasts(value: ir.Value) -> list[ir.Value]:
    """The smallest tile that `value` only repeats, and the steps from that to it."""
    op = defining_op(value)
    return [*_before_broadcasts(op.source), value] if isinstance(op, ops.Broadcast | ops.ConvertLayout) else [value]


def _cut_down(role: Role, wanted: list[ir.Operation]) -> None:
    """To what `wanted` needs, with the whole of each slot that it touches, and with no other."""
    slots = {op.slot for op in map(as_tile_op, wanted) if isinstance(op, ops.Release)}
    fills = [op.operation for op in effects_of(role) if any(slot_of(use.view) in slots for use in op.memory_uses())]
    needed = backward_slice(wanted + fills, role.operation).values
    releases = [op.operation for op in effects_of(role) if isinstance(op, ops.Release) and op.slot in needed]
    keep_only(role.operation, wanted + fills + releases)


def _clear_layouts(role: Role) -> None:
    for op in tile_ops(role.body):
        if isinstance(op, ops.ConvertLayout):
            op.result.replace_all_uses_with(op.source)
            op.operation.erase()
    for operation in nested_in(role.body):
        for value in tiles_defined_by(operation):
            value.set_type(types.with_layout(value.type, None))
