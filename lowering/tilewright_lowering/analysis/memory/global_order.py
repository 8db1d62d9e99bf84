"""Which accesses to global memory a ring orders.

Releasing a slot orders all that the role has done so far before all that the other side does once it has that slot,
and so on through further rings. That costs something only where two roles use one tensor and one of them writes it.
"""

from collections import defaultdict
from functools import cache
from itertools import combinations

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import MemoryUse, Op, as_tile_op
from tilewright_dialect.effects import Scope
from tilewright_dialect.structure import Kernel, Role, blocks_of, loops_around, with_nested
from tilewright_lowering.analysis.memory.views import kernel_of, root_of, tile_ops, written_roots


def global_uses(op: Op) -> list[MemoryUse]:
    return [use for use in op.memory_uses() if types.is_global(use.view.type)]


def uses_a_flag(op: Op) -> bool:
    """Whether it polls or sets a flag, and so orders all of global memory against other blocks."""
    return any(use.effect.scope is Scope.DEVICE for use in op.memory_uses())


def may_change_during(operation: ir.Operation) -> set[ir.Value]:
    """The memory that a loop or kernel writes, or whose writes by others it may wait for. Its loads cannot move."""
    kernel = Kernel(operation) if operation.name == Kernel.OP_NAME else kernel_of(operation)
    [body] = blocks_of(operation)
    inside, changed = tile_ops(body), written_roots(body)
    if any(map(uses_a_flag, inside)):
        return changed | set(kernel.body.arguments)
    if any(isinstance(op, ops.Acquire) for op in inside) and (own := Role.around(operation)):
        return changed.union(*(written_roots(role.body) for role in kernel.roles if role.operation != own.operation))
    return changed


def may_change_before_the_end_of(loop: ir.Operation) -> set[ir.Value]:
    """In a kernel with no roles. A flag that only follows the loop's last run, as in split-K, holds nothing back."""
    kernel, loops = kernel_of(loop), [loop, *loops_around(loop)]
    order = with_nested(kernel.operation)
    end = max(order.index(with_nested(each)[-1]) for each in loops)
    is_flagged = any(map(uses_a_flag, filter(None, map(as_tile_op, order[: end + 1]))))
    return written_roots(kernel.body) | set(kernel.body.arguments if is_flagged else ())


def _conflict(first: MemoryUse, second: MemoryUse) -> bool:
    if Scope.DEVICE in (first.effect.scope, second.effect.scope):
        return True
    return (first.effect.writes or second.effect.writes) and root_of(first.view) == root_of(second.view)


class GlobalOrder:
    """For a kernel whose roles have been split. It tells tensors apart, but not their elements."""

    def __init__(self, kernel: Kernel) -> None:
        self._operations = {role.operation: tile_ops(role.body) for role in kernel.roles}
        self._sides: defaultdict[tuple[ir.Value, bool], set[ir.Operation]] = defaultdict(set)
        self._uses: dict[ir.Operation, list[MemoryUse]] = {}
        for role, operations in self._operations.items():
            distinct = {(root_of(use.view), use.effect): use for op in operations for use in global_uses(op)}
            self._uses[role] = list(distinct.values())
            for acquire in (op for op in operations if isinstance(op, ops.Acquire)):
                self._sides[acquire.ring, isinstance(acquire, ops.Put)].add(role)
        self.informed = cache(self._informed)
        self.is_needed = any(
            other in self.linked_to(one) and any(self._uses_too(other, use) for use in self._uses[one])
            for one, other in combinations(self._uses, 2)
        )

    def _informed(self, role: ir.Operation, ring: ir.Value, is_put: bool) -> frozenset[ir.Operation]:
        """The other roles that may learn, at first hand or through more rings, that `role` has released a slot."""
        found, pending = {role}, list(self._sides.get((ring, not is_put), ()))
        while pending:
            if (other := pending.pop()) not in found:
                found.add(other)
                for (further, puts), roles in self._sides.items():
                    pending += self._sides.get((further, not puts), ()) if other in roles else ()
        return frozenset(found - {role})

    def linked_to(self, role: ir.Operation) -> frozenset[ir.Operation]:
        """The other roles that some chain of rings leads to."""
        own = (side for side, roles in self._sides.items() if role in roles)
        return frozenset[ir.Operation]().union(*(self.informed(role, *side) for side in own))

    def _uses_too(self, role: ir.Operation, use: MemoryUse) -> bool:
        return any(_conflict(use, other) for other in self._uses[role])

    def concerns_others(self, op: Op) -> bool:
        """Whether some ring has to order an access of `op` before those of another role."""
        role = Role.around(op.operation) if self.is_needed else None
        others = self.linked_to(role.operation) if role else ()
        return any(self._uses_too(other, use) for use in global_uses(op) for other in others)

    def outruns_a_release(self, copy: Op) -> bool:
        """Whether a role could overwrite the source of a copy into a slot without first having taken that slot."""
        role = Role.around(copy.operation)
        if role is None or not self.concerns_others(copy):
            return False
        moves = [op for op in self._operations[role.operation] if isinstance(op, ops.Acquire | ops.Release)]
        puts = [op for op in moves[::2] if isinstance(op, ops.Put)]
        return 2 * len(puts) != len(moves) or len({put.ring for put in puts}) > 1
