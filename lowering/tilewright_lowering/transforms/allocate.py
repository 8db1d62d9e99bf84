"""Places buffers and mbarriers in shared memory."""

from collections import defaultdict
from dataclasses import dataclass

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.errors import CompileError
from tilewright_dialect.locations import source_lines
from tilewright_dialect.structure import Branch, Kernel, Role, ancestors, walk
from tilewright_dialect.targets import Target
from tilewright_lowering.analysis.footprint import Allocation, alignment_of, round_up, size_of
from tilewright_lowering.analysis.placement import root_of, tile_ops
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass


@dataclass(frozen=True)
class _Lifetime:
    """From one op of a role to another. With no role, always."""

    role: ir.Operation | None = None
    first: int = 0
    last: int = 0

    def meets(self, other: "_Lifetime") -> bool:
        if self.role is None or other.role is None or self.role != other.role:
            return True
        return self.first <= other.last and other.first <= self.last


@kernel_pass("tile-allocate")
def allocate(kernel: Kernel, options: Options) -> None:
    """Give everything in shared memory an offset. Buffers of one role whose contents never coexist share bytes."""
    operations = tile_ops(kernel.body)
    positions = {operation: position for position, operation in enumerate(walk(kernel.body))}
    ends = dict(positions)
    for operation, position in positions.items():
        ends |= dict.fromkeys(ancestors(operation), position)
    accesses: dict[ir.Value, list[ir.Operation]] = defaultdict(list)
    for op in operations:
        for use in op.memory_uses():
            accesses[root_of(use.view)].append(op.operation)

    def lifetime(op: Allocation) -> _Lifetime:
        roles = {role.operation if (role := Role.around(user)) else None for user in accesses[op.result]}
        if not isinstance(op, ops.Shared) or len(roles) != 1:
            return _Lifetime()
        spans = [_outermost_repeat(user, op.operation) for user in accesses[op.result]]
        return _Lifetime(roles.pop(), min(positions[span] for span in spans), max(ends[span] for span in spans))

    placed: list[tuple[int, int, _Lifetime]] = []
    items = [op for op in operations if isinstance(op, Allocation)]
    for op in sorted(items, key=lambda op: (-alignment_of(op), -size_of(op))):
        life, size, offset = lifetime(op), size_of(op), 0
        for start, end, _ in sorted((entry for entry in placed if entry[2].meets(life)), key=lambda entry: entry[0]):
            if start < offset + size and offset < end:
                offset = round_up(end, alignment_of(op))
        placed.append((offset, offset + size, life))
        op.offset = offset
    kernel.shared_bytes = max((end for _, end, _ in placed), default=0)
    if kernel.shared_bytes > options.target.shared_bytes:
        raise _too_much(items, kernel.shared_bytes, options.target)


def _outermost_repeat(user: ir.Operation, buffer: ir.Operation) -> ir.Operation:
    """`user`, or the outermost loop in which it meets the same contents again."""
    around_buffer = set(ancestors(buffer))
    loops = [p for p in ancestors(user) if p not in around_buffer and p.name not in (Branch.OP_NAME, Role.OP_NAME)]
    return loops[-1] if loops else user


def _too_much(items: list[Allocation], total: int, target: Target) -> CompileError:
    buffers = sorted((op for op in items if isinstance(op, ops.Buffer)), key=lambda op: -size_of(op))
    parts = [
        f"{size_of(op)} for {op.label or 'a buffer'} (line {source_lines(op.operation.location)[0].line})"
        for op in buffers[:5]
    ]
    return buffers[0].error(
        "the kernel needs too much shared memory",
        cause=f"it needs {total} bytes and {target.name} has {target.shared_bytes}: {', '.join(parts)}",
        remedy="use fewer stages or smaller tiles",
    )
