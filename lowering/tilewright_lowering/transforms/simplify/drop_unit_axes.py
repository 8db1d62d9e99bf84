"""Makes an access of a matrix out of one that has further axes of extent 1."""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import as_tile_op, defining_op
from tilewright_dialect.ops.memory import gathers_of
from tilewright_dialect.structure import Kernel
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.builders.rewriting import before, erase, remove_dead_code
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass


@kernel_pass("tile-drop-unit-axes")
def drop_unit_axes(kernel: Kernel, options: Options) -> None:
    """Index the tensor, where a matrix is reshaped from a load, or for a store, only to drop or add axes of extent 1.

    A loaded matrix can then reach a dot without passing through registers, and a dot's result can be staged.
    """
    replaced = []
    for op in tile_ops(kernel.body):
        if not isinstance(op, ops.Load | ops.Store) or (matrix := _reshaped(op)) is None or not _may_drop(op, matrix):
            continue
        with before(op.operation):
            view, coords = _indexed(op)
            if isinstance(op, ops.Load):
                matrix.replace_all_uses_with(ops.Load.build(view, op.fill, coords, type=matrix.type, evict=op.evict))
            else:
                ops.Store.create(matrix, view, coords)
                replaced.append(op.operation)
    erase(replaced)
    remove_dead_code(kernel.operation)


def _reshaped(access: ops.Load | ops.Store) -> ir.Value | None:
    """The tile on the other side of a reshape: the source of what is stored, or the only use of what is loaded."""
    if isinstance(access, ops.Store):
        return maker.source if isinstance(maker := defining_op(access.value), ops.Reshape) else None
    users = [as_tile_op(use.owner) for use in access.result.uses]
    return users[0].result if len(users) == 1 and isinstance(users[0], ops.Reshape) else None


def _may_drop(access: ops.RegisterAccess, matrix: ir.Value) -> bool:
    """The axis with stride 1 must stay, or the view would lose its vectors and its tensor map."""
    shape, tensor = access.access_shape(), access.tensor
    kept = [axis for axis, extent in enumerate(shape) if extent > 1]
    return (
        len(shape) > len(kept) == 2
        and types.shape_of(matrix.type) == tuple(shape[axis] for axis in kept)
        and types.is_global(tensor.type)
        and not access.ordered
        and types.unit_axis_of(tensor.type) in kept
        and not gathers_of(tensor)[1]
    )


def _indexed(access: ops.RegisterAccess) -> tuple[ir.Value, list[ir.Value]]:
    view = access.tensor
    coords: list[ir.Value] = []
    for extent, coord in zip(access.access_shape(), access.coords, strict=True):
        if extent == 1:
            view = ops.Index.build(view, coord, axis=len(coords))
        else:
            coords.append(coord)
    return view, coords
