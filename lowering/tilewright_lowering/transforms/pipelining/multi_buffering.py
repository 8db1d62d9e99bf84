"""Multi-buffering: a loop copies its own loads ahead, into a buffer of several stages.

before: for t: use(load(t))
after:  copy(0); copy(1)
        for t: copy(t + 2); use(buffer[t % 3])
"""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.structure import Loop, blocks_of
from tilewright_lowering.analysis.dependence import statements, terminator
from tilewright_lowering.analysis.memory.views import label_for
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
)
from tilewright_lowering.builders.scalars import Scalar
from tilewright_lowering.builders.subviews import SubviewBuilder
from tilewright_lowering.transforms.pipelining.prefetchable import buffer_type, copy_instead, needs_of, read_from


def multi_buffer(loop: Loop, loads: list[ops.Load]) -> None:
    """Counts the loop from zero, so that iteration t reads stage t % stages and fills stage (t - 1) % stages.

    What the loop carries and the loads need, it then carries twice: once for now, and once for the prefetch.
    """
    operation, stages, (variable, *carried) = loop.operation, loop.stages, loop.body.arguments
    needs = needs_of(loads, loop, operation)
    ahead = [index for index, value in enumerate(carried) if value in needs.values]
    start, stop, step = map(Scalar, list(operation.operands)[:3])
    with before(operation):
        trips = scalars.trip_count(start, stop, step)
        buffers = [ops.Shared.build(type=buffer_type(load, stages), label=label_for(load.source)) for load in loads]
        for index, bound in enumerate(scalars.values([0, trips, 1])):
            operation.operands[index] = bound
    body, updates = statements(loop.body), [terminator(loop.body).operands[index] for index in ahead]
    old_uses = Uses(variable)

    def stage(buffer: ir.Value, trip: Scalar) -> ir.Value:
        return SubviewBuilder.of(buffer).indexed(0, trip % stages).build(types.shape_of(buffer.type)[1:])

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
                kept.append(copy_instead(ops.Load(copies[load.operation]), stage(buffer, trip)))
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
            read_from(load, stage(buffer, Scalar(variable)))
    loop.stages = 0
    if initial:
        carry_more(operation, initial, state)
        erase([operation])
