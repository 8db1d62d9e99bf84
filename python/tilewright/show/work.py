"""What each role does, in the names of the hardware's instructions."""

from typing import NamedTuple

from mlir import ir

from tilewright.show.places import At, Places, Span
from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op
from tilewright_dialect.locations import source_lines
from tilewright_dialect.structure import Branch, Kernel, ancestors
from tilewright_lowering.analysis.memory.views import tile_ops

_NAMES: dict[type[Op], str] = {
    ops.MmaSync: "mma.sync",
    ops.Wgmma: "wgmma",
    ops.TensorMma: "tcgen05.mma",
    ops.ScaledTensorMma: "tcgen05.mma with block scales",
    ops.TmemLoad: "tcgen05.ld",
    ops.TmemStore: "tcgen05.st",
    ops.AsyncCopy: "cp.async",
    ops.TmaLoad: "TMA load",
    ops.TmaStore: "TMA store",
    ops.BulkLoad: "bulk load",
    ops.BulkStore: "bulk store",
    ops.Copy: "copy by plain loads and stores",
    ops.StoreBuffer: "copy by plain loads and stores",
}


class RoleSummary(NamedTuple):
    warps: range  # of the block
    registers: int
    where: Span
    at: At
    work: list[str]


class Mma(NamedTuple):
    instruction: str
    sizes: tuple[int, int, int]
    operands: str
    where: Span
    at: At


def name_of(op: Op) -> str:
    """Such as "TMA load", or "shared atomic add"."""
    plain = op.name.removeprefix("tile.").replace("_", " ")
    if isinstance(op, ops.RegisterAccess):
        return f"{'shared' if types.is_shared(op.tensor.type) else 'global'} {plain}"
    return _NAMES.get(type(op), plain)


def is_fallback(op: Op) -> bool:
    return any(Branch.is_slow_side(each) for each in (op.operation, *ancestors(op.operation)) if each.parent)


def roles_of(kernel: Kernel, places: Places) -> list[RoleSummary]:
    """A role's work is its MMAs and its accesses to memory, less those that only a fallback has."""
    summaries = []
    for role in sorted(kernel.roles, key=lambda role: role.first_warp):
        work = [op for op in tile_ops(role.body) if (_is_mma(op) or any(op.memory_uses())) and not is_fallback(op)]
        location, names = role.operation.location, list(dict.fromkeys(map(name_of, work)))
        warps = range(role.first_warp, role.first_warp + role.warps)
        summaries.append(
            RoleSummary(warps, role.registers, places.link(source_lines(location)[0]), places.at(location), names)
        )
    return summaries


def mmas_of(kernel: Kernel, places: Places) -> list[Mma]:
    def describe(op: Op) -> Mma:
        lhs, rhs = (op.operation.operands[index].type for index in (0, 1))
        (m, k), (_, n), location = types.shape_of(lhs), types.shape_of(rhs), op.operation.location
        operands = " and ".join(dict.fromkeys(map(_operand, (lhs, rhs))))
        return Mma(name_of(op), (m, n, k), operands, places.link(source_lines(location)[0]), places.at(location))

    return list(dict.fromkeys(describe(op) for op in tile_ops(kernel.body) if _is_mma(op)))


def _is_mma(op: Op) -> bool:
    return isinstance(op, ops.MatrixMultiply | ops.AnyTensorMma)


def _operand(type_: ir.Type) -> str:
    return f"{types.dtype_of(type_)} in {'shared memory' if types.is_shared(type_) else 'registers'}"
