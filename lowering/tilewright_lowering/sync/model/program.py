"""A kernel cut down to what synchronisation cares about: accesses, sync steps and the control flow around them."""

from collections.abc import Iterator
from itertools import combinations, takewhile

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op, defining_op
from tilewright_dialect.effects import Completion, Proxy, writes
from tilewright_dialect.kinds import INDEX
from tilewright_dialect.structure import Branch, Kernel, Loop, Role, blocks_of, definer
from tilewright_dialect.targets import Target
from tilewright_lowering.analysis.dependence import carried_groups, statements
from tilewright_lowering.analysis.inflight_mma import InFlight
from tilewright_lowering.analysis.memory.clusters import cluster_buffers
from tilewright_lowering.analysis.memory.global_order import GlobalOrder, uses_a_flag
from tilewright_lowering.analysis.memory.views import root_of, tile_ops, written_roots
from tilewright_lowering.analysis.scalars.linear import Linear
from tilewright_lowering.sync.model.accesses import access_of, may_meet, share_memory
from tilewright_lowering.sync.model.flags import talks_to_other_kernels
from tilewright_lowering.sync.model.naming import CommonRanges, Condition, Names
from tilewright_lowering.sync.model.nodes import Access, Body, Node, Statement, Step


class Program:
    """One statement for each role. Reads of what nothing writes meanwhile are left out."""

    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.target = target
        self.written = written_roots(kernel.body)
        self.names = Names(self.written)
        self.ranges = CommonRanges(self.names)
        self.global_order, self.is_clustered = GlobalOrder(kernel), kernel.cluster_size > 1
        self.has_flags = any(map(uses_a_flag, tile_ops(kernel.body)))
        self._hears_other_kernels = self.has_flags and talks_to_other_kernels(tile_ops(kernel.body))
        self.in_flight = InFlight(kernel.body)
        self.acquires: dict[ir.Value, Statement] = {}
        self.roles = [self._statement(role.operation, None, [], frozenset()) for role in kernel.roles]
        self.set_up = list(_unannounced_mbarriers(kernel))
        self.cluster_buffers = cluster_buffers(kernel)
        self.block_starts = list(map(_start_of_blocks, self.cluster_buffers))
        accesses = [access for role in self.roles for access in role.all_accesses]
        self.asynchronous = [access for access in accesses if access.effect.proxy is Proxy.ASYNC]

    @property
    def shares_tensor_memory(self) -> bool:
        """Whether two roles use the same tensor memory outside a ring."""
        owned = [[a for a in role.all_accesses if a.space == "tensor" and a.slot is None] for role in self.roles]
        return any(may_meet(a, b) for one, other in combinations(owned, 2) for a in one for b in other)

    def needs_fence(self, access: Access) -> bool:
        """Whether it is generic, and an access in the async proxy, anywhere, could conflict with it."""
        if access.acquires and self._hears_other_kernels:  # whose writers cannot know that TMA will read
            return any(other.space == "global" for other in self.asynchronous)
        meets = share_memory if access.space == "global" and self.orders_blocks else may_meet
        return access.effect.proxy is Proxy.GENERIC and any(meets(access, other) for other in self.asynchronous)

    @property
    def orders_blocks(self) -> bool:
        """Whether a flag or a ring may order global memory between blocks, which take other paths and coordinates."""
        return self.has_flags or (self.is_clustered and self.global_order.is_needed)

    def _statement(
        self, operation: ir.Operation, parent: Statement | None, home: Body, conditions: frozenset[Condition]
    ) -> Statement:
        statement = Statement(operation, op := as_tile_op(operation), parent, home)
        statement.awaits = self.in_flight.awaited_by(operation)
        if op:
            self._add_accesses(statement, op, conditions)
            return statement
        for index, block in enumerate(blocks_of(operation)):
            body: Body = []
            statement.bodies.append(body)
            inside = conditions.union(
                self.names.conditions(operation.operands[0], not index) if statement.is_branch else ()
            )
            body += filter(None, (self._node(view.operation, statement, body, inside) for view in block))
        return statement

    def _add_accesses(self, statement: Statement, op: Op, conditions: frozenset[Condition]) -> None:
        accesses = statement.accesses
        for use in op.memory_uses():
            if not types.is_global(use.view.type) or root_of(use.view) in self.written or self._hears_other_kernels:
                accesses.append(access := access_of(statement, op, use, self.ranges))
                access.guard, access.conditions = self._guard(op.operation), conditions
                if access.space == "global" and not (self.has_flags or self.global_order.concerns_others(op)):
                    access.tiles = _tile_loops_behind(statement, [use.view, *(use.coords or ())])
        if isinstance(op, ops.Wgmma):
            accesses.append(Access(statement, op.result, writes(until=Completion.MMA_GROUP), what="an MMA ends"))
        if isinstance(op, ops.SignallingLoad) and isinstance(defining_op(op.signal), ops.Mbarrier):
            effect, what = writes(until=Completion.MBARRIER), "the load signals its mbarrier"
            accesses.append(Access(statement, op.signal, effect, signal=op.signal, what=what))
        if isinstance(op, ops.Acquire):
            self.acquires[op.result] = statement

    def _node(
        self, operation: ir.Operation, parent: Statement, home: Body, conditions: frozenset[Condition]
    ) -> Node | None:
        if isinstance(op := as_tile_op(operation), ops.Sync):
            attributes = {field.name: field.__get__(op) for field in op.attribute_fields}
            return Step(type(op), operation.location, attributes, next(iter(operation.operands), None), operation)
        statement = self._statement(operation, parent, home, conditions)
        is_landmark = op is None or op.ordered or isinstance(op, ops.MatrixMultiply)
        return statement if is_landmark or statement.accesses or statement.awaits else None

    def _guard(self, operation: ir.Operation) -> Linear | None:
        """`a - b`, if the outermost of the branches directly around `operation` runs it only when `a < b`."""
        while operation.parent.name == Branch.OP_NAME and operation.parent.parent.name == Branch.OP_NAME:
            operation = operation.parent
        branch = operation.parent
        if branch.name != Branch.OP_NAME or operation.block != blocks_of(branch)[0]:
            return None
        test = defining_op(branch.operands[0])
        if isinstance(test, ops.Compare) and test.predicate == "lt" and INDEX.accepts(test.lhs.type):
            return self.ranges.form(test.lhs) - self.ranges.form(test.rhs)
        return None


def _tile_loops_behind(statement: Statement, places: list[ir.Value]) -> frozenset[Statement]:
    """The loops over tiles from whose counter `places` are computed. A block's own scratch or running sum has none."""
    loops = [each for each in statement.enclosing() if each.operation.name == Loop.OP_NAME]
    counters = {Loop(each.operation).body.arguments[0]: each for each in loops if Loop(each.operation).independent}
    seen = set[ir.Value]()
    while counters and places:
        if (value := places.pop()) in seen:
            continue
        seen.add(value)
        owner = definer(value)
        if not len(owner.regions):
            places += owner.operands
        elif owner.name == Loop.OP_NAME and value == Loop(owner).body.arguments[0]:
            places.append(owner.operands[0])
        elif owner.name != Kernel.OP_NAME:
            feeds = next(feeds for values, feeds in carried_groups(owner) if value in values)
            places += [user.operands[index] for user, index in feeds]
    return frozenset(loop for counter, loop in counters.items() if counter in seen)


def _start_of_blocks(buffer: ops.ClusterShared) -> Access:
    """A block's part of a buffer exists only once that block runs, which counts as its first write."""
    statement = Statement(buffer.operation, buffer, None, [])
    return Access(statement, buffer.result, writes(), spans_cluster=True, what="every block has started")


def _unannounced_mbarriers(kernel: Kernel) -> Iterator[Access]:
    """The initialisations that no barrier follows. In a kernel of one role, a barrier of that role may."""
    for operation in reversed(list(takewhile(lambda each: each.name != Role.OP_NAME, statements(kernel.body)))):
        if isinstance(op := as_tile_op(operation), ops.Barrier):
            return
        if isinstance(op, ops.InitMbarrier):
            yield Access(Statement(operation, op, None, []), op.barrier, writes(), what="an mbarrier is initialised")


def check_scheduled(kernel: Kernel) -> None:
    remedy = "run --tile-split-roles first"
    for view in kernel.body:
        operation = view.operation
        if operation.name == Role.OP_NAME:
            continue
        for op in filter(None, [as_tile_op(operation), *(op for b in blocks_of(operation) for op in tile_ops(b))]):
            if Role.around(op.operation):
                raise op.error("this role is not at the top of its kernel", remedy=remedy)
            if (op.ordered or any(op.memory_uses())) and not isinstance(op, ops.Sync):
                raise op.error(f"{op.name} stands outside the roles", remedy=remedy)
