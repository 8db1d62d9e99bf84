"""Makes roles, for the passes that share a kernel's work out among warps."""

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import Op
from tilewright_dialect.structure import Kernel, Role
from tilewright_lowering.analysis.dependence import statements, terminator
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.builders.rewriting import before, clone, end_with


def wrap_in_role(kernel: Kernel, warps: int) -> Role:
    contents = statements(kernel.body)
    with before(terminator(kernel.body), kernel.operation.location):
        role = Role.create(warps)
        with ir.InsertionPoint(role.body):
            end = end_with()
    for operation in contents:
        operation.move_before(end)
    return role


def clone_role(role: Role, warps: int, location: ir.Location) -> tuple[Role, dict[ir.Operation, ir.Operation]]:
    """A copy of `role` in front of it, for `keep_only` to cut down to its share. Also gives the copy of each op."""
    with before(role.operation):
        copies = clone([role.operation], {})
    twin = Role(copies[role.operation])
    twin.warps, twin.operation.location = warps, location
    return twin, copies


def effects_of(role: Role) -> list[Op]:
    """What the role is for. A put or take stays only through its release."""
    return [op for op in tile_ops(role.body) if not op.is_removable and not isinstance(op, ops.Acquire)]
