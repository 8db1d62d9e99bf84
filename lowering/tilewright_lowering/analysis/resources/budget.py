"""A kernel's budget of shared and tensor memory, at any point of its schedule."""

from collections import defaultdict
from collections.abc import Sequence

from mlir import ir

from tilewright_dialect import ops, resources
from tilewright_dialect.definition import Op
from tilewright_dialect.resources import Budget, Lifetime, Request
from tilewright_dialect.structure import Branch, Kernel, Role, ancestors, loops_around, nested_in
from tilewright_dialect.targets import Target
from tilewright_lowering.analysis.memory.scratch import scratch_bytes
from tilewright_lowering.analysis.memory.tensor_memory import column_count
from tilewright_lowering.analysis.memory.views import root_of, tile_ops
from tilewright_lowering.analysis.resources.footprint import Allocation, request_of, size_of
from tilewright_lowering.economies import Economy


class Usage:
    """What a kernel holds and when, as its IR stands now."""

    def __init__(self, kernel: Kernel) -> None:
        self._operations = tile_ops(kernel.body)
        self.allocations = [op for op in self._operations if isinstance(op, Allocation)]
        self.tensor_buffers = [op for op in self._operations if isinstance(op, ops.TensorBuffer)]
        self._starts = {operation: position for position, operation in enumerate(nested_in(kernel.body))}
        self._ends = dict(self._starts)
        for operation, position in self._starts.items():
            self._ends |= dict.fromkeys(ancestors(operation), position)
        self._accesses: dict[ir.Value, list[ir.Operation]] = defaultdict(list)
        for op in self._operations:
            for use in op.memory_uses():
                self._accesses[root_of(use.view)].append(op.operation)

    def shared_memory(self, target: Target) -> Budget:
        """One request for each of `allocations`."""
        return Budget.of_shared_memory(target, (request_of(op).during(self._lifetime(op)) for op in self.allocations))

    def tensor_memory(self) -> Budget:
        """One request for each of `tensor_buffers`."""
        return Budget.of_tensor_memory(
            resources.tensor_columns(column_count(op)).during(self._lifetime(op)) for op in self.tensor_buffers
        )

    def scratch(self) -> list[Request]:
        """The buffers that `tile-insert-scratch-buffers` is yet to make, were each whole."""
        return [
            resources.unarranged(size).during(self._over(op, [op.operation]))
            for op in self._operations
            if (size := scratch_bytes(op))
        ]

    def idle_bytes(self, writes: Sequence[Op]) -> int:
        """Of the largest buffer that is out of use all through these ops, and the loops around them."""
        spans = [(loops_around(op.operation) or [op.operation])[-1] for op in writes]
        during = Lifetime(_role_of(spans[0]), self._starts[spans[0]], self._ends[spans[-1]])
        return max((size_of(op) for op in self.allocations if not self._lifetime(op).meets(during)), default=0)

    def _lifetime(self, op: Allocation | ops.TensorBuffer) -> Lifetime:
        """Only the plain buffers of one role take turns: nothing orders two roles, and a ring has no end."""
        accesses = self._accesses[op.result]
        is_plain = isinstance(op, ops.Shared) or (isinstance(op, ops.TensorBuffer) and op.ring is None)
        if not is_plain or len(set(map(_role_of, accesses))) != 1:
            return Lifetime()
        return self._over(op, accesses)

    def _over(self, owner: Op, accesses: list[ir.Operation]) -> Lifetime:
        spans = [_outermost_repeat(access, owner.operation) for access in accesses]
        first, last = min(self._starts[span] for span in spans), max(self._ends[span] for span in spans)
        return Lifetime(_role_of(accesses[0]), first, last)


def _role_of(operation: ir.Operation) -> ir.Operation | None:
    return role.operation if (role := Role.around(operation)) else None


def _outermost_repeat(user: ir.Operation, buffer: ir.Operation) -> ir.Operation:
    """`user`, or the outermost loop in which it meets the same contents again."""
    around_buffer = set(ancestors(buffer))
    loops = [p for p in ancestors(user) if p not in around_buffer and p.name not in (Branch.OP_NAME, Role.OP_NAME)]
    return loops[-1] if loops else user


def spare_bytes(kernel: Kernel, target: Target, with_scratch: bool = False) -> int:
    """What optional buffers may take. `with_scratch` leaves room for scratch buffers, once layouts are settled."""
    if Economy.NO_OPTIONAL_BUFFERS.is_made_in(kernel):
        return 0
    usage = Usage(kernel)
    return usage.shared_memory(target).plus(usage.scratch() if with_scratch else ()).spare
