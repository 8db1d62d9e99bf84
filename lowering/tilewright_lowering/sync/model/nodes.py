"""What a role's program is made of: statements, their accesses, and the sync steps between them."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import Op, defining_op
from tilewright_dialect.effects import Completion, Effect, Scope
from tilewright_dialect.structure import Branch
from tilewright_lowering.analysis.memory.regions import Region
from tilewright_lowering.analysis.memory.views import kernel_of, name_of, same
from tilewright_lowering.analysis.scalars.linear import Linear
from tilewright_lowering.analysis.uniformity import differs_between_blocks, differs_between_warps
from tilewright_lowering.sync.model.naming import Condition
from tilewright_lowering.sync.model.reasons import Event, Reason

EVERYWHERE = Region(())


class Phase(Enum):
    """What has become of an access to a slot."""

    OWN = auto()
    TIED = auto()  # it still runs, and the slot's mbarrier waits for it
    HANDED_OVER = auto()  # a tied write whose slot has gone to the takers; only a note for them
    INHERITED = auto()  # that write, as a taker sees it: landed for every thread, but not fenced
    OWED = auto()  # no access: the role has kept a slot, and is yet to arrive for it


@dataclass(eq=False)
class Access:
    """`root` is a tensor or a buffer; with no `space` it is an mbarrier, a slot or the registers of an MMA."""

    statement: "Statement"
    root: ir.Value
    effect: Effect
    region: Region = EVERYWHERE
    space: str | None = None
    byte_range: range = range(0)  # or columns, of tensor memory
    slot: ir.Value | None = None  # or the ring, once the slot is kept
    signal: ir.Value | None = None
    owner: Hashable = None  # accesses with the same owner and region touch each element from the same thread
    warp_owner: Hashable = None  # accesses with the same one touch each byte from the same warp
    per_warp: bool = False
    spans_cluster: bool = False  # it is to a buffer that other blocks use too
    is_remote: bool = False  # and may be to another block's part of it
    acquires: bool = False  # it reads a flag, and so stands for what other blocks have done to any tensor
    commutes: str | None = None  # accesses that are marked alike give the same result in any order
    guard: Linear | None = None  # it happens only if this is negative
    conditions: frozenset[Condition] = frozenset()  # it happens only in a block in which these always hold
    tiles: frozenset["Statement"] = frozenset()  # the loops over tiles whose counter decides where it falls
    start_terms: tuple[tuple[ir.Value, ...], ...] = ()  # for each axis of a global root, what adds up to its start
    phase: Phase = Phase.OWN
    is_merged: bool = False  # it stands for many accesses in the same loop
    what: str = ""
    _variants: dict[Hashable, "Access"] = field(default_factory=dict, init=False, repr=False)

    def variant(self, **changes: Any) -> "Access":
        """The same object each time, since states are compared by identity."""
        if (key := tuple(changes.items())) not in self._variants:
            self._variants[key] = replace(self, **changes)
        return self._variants[key]

    @property
    def is_note(self) -> bool:
        return self.phase in (Phase.HANDED_OVER, Phase.OWED)

    @property
    def sets_flag(self) -> bool:
        return self.effect.writes and self.effect.scope is Scope.DEVICE

    def feeds(self, slot: ir.Value | None) -> bool:
        """Whether it is either end of a copy into `slot`."""
        return slot is not None and any(
            same(each.slot, slot) and each.effect.writes for each in self.statement.accesses
        )

    @property
    def is_of_registers(self) -> bool:
        return self.space is None and self.effect.until is Completion.MMA_GROUP

    @property
    def name(self) -> str:
        return _name(self.root)

    @property
    def event(self) -> Event:
        op = self.statement.op
        assert op is not None
        return Event.at(self.what, op.operation.location) if self.what else event_of(op, self.root, self.effect)


@dataclass(eq=False)
class Step:
    """A barrier, fence, commit, wait or arrival. One that inference has yet to build has a reason, but no op."""

    kind: type[ops.Sync]
    location: ir.Location
    attributes: dict[str, Any] = field(default_factory=dict)
    operand: ir.Value | None = None
    operation: ir.Operation | None = None
    reason: Reason | None = None


@dataclass(eq=False)
class Statement:
    operation: ir.Operation
    op: Op | None
    parent: "Statement | None"
    home: "Body"
    accesses: list[Access] = field(default_factory=list)
    awaits: list[ir.Value] = field(default_factory=list)  # the results of the MMAs that must have ended before it
    bodies: list["Body"] = field(default_factory=list)

    @property
    def location(self) -> ir.Location:
        return self.operation.location

    @cached_property
    def is_branch(self) -> bool:
        return self.operation.name == Branch.OP_NAME

    @cached_property
    def is_guard(self) -> bool:
        """Whether it chooses between a fast and a slow way to do the same."""
        return self.is_branch and bool(Branch(self.operation).slow_else)

    @cached_property
    def is_uniform(self) -> bool:
        """Whether all warps of the role run it alike, so that a role barrier may stand inside."""
        return not differs_between_warps(kernel_of(self.operation), self.operation)

    @cached_property
    def parts_blocks(self) -> bool:
        """Whether it is a branch or a loop that the blocks of a cluster may run differently, and so cannot meet in."""
        return bool(self.bodies) and differs_between_blocks(kernel_of(self.operation), [self.operation]) is not None

    @cached_property
    def loop(self) -> "Statement":
        """The innermost loop around it, or else its role."""
        return next(each for each in self.enclosing() if each is not self and not each.is_branch)

    def enclosing(self) -> Iterator["Statement"]:
        """Itself, then each statement around it."""
        statement: Statement | None = self
        while statement:
            yield statement
            statement = statement.parent

    def nested(self) -> Iterator["Node"]:
        for body in self.bodies:
            for node in body:
                yield node
                if isinstance(node, Statement):
                    yield from node.nested()

    @cached_property
    def all_accesses(self) -> list[Access]:
        return [access for node in self.nested() if isinstance(node, Statement) for access in node.accesses]


Node = Statement | Step
Body = list[Node]


def _name(root: ir.Value) -> str:
    if isinstance(buffer := defining_op(root), ops.TensorBuffer):
        return f"'{buffer.label}'" if buffer.label else "tensor memory"
    return name_of(root)


def event_of(op: Op, root: ir.Value, effect: Effect) -> Event:
    verb = "updates" if effect.atomic else "writes" if effect.writes else "reads"
    return Event.at(f"{op.noun} {verb} {_name(root)}", op.operation.location)
