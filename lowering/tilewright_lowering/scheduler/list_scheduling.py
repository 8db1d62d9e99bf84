"""Orders the ops of one block around its MMAs.

    before:  s = mma(q, k); release k; o = mma(p, v, o); release v; exp(s); t = mma(d, v)
    after:   s = mma(q, k); o = mma(p, v, o); t = mma(d, v); release k; exp(s); release v

Ops keep the author's order, with two exceptions. Where the role would stall on an MMA, later MMAs and global loads
that do not need its result are started first, while registers last. And a slot is released as soon as that costs no
wait of its own: a release never brings a wait forward.
"""

from itertools import takewhile

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import defining_op
from tilewright_lowering import remarks
from tilewright_lowering.analysis.resources.registers import registers_of
from tilewright_lowering.scheduler.graph import Graph, Node
from tilewright_lowering.scheduler.timeline import Timeline

_LOOKAHEAD = 4  # candidates at each stall, which keeps the time linear in a long unrolled loop


class ListScheduler:
    """`late` are releases that wait for no MMA of this iteration. `spare` registers may hold results started early."""

    def __init__(self, graph: Graph, late: set[Node], spare: int) -> None:
        self.order: list[Node] = []
        self.timeline = Timeline()
        self.started_early: list[Node] = []
        self.short_of_registers: dict[Node, int] = {}  # for an MMA that could have started early, how many it takes
        self.stalling: dict[Node, set[ir.Value]] = {}  # the releases that had to wait, at the block's end, and for what
        self._graph, self._late, self._spare = graph, late, spare
        self._remaining = set(graph.nodes)
        self._in_use: dict[Node, int] = {}
        # Operands are freed before a result is handed on, whose takers then keep the block alive for both arrivals.
        self._releases = sorted((node for node in graph.nodes if isinstance(node.op, ops.Release)), key=_fills)
        for node in graph.nodes:
            self._spare += self._in_use.pop(node, 0)  # its result would be live from here in any case
            if node in self._remaining and not isinstance(node.op, ops.Release):
                self._fill_stall(node)
                self._release(needed_by=node)
                is_first_mma = node.starts and not self.timeline.running
                self._place(node)
                if is_first_mma:
                    self._load_ahead()
                self._release()
        self._finish()

    def _load_ahead(self) -> None:
        """Starts the first load from a slot that the arithmetic after these MMAs needs.

        MMAs that read both operands from shared memory leave it little time for loads. It takes no more registers
        here, as their results are all live where it stood.
        """
        later = [node for node in self._graph.nodes if node in self._remaining]
        stall = next((index for index, node in enumerate(later) if self.timeline.awaited_by(node)), len(later))
        for node in takewhile(lambda each: not each.mmas, later[stall:]):
            if isinstance(node.op, ops.Load) and node.slots:
                if self._runs_without_waiting(group := self._graph.with_ancestors([node], self._remaining)):
                    for each in group:
                        self._place(each)
                return

    def _place(self, node: Node) -> None:
        self.order.append(node)
        self._remaining.remove(node)
        if node not in self._late:
            self.timeline.issue(node)

    def _is_ready(self, node: Node) -> bool:
        return node in self._remaining and self._remaining.isdisjoint(self._graph.predecessors(node))

    def _release(self, needed_by: Node | None = None) -> None:
        """Those that cost no wait, beyond the one that `needed_by` is about to make, and those that must precede it."""
        due = self._graph.predecessors(needed_by) if needed_by and not needed_by.is_removable else []
        for release in [each for each in self._releases if each in due and each in self._remaining]:
            self._place(release)
        covered = self.timeline.awaited_by(needed_by) if needed_by else set()
        if needed_by and needed_by.drains and any(node.drains for node in self.order):
            covered = set(self.timeline.running)  # a slot held through two parts of an epilogue starves the loads
        for release in filter(self._is_ready, self._releases):
            if release in self._late or self.timeline.readers_of(release) <= covered:
                self._place(release)

    def _finish(self) -> None:
        self._release(needed_by=self._graph.end)
        for release in [each for each in self._releases if each in self._remaining]:
            self.stalling[release] = self.timeline.readers_of(release)
        for release in self.stalling:
            self._place(release)

    def _fill_stall(self, stalled: Node) -> None:
        if not self.timeline.awaited_by(stalled):
            return
        later = self._graph.nodes[self._graph.positions[stalled] + 1 :]
        for candidate in [node for node in later if node in self._remaining and _has_latency(node)][:_LOOKAHEAD]:
            group = self._graph.with_ancestors([candidate], self._remaining) if candidate in self._remaining else []
            if not group or stalled in group or not self._runs_without_waiting(group):
                continue
            needs = {node: _new_registers(node) for node in group}
            if sum(needs.values()) > self._spare:
                if candidate.starts and not self._is_split(candidate):
                    self.short_of_registers[candidate] = sum(needs.values())
                continue
            self._spare -= sum(needs.values())
            self._in_use |= needs
            self.started_early.append(candidate)
            for node in group:
                self._place(node)
                self._release()

    def _runs_without_waiting(self, group: list[Node]) -> bool:
        running = {*self.timeline.running, *(mma.result for node in group for mma in node.starts)}
        return all(node.is_removable and node.awaits.isdisjoint(running) for node in group)

    def _is_split(self, mma: Node) -> bool:
        """Whether it is a further subtile of a dot in flight, and so is meant to wait for its turn."""
        return any(result.location == mma.location for result in self.timeline.running)


def _fills(release: Node) -> bool:
    return isinstance(defining_op(release.operation.operands[0]), ops.Put)


def _has_latency(node: Node) -> bool:
    is_global_load = isinstance(node.op, ops.Load) and types.is_global(node.op.source.type)
    return isinstance(node.op, ops.Wgmma) or is_global_load


def _new_registers(node: Node) -> int:
    """An MMA that accumulates takes over the registers that it adds to."""
    if isinstance(node.op, ops.Wgmma) and node.op.acc is not None:
        return 0
    return sum(map(registers_of, node.operation.results))


def order_block(graph: Graph, late: set[Node], spare: int) -> None:
    """Adopts the order with early starts only if the timeline finds it shorter."""
    plain, eager = ListScheduler(graph, late, 0), ListScheduler(graph, late, spare)
    chosen = eager if eager.timeline.end < plain.timeline.end else plain
    for node in chosen.order:
        node.operation.move_before(graph.end.operation)
    for node in chosen.started_early:
        remarks.applied(node.location, f"{'dot' if node.starts else 'load'} started early, under an earlier MMA")
    for node, needed in eager.short_of_registers.items():
        if node not in chosen.started_early:
            remarks.missed(
                node.location,
                "dot not started until the previous one's result has been used",
                cause=f"both results at once take {needed} more registers a thread, and {max(spare, 0)} are spare",
                remedy="use smaller tiles or more warps",
            )
