"""Instruction selection for `tcgen05.mma`: an accumulator stays in tensor memory while only dots add to it.

before: for k: acc = dot(a, b, acc)
after:  for k: tensor_mma(a, b, cells)
        acc = tmem_load(cells)
"""

from functools import cache

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.layouts.tensor_layout import AccumulatorCells
from tilewright_dialect.ops.tensor_memory import cells_of
from tilewright_dialect.structure import Kernel, Loop, Role, blocks_of
from tilewright_dialect.targets import Feature, Target
from tilewright_lowering import remarks
from tilewright_lowering.analysis.accumulation import Chain, chain_ending_in
from tilewright_lowering.analysis.dependence import statements, terminator
from tilewright_lowering.analysis.memory.tensor_memory import obstacle_to_tensor_memory, suits_tensor_memory
from tilewright_lowering.analysis.memory.views import tile_ops, warps_at
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges
from tilewright_lowering.builders.rewriting import Uses, after, before, either, remove_dead_code
from tilewright_lowering.builders.scalars import Scalar
from tilewright_lowering.builders.tiles import is_zero, zero_tile
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.transforms.mma.matrix_operands import described


@kernel_pass("tile-select-tensor-mma")
def select_tensor_mma(kernel: Kernel, options: Options) -> None:
    """Replace each `dot` that tensor memory suits by `tensor_mma`, and read its result only where that is used.

    In place of the accumulator, loops and branches then carry a flag: whether any dot has been written yet.
    """
    if not options.target.has(Feature.TENSOR_MEMORY):
        return
    for dot in tile_ops(kernel.body):
        if isinstance(dot, ops.AnyDot) and (obstacle := obstacle_to_tensor_memory(dot, options.target)):
            obstacle.remark(dot.operation.location, "dot uses mma.sync, not tcgen05.mma and tensor memory")
    for role in kernel.roles:
        selector = _Selector(role, options.target)
        selector.find(role.body)
        for end, chain in selector.chains:
            selector.convert(end, chain)
    remove_dead_code(kernel.operation)


def _buffer_for(tile: ir.Type, label: str) -> ir.Value:
    return ops.TensorBuffer.build(
        type=types.tensor_memory_type(types.shape_of(tile), types.dtype_of(tile)), label=label
    )


def _in_tensor_memory(scales: ir.Value, dot: ops.DotScaled) -> ir.Value:
    buffer = _buffer_for(scales.type, "scales")
    type_ = types.with_layout(scales.type, cells_of(buffer.type).registers(warps_at(dot.operation)))
    ops.TmemStore.create(ops.ConvertLayout.build(scales, type=type_), buffer)
    return buffer


def _load_or_zeros(is_written: ir.Value, buffer: ir.Value, type_: ir.Type) -> ir.Value:
    return either(is_written, type_, lambda: ops.TmemLoad.build(buffer, type=type_), lambda: zero_tile(type_)).result


def _settle_after_loop(flag: ir.Value) -> None:
    """A loop that always sets the flag leaves it set if it runs, so no loop has to be kept just to find that out."""
    if isinstance(flag.owner, ir.Block) or (loop := flag.owner.operation).name != Loop.OP_NAME:
        return
    index = ir.OpResult(flag).result_number
    last = defining_op(terminator(Loop(loop).body).operands[index])
    if isinstance(last, ops.Constant) and last.number:
        start, stop, _, *initial = map(Scalar, loop.operands)
        with before(loop):
            flag.replace_all_uses_with(((start < stop) | initial[index]).value)


class _Selector:
    def __init__(self, role: Role, target: Target) -> None:
        self.role, self.target, self.ranges = role, target, IntegerRanges()
        self.chains: list[tuple[ir.Value, Chain]] = []
        self._claimed: set[ir.Value] = set()
        self._signal = cache(self._new_signal)

    def _new_signal(self) -> ir.Value:
        with before(self.role.operation):
            return ops.Mbarrier.build()

    def _suits(self, dot: ops.AnyDot) -> bool:
        return suits_tensor_memory(dot, self.target)

    def find(self, block: ir.Block) -> None:
        for operation in reversed(statements(block)):
            for result in operation.results:
                is_open = types.is_tile(result.type) and result not in self._claimed
                if is_open and (chain := chain_ending_in(result, self._suits)) and chain.dots:
                    self._claimed |= {*chain.carried, *(dot.result for dot in chain.dots)}
                    self.chains.append((result, chain))
            for nested in blocks_of(operation):
                self.find(nested)

    def convert(self, end: ir.Value, chain: Chain) -> None:
        assert chain.first is not None
        type_, readers = end.type, Uses(end)
        start = next((user.operands[index] for user, index in chain.feeds), None)  # it may have been replaced
        with before(chain.first, chain.dots[0].operation.location):
            buffer, has_start = _buffer_for(type_, "accumulator"), not is_zero(start)
            if has_start:
                ops.TmemStore.create(start, buffer)
            initial, written = Scalar(has_start).value, Scalar(True).value
        with after(end.owner.operation), chain.dots[-1].operation.location:
            result = _load_or_zeros(written if has_start else end, buffer, type_)
        readers.replace_with(result)
        for user, index in chain.feeds:
            user.operands[index] = initial
        for value in chain.carried:
            value.set_type(written.type)
        for dot in chain.dots:
            remarks.applied(dot.operation.location, "dot uses tcgen05.mma, and accumulates in tensor memory")
            with before(dot.operation):
                self._start(dot, buffer, written if has_start else initial if dot.acc is None else dot.acc)
            dot.result.replace_all_uses_with(written)
        for value in reversed(chain.carried):
            _settle_after_loop(value)

    def _start(self, dot: ops.AnyDot, buffer: ir.Value, adds: ir.Value) -> None:
        cells = AccumulatorCells(dot.sizes[:2])
        spans = enumerate((cells.block_rows, cells.block_columns))
        operands = [described(dot, index, span, self.ranges, self.target) for index, span in spans]
        if isinstance(dot, ops.DotScaled):
            by_row = dot.lhs_scales, ops.Transpose.build(dot.rhs_scales, order=(1, 0))
            scales = [_in_tensor_memory(each, dot) for each in by_row]
            ops.ScaledTensorMma.create(*operands, buffer, adds, self._signal(), *scales)
        else:
            ops.TensorMma.create(*operands, buffer, adds, self._signal())
