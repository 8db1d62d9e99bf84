"""The layouts in which reductions, scans and sorts of several tiles work, and leave their results."""

from tilewright_dialect import ops
from tilewright_dialect.layouts.register_layout import Digit, Layout
from tilewright_lowering.analysis.layouts import one_per_warp, with_warps_outermost

_SPARED_BITS = 2  # of registers, for a selection to drop first


def power_of_two_above(n: int) -> int:
    return 1 << (n - 1).bit_length()


def working_layout(op: ops.Combining, layout: Layout) -> Layout:
    is_free = op.commutative and not isinstance(op, ops.ScanWith)
    return layout if is_free else with_warps_outermost(layout, op.axis)


def result_layout(op: ops.Jointly, layout: Layout) -> Layout:
    """Given that of the sources."""
    match op:
        case ops.ReduceWith():
            return layout.without(op.axis)
        case ops.WarpReduceWith():
            return one_per_warp(layout, op.axis)
        case ops.ScanWith():
            return working_layout(op, layout)
        case ops.Sort():
            size = power_of_two_above(op.count)
            return cut_to(network_layout(in_bits(layout, op.axis), op.axis, size), op.axis, size)
    return layout


def in_bits(layout: Layout, axis: int) -> Layout:
    """The nearest layout that covers a power of two along `axis`. Warps that would spoil that hold copies."""
    if (cover := layout.cover[axis]) == power_of_two_above(cover):
        return layout
    kept = layout.mapped(layout.rank, lambda d: [Digit(d.size)] if d.axis == axis and d.size & d.size - 1 else [d])
    strides, covered = {}, 1
    for digit in kept.digits_along(axis):
        strides[digit], covered = covered, covered * digit.size
    kept = kept.mapped(layout.rank, lambda d: [d._replace(stride=strides.get(d, d.stride))])
    top = Digit(power_of_two_above(cover) // covered, axis, covered)
    return Layout.of(layout.rank, [*kept.registers, top], kept.lanes, kept.warps)


def binary_digits(digits: tuple[Digit, ...], axis: int) -> list[Digit]:
    """The same digits, with those along `axis` split into bits."""
    return [
        part
        for d in digits
        for part in ([Digit(2, axis, d.stride << n) for n in range(d.size.bit_length() - 1)] if d.axis == axis else [d])
    ]


def bits_along(digits: tuple[Digit, ...], axis: int) -> list[Digit]:
    return [digit for digit in binary_digits(digits, axis) if digit.axis == axis]


def network_layout(layout: Layout, axis: int, kept: int) -> Layout:
    """The same registers, numbered along `axis` to suit a bitonic network that keeps the least `kept` keys.

    Low bits take the most steps, so they are those of registers. A selection drops its top bit again and again, which
    saves work only if that too is a register's.
    """
    registers, lanes, warps = (bits_along(digits, axis) for digits in (layout.registers, layout.lanes, layout.warps))
    order = registers + lanes + warps
    if 2 * kept < layout.cover[axis]:
        first, last = registers[:-_SPARED_BITS], registers[-_SPARED_BITS:]
        low = (first + lanes + last + warps)[: kept.bit_length() - 1]
        order = low + [digit for digit in warps + lanes + registers if digit not in low]
    return renumbered(layout, axis, order)


def renumbered(layout: Layout, axis: int, order: list[Digit]) -> Layout:
    """The same registers, with the bits of a position along `axis` in another order, lowest first."""
    strides = {bit.stride: 1 << place for place, bit in enumerate(order)}
    groups = (binary_digits(digits, axis) for digits in (layout.registers, layout.lanes, layout.warps))
    return Layout.of(
        layout.rank, *([d._replace(stride=strides[d.stride]) if d.axis == axis else d for d in g] for g in groups)
    )


def cut_to(layout: Layout, axis: int, size: int) -> Layout:
    """Of the first `size` elements along `axis`, a power of two. The threads that held the others hold copies."""

    def cut(digit: Digit) -> list[Digit]:
        if digit.axis != axis:
            return [digit]
        used = max(min(digit.size, size // digit.stride), 1)
        return [Digit(used, axis, digit.stride), Digit(digit.size // used)]

    return layout.mapped(layout.rank, cut)
