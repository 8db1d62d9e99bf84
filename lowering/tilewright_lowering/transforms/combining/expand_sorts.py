"""Sorts as bitonic networks.

Phase p merges pairs of sorted runs, one rising and one falling, by compare-exchanges at distances 2^(p-1) down to 1.
Every step here is ascending: a run that is to fall has its keys inverted for that phase. To keep only the least k keys,
runs of k are sorted, and then the tile is halved again and again: the lesser of each two keys of a rising and a
falling run are their k least, in an order that one more merge sorts.
"""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.dtypes import INT32
from tilewright_dialect.layouts.fragments import VECTOR_BYTES
from tilewright_dialect.layouts.register_layout import Digit, Layout, Shape
from tilewright_dialect.structure import Kernel
from tilewright_lowering.analysis.combining import (
    binary_digits,
    bits_along,
    cut_to,
    in_bits,
    network_layout,
    power_of_two_above,
    renumbered,
)
from tilewright_lowering.analysis.layouts import assigned_layout
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.builders.rewriting import before, erase
from tilewright_lowering.builders.tiles import in_layout
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass


@kernel_pass("tile-expand-sorts")
def expand_sorts(kernel: Kernel, options: Options) -> None:
    """Turn each sort into a bitonic network: in registers, by shuffles, and between warps by layout conversions."""
    sorts = [op for op in tile_ops(kernel.body) if isinstance(op, ops.Sort)]
    for op in sorts:
        with before(op.operation):
            for old, new in zip(op.results, _sorted(op), strict=True):
                old.replace_all_uses_with(in_layout(new, assigned_layout(old)))
    erase(op.operation for op in sorts)


def _sorted(op: ops.Sort) -> list[ir.Value]:
    kept = power_of_two_above(op.count)
    keys = _Keys(op.sources, op.axis)
    keys.number_for(kept)
    for run in (1 << phase for phase in range(1, kept.bit_length())):
        keys.merge(run, falling=run if run < kept else keys.extent // 2 * (keys.extent > kept))
    while keys.extent > kept:
        keys.halve(kept)
        keys.merge(kept, falling=keys.extent // 2 * (keys.extent > kept))
    keys.invert(0)
    keys.take(op.count)
    return keys.words


class _Keys:
    """The tiles of a sort as they pass through the network."""

    def __init__(self, words: list[ir.Value], axis: int) -> None:
        self.words, self.axis = words, axis
        self.inverted = 0  # the keys are inverted where a position has this bit

    @property
    def layout(self) -> Layout:
        return assigned_layout(self.words[0])

    @property
    def extent(self) -> int:
        return types.shape_of(self.words[0].type)[self.axis]

    def number_for(self, kept: int) -> None:
        """Fills the padding with the greatest key. Where a key starts does not matter, so none has to move."""
        layout, extent = in_bits(self.layout, self.axis), self.extent
        self._convert(layout)
        if extent < (cover := layout.cover[self.axis]):
            self._relabel(cover, layout)
            positions = self._positions()
            is_real = ops.Compare.build(positions, _filled(positions, extent), predicate="lt")
            self.words = [ops.Select.build(is_real, word, _filled(word, -1)) for word in self.words]
        self._relabel(cover, network_layout(layout, self.axis, kept))

    def merge(self, run: int, falling: int) -> None:
        """Sorts each bitonic run of this length: downwards where its positions have the bit `falling`."""
        self.invert(falling)
        layout, distances = self.layout, [run >> step for step in range(1, run.bit_length())]
        between_warps = [bit.stride for bit in bits_along(layout.warps, self.axis) if bit.stride < run]
        if between_warps:
            far = [distance for distance in distances if distance >= min(between_warps)]
            self._exchange_between_warps(far)
            distances = distances[len(far) :]
        self._exchange(distances)

    def halve(self, kept: int) -> None:
        """Keeps the lesser of each two keys that are half the tile apart."""
        self.invert(0)
        half = self.extent // 2
        if any(bit.stride == half for bit in bits_along(self.layout.warps, self.axis)):
            # The threads that held what has been dropped hold copies from here on, and so do the warps.
            layout = cut_to(self.layout, self.axis, kept)
            rest = Digit(self.extent // kept, self.axis, kept)
            self._convert(Layout.of(layout.rank, [*layout.registers, rest], layout.lanes, layout.warps))
        self._exchange([half])
        self.take(half)

    def take(self, count: int) -> None:
        """The first `count` keys. Lanes that held others now hold padding."""
        if count < self.extent:
            shape, layout, rank = self._shape(count), self.layout, self.layout.rank
            registers = [d for d in binary_digits(layout.registers, self.axis) if not self._is_beyond(d, count)]
            layout = Layout.of(rank, registers, layout.lanes, layout.warps)
            self.words = [
                ops.Extract.build(word, type=_type(word, shape, layout), starts=(0,) * rank, steps=(1,) * rank)
                for word in self.words
            ]

    def invert(self, bit: int) -> None:
        """Leaves the keys inverted where a position has `bit`, and nowhere else."""
        if bits := [each for each in (self.inverted, bit) if each and self.inverted != bit]:
            positions = self._positions()
            masked = [ops.And.build(positions, _filled(positions, each)) for each in bits]
            flags = [ops.Compare.build(each, _filled(positions, 0), predicate="ne") for each in masked]
            changes = ops.Xor.build(*flags) if len(flags) > 1 else flags[0]
            self.words = [
                ops.Xor.build(word, ops.Select.build(changes, _filled(word, -1), _filled(word, 0)))
                for word in self.words
            ]
        self.inverted = bit

    def _is_beyond(self, digit: Digit, count: int) -> bool:
        return digit.axis == self.axis and digit.stride >= count

    def _shape(self, extent: int) -> Shape:
        return tuple(extent if a == self.axis else n for a, n in enumerate(types.shape_of(self.words[0].type)))

    def _positions(self) -> ir.Value:
        shape, layout = self._shape(self.extent), self.layout
        row = ops.Arange.build(type=types.tile_type((self.extent,), INT32, layout.with_axes([self.axis])))
        axes = [axis if axis == self.axis else None for axis in range(layout.rank)]
        line = [1 if axis is None else self.extent for axis in axes]
        row = ops.Reshape.build(row, type=types.tile_type(line, INT32, layout.with_axes(axes)))
        return ops.Broadcast.build(row, type=types.tile_type(shape, INT32, layout))

    def _convert(self, layout: Layout) -> None:
        self.words = [in_layout(word, layout) for word in self.words]

    def _relabel(self, extent: int, layout: Layout) -> None:
        self.words = [ops.Relabel.build(word, type=_type(word, self._shape(extent), layout)) for word in self.words]

    def _exchange_between_warps(self, distances: list[int]) -> None:
        """Meanwhile, neighbouring lanes are given neighbouring vectors, so that shared memory has no bank conflicts."""
        layout, axis = self.layout, self.axis
        registers, lanes, warps = (bits_along(each, axis) for each in (layout.registers, layout.lanes, layout.warps))
        vector = (VECTOR_BYTES // types.dtype_of(self.words[0].type).itemsize).bit_length() - 1
        order = registers[:vector] + lanes + registers[vector:] + warps
        if layout.cover[axis] > self.extent:  # padding has to stay at the end
            order.sort(key=lambda bit: bit.stride)
        striped, strides = renumbered(layout, axis, order), [bit.stride for bit in order]
        self._relabel(self.extent, striped)
        self._convert(renumbered(_within_warps(layout, axis, distances), axis, order))
        self._exchange([1 << strides.index(distance) for distance in distances])
        self._convert(striped)
        self._relabel(self.extent, layout)

    def _exchange(self, distances: list[int]) -> None:
        if distances:
            (first, *rest), results = self.words, [word.type for word in self.words]
            self.words = ops.CompareExchange.build_all(first, rest, types=results, axis=self.axis, distances=distances)


def _type(like: ir.Value, shape: Shape, layout: Layout) -> ir.Type:
    return types.tile_type(shape, types.dtype_of(like.type), layout)


def _filled(like: ir.Value, number: int) -> ir.Value:
    return ops.Splat.build(ops.Constant.of(number, types.dtype_of(like.type)), type=like.type)


def _within_warps(layout: Layout, axis: int, distances: list[int]) -> Layout:
    """A layout with no warp digit among `distances`: each trades places with a lower bit, while there is one."""
    registers, lanes, warps = (binary_digits(each, axis) for each in (layout.registers, layout.lanes, layout.warps))
    spare = [
        (group, index)
        for group in (lanes, registers)
        for index, digit in enumerate(group)
        if digit.axis == axis and digit.stride < min(distances)
    ]
    for place, digit in enumerate(warps):
        if digit.axis == axis and digit.stride in distances:
            if spare:
                group, index = spare.pop()
                warps[place], group[index] = group[index], digit
            else:
                warps[place] = Digit(2)
                registers.append(digit)
    return Layout.of(layout.rank, registers, lanes, warps)
