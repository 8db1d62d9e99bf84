"""The last resort of a load or store: a loop over the thread's elements.

Unrolled, a large share or a division for each element would set the register count and the compile time of the whole
kernel. So the elements pass through the thread's local memory, where a loop can index them.
"""

from collections.abc import Callable

from mlir import ir

from tilewright_dialect.dtypes import INT64, DType
from tilewright_dialect.layouts.fragments import VECTOR_BYTES
from tilewright_dialect.layouts.register_layout import digit_values
from tilewright_lowering.patterns.addressing import Address, address
from tilewright_lowering.patterns.emit.emitter import Emitter, Flag
from tilewright_lowering.patterns.emit.integers import Int, Number, less, value_of
from tilewright_lowering.patterns.emit.words import Words, from_words, to_words, word_shape
from tilewright_lowering.patterns.memory import accesses
from tilewright_lowering.patterns.memory.accesses import Write
from tilewright_lowering.patterns.memory.elements import Elements
from tilewright_lowering.patterns.memory.shares import Share


class LocalArray:
    def __init__(self, e: Emitter, purpose: object, dtype: DType, count: int) -> None:
        self.e, self.dtype = e, dtype
        self.start = e.local_bytes(purpose, count * dtype.itemsize, VECTOR_BYTES)

    def _at(self, index: Number) -> Address:
        return address(self.e, "local", self.start, index * self.dtype.itemsize)

    def read(self, index: Number, count: int = 1) -> Words:
        bits, words = word_shape(self.dtype, count)
        return accesses.load_words(self.e, self._at(index), True, [self.e.undefined(self.e.integer_type(bits))] * words)

    def element(self, index: Number) -> ir.Value:
        return from_words(self.e, self.read(index), self.dtype)[0]

    def write(self, index: Number, words: Words) -> None:
        accesses.store_words(self.e, self._at(index), True, words)


def _locate(elements: Elements, register: Number, indices: dict[int, LocalArray]) -> tuple[list[Number], Flag]:
    """The coordinates of a register that is known only at run time, and whether it is no padding."""
    e, layout = elements.e, elements.layout
    digits = digit_values(layout.registers, register)
    offsets = [sum(value * d.stride for d, value in digits if d.axis == axis) for axis in range(layout.rank)]
    coords = [first + offset for first, offset in zip(elements.first, offsets, strict=True)]
    for axis, array in indices.items():
        position: Number = 0
        for digit, value in reversed(digits):
            position = position * digit.size + value if digit.axis == axis else position
        position = register if axis in elements.elementwise else position
        coords[axis] = Int(e, array.read(position)[0], 64, *INT64.int_range)
    padded = [axis for axis, extent in enumerate(elements.shape) if layout.cover[axis] > extent]
    return coords, e.all(*(less(elements.origin[axis] + offsets[axis], elements.shape[axis]) for axis in padded))


def _each_element(share: Share, move: Callable[[Number, Address, Flag], None]) -> None:
    e, elements, view, count = share.e, share.elements, share.any_view.pinned(), share.layout.register_count
    indices = {axis: LocalArray(e, axis, INT64, len(by_offset)) for axis, by_offset in elements.indices.items()}
    for axis, array in indices.items():
        for position, index in enumerate(elements.indices[axis].values()):
            array.write(position, [value_of(e, index, 64)])

    def body(counter: ir.Value) -> None:
        coords, is_real = _locate(elements, register := Int(e, counter, 32, 0, count - 1), indices)
        at, is_inside = view.locate(coords)
        move(register, at, e.all(share.takes_part, is_real, is_inside))

    e.repeat(e.constant(0), e.constant(count), e.constant(1), body)


def _is_in_order(groups: list[list[int]]) -> bool:
    order = [register for group in groups for register in group]
    return order == sorted(order)


def load(share: Share, fill: ir.Value) -> list[Words]:
    e, dtype, data = share.e, share.dtype, LocalArray(share.e, "elements", share.dtype, share.layout.register_count)

    def move(register: Number, at: Address, condition: Flag) -> None:
        data.write(register, accesses.load_words(e, at, condition, to_words(e, [fill], dtype)))

    _each_element(share, move)
    if _is_in_order(share.groups):
        return [data.read(group[0], len(group)) for group in share.groups]
    return [to_words(e, [data.element(register) for register in group], dtype) for group in share.groups]


def write(share: Share, vectors: list[Words], put: Write) -> None:
    e, dtype, data = share.e, share.dtype, LocalArray(share.e, "elements", share.dtype, share.layout.register_count)
    is_in_order = _is_in_order(share.groups)
    for group, words in zip(share.groups, vectors, strict=True):
        if is_in_order:
            data.write(group[0], words)
        else:
            for register, value in zip(group, from_words(e, words, dtype), strict=True):
                data.write(register, to_words(e, [value], dtype))
    _each_element(share, lambda register, at, condition: put(at, condition, data.read(register)))
