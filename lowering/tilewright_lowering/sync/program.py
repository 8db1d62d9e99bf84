"""A kernel cut down to what synchronisation cares about: accesses, sync steps and the control flow around them."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import INDEX, MemoryUse, Op, as_tile_op, producer
from tilewright_dialect.effects import Completion, Effect, Proxy, writes
from tilewright_dialect.locations import source_lines
from tilewright_dialect.structure import Branch, Kernel, Role, blocks_of
from tilewright_lowering.analysis.facts import Facts
from tilewright_lowering.analysis.footprint import size_of
from tilewright_lowering.analysis.linear import Linear
from tilewright_lowering.analysis.placement import Placement, name_of, root_of, slot_of, tile_ops, written_roots
from tilewright_lowering.analysis.regions import Region
from tilewright_lowering.rewriting import users

LEADER = "the elected thread"
EVERYWHERE = Region(())


@dataclass(eq=False)
class Access:
    """`root` is a tensor, a buffer, an mbarrier, or the result of an asynchronous product."""

    statement: "Statement"
    root: ir.Value
    effect: Effect
    region: Region = EVERYWHERE
    space: str | None = None  # "shared" or "global"; None where no proxy is involved
    byte_range: range = range(0)
    slot: ir.Value | None = None
    signal: ir.Value | None = None
    owner: Hashable = None  # accesses with the same owner and region touch each element from the same thread
    per_warp: bool = False
    commutes: bool = False
    guard: Linear | None = None  # it happens only if this is negative
    follows_arrival: bool = False  # a `cp.async` that the slot's mbarrier waits for
    is_inherited: bool = False  # such a copy, as a taker sees it: landed for every thread, but not fenced

    @cached_property
    def tied_to_slot(self) -> "Access":
        return replace(self, follows_arrival=True)

    @property
    def line(self) -> str:
        return str(source_lines(self.statement.operation.location)[0])

    def __str__(self) -> str:
        operation = self.statement.operation
        if self.space is None:
            return f"{operation.name} at {self.line}"
        kind = "write" if self.effect.writes else "read"
        return f"the {kind} of {name_of(self.root)} by {operation.name} at {self.line}"


@dataclass(eq=False)
class Step:
    """A barrier, fence, commit, wait or arrival. One that inference has yet to build has no `operation`."""

    kind: type[ops.Sync]
    location: ir.Location
    attributes: dict[str, Any] = field(default_factory=dict)
    operand: ir.Value | None = None
    operation: ir.Operation | None = None


@dataclass(eq=False)
class Statement:
    operation: ir.Operation
    op: Op | None
    parent: "Statement | None"
    home: "Body"
    accesses: list[Access] = field(default_factory=list)
    products: list[ir.Value] = field(default_factory=list)  # asynchronous results that it uses
    bodies: list["Body"] = field(default_factory=list)

    @cached_property
    def is_guard(self) -> bool:
        """Whether it chooses between a fast and a slow way to do the same."""
        return self.operation.name == Branch.OP_NAME and bool(Branch(self.operation).slow_else)

    def enclosing(self) -> Iterator["Statement"]:
        """Itself, then each statement around it."""
        statement: Statement | None = self
        while statement:
            yield statement
            statement = statement.parent

    def nested(self) -> Iterator["Statement | Step"]:
        for body in self.bodies:
            for node in body:
                yield node
                if isinstance(node, Statement):
                    yield from node.nested()

    @cached_property
    def all_accesses(self) -> list[Access]:
        return [access for node in self.nested() if isinstance(node, Statement) for access in node.accesses]


Body = list[Statement | Step]


class Program:
    """One statement for each role. Reads of what the kernel never writes are left out."""

    def __init__(self, kernel: Kernel) -> None:
        self.facts = Facts()
        self._written = written_roots(kernel.body)
        for op in tile_ops(kernel.body):
            _check_scheduled(op)
        self.roles = [self._statement(role.operation, None, []) for role in kernel.roles]
        accesses = [access for role in self.roles for access in role.all_accesses]
        self._asynchronous = [access for access in accesses if access.effect.proxy is Proxy.ASYNC]
        self._meets_async: dict[tuple[ir.Value, bool], bool] = {}

    def meets_async_proxy(self, access: Access, writes: bool) -> bool:
        """Whether an access in the async proxy, anywhere, could conflict with a read or write of that memory."""
        if (key := (access.root, writes)) not in self._meets_async:
            self._meets_async[key] = any(
                (writes or other.effect.writes) and shares_memory(access, other) for other in self._asynchronous
            )
        return self._meets_async[key]

    def _statement(self, operation: ir.Operation, parent: Statement | None, home: Body) -> Statement:
        statement = Statement(operation, op := as_tile_op(operation), parent, home)
        for index, value in enumerate(operation.operands):
            is_product = types.is_tile(value.type) and isinstance(producer(value), ops.Wgmma)
            if is_product and not (isinstance(op, ops.Wgmma) and index == 2 and len(users(value)) == 1):
                statement.products.append(value)
        if op:
            uses = [
                use for use in op.memory_uses() if types.is_shared(use.view.type) or root_of(use.view) in self._written
            ]
            statement.accesses = [self._access(statement, op, use) for use in uses]
        if isinstance(op, ops.Wgmma):
            statement.accesses.append(Access(statement, op.result, writes(until=Completion.MMA_GROUP)))
        if isinstance(op, ops.SignallingLoad) and isinstance(producer(op.signal), ops.Mbarrier):
            statement.accesses.append(Access(statement, op.signal, writes(until=Completion.MBARRIER), signal=op.signal))
        for block in blocks_of(operation):
            body: Body = []
            statement.bodies.append(body)
            body += filter(None, (self._node(view.operation, statement, body) for view in block))
        return statement

    def _node(self, operation: ir.Operation, parent: Statement, home: Body) -> Statement | Step | None:
        if isinstance(op := as_tile_op(operation), ops.Sync):
            attributes = {field.name: field.__get__(op) for field in op.attribute_fields}
            return Step(type(op), operation.location, attributes, next(iter(operation.operands), None), operation)
        statement = self._statement(operation, parent, home)
        is_landmark = op is None or op.ordered or isinstance(op, ops.Product)
        return statement if is_landmark or statement.accesses or statement.products else None

    def _access(self, statement: Statement, op: Op, use: MemoryUse) -> Access:
        root, region = root_of(use.view), Region.of(op, use, self.facts)
        access = Access(statement, root, use.effect, region, "global", slot=slot_of(use.view))
        if isinstance(buffer := producer(root), ops.Buffer):
            access.space, access.per_warp = "shared", Placement.of(use.view).is_per_warp
            if buffer.offset >= 0:
                access.byte_range = range(buffer.offset, buffer.offset + size_of(buffer))
        if isinstance(op, ops.SignallingLoad):
            access.signal = op.signal
        access.owner = _owner(op, use, access)
        if use.effect.atomic and types.dtype_of(use.view.type).is_integer:
            access.commutes = not any(users(result) for result in op.operation.results)
        access.guard = self._guard(op.operation)
        return access

    def _guard(self, operation: ir.Operation) -> Linear | None:
        """`a - b`, if the outermost of the branches directly around `operation` runs it only when `a < b`."""
        while operation.parent.name == Branch.OP_NAME and operation.parent.parent.name == Branch.OP_NAME:
            operation = operation.parent
        branch = operation.parent
        if branch.name != Branch.OP_NAME or operation.block != blocks_of(branch)[0]:
            return None
        test = producer(branch.operands[0])
        if isinstance(test, ops.Compare) and test.predicate == "lt" and INDEX.accepts(test.lhs.type):
            return self.facts.form(test.lhs) - self.facts.form(test.rhs)
        return None


def _check_scheduled(op: Op) -> None:
    if (op.ordered or any(op.memory_uses())) and not isinstance(op, ops.Sync) and Role.around(op.operation) is None:
        raise op.error(f"{op.name} stands outside the roles", remedy="run --tile-split-roles first")
    role = Role.around(op.operation)
    if role and role.operation.parent.name != Kernel.OP_NAME:
        raise op.error("this role is not at the top of its kernel", remedy="run --tile-split-roles first")


def _owner(op: Op, use: MemoryUse, access: Access) -> Hashable:
    if isinstance(op, ops.SignallingLoad | ops.GroupedStore):
        is_one_thread = not Placement.of(op.tensor).gathers
        return LEADER if is_one_thread and access.per_warp == Placement.of(op.buffer).is_per_warp else None
    if not isinstance(op, ops.RegisterAccess) or access.space != "global":
        return None
    layout = types.layout_of(op.data.type)
    if types.is_scalar(op.data.type):
        return "the first thread" if use.effect.writes else None
    return (layout, Placement.of(use.view).axes) if layout and (use.effect.writes or not layout.has_copies) else None


def shares_memory(first: Access, second: Access) -> bool:
    a, b = first.byte_range, second.byte_range
    return first.root == second.root or (a.start < b.stop and b.start < a.stop)


def conflict(first: Access, region: Region, second: Access) -> bool:
    """Whether the order of two accesses matters. `region` is the first's, as seen from the second."""
    if not (first.effect.writes or second.effect.writes) or (first.commutes and second.commutes):
        return False
    if first.root != second.root:
        return shares_memory(first, second)
    return EVERYWHERE in (region, second.region) or region.may_overlap(second.region)
