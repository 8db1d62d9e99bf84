"""Swizzle selection: chooses how each shared buffer is arranged."""

from collections import defaultdict
from collections.abc import Iterator

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op
from tilewright_dialect.layouts.shared_layout import CHUNK_BYTES, SharedLayout
from tilewright_dialect.structure import Kernel
from tilewright_dialect.targets import Target
from tilewright_lowering.analysis.memory.views import ViewInfo, root_of, tile_ops
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.transforms.layouts.layout_rules import may_lie_either_way

Use = tuple[Op, ir.Value]


@kernel_pass("tile-assign-swizzles")
def assign_swizzles(kernel: Kernel, options: Options) -> None:
    """Give each buffer the contiguous axis that its dots and copies want, and the widest swizzle that fits."""
    operations = tile_ops(kernel.body)
    uses: dict[ir.Value, list[Use]] = defaultdict(list)
    for op in operations:
        for use in op.memory_uses():
            uses[root_of(use.view)].append((op, use.view))
    for buffer in operations:
        if isinstance(buffer, ops.Buffer) and buffer.inner < 0:
            shape, itemsize = buffer.layout.shape, buffer.layout.itemsize
            direct = [use for use in uses[buffer.result] if not ViewInfo.of(use[1]).is_regrouped]
            longest = max((axis for axis, extent in enumerate(shape) if extent > 1), default=len(shape) - 1)
            layout = SharedLayout.widest(shape, itemsize, next(_wanted_axes(direct, shape, options.target), longest))
            has_dot = any(isinstance(op, ops.AnyDot) for op, _ in direct)
            wants_rows = layout.panel == CHUNK_BYTES or any(_moves_single_rows(use, layout) for use in direct)
            buffer.inner, buffer.panel = layout.inner, 0 if wants_rows and not has_dot else layout.panel


def _wanted_axes(uses: list[Use], shape: tuple[int, ...], target: Target) -> Iterator[int]:
    """Most pressing first: not every operand of a dot may lie either way."""
    dots = [(op, ViewInfo.of(view).axes[int(view == op.lhs)]) for op, view in uses if isinstance(op, ops.AnyDot)]
    yield from (depth for dot, depth in dots if not may_lie_either_way(dot, target))
    for op, view in uses:
        inner = ViewInfo.of(op.tensor).inner if isinstance(op, ops.Transfer) else None
        if inner is not None and shape[axis := ViewInfo.of(view).axes[inner]] > 1:
            yield axis
    yield from (depth for _, depth in dots)


def _moves_single_rows(use: Use, layout: SharedLayout) -> bool:
    op, view = use
    if not isinstance(op, ops.Transfer):
        return False
    row = ViewInfo.of(view).view_axis(layout.row_axis)
    is_scatter = isinstance(op, ops.StoreBuffer) and bool(ViewInfo.of(op.tensor).gathers)
    return is_scatter or row is None or types.shape_of(view.type)[row] == 1
