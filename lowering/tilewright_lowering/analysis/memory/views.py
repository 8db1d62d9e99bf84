"""Which memory a view refers to, once `tile-flatten-views` has made it one subview of a root."""

from dataclasses import dataclass

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op, defining_op
from tilewright_dialect.layouts.register_layout import Shape
from tilewright_dialect.ops.memory import gathers_of
from tilewright_dialect.structure import Kernel, Role, ancestors, nested_in
from tilewright_lowering.analysis.scalars.linear import Linear
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges


def same(first: ir.Value | None, second: ir.Value | None) -> bool:
    """The bindings raise on comparing a value with None."""
    return first is second or (first is not None and second is not None and first == second)


def root_of(view: ir.Value) -> ir.Value:
    """The kernel argument, `tile.shared` or `tile.ring_buffer` under a view."""
    while True:
        match op := defining_op(view):
            case ops.View():
                view = op.source
            case ops.SlotBuffer():
                return op.buffer
            case _:
                return view


def slot_of(view: ir.Value) -> ir.Value | None:
    while isinstance(op := defining_op(view), ops.View):
        view = op.source
    return op.slot if isinstance(op, ops.SlotBuffer) else None


def tile_ops(block: ir.Block) -> list[Op]:
    return [op for operation in nested_in(block) if (op := as_tile_op(operation))]


def written_roots(block: ir.Block) -> set[ir.Value]:
    return {root_of(use.view) for op in tile_ops(block) for use in op.memory_uses() if use.effect.writes}


def is_read_only(view: ir.Value) -> bool:
    """Whether nothing writes to `view`, or to a view of it."""
    for user in filter(None, (as_tile_op(use.owner) for use in view.uses)):
        if any(use.effect.writes and use.view == view for use in user.memory_uses()):
            return False
        if isinstance(user, ops.View) and not is_read_only(user.result):
            return False
    return True


def kernel_of(operation: ir.Operation) -> Kernel:
    return next(Kernel(parent) for parent in ancestors(operation) if parent.name == Kernel.OP_NAME)


def warps_at(operation: ir.Operation) -> int:
    """How many warps execute `operation`."""
    return (Role.around(operation) or kernel_of(operation)).warps


def name_of(root: ir.Value) -> str:
    if isinstance(op := defining_op(root), ops.Buffer):
        return f"'{op.label}'" if op.label else "a shared buffer"
    kernel = Kernel(ir.BlockArgument(root).owner.owner)
    return f"'{kernel.argument_name(ir.BlockArgument(root).arg_number)}'"


def label_for(view: ir.Value) -> str:
    """That of a new buffer which holds a part of `view`."""
    return name_of(root_of(view)).strip("'")


@dataclass(frozen=True)
class ViewInfo:
    """A view as a subview of `base`, which is a root, a slot's buffer or a regrouped view."""

    base: ir.Value
    axes: tuple[int, ...]  # of `base`, for each axis of the view
    subview: ops.Subview | None
    gathers: dict[int, ops.Gather]

    @staticmethod
    def of(view: ir.Value) -> "ViewInfo":
        view, gathers = gathers_of(view)
        if isinstance(op := defining_op(view), ops.Subview):
            return ViewInfo(op.source, op.axes, op, gathers)
        if isinstance(op, ops.Index | ops.Slice | ops.Permute):
            raise op.error("this view has not been flattened", remedy="run --tile-flatten-views first")
        return ViewInfo(view, tuple(range(types.rank_of(view.type))), None, gathers)

    @property
    def is_regrouped(self) -> bool:
        """Whether `base` has strides of its own: it is reshaped, stepped, or of another type than its root."""
        return isinstance(defining_op(self.base), ops.Remap)

    @property
    def is_elementwise(self) -> bool:
        """Whether each element of an access has an index of its own."""
        return any(gather.is_elementwise for gather in self.gathers.values())

    @property
    def is_mappable(self) -> bool:
        """Whether a tensor map can describe this view of global memory."""
        is_plain = not self.gathers and not self.is_regrouped and types.rank_of(self.base.type) <= types.MAX_RANK
        return is_plain and self.is_aligned

    @property
    def is_mappable_on_the_device(self) -> bool:
        """Whether one may describe it once the kernel has found its strides."""
        return self.is_regrouped and not self.gathers and types.rank_of(self.base.type) <= types.MAX_RANK

    @property
    def buffer(self) -> ops.Buffer:
        found = defining_op(root_of(self.base))
        assert isinstance(found, ops.Buffer)
        return found

    @property
    def is_per_warp(self) -> bool:
        return isinstance(op := defining_op(root_of(self.base)), ops.Shared) and op.per_warp

    @property
    def argument(self) -> int:
        return ir.BlockArgument(root_of(self.base)).arg_number

    @property
    def is_aligned(self) -> bool:
        """Whether the global tensor under the view starts each row on a 16-byte boundary."""
        return Kernel(ir.BlockArgument(root_of(self.base)).owner.owner).is_aligned(self.argument)

    @property
    def may_be_aligned(self) -> bool:
        """Whether rows may start on 16-byte boundaries. A reshape can merge unaligned rows into aligned ones."""
        if types.is_shared(self.base.type):
            return True
        regroup = defining_op(self.base)
        return self.is_aligned or (isinstance(regroup, ops.Regroup) and types.rank_of(regroup.source.type) > 1)

    def view_axis(self, base_axis: int | None) -> int | None:
        return self.axes.index(base_axis) if base_axis in self.axes else None

    @property
    def inner(self) -> int | None:
        """The axis of the view along which elements are neighbours; for a regrouped view, may be."""
        if self.is_elementwise:
            return None
        if isinstance(remap := defining_op(self.base), ops.Remap):
            last = types.rank_of(self.base.type) - 1
            return None if isinstance(remap, ops.Step) and remap.axis == last else self.view_axis(last)
        if types.is_shared(self.base.type):
            return self.view_axis(self.buffer.layout.inner)
        return self.view_axis(types.unit_axis_of(self.base.type))

    def start(self, ranges: IntegerRanges, coords: list[ir.Value] | None = None) -> list[Linear]:
        """Where the element at `coords` lies, on each axis of `base`."""
        rank = types.rank_of(self.base.type)
        start = [ranges.form(value) for value in self.subview.origin] if self.subview else [Linear()] * rank
        for axis, value in zip(self.axes, coords or (), strict=False):
            start[axis] += ranges.form(value)
        return start

    def covers(self, ranges: IntegerRanges, shape: Shape, coords: list[ir.Value] | None = None) -> list[bool]:
        """For each axis, whether a tile of `shape` at `coords` is known to lie inside the view."""
        sizes = (
            [ranges.bounds(size)[0] for size in self.subview.sizes] if self.subview else types.shape_of(self.base.type)
        )
        starts = [ranges.bounds(value) for value in coords] if coords else [(0, 0)] * len(shape)
        return [
            axis not in self.gathers and not self.is_regrouped and low >= 0 and high + extent <= size
            for axis, ((low, high), extent, size) in enumerate(zip(starts, shape, sizes, strict=True))
        ]
