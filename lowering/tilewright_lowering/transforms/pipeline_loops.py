"""Starts the loads of a staged loop some iterations ahead of their use."""

from collections.abc import Iterator
from dataclasses import dataclass

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import as_tile_op
from tilewright_dialect.structure import Branch, Kernel, Loop, Role, ancestors, blocks_of, walk
from tilewright_dialect.targets import MAX_WARPS, WARPGROUP_WARPS, Feature
from tilewright_lowering import scalars
from tilewright_lowering.analysis.dependence import Slice, backward_slice, terminator
from tilewright_lowering.analysis.placement import Placement, name_of, root_of, written_roots
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.rewriting import (
    before,
    building,
    clone,
    keep_only,
    new_branch,
    remove_dead_code,
    statements,
    with_nested,
)
from tilewright_lowering.scalars import Scalar
from tilewright_lowering.transforms.split_roles import wrap_in_role
from tilewright_lowering.windows import Box, fills_with_zero, load_whole


@dataclass
class _Staged:
    loop: Loop
    loads: list[ops.Load]


@kernel_pass("tile-pipeline-loops")
def pipeline_loops(kernel: Kernel, options: Options) -> None:
    """Prefetch the global loads of each loop with `stages`, unless the loop writes their tensor.

    With TMA, and no roles of the author's, a new producer role fills a ring. Otherwise the loop itself copies
    ahead into a rotating buffer. Either way the loaded tiles keep their layouts, so results do not change.
    """
    loops = [Loop(op) for op in walk(kernel.body) if op.name == Loop.OP_NAME and Loop(op).stages > 1]
    produced: list[_Staged] = []
    has_room = not kernel.roles and kernel.warps <= MAX_WARPS - WARPGROUP_WARPS
    written = written_roots(kernel.body)
    for loop in reversed(loops):  # inner loops first
        is_innermost = not any(loop.operation in ancestors(staged.loop.operation) for staged in produced)
        if options.target.has(Feature.TMA) and has_room and is_innermost:
            loads = _prefetchable(loop, kernel.operation, written)
            if loads and len(loads) >= len(_prefetchable(loop, loop.operation, written_roots(loop.body))):
                produced.append(_Staged(loop, loads))
                continue
        if loads := _prefetchable(loop, loop.operation, written_roots(loop.body)):
            _rotate(loop, loads)
            loop.stages = 1
    if produced:
        _add_producer(kernel, produced)
    remove_dead_code(kernel.operation)


def _direct_loads(block: ir.Block) -> Iterator[ops.Load]:
    for operation in statements(block):
        if operation.name == Branch.OP_NAME:
            for nested in blocks_of(operation):
                yield from _direct_loads(nested)
        elif isinstance(op := as_tile_op(operation), ops.Load) and types.is_tile(op.result.type):
            is_copyable = types.is_global(op.source.type) and fills_with_zero(op)
            if is_copyable:
                yield op


def _prefetchable(loop: Loop, scope: ir.Operation, written: set[ir.Value]) -> list[ops.Load]:
    """The loop's loads that can run early, given that all they need within `scope` is computed a second time."""
    carried = list(loop.body.arguments)[1:] if scope == loop.operation else []
    slices = [(load, backward_slice([load.operation], scope)) for load in _direct_loads(loop.body)]
    movable = [(load, needs) for load, needs in slices if _can_repeat(needs, written, carried)]
    return [
        load
        for load, _ in movable
        if not any(load.result in needs.values for _, needs in movable)  # it gives an address, so it is needed early
    ]


def _can_repeat(needs: Slice, written: set[ir.Value], carried: list[ir.Value]) -> bool:
    for op in filter(None, map(as_tile_op, needs.operations)):
        # Other warps would add in another order, and might then decide otherwise.
        if isinstance(op, ops.AlongAxis | ops.Product) or op.ordered:
            return False
        if any(root_of(use.view) in written or types.is_shared(use.view.type) for use in op.memory_uses()):
            return False
    return not any(value in needs.values for value in carried)


def _label(load: ops.Load) -> str:
    return name_of(root_of(load.source)).strip("'")


def _buffer_type(load: ops.Load, *leading: int) -> ir.Type:
    return types.shared_type((*leading, *load.access_shape()), types.dtype_of(load.result.type))


def _read_from(load: ops.Load, view: ir.Value) -> None:
    load.result.replace_all_uses_with(load_whole(view, load.result.type))


def _copy_instead(load: ops.Load, view: ir.Value) -> ir.Operation:
    return ops.Copy.create(load.source, view, load.coords).operation


def _rotate(loop: Loop, loads: list[ops.Load]) -> None:
    """Counts the loop from zero, so that iteration t reads stage t % stages and fills stage (t - 1) % stages."""
    operation, stages, variable = loop.operation, loop.stages, loop.body.arguments[0]
    loads = [load for load in loads if len(load.coords) < types.MAX_RANK]
    start, stop, step = map(Scalar, list(operation.operands)[:3])
    with before(operation):
        trips = ((stop - start + step - 1) // step).at_least(0)
        buffers = [ops.Shared.build(type=_buffer_type(load, stages), label=_label(load)) for load in loads]
        for index, bound in enumerate(scalars.values([0, trips, 1])):
            operation.operands[index] = bound
    body = statements(loop.body)
    old_uses = [(use.owner.operation, use.operand_number) for use in variable.uses]

    def stage(buffer: ir.Value, trip: Scalar) -> ir.Value:
        return Box.of(buffer).indexed(0, trip % stages).build(types.shape_of(buffer.type)[1:])

    def prefetch(trip: Scalar) -> None:
        position = start + trip * step
        branch = new_branch((trip < trips).value)
        with building(block := blocks_of(branch)[0]):
            copies = clone(body, {variable: position.value})
        started = []
        for load, buffer in zip(loads, buffers, strict=True):
            with before(copies[load.operation]):
                started.append(_copy_instead(ops.Load(copies[load.operation]), stage(buffer, trip)))
        keep_only(block.owner.operation, started)

    with before(operation):
        for trip in range(stages - 1):
            prefetch(Scalar(trip))
    with before(body[0], operation.location):
        prefetch(Scalar(variable) + (stages - 1))
        position = start + Scalar(variable) * step
    for user, index in old_uses:
        user.operands[index] = position.value
    for load, buffer in zip(loads, buffers, strict=True):
        with before(load.operation):
            _read_from(load, stage(buffer, Scalar(variable)))


def _add_producer(kernel: Kernel, produced: list[_Staged]) -> None:
    loads = [load for staged in produced for load in staged.loads]
    needs_threads = any((place := Placement.of(load.source)).gathers or not place.is_aligned for load in loads)
    consumer = wrap_in_role(kernel, kernel.warps)
    with before(consumer.operation):
        copies = clone([consumer.operation], {})
    feeder = Role(copies[consumer.operation])
    feeder.warps = WARPGROUP_WARPS if needs_threads else 1
    kept: list[ir.Operation] = []
    for staged in produced:
        twin = Loop(copies[staged.loop.operation])
        with before(feeder.operation, staged.loop.operation.location):
            ring = ops.Ring.build(stages=staged.loop.stages, label="stages")
            buffers = [ops.RingBuffer.build(ring, type=_buffer_type(load), label=_label(load)) for load in staged.loads]
        staged.loop.stages = twin.stages = 1
        first = next(op for op in statements(staged.loop.body) if staged.loads[0].operation in with_nested(op))
        taken, _ = _hold_slot(ops.Take, ring, first)
        put, release = _hold_slot(ops.Put, ring, copies[first])
        kept.append(release)
        for load, buffer in zip(staged.loads, buffers, strict=True):
            with before(load.operation):
                _read_from(load, ops.SlotBuffer.build(taken, buffer))
            with before(copies[load.operation]):
                kept.append(_copy_instead(ops.Load(copies[load.operation]), ops.SlotBuffer.build(put, buffer)))
    keep_only(feeder.operation, kept)
    for operation in walk(feeder.body):  # these layouts were for the consumer's warps
        for value in (*operation.results, *(a for block in blocks_of(operation) for a in block.arguments)):
            if types.is_tile(value.type):
                value.set_type(types.with_layout(value.type, None))


def _hold_slot(acquire: type[ops.Acquire], ring: ir.Value, first: ir.Operation) -> tuple[ir.Value, ir.Operation]:
    with before(first):
        slot = acquire.build(ring)
    with before(terminator(first.block), first.location):
        return slot, ops.Release.create(slot).operation
