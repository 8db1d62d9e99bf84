"""Plays nodes in order, as a role issues them, to tell which MMAs are in flight and where the role would stall."""

from collections.abc import Iterable

from mlir import ir

from tilewright_lowering.analysis.memory.views import slot_of
from tilewright_lowering.scheduler.costs import cost_of
from tilewright_lowering.scheduler.graph import Node


class Timeline:
    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self.now = 0
        self.running: dict[ir.Value, int] = {}  # each MMA that no wait has covered, oldest first, and when it ends
        self._readers: dict[ir.Value, set[ir.Value]] = {}  # for a slot, the MMAs that read it
        self._ready: dict[ir.Value, int] = {}
        self._matrix_free = 0
        for node in nodes:
            self.issue(node)

    @property
    def end(self) -> int:
        return max([self.now, *self.running.values()])

    def awaited_by(self, node: Node) -> set[ir.Value]:
        """The running MMAs that a wait before `node` would cover. They end in order, so it covers all older ones."""
        needed = node.awaits | (self.readers_of(node) if node.releases and not node.starts else set())
        results = list(self.running)
        return set(results[: max((index + 1 for index, each in enumerate(results) if each in needed), default=0)])

    def readers_of(self, release: Node) -> set[ir.Value]:
        """The running MMAs that use the slots of `release`."""
        return {mma for slot in release.slots for mma in self._readers.get(slot, ()) if mma in self.running}

    def issue(self, node: Node) -> None:
        ends = [self.running.pop(result) for result in self.awaited_by(node)]
        self.now = max([self.now, *ends, *(self._ready.get(value, 0) for value in node.uses)])
        if not node.starts:
            self.now += node.cost.busy
            self._ready |= dict.fromkeys(node.operation.results, self.now + node.cost.latency)
        for mma in node.starts:
            cost = cost_of(mma.operation, node.warps)
            self._matrix_free = max(self._matrix_free, self.now) + cost.busy
            self.running[mma.result] = self._matrix_free + cost.latency
            for slot in filter(None, (slot_of(use.view) for use in mma.memory_uses())):
                self._readers.setdefault(slot, set()).add(mma.result)
