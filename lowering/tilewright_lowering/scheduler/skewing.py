"""Software-pipelines a loop's computation: a modulo schedule of two stages.

    before:  for j:  s = mma(j);  p = f(s);  o = mma(p, j, g(o))
    after:   s = mma(0);  p = f(s)
             for j > 0:  s = mma(j);  o = mma(p, j - 1, o);  p = f(s);  o = g(o)
             o = mma(p, last, o)

MMAs that end an iteration, and whose results only the next one needs, are delayed until that one's first MMAs have
started. The arithmetic between the two then runs under them, where the tensor cores would have been idle.
"""

from dataclasses import dataclass

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.dtypes import INT64
from tilewright_dialect.structure import Loop, blocks_of
from tilewright_dialect.targets import WARPGROUP_WARPS
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import terminator
from tilewright_lowering.analysis.resources.registers import registers_of
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges
from tilewright_lowering.builders.rewriting import after, before, carry_more, clone, end_with, erase, new_branch
from tilewright_lowering.builders.scalars import Scalar
from tilewright_lowering.remarks import Obstacle
from tilewright_lowering.scheduler.costs import Unit
from tilewright_lowering.scheduler.graph import Graph, Node, RoleEffects
from tilewright_lowering.scheduler.timeline import Timeline

_UNIFORM = 16  # of the registers kept for addresses and counters, which in a mainloop are nearly all uniform ones


@dataclass
class Stages:
    loop: Loop
    first: list[Node]  # in their new order
    anchor: Node  # of those, the MMA that the second stage follows
    second: list[Node]
    held: list[ir.Value]  # what the second stage needs from the first
    delayed: dict[int, ir.Value]  # the results of the second stage, by their places among the loop's


def plan_stages(loop: Loop, effects: RoleEffects, registers: int) -> Stages | None:
    """None if the loop has no MMA that waits for another's result, or little arithmetic that does."""
    graph = Graph(loop.body, effects)
    runs = _runs_of_mmas(graph)
    if len(runs) < 2 or any(node.mmas and not isinstance(node.op, ops.Wgmma) for node in graph.nodes):
        return None
    if not set(graph.with_ancestors(runs[-1], set(graph.nodes))) & set(runs[0]) or _is_hidden(graph, runs[0]):
        return None
    where = runs[-1][-1].location
    try:
        stages = _stages(loop, graph, runs[0][-1], runs[-1])
        _check_registers(stages, graph, registers)
    except Obstacle as obstacle:
        obstacle.remark(where, "dot not delayed to run under the next iteration's arithmetic")
        return None
    remarks.applied(where, "dot delayed by an iteration, to run under the next one's arithmetic")
    return stages


def _runs_of_mmas(graph: Graph) -> list[list[Node]]:
    """The MMAs between one stall and the next."""
    runs: list[list[Node]] = [[]]
    timeline = Timeline()
    for node in (node for node in graph.nodes if not isinstance(node.op, ops.Release)):
        runs += [[]] if timeline.awaited_by(node) else []
        runs[-1] += [node] if node.starts else []
        timeline.issue(node)
    return [run for run in runs if run]


def _is_hidden(graph: Graph, mmas: list[Node]) -> bool:
    """Whether most of the arithmetic runs under the first `mmas` as it is. Another warpgroup's then cover the rest."""
    waiting = _needing(graph.nodes, {mma.result for node in mmas for mma in node.starts})
    exposed = sum(node.cost.busy for node in waiting if not node.mmas)
    hidden = sum(node.cost.busy for node in graph.nodes if node not in waiting and node.cost.unit is Unit.SFU)
    return mmas[0].warps > WARPGROUP_WARPS and hidden > exposed


def _stages(loop: Loop, graph: Graph, anchor: Node, mmas: list[Node]) -> Stages:
    yielded, arguments = list(graph.end.operation.operands), list(loop.body.arguments)
    results = [node.operation.result for node in mmas]
    if any(result in node.uses for result in results for node in graph.nodes if node not in mmas):
        raise Obstacle("its result is used in the same iteration", "use it in the next one, or after the loop")
    start, _, step = (IntegerRanges().bounds(bound)[1] for bound in list(loop.operation.operands)[:3])
    if start + step > INT64.int_range[1]:  # their sum is the new start
        raise Obstacle("the loop's start or step may be too near the top of int64", "convert them to tw.int32")
    second = _with_their_slots(mmas, graph)
    delayed = {index: value for index, value in enumerate(yielded) if value in results}
    leaving = _needing(second, {slot for node in mmas for slot in node.slots})
    first = [
        node for node in graph.nodes if node not in leaving and node not in mmas and not (node in second and node.slots)
    ]
    made = {result for node in second for result in node.operation.results}
    used = {value for node in second for value in node.uses} - made
    held = [value for value in (*arguments, *graph.definers) if value in used]
    last = _needing(first, {arguments[index + 1] for index in delayed})
    if anchor in last or not all(node.is_removable and not node.mmas for node in last):
        raise Obstacle("the next iteration needs its result at once", "scale its accumulator only just before it")
    conversions = sorted(set(_conversions(held, graph)) - set(last), key=graph.positions.__getitem__)
    rest = [node for node in first if node not in last and node not in conversions]
    hidden = rest[: _hidden_by(mmas, rest, anchor)]
    due = graph.with_ancestors(last, set(first) - set(hidden))
    order = [*hidden, *sorted(due, key=last.__contains__), *rest, *conversions]
    return Stages(loop, list(dict.fromkeys(order)), anchor, second, held, delayed)


def _hidden_by(mmas: list[Node], nodes: list[Node], anchor: Node) -> int:
    """How many of `nodes` are done before `mmas` end, if those follow `anchor`.

    What needs their results goes there and not at the end, since the rest of the arithmetic has issue slots to spare.
    """
    count, left = nodes.index(anchor) + 1, sum(node.cost.busy for node in mmas)
    while count < len(nodes) and (left := left - nodes[count].cost.busy) >= 0:
        count += 1
    return count


def _with_their_slots(mmas: list[Node], graph: Graph) -> list[Node]:
    """With the takes, views and releases of the slots that they read."""
    slots = {slot for node in mmas for slot in node.slots if slot in graph.definers}
    written = {root for node in graph.nodes for root in node.writes}
    if any(node.reads & written for node in mmas):
        raise Obstacle("the loop rewrites an operand in shared memory", "compute only its first operand in the loop")
    steps = [node for node in graph.nodes if node.slots & slots]
    if not all(node in mmas or isinstance(node.op, ops.Take | ops.Release) for node in steps):
        raise Obstacle("an operand shares its slot with an earlier step", "load that operand for this dot alone")
    if not all(isinstance(take := defining_op(slot), ops.Take) and ops.Ring(take.ring.owner).elastic for slot in slots):
        raise Obstacle("taking from the kernel's own ring later could deadlock", "delay the dot in the source")
    found, pending = set[Node](), [*mmas, *steps]
    while pending:
        found.add(node := pending.pop())
        is_view = (each for each in graph.inputs(node) if each.op and types.is_memory(each.operation.results[0].type))
        pending += [*is_view, *(each for each in graph.inputs(node) if isinstance(each.op, ops.Constant))]
    return sorted(found, key=graph.positions.__getitem__)


def _needing(nodes: list[Node], values: set[ir.Value]) -> list[Node]:
    """Those of `nodes` that depend on `values`."""
    found: list[Node] = []
    for node in nodes:
        if node.uses & values or any(node.depends_on(earlier) for earlier in found):
            found.append(node)
    return found


def _conversions(held: list[ir.Value], graph: Graph) -> list[Node]:
    """The last steps that make an operand. They write the registers which the delayed MMA is still reading."""
    found = []
    for value in held:
        while (node := graph.definers.get(value)) and isinstance(node.op, ops.Cast | ops.ConvertLayout):
            if len(list(value.uses)) > 1:
                break
            found.append(node)
            value = node.operation.operands[0]
    return found


def _check_registers(stages: Stages, graph: Graph, registers: int) -> None:
    """All that crosses the back edge or comes from outside is live beside the results of the first stage's MMAs."""
    arguments = list(stages.loop.body.arguments)[1:]
    outside = {value for node in graph.nodes for value in node.uses} - {*graph.definers, *arguments}
    carried = [value for index, value in enumerate(arguments) if index not in stages.delayed]
    results = [mma.result for node in stages.first for mma in node.starts if mma.acc is None]
    if (needed := sum(map(registers_of, {*outside, *carried, *results, *stages.held}))) > (
        room := registers + _UNIFORM
    ):
        cause = f"two iterations at once take {needed} registers a thread, and there are {room} for tiles"
        raise Obstacle(cause, "take smaller steps, or use more warps")


def skew(stages: Stages) -> ir.Operation:
    """Gives the new loop. Every handle to the old one is invalid afterwards."""
    old, body, held = stages.loop.operation, stages.loop.body, stages.held
    _guard(old)
    (start, _, step, *initial), (counter, *arguments) = old.operands, body.arguments
    for node in stages.first:
        node.operation.move_before(terminator(body))
    first, second = ([node.operation for node in stage] for stage in (stages.first, stages.second))
    yielded = [arguments[i] if i in stages.delayed else value for i, value in enumerate(terminator(body).operands)]
    with before(old):
        clone(first, prologue := {counter: start, **dict(zip(arguments, initial, strict=True))})
        old.operands[0] = (Scalar(start) + step).value
    for index, value in enumerate(yielded):
        old.operands[index + 3], terminator(body).operands[index] = prologue.get(value, value), value
    loop = carry_more(old, [prologue.get(value, value) for value in held], held)
    with after(stages.anchor.operation):
        clone(second, mapping := dict(zip(held, list(body.arguments)[len(arguments) + 1 :], strict=True)))
    with after(loop):
        clone(second, epilogue := dict(zip(held, list(loop.results)[len(yielded) :], strict=True)))
    for index, result in stages.delayed.items():
        loop.results[index].replace_all_uses_with(epilogue[result])
        arguments[index].replace_all_uses_with(mapping[result])
        terminator(body).operands[index] = arguments[index]
    erase([old, *(operation for operation in second if operation not in first)])
    return loop


def _guard(loop: ir.Operation) -> None:
    """Moves it into a branch that is taken if it runs at all. `ptxas` copies the accumulators at each join."""
    start, stop, _, *initial = loop.operands
    if IntegerRanges().difference(stop, start)[0] > 0:
        return
    with before(loop):
        branch = new_branch((Scalar(start) < stop).value, has_else=True, results=[value.type for value in initial])
    for result, joined in zip(loop.results, branch.results, strict=True):
        result.replace_all_uses_with(joined)
    for block, values in zip(blocks_of(branch), (loop.results, initial), strict=True):
        with ir.InsertionPoint(block):
            end_with(*values)
    loop.move_before(terminator(blocks_of(branch)[0]))
