"""Starts the loads of a staged loop some iterations ahead of their use."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import as_tile_op
from tilewright_dialect.dtypes import FLOAT32
from tilewright_dialect.structure import Branch, Kernel, Loop, ancestors, blocks_of, loops_around, walk
from tilewright_dialect.targets import MAX_WARPS, WARPGROUP_WARPS, Feature
from tilewright_lowering.analysis.dependence import Slice, backward_slice, terminator
from tilewright_lowering.analysis.memory.global_order import may_change_during
from tilewright_lowering.analysis.memory.views import ViewInfo, label_for, root_of
from tilewright_lowering.builders import scalars
from tilewright_lowering.builders.rewriting import (
    Uses,
    before,
    carry_more,
    clone,
    end_with,
    erase,
    keep_only,
    new_branch,
    remove_dead_code,
    statements,
    with_nested,
)
from tilewright_lowering.builders.scalars import Scalar
from tilewright_lowering.builders.subviews import Subview, fills_with_zero, load_whole, refilled
from tilewright_lowering.builders.tiles import tiles_defined_by
from tilewright_lowering.economies import Economy
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.transforms.warp_specialization.roles import twin_of, wrap_in_role


@dataclass
class _Staged:
    loop: Loop
    loads: list[ops.Load]

    @property
    def ring_shape(self) -> Hashable:
        """Equal for loops that could take turns at one ring."""
        return self.loop.stages, *((_buffer_type(load), ViewInfo.of(load.source).inner) for load in self.loads)


@kernel_pass("tile-pipeline-loops")
def pipeline_loops(kernel: Kernel, options: Options) -> None:
    """Prefetch the global loads of each loop with `stages`, unless their tensor may change while it runs.

    With TMA, and no roles of the author's, a new producer role fills a ring. Otherwise the loop itself copies
    ahead into a rotating buffer. Either way the loaded tiles keep their layouts, so results do not change.
    """
    loops = [Loop(op) for op in walk(kernel.body) if op.name == Loop.OP_NAME and Loop(op).stages > 1]
    if Economy.INNERMOST_PIPELINING.is_made_in(kernel):
        for outer in {around for loop in loops for around in loops_around(loop.operation)}:
            if outer.name == Loop.OP_NAME:
                Loop(outer).stages = 1
        loops = [loop for loop in loops if loop.stages > 1]
    produced: list[_Staged] = []
    has_room = not kernel.roles and kernel.warps <= MAX_WARPS - WARPGROUP_WARPS
    can_add_producer = has_room and options.target.has(Feature.TMA) and not Economy.NO_PRODUCER.is_made_in(kernel)
    written = may_change_during(kernel.operation)
    for loop in reversed(loops):  # inner loops first
        inner = [load.operation for s in produced if loop.operation in ancestors(s.loop.operation) for load in s.loads]
        loads = _prefetchable(loop, loop.operation, may_change_during(loop.operation))
        early = _prefetchable(loop, kernel.operation, written) if can_add_producer and not inner else []
        if early and len(early) >= len(loads):
            produced.append(_Staged(loop, early))
            continue
        producers = backward_slice(inner, kernel.operation).values
        if loads := [load for load in loads if load.result not in producers and len(load.coords) < types.MAX_RANK]:
            _rotate(loop, loads)
    if produced:
        _add_producer(kernel, produced)
    remove_dead_code(kernel.operation)


def _is_scale(load: ops.Load) -> bool:
    """Other scalars mostly steer the loop, and are needed before any slot."""
    return types.dtype_of(load.result.type) == FLOAT32 and fills_with_zero(load)


def _direct_loads(block: ir.Block) -> Iterator[ops.Load]:
    for operation in statements(block):
        if operation.name == Branch.OP_NAME:
            for nested in blocks_of(operation):
                yield from _direct_loads(nested)
        elif isinstance(op := as_tile_op(operation), ops.Load) and (types.is_tile(op.result.type) or _is_scale(op)):
            knows_its_edges = fills_with_zero(op) or not ViewInfo.of(op.source).is_regrouped
            if types.is_global(op.source.type) and knows_its_edges:
                yield op


def _needs(loads: list[ops.Load], loop: Loop, scope: ir.Operation) -> Slice:
    """What the loads depend on within `scope`, in this iteration of the loop and in earlier ones."""
    updates = dict(zip(list(loop.body.arguments)[1:], terminator(loop.body).operands, strict=True))
    wanted: list[ir.Value] = []
    while True:
        needs = backward_slice([load.operation for load in loads], scope, results=wanted)
        wanted = [update for carried, update in updates.items() if carried in needs.values]
        if needs.values.issuperset(wanted):
            return needs


def _prefetchable(loop: Loop, scope: ir.Operation, written: set[ir.Value]) -> list[ops.Load]:
    """The loop's loads that can run early, given that all they need within `scope` is computed a second time."""
    slices = [(load, _needs([load], loop, scope)) for load in _direct_loads(loop.body)]
    movable = [(load, needs) for load, needs in slices if _can_repeat(needs, written)]
    return [
        load
        for load, _ in movable
        if not any(load.result in needs.values for _, needs in movable)  # it gives an address, so it is needed early
    ]


def _can_repeat(needs: Slice, written: set[ir.Value]) -> bool:
    for op in filter(None, map(as_tile_op, needs.operations)):
        # Other warps would add in another order, and might then decide otherwise.
        if isinstance(op, ops.AlongAxis | ops.MatrixMultiply) or op.ordered:
            return False
        if any(root_of(use.view) in written or types.is_shared(use.view.type) for use in op.memory_uses()):
            return False
    return True


def _buffer_type(load: ops.Load, *leading: int) -> ir.Type:
    return types.shared_type((*leading, *load.access_shape()), types.dtype_of(load.result.type))


def _read_from(load: ops.Load, view: ir.Value) -> None:
    load.result.replace_all_uses_with(refilled(load_whole(view, load.result.type), load))


def _copy_instead(load: ops.Load, view: ir.Value) -> ir.Operation:
    return ops.Copy.create(load.source, view, load.coords).operation


def _rotate(loop: Loop, loads: list[ops.Load]) -> None:
    """Counts the loop from zero, so that iteration t reads stage t % stages and fills stage (t - 1) % stages.

    What the loop carries and the loads need, it then carries twice: once for now, and once for the prefetch.
    """
    operation, stages, (variable, *carried) = loop.operation, loop.stages, loop.body.arguments
    needs = _needs(loads, loop, operation)
    ahead = [index for index, value in enumerate(carried) if value in needs.values]
    start, stop, step = map(Scalar, list(operation.operands)[:3])
    with before(operation):
        trips = scalars.trip_count(start, stop, step)
        buffers = [ops.Shared.build(type=_buffer_type(load, stages), label=label_for(load.source)) for load in loads]
        for index, bound in enumerate(scalars.values([0, trips, 1])):
            operation.operands[index] = bound
    body, updates = statements(loop.body), [terminator(loop.body).operands[index] for index in ahead]
    old_uses = Uses(variable)

    def stage(buffer: ir.Value, trip: Scalar) -> ir.Value:
        return Subview.of(buffer).indexed(0, trip % stages).build(types.shape_of(buffer.type)[1:])

    def prefetch(trip: Scalar, state: list[ir.Value]) -> list[ir.Value]:
        mapping = {variable: (start + trip * step).value} | {carried[i]: v for i, v in zip(ahead, state, strict=True)}
        branch = new_branch((trip < trips).value, has_else=bool(state), results=[value.type for value in state])
        with ir.InsertionPoint(blocks_of(branch)[0]):
            copies = clone(body, mapping)
            kept = [end_with(*(mapping.get(value, value) for value in updates))]
        for otherwise in blocks_of(branch)[1:]:
            with ir.InsertionPoint(otherwise):
                end_with(*state)
        for load, buffer in zip(loads, buffers, strict=True):
            with before(copies[load.operation]):
                kept.append(_copy_instead(ops.Load(copies[load.operation]), stage(buffer, trip)))
        keep_only(branch, kept)
        return list(branch.results)

    with before(operation):
        initial = [operation.operands[3 + index] for index in ahead]
        for trip in range(stages - 1):
            initial = prefetch(Scalar(trip), initial)
    with before(body[0], operation.location):
        state = [loop.body.add_argument(value.type, operation.location) for value in initial]
        state = prefetch(Scalar(variable) + (stages - 1), state)
        position = start + Scalar(variable) * step
    old_uses.replace_with(position.value)
    for load, buffer in zip(loads, buffers, strict=True):
        with before(load.operation):
            _read_from(load, stage(buffer, Scalar(variable)))
    loop.stages = 1
    if initial:
        carry_more(operation, initial, state)
        erase([operation])


def _add_producer(kernel: Kernel, produced: list[_Staged]) -> None:
    loads = [load for staged in produced for load in staged.loads]
    needs_threads = any((place := ViewInfo.of(load.source)).gathers or not place.is_aligned for load in loads)
    consumer = wrap_in_role(kernel, kernel.warps)
    feeder, copies = twin_of(consumer, WARPGROUP_WARPS if needs_threads else 1, consumer.operation.location)
    kept: list[ir.Operation] = []
    rings: dict[Hashable, tuple[ir.Value, list[ir.Value]]] = {}
    for staged in produced:
        twin = Loop(copies[staged.loop.operation])
        key = staged.ring_shape if Economy.SHARED_RINGS.is_made_in(kernel) else staged.loop.operation
        if key not in rings:
            with before(feeder.operation, staged.loop.operation.location):
                rings[key] = _new_ring(staged)
        ring, buffers = rings[key]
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
        for value in tiles_defined_by(operation):
            value.set_type(types.with_layout(value.type, None))


def _new_ring(staged: _Staged) -> tuple[ir.Value, list[ir.Value]]:
    ring = ops.Ring.build(stages=staged.loop.stages, label="stages")
    return ring, [
        ops.RingBuffer.build(ring, type=_buffer_type(load), label=label_for(load.source)) for load in staged.loads
    ]


def _hold_slot(acquire: type[ops.Acquire], ring: ir.Value, first: ir.Operation) -> tuple[ir.Value, ir.Operation]:
    with before(first):
        slot = acquire.build(ring)
    with before(terminator(first.block), first.location):
        return slot, ops.Release.create(slot).operation
