"""Layouts for the operands that a mainloop computes from what it loads, as it does when it dequantises weights.

Those loads are prefetched into shared memory, from where any layout can read them. So the dot chooses, and not they.
"""

import math

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.layouts.fragments import VECTOR_BYTES, WarpGrid, coalesced, is_accumulator
from tilewright_dialect.layouts.register_layout import Layout
from tilewright_dialect.resources import MOST_LHS_REGISTERS, tile_registers
from tilewright_dialect.structure import Loop, definer, is_within, loops_around
from tilewright_dialect.targets import Target
from tilewright_lowering.analysis.memory.tensor_memory import suits_tensor_memory
from tilewright_lowering.analysis.memory.views import ViewInfo
from tilewright_lowering.transforms.layouts.layout_rules import links_of

_SMALL = 8  # a tile that is so many times smaller than the operand, such as its scales, may be converted


def is_only_loaded(value: ir.Value) -> bool:
    while isinstance(op := defining_op(value), ops.Transpose):
        value = op.source
    return isinstance(op, ops.Load) or types.is_shared(value.type)


def operand_seeds(dot: ops.Dot, result: Layout, target: Target) -> list[tuple[ir.Value, Layout]]:
    """The left operand as fragments if it can be. Otherwise each in whole vectors, for the store to its buffer."""
    seeds = []
    for value in (dot.lhs, dot.rhs):
        if is_only_loaded(value):
            continue
        may_be_fragments = (
            value == dot.lhs and is_accumulator(result, dot.sizes[:2]) and not suits_tensor_memory(dot, target)
        )
        if may_be_fragments and (fragments := as_fragments(value, dot, WarpGrid.of(result))):
            seeds.append((value, fragments))
            continue
        shape, itemsize = types.shape_of(value.type), types.dtype_of(value.type).itemsize
        vectors = [coalesced(shape, inner, itemsize, result.warp_count) for inner in (1, 0)]
        if costs := {each: cost for each in vectors if (cost := _load_instructions(value, each, dot))}:
            seeds.append((value, min(costs, key=costs.__getitem__)))
    return seeds


def as_fragments(value: ir.Value, dot: ops.Dot, grid: WarpGrid, is_transposed: bool = False) -> Layout | None:
    """The layout in which `value`, or its transpose, is a left operand in registers, if it is cheap to make it so."""
    (m, k), dtype = types.shape_of(value.type)[:: -1 if is_transposed else 1], types.dtype_of(value.type)
    layout = grid.lhs(m, k, dtype.itemsize)
    if layout.has_copies or tile_registers(layout, dtype) > MOST_LHS_REGISTERS:
        return None
    layout = layout.with_axes((1, 0)) if is_transposed else layout
    cost = _load_instructions(value, layout, dot)
    return layout if cost and cost < layout.register_count else None


def _load_instructions(operand: ir.Value, layout: Layout, dot: ops.Dot) -> int | None:
    """How many a thread takes for `operand` in `layout`; None unless the loop can prefetch all its large parts."""
    loop = next(iter(loops_around(dot.operation)), None)
    if loop is None or loop.name != Loop.OP_NAME or Loop(loop).stages == 1:
        return None
    size, count, pending, seen = math.prod(types.shape_of(operand.type)), 0, [(operand, layout)], {operand}
    while pending:
        value, layout = pending.pop()
        op, is_small = defining_op(value), _SMALL * math.prod(types.shape_of(value.type)) < size
        if not is_within(definer(value), loop) and not isinstance(op, ops.Splat | ops.Broadcast | ops.Arange):
            op = None
        if isinstance(op, ops.Load) and (each := _instructions_of(op, layout)):
            count += each
        elif isinstance(op, ops.Elementwise | ops.Rearrangement | ops.Splat | ops.Arange):
            for link in links_of(op.operation):
                if (wanted := link.backward(layout)) is None and not is_small:
                    return None
                if wanted and link.operand not in seen:
                    seen.add(link.operand)
                    pending.append((link.operand, wanted))
        elif not is_small:
            return None
    return count


def _instructions_of(load: ops.Load, layout: Layout) -> int | None:
    place, itemsize = ViewInfo.of(load.source), types.dtype_of(load.result.type).itemsize
    if types.is_global(load.source.type) and not (place.is_aligned and place.inner is not None):
        return None
    inner = layout.rank - 1 if place.inner is None else place.inner
    copies = math.prod(digit.size for digit in layout.warps if digit.axis is None)
    run = math.gcd(layout.run_along(inner), VECTOR_BYTES // itemsize)
    run = max(run, 2) if itemsize == 2 else run  # `ldmatrix` transposes
    return -(-layout.register_count // run) * min(copies, 2)
