"""The dependence graph of a block. A loop or a branch is one node, with the effects of all that it holds."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op, defining_op
from tilewright_dialect.structure import Kernel, Role, values_defined_by, with_nested
from tilewright_lowering.analysis.dependence import statements, terminator
from tilewright_lowering.analysis.inflight_mma import InFlight
from tilewright_lowering.analysis.memory.global_order import GlobalOrder, uses_a_flag
from tilewright_lowering.analysis.memory.views import root_of, slot_of, tile_ops, written_roots
from tilewright_lowering.scheduler.costs import Cost, cost_of


@dataclass(eq=False)
class Node:
    operation: ir.Operation
    op: Op | None
    warps: int
    awaits: set[ir.Value]  # the results of the MMAs that must have ended before it
    starts: list[ops.Wgmma]  # the MMAs that may still run after it
    uses: set[ir.Value] = field(default_factory=set)  # values from outside it
    reads: set[ir.Value] = field(default_factory=set)  # tensors and buffers
    writes: set[ir.Value] = field(default_factory=set)
    slots: set[ir.Value] = field(default_factory=set)  # those that it acquires, accesses or signals
    mmas: list[ops.Wgmma] = field(default_factory=list)
    blocks: bool = False  # it may wait for a role that is waiting for this one
    releases: bool = False  # it frees or fills a slot that such a role may be waiting for
    drains: bool = False  # it hands results to a store warp, which takes them in order and waits for nothing else
    is_seen: bool = (
        False  # it prints, or another role or block uses the same memory in an order that rings or flags give
    )
    transfers: bool = False  # it copies between shared and global memory
    is_removable: bool = True

    @cached_property
    def cost(self) -> Cost:
        return cost_of(self.operation, self.warps)

    @property
    def location(self) -> ir.Location:
        return self.operation.location

    def conflicts_with(self, earlier: "Node") -> bool:
        """Whether the two must stay in this order for their effects' sake."""
        if isinstance(self.op, ops.Release):
            return self.op.slot in earlier.slots or earlier.is_seen
        return bool(
            self.writes & (earlier.reads | earlier.writes)
            or self.reads & earlier.writes
            or (self.blocks and (earlier.blocks or earlier.releases or earlier.is_seen))
            or (self.is_seen and (earlier.blocks or earlier.is_seen))
            or (self.releases and (earlier.is_seen or self.slots & earlier.slots))
            or (self.drains and earlier.drains)
        )

    def depends_on(self, earlier: "Node") -> bool:
        return not self.uses.isdisjoint(earlier.operation.results) or self.conflicts_with(earlier)


class RoleEffects:
    """Makes the nodes of one role, as its IR stands now."""

    def __init__(self, kernel: Kernel, role: Role, order: GlobalOrder) -> None:
        self.role, self.in_flight, self._order = role, InFlight(role.body), order
        self.written = written_roots(kernel.body)
        operations = tile_ops(kernel.body)
        self._has_flags = any(map(uses_a_flag, operations))
        others = (op for other in kernel.roles if other.operation != role.operation for op in tile_ops(other.body))
        views = (use.view for op in others for use in op.memory_uses() if not types.is_global(use.view.type))
        self._common_buffers = {root_of(view) for view in views if slot_of(view) is None}

    def node(self, operation: ir.Operation) -> Node:
        in_flight, nested = self.in_flight, with_nested(operation)
        awaits, starts = set(in_flight.awaited_by(operation)), in_flight.left_running_by(operation)
        node = Node(operation, as_tile_op(operation), self.role.warps, awaits, starts)
        node.uses = {value for each in nested for value in each.operands}
        node.uses -= {value for each in nested for value in values_defined_by(each)}
        for op in filter(None, map(as_tile_op, nested)):
            self._add_effects(node, op)
        return node

    def _add_effects(self, node: Node, op: Op) -> None:
        node.is_removable &= op.is_removable and not op.unique
        node.is_seen |= isinstance(op, ops.Report)
        node.transfers |= isinstance(op, ops.Transfer)
        node.mmas += [op] if isinstance(op, ops.Wgmma) else []
        for use in op.memory_uses():
            (node.writes if use.effect.writes else node.reads).add(root := root_of(use.view))
            node.slots |= {slot} if (slot := slot_of(use.view)) else set()
            node.is_seen |= root in self._common_buffers or (self._has_flags and types.is_global(use.view.type))
        node.is_seen |= self._order.concerns_others(op)
        if not op.ordered:
            return
        node.slots |= {op.result} if isinstance(op, ops.Acquire) else set(op.operation.operands)
        node.drains |= _is_of_drained_ring(op)
        node.releases |= isinstance(op, ops.Release) and not _is_of_drained_ring(op)
        node.blocks |= may_block(op)
        # What it learns of other roles' accesses, a later release passes on.
        node.is_seen |= isinstance(op, ops.Acquire) and self._order.is_needed


def may_block(op: Op) -> bool:
    """Whether `op` may wait for a role or a block that is waiting for this one."""
    is_exempt = isinstance(op, ops.Release | ops.Wait | ops.Report) or _is_of_drained_ring(op)
    return op.ordered and not is_exempt


def _is_of_drained_ring(op: Op) -> bool:
    acquire = defining_op(op.slot) if isinstance(op, ops.Release) else op
    return isinstance(acquire, ops.Put) and isinstance(ring := defining_op(acquire.ring), ops.Ring) and ring.drained


class Graph:
    """`nodes` are in the block's order, which every edge follows. `end` is its terminator's."""

    def __init__(self, block: ir.Block, effects: RoleEffects) -> None:
        self.nodes = [effects.node(operation) for operation in statements(block)]
        self.end = effects.node(terminator(block))
        self.positions = {node: position for position, node in enumerate([*self.nodes, self.end])}
        self.definers = {result: node for node in self.nodes for result in node.operation.results}
        self.predecessors = cache(self._predecessors)

    def inputs(self, node: Node) -> set[Node]:
        """The nodes whose results it uses."""
        return {self.definers[value] for value in node.uses if value in self.definers}

    def _predecessors(self, node: Node) -> list[Node]:
        return [earlier for earlier in self.nodes[: self.positions[node]] if node.depends_on(earlier)]

    def with_ancestors(self, nodes: Iterable[Node], among: set[Node]) -> list[Node]:
        """`nodes` and all of `among` that must precede them, in order."""
        found, pending = set[Node](), list(nodes)
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += [each for each in self.predecessors(node) if each in among]
        return sorted(found, key=self.positions.__getitem__)
