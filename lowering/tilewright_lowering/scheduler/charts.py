"""Draws what each unit does during one iteration of a loop of several MMAs, as the scheduler's costs have it."""

from collections import defaultdict
from typing import NamedTuple

from tilewright_dialect import ops
from tilewright_dialect.locations import line_of
from tilewright_dialect.structure import Kernel, Loop, walk
from tilewright_lowering.analysis.dependence import statements
from tilewright_lowering.analysis.memory.global_order import GlobalOrder
from tilewright_lowering.scheduler.costs import Unit, cost_of
from tilewright_lowering.scheduler.graph import Graph, RoleEffects
from tilewright_lowering.scheduler.timeline import Timeline

_COLUMNS = 64


class Chart(NamedTuple):
    title: str
    rows: list[tuple[str, str]]  # a unit, and a `#` for each stretch of time in which it is mostly busy


def charts_of(kernel: Kernel) -> list[Chart]:
    charts = []
    for role in kernel.roles:
        for loop in (Loop(each) for each in walk(role.body) if each.name == Loop.OP_NAME):
            if sum(each.name == ops.Wgmma.name for each in statements(loop.body)) > 1:
                charts.append(_chart(loop, Graph(loop.body, RoleEffects(kernel, role, GlobalOrder(kernel)))))
    return charts


def _chart(loop: Loop, graph: Graph) -> Chart:
    timeline, spans = Timeline(), defaultdict[str, list[range]](list)
    for node in (each for each in graph.nodes if not isinstance(each.op, ops.Sync | ops.Acquire | ops.Release)):
        timeline.issue(node)
        for mma in node.starts:
            cost = cost_of(mma.operation, node.warps)
            end = timeline.running[mma.result] - cost.latency
            spans[f"{Unit.MATRIX.value}, {line_of(mma.operation.location)}"].append(range(end - cost.busy, end))
        if not node.starts and node.cost.busy:
            spans[node.cost.unit.value].append(range(timeline.now - node.cost.busy, timeline.now))
    cycles = max(timeline.end, _COLUMNS)

    def bar(busy: list[range]) -> str:
        cells = [(cycles * column // _COLUMNS, cycles * (column + 1) // _COLUMNS) for column in range(_COLUMNS)]
        shares = [sum(max(min(each.stop, b) - max(each.start, a), 0) for each in busy) / (b - a) for a, b in cells]
        return "".join("#" if share >= 0.5 else "+" if share else "." for share in shares)

    notes = [f"about {cycles} cycles an iteration"] + ["its last dots are the previous iteration's"] * loop.skewed
    if any(isinstance(node.op, ops.Wgmma) and node.op.takes_turn for node in graph.nodes):
        notes.append("another warpgroup's dots fill the gaps")
    title = f"schedule of the loop at {line_of(loop.operation.location)} ({'; '.join(notes)})"
    return Chart(title, [(unit, bar(busy)) for unit, busy in spans.items()])
