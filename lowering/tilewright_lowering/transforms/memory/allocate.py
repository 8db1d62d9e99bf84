"""Memory allocation: places buffers and mbarriers in shared memory, and buffers in tensor memory."""

from tilewright_dialect import ops, resources, types
from tilewright_dialect.errors import CompileError
from tilewright_dialect.locations import source_lines
from tilewright_dialect.structure import Kernel
from tilewright_dialect.targets import TENSOR_COLUMNS, TENSOR_LANES, Target
from tilewright_lowering.analysis.memory.tensor_memory import column_count
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.analysis.resources.budget import Usage
from tilewright_lowering.analysis.resources.footprint import Allocation, request_of, size_of
from tilewright_lowering.builders.rewriting import before
from tilewright_lowering.economies import FOR_SHARED_MEMORY, FOR_TENSOR_MEMORY, Shortage
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass


@kernel_pass("tile-allocate")
def allocate(kernel: Kernel, options: Options) -> None:
    """Give everything in shared or tensor memory a place. Buffers of one role that never coexist share theirs."""
    usage = Usage(kernel)
    items, shared, tensor = list(usage.allocations), usage.shared_memory(options.target), usage.tensor_memory()
    buffers = sorted(usage.tensor_buffers, key=lambda op: -column_count(op))
    if not tensor.fits:
        raise Shortage.of(_too_many_columns(buffers, tensor.used), FOR_TENSOR_MEMORY)
    for buffer, column in zip(usage.tensor_buffers, tensor.offsets, strict=True):
        buffer.column = column
    if buffers and kernel.roles and not any(isinstance(op, ops.TensorPool) for op in items):
        with before(kernel.roles[0].operation, buffers[0].operation.location):
            pair = any(isinstance(op, ops.TensorMma) and op.pair for op in tile_ops(kernel.body))
            items.append(ops.TensorPool.create(columns=resources.tensor_pool_columns(tensor.used), pair=pair))
        shared = shared.plus([request_of(items[-1])])
    if not shared.fits:
        raise Shortage.of(_too_much(items, shared.used, options.target), FOR_SHARED_MEMORY)
    for op, offset in zip(items, shared.offsets, strict=True):
        op.offset = offset
    kernel.shared_bytes = shared.used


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
        for op in buffers
    ]
    largest = ", ".join(list(dict.fromkeys(parts))[:5])  # unrolled code repeats itself
    return buffers[0].error(
        "the kernel needs too much shared memory",
        cause=f"it needs {total} bytes and {target.name} has {target.shared_bytes}: {largest}",
        remedy="use fewer stages or smaller tiles",
    )
