"""The steps of a sorting network: between a thread's registers, or by shuffles."""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_lowering.analysis.combining import binary_digits, bits_along
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.emitter import Emitter
from tilewright_lowering.patterns.emit.integers import equal
from tilewright_lowering.patterns.reductions import from_other_lane

Key = list[ir.Value]


@pattern(ops.Relabel)
def lower_relabel(op: ops.Relabel, ctx: Context) -> list[ir.Value]:
    return ctx.registers(op.source)


@pattern(ops.CompareExchange)
def lower_compare_exchange(op: ops.CompareExchange, ctx: Context) -> list[Key]:
    e, layout, axis = ctx.e, ctx.layout(op.source), op.axis
    dtypes = [types.dtype_of(source.type) for source in op.sources]
    keys = [list(key) for key in zip(*map(ctx.registers, op.sources), strict=True)]
    in_registers = {bit.stride for bit in bits_along(layout.registers, axis)}
    in_lanes, below = {}, 1
    for bit in binary_digits(layout.lanes, axis):
        if bit.axis == axis:
            in_lanes[bit.stride] = below
        below *= bit.size
    for distance in op.distances:
        if distance in in_registers:
            for low, at in enumerate(layout.offsets):
                if not at[axis] & distance:
                    high = layout.register_at[(*at[:axis], at[axis] + distance, *at[axis + 1 :])]
                    keys[low], keys[high] = _in_order(e, keys[low], keys[high])
        elif lanes := in_lanes.get(distance):
            is_upper = e.flag(equal(ctx.threads.lane // lanes % 2, 1))
            for index, own in enumerate(keys):
                other = [from_other_lane(e, word, dtype, lanes) for word, dtype in zip(own, dtypes, strict=True)]
                keys[index] = _chosen(e, e.binary("xor", _is_less(e, own, other), is_upper), own, other)
        else:
            raise op.error(f"no warp holds keys that are {distance} apart", remedy="let --tile-expand-sorts make this")
    return [list(words) for words in zip(*keys, strict=True)]


def _is_less(e: Emitter, a: Key, b: Key) -> ir.Value:
    is_less = e.compare("ult", a[0], b[0])
    return e.select(e.compare("eq", a[0], b[0]), _is_less(e, a[1:], b[1:]), is_less) if a[1:] else is_less


def _chosen(e: Emitter, condition: ir.Value, a: Key, b: Key) -> Key:
    return [e.select(condition, x, y) for x, y in zip(a, b, strict=True)]


def _in_order(e: Emitter, a: Key, b: Key) -> tuple[Key, Key]:
    if len(a) == 1 and a[0].type == e.i64:  # its minimum and its maximum would each take a comparison
        least = e.binary("intr.umin", *a, *b)
        return [least], [e.binary("xor", e.binary("xor", *a, *b), least)]
    if len(a) == 1:
        return [e.binary("intr.umin", *a, *b)], [e.binary("intr.umax", *a, *b)]
    is_less = _is_less(e, a, b)
    return _chosen(e, is_less, a, b), _chosen(e, is_less, b, a)
