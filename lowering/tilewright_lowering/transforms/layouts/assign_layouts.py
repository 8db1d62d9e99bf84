"""Layout propagation: gives each tile a register layout, and converts or rematerialises it where two uses differ."""

import math
from collections import defaultdict, deque
from operator import methodcaller

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op, defining_op
from tilewright_dialect.layouts.register_layout import Layout
from tilewright_dialect.locations import error_at
from tilewright_dialect.resources import MAX_ELEMENTS_PER_THREAD
from tilewright_dialect.structure import Kernel, Role, nested_in
from tilewright_dialect.targets import Target
from tilewright_lowering.analysis.dependence import carried_groups
from tilewright_lowering.analysis.layouts import assigned_layout, holds_all_of, renaming, with_warps_outermost
from tilewright_lowering.analysis.memory.transfers import transfer_layout
from tilewright_lowering.analysis.memory.views import ViewInfo, warps_at
from tilewright_lowering.analysis.resources.budget import spare_bytes
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges
from tilewright_lowering.builders.rewriting import Uses, after, remove_dead_code
from tilewright_lowering.builders.tiles import tiles_defined_by
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.transforms.layouts import layout_rules as rules
from tilewright_lowering.transforms.layouts.coalescing import Coalescing
from tilewright_lowering.transforms.layouts.layout_rules import Link
from tilewright_lowering.transforms.layouts.operand_layouts import operand_seeds

_RECOMPUTE_OPS = 32
_RELOAD_ELEMENTS = 1024


@kernel_pass("tile-assign-layouts")
def assign_layouts(kernel: Kernel, options: Options) -> None:
    """Choose the warp count and each tile's register layout: from the matrix units first, then from memory.

    Tiles that already have a layout keep it.
    """
    operations = nested_in(kernel.body)
    tile_ops = [op for operation in operations if (op := as_tile_op(operation))]
    kernel.warps = max((role.warps for role in kernel.roles), default=kernel.warps or rules.default_warps(tile_ops))
    owners = {value: operation for operation in operations for value in tiles_defined_by(operation)}
    links = [link for operation in operations for link in rules.links_of(operation)]
    recomputer = _Recomputer(tile_ops)
    chosen = _choose(owners, links, tile_ops, recomputer, options.target)
    for value, layout in chosen.items():
        _check(value, layout, owners[value])
        value.set_type(types.with_layout(value.type, layout))
    for link in links:
        _honour(link, recomputer)
    _coalesce(kernel, tile_ops, recomputer, options.target)
    for op in tile_ops:
        if isinstance(op, ops.TileAccess):
            _honour_indices(op, recomputer)
    remove_dead_code(kernel.operation)


def _check(value: ir.Value, layout: Layout, owner: ir.Operation) -> None:
    warps = warps_at(owner)
    if layout.warp_count != warps and owner.name != ops.WarpPart.name:
        cause = f"it is for {layout.warp_count} warps, and {warps} run here"
        raise error_at(owner.location, "this tile's layout does not fit", cause=cause, remedy="leave the layout out")
    if layout.register_count > MAX_ELEMENTS_PER_THREAD:
        raise error_at(
            owner.location,
            "this tile is too large for the registers",
            cause=f"{types.describe(value.type)} on {warps} warps gives each thread {layout.register_count} elements, "
            f"and the limit is {MAX_ELEMENTS_PER_THREAD}",
            remedy="use a smaller tile in a loop, or more warps",
        )


def _choose(
    owners: dict[ir.Value, ir.Operation], links: list[Link], tile_ops: list[Op], cheap: "_Recomputer", target: Target
) -> dict[ir.Value, Layout]:
    onward, back = defaultdict(list), defaultdict(list)
    for link in links:
        onward[link.operand].append((link.result, link.forward))
        if not rules.is_derived(link.operand):
            back[link.result].append((link.operand, link.backward))
    indexed = [op for op in tile_ops if isinstance(op, ops.RegisterAccess)]
    for access in indexed:
        for gather in ViewInfo.of(access.tensor).gathers.values():
            if not rules.is_derived(gather.indices):
                back[access.data].append((gather.indices, methodcaller("with_axes", gather.spanned)))
    # A loop's result and its block argument are one value.
    loops = {owner for owner in owners.values() if len(owner.regions)}
    twins = {value: values for loop in loops for values, _ in carried_groups(loop) for value in values}
    chosen: dict[ir.Value, Layout] = {}
    # A tile that can be recomputed in any layout has little claim on the layouts of its uses.
    strong: deque[tuple[ir.Value, Layout | None]] = deque()
    weak: deque[tuple[ir.Value, Layout | None]] = deque()

    def spread(seeds: list[tuple[ir.Value, Layout]]) -> None:
        strong.extend(seeds)
        while strong or weak:
            value, layout = (strong or weak).popleft()
            if layout and value not in chosen:
                chosen[value] = layout
                strong.extendleft((twin, layout) for twin in twins.get(value, ()))
                strong.extend((other, rule(layout)) for other, rule in back[value] if other not in chosen)
                queue = weak if value in cheap.costs else strong
                queue.extend((other, rule(layout)) for other, rule in onward[value] if other not in chosen)

    given = [(value, layout) for value in owners if (layout := types.layout_of(value.type))]
    dots = [op for op in tile_ops if isinstance(op, ops.MatrixMultiply)]
    whole_rows = any(isinstance(op, ops.Reduce) for op in tile_ops) and len(dots) > 1
    spread(given + [(dot.result, rules.accumulator_layout(dot, target, whole_rows)) for dot in dots])
    for dot in dots:
        if isinstance(dot, ops.Dot) and not (dot.lhs in chosen and dot.rhs in chosen):
            spread(operand_seeds(dot, chosen[dot.result], target))
    ranges = IntegerRanges()
    wishes = [Coalescing(op, ranges, target) for op in indexed if op.data in owners and op.data not in chosen]
    seeds: list[tuple[ir.Value, Coalescing | None]] = [(w.op.data, w) for w in sorted(wishes, key=lambda w: w.rank)]
    seeds += [(value, None) for value in owners]
    scanned = {types.shape_of(op.source.type): op.axis for op in tile_ops if rules.keeps_order(op)}

    def scattered_by(value: ir.Value, layout: Layout) -> list[Coalescing]:
        """The accesses that would need a layout conversion, were that layout to spread."""
        known = len(chosen)
        spread([(value, layout)])
        reached = dict(chosen.popitem() for _ in range(len(chosen) - known))
        return [w for w in wishes if w.op.data in reached and w.better_than(reached[w.op.data], 0)]

    for value, wish in sorted(seeds, key=lambda seed: -math.prod(types.shape_of(seed[0].type))):
        if value not in chosen and not rules.is_derived(value):
            if wish and len(wishes) > 2 and len(losers := scattered_by(value, wish.natural)) > 1:
                rival = losers[0]  # one transposed tensor among several others is the one to convert
                if rival.rank == wish.rank and len(scattered_by(rival.op.data, rival.natural)) < len(losers):
                    spread([(rival.op.data, rival.natural)])
            natural = wish.natural if wish else rules.natural_layout(value, warps_at(owners[value]))
            # What a scan needs serves memory as well, and saves a conversion.
            along = scanned.get(types.shape_of(value.type))
            spread([(value, natural if along is None else with_warps_outermost(natural, along))])
    return chosen


def _honour(link: Link, recomputer: "_Recomputer") -> None:
    op = as_tile_op(link.user)
    is_avoidable = isinstance(op, ops.Rearrangement) and link.operand in recomputer.costs
    matters = link.binding or (is_avoidable and isinstance(op, ops.Rearrangement) and renaming(op) is None)
    if matters and (wanted := link.backward(assigned_layout(link.result))):
        link.user.operands[link.index] = recomputer.obtain(link.operand, wanted)


def _coalesce(kernel: Kernel, tile_ops: list[Op], recomputer: "_Recomputer", target: Target) -> None:
    """Gives an access a layout of its own, where the tile's would scatter it."""
    accesses = [
        op
        for op in tile_ops
        if isinstance(op, ops.RegisterAccess) and types.is_tile(op.data.type) and types.is_global(op.tensor.type)
    ]
    has_roles, ranges = bool(kernel.roles), IntegerRanges()
    wishes = [Coalescing(op, ranges, target) for op in accesses if _may_be_converted(op, has_roles)]
    # Until dots have their instructions, buffers are still to come. A role's layout conversions share one.
    is_settled = not any(isinstance(op, ops.AnyDot) for op in tile_ops)
    spare = spare_bytes(kernel, target) if wishes and has_roles and is_settled else 0
    wishes = [wish for wish in wishes if wish.better_than(assigned_layout(wish.op.data), spare)]
    spare //= len({role.operation for wish in wishes if (role := Role.around(wish.op.operation))}) or 1
    for wish in wishes:
        op = wish.op
        if not (layout := wish.better_than(assigned_layout(op.data), spare)):
            continue
        if isinstance(op, ops.Store | ops.Atomic):
            op.value = recomputer.obtain(op.value, layout)
            for result in op.operation.results:
                result.set_type(op.value.type)
        elif is_settled:
            uses, type_ = Uses(op.data), op.data.type
            op.data.set_type(types.with_layout(type_, layout))
            with after(op.operation):
                uses.replace_with(ops.ConvertLayout.build(op.data, type=type_))


def _may_be_converted(op: ops.RegisterAccess, has_roles: bool) -> bool:
    if isinstance(op, ops.Load):
        return has_roles  # until then it may yet become a copy
    return not isinstance(op, ops.AtomicCas) and not (isinstance(op, ops.Atomic) and any(op.result.uses))


def _honour_indices(op: ops.TileAccess, recomputer: "_Recomputer") -> None:
    for gather in ViewInfo.of(op.tensor).gathers.values():
        if isinstance(op, ops.Transfer):
            layout = transfer_layout(op)
        else:
            assert isinstance(op, ops.RegisterAccess)
            layout = types.layout_of(op.data.type) or Layout.uniform(warps_at(op.operation), len(op.coords))
        gather.indices = recomputer.obtain(gather.indices, layout.with_axes(gather.spanned))


class _Recomputer:
    """Provides a tile in another layout: by computing it afresh where that is cheap, else by converting it."""

    def __init__(self, tile_ops: list[Op]) -> None:
        self.costs: dict[ir.Value, int] = {}
        self._made: dict[tuple[ir.Value, Layout], ir.Value] = {}
        for op in tile_ops:
            if _is_cheap(op) and types.is_tile(op.operation.result.type):
                tiles = [value for value in op.operation.operands if types.is_tile(value.type)]
                if (cost := 1 + sum(self.costs.get(tile, _RECOMPUTE_OPS) for tile in tiles)) <= _RECOMPUTE_OPS:
                    self.costs[op.operation.result] = cost

    def obtain(self, value: ir.Value, layout: Layout) -> ir.Value:
        if assigned_layout(value) == layout:
            return value
        if (value, layout) not in self._made:
            self._made[value, layout] = self._make(value, layout)
        return self._made[value, layout]

    def _make(self, value: ir.Value, layout: Layout) -> ir.Value:
        owner, type_ = value.owner, types.with_layout(value.type, layout)
        if isinstance(owner, ir.Block):
            with ir.InsertionPoint.at_block_begin(owner), owner.owner.location:
                return ops.ConvertLayout.build(value, type=type_)
        owner = owner.operation
        if value in self.costs and not holds_all_of(assigned_layout(value), layout, types.shape_of(type_)):
            wanted = [(link, link.backward(layout)) for link in rules.links_of(owner)]
            if all(each for _, each in wanted):
                operands = {link.index: self.obtain(link.operand, each) for link, each in wanted if each}
                with after(owner):
                    copy = owner.clone().operation
                for index, operand in operands.items():
                    copy.operands[index] = operand
                copy.result.set_type(type_)
                self.costs[copy.result] = self.costs[value]
                return copy.result
        with after(owner):
            return ops.ConvertLayout.build(value, type=type_)


def _is_cheap(op: Op) -> bool:
    if isinstance(op, ops.Load) and not op.ordered:
        shape = op.access_shape()
        return math.prod(shape) == max(shape) <= _RELOAD_ELEMENTS and not isinstance(defining_op(op.source), ops.Gather)
    return isinstance(op, ops.Splat | ops.Arange | ops.Elementwise | ops.Broadcast | ops.Transpose | ops.Reshape)
