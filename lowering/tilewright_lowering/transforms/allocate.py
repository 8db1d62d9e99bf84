"""Places buffers and mbarriers in shared memory, and buffers in tensor memory."""

from collections import defaultdict
from dataclasses import dataclass

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.errors import CompileError
from tilewright_dialect.locations import source_lines
from tilewright_dialect.ops.tensor_memory import LEAST_COLUMNS
from tilewright_dialect.structure import Branch, Kernel, Role, ancestors, walk
from tilewright_dialect.targets import TENSOR_COLUMNS, TENSOR_LANES, Target
from tilewright_lowering.analysis.footprint import Allocation, alignment_of, round_up, size_of
from tilewright_lowering.analysis.placement import root_of, tile_ops
from tilewright_lowering.analysis.tensor_memory import column_count
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.rewriting import before

_COLUMN_ALIGNMENT = 8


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


class _Space:
    def __init__(self) -> None:
        self.size = 0
        self._placed: list[tuple[int, int, _Lifetime]] = []

    def place(self, size: int, alignment: int, life: _Lifetime) -> int:
        """The lowest offset that is free for all of `life`."""
        offset = 0
        for start, end in sorted((start, end) for start, end, other in self._placed if other.meets(life)):
            if start < offset + size and offset < end:
                offset = round_up(end, alignment)
        self._placed.append((offset, offset + size, life))
        self.size = max(self.size, offset + size)
        return offset


@kernel_pass("tile-allocate")
def allocate(kernel: Kernel, options: Options) -> None:
    """Give everything in shared or tensor memory a place. Buffers of one role that never coexist share theirs."""
    operations = tile_ops(kernel.body)
    positions = {operation: position for position, operation in enumerate(walk(kernel.body))}
    ends = dict(positions)
    for operation, position in positions.items():
        ends |= dict.fromkeys(ancestors(operation), position)
    accesses: dict[ir.Value, list[ir.Operation]] = defaultdict(list)
    for op in operations:
        for use in op.memory_uses():
            accesses[root_of(use.view)].append(op.operation)

    def lifetime(op: Allocation | ops.TensorBuffer) -> _Lifetime:
        roles = {role.operation if (role := Role.around(user)) else None for user in accesses[op.result]}
        is_plain = isinstance(op, ops.Shared) or (isinstance(op, ops.TensorBuffer) and op.ring is None)
        if not is_plain or len(roles) != 1:
            return _Lifetime()
        spans = [_outermost_repeat(user, op.operation) for user in accesses[op.result]]
        return _Lifetime(roles.pop(), min(positions[span] for span in spans), max(ends[span] for span in spans))

    items, shared, tensor = [op for op in operations if isinstance(op, Allocation)], _Space(), _Space()
    buffers = sorted((op for op in operations if isinstance(op, ops.TensorBuffer)), key=lambda op: -column_count(op))
    for buffer in buffers:
        buffer.column = tensor.place(column_count(buffer), _COLUMN_ALIGNMENT, lifetime(buffer))
    if tensor.size > TENSOR_COLUMNS:
        raise _too_many_columns(buffers, tensor.size)
    if buffers and kernel.roles and not any(isinstance(op, ops.TensorPool) for op in items):
        with before(kernel.roles[0].operation, buffers[0].operation.location):
            pair = any(isinstance(op, ops.TensorMma) and op.pair for op in operations)
            columns = max(1 << (tensor.size - 1).bit_length(), LEAST_COLUMNS)
            items.append(ops.TensorPool.create(columns=columns, pair=pair))
    items.sort(key=lambda op: (-alignment_of(op), -size_of(op)))
    offsets = [shared.place(size_of(op), alignment_of(op), lifetime(op)) for op in items]
    if shared.size > options.target.shared_bytes:
        raise _too_much(items, shared.size, options.target)
    for op, offset in zip(items, offsets, strict=True):
        op.offset = offset
    kernel.shared_bytes = shared.size


def _outermost_repeat(user: ir.Operation, buffer: ir.Operation) -> ir.Operation:
    """`user`, or the outermost loop in which it meets the same contents again."""
    around_buffer = set(ancestors(buffer))
    loops = [p for p in ancestors(user) if p not in around_buffer and p.name not in (Branch.OP_NAME, Role.OP_NAME)]
    return loops[-1] if loops else user


def _too_many_columns(buffers: list[ops.TensorBuffer], total: int) -> CompileError:
    parts = [
        f"{column_count(op)} for {' x '.join(map(str, types.shape_of(op.result.type)))} {op.label or 'cells'} "
        f"(line {source_lines(op.operation.location)[0].line})"
        for op in buffers[:5]
    ]
    return buffers[0].error(
        "the kernel needs too much tensor memory",
        cause=f"it needs {total} columns at once and there are {TENSOR_COLUMNS}: {', '.join(parts)}",
        remedy=f"keep the accumulators that are in use together to {TENSOR_LANES} x {TENSOR_COLUMNS} elements in all; "
        f"one whose rows are no multiple of {TENSOR_LANES} counts twice, and block scales need columns too",
    )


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
