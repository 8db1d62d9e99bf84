"""The slow side of a load or store whose vectors are tested at run time: a loop over the thread's elements.

Unrolled, it would set the register count and the compile time of the whole kernel. So the elements pass through the
thread's local memory, where a loop can index them.
"""

from collections.abc import Sequence

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import INT64, DType
from tilewright_dialect.layouts.fragments import VECTOR_BYTES
from tilewright_dialect.layouts.register_layout import digit_values
from tilewright_lowering.patterns.addressing import Address, Memory, address
from tilewright_lowering.patterns.context import Context
from tilewright_lowering.patterns.emit.emitter import Emitter, Flag
from tilewright_lowering.patterns.emit.integers import Int, Number, less, value_of
from tilewright_lowering.patterns.memory import accesses
from tilewright_lowering.patterns.memory.accesses import Elements


class LocalArray:
    def __init__(self, e: Emitter, purpose: object, dtype: DType, count: int) -> None:
        self.e, self.dtype, self.count = e, dtype, count
        self.start = e.local_bytes(purpose, count * dtype.itemsize, VECTOR_BYTES)

    def _at(self, index: Number) -> Address:
        return address(self.e, "local", self.start, index * self.dtype.itemsize)

    def read(self, index: Number, count: int = 1) -> list[ir.Value]:
        return accesses.load(self.e, self._at(index), True, self.start, self.dtype, count)

    def write(self, index: Number, values: Sequence[ir.Value]) -> None:
        accesses.store(self.e, self._at(index), True, values, self.dtype)


def _locate(elements: Elements, register: Int, indices: dict[int, LocalArray]) -> tuple[list[Number], Flag]:
    """The coordinates of a register that is known only at run time, and whether it is no padding."""
    e, layout = elements.e, elements.layout
    digits = digit_values(layout.registers, register)
    offsets = [sum(value * d.stride for d, value in digits if d.axis == axis) for axis in range(layout.rank)]
    coords = [first + offset for first, offset in zip(elements.first, offsets, strict=True)]
    for axis, array in indices.items():
        position: Number = 0
        for digit, value in reversed(digits):
            position = position * digit.size + value if digit.axis == axis else position
        coords[axis] = Int(e, array.read(position)[0], 64, *INT64.int_range)
    padded = [axis for axis, extent in enumerate(elements.shape) if layout.cover[axis] > extent]
    return coords, e.all(*(less(elements.origin[axis] + offsets[axis], elements.shape[axis]) for axis in padded))


def move_elements(
    op: ops.RegisterAccess, elements: Elements, view: Memory, groups: list[list[int]], takes_part: Flag, ctx: Context
) -> list[ir.Value]:
    """Gives a load's registers. `groups` are those that the fast side moves together."""
    e, dtype, count = ctx.e, types.dtype_of(op.data.type), elements.layout.register_count
    data, indices = LocalArray(e, "elements", dtype, count), {}
    is_in_order = [register for group in groups for register in group] == list(range(count))
    runs = groups if is_in_order else [[register] for register in range(count)]
    for axis, by_offset in elements.indices.items():
        indices[axis] = LocalArray(e, axis, INT64, len(by_offset))
        for position, index in enumerate(by_offset.values()):
            indices[axis].write(position, [value_of(e, index, 64)])

    def move(counter: ir.Value) -> None:
        coords, is_real = _locate(elements, register := Int(e, counter, 32, 0, count - 1), indices)
        at, condition = view.address(coords), e.all(takes_part, is_real, view.contains(coords))
        if isinstance(op, ops.Load):
            data.write(register, accesses.load(e, at, condition, ctx.scalar(op.fill), dtype, 1))
        else:
            accesses.store(e, at, condition, data.read(register), dtype)

    for run in () if isinstance(op, ops.Load) else runs:
        data.write(run[0], [ctx.registers(op.data)[register] for register in run])
    e.repeat(e.constant(0), e.constant(count), e.constant(1), move)
    return [value for run in runs for value in data.read(run[0], len(run))] if isinstance(op, ops.Load) else []
