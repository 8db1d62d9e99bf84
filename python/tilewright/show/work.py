"""What each role does, and each MMA."""

from typing import NamedTuple

from mlir import ir

from tilewright.show.places import At, Places, Span
from tilewright_dialect import types
from tilewright_dialect.definition import Op
from tilewright_dialect.locations import source_lines
from tilewright_dialect.structure import Kernel
from tilewright_lowering.analysis.instructions import instruction_of, is_fallback, is_mma
from tilewright_lowering.analysis.memory.views import tile_ops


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


def roles_of(kernel: Kernel, places: Places) -> list[RoleSummary]:
    """A role's work is its MMAs and its accesses to memory, less those that only a fallback has."""
    summaries = []
    for role in sorted(kernel.roles, key=lambda role: role.first_warp):
        work = [op for op in tile_ops(role.body) if (is_mma(op) or any(op.memory_uses())) and not is_fallback(op)]
        location, names = role.operation.location, list(dict.fromkeys(map(instruction_of, work)))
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
        return Mma(instruction_of(op), (m, n, k), operands, places.link(source_lines(location)[0]), places.at(location))

    return list(dict.fromkeys(describe(op) for op in tile_ops(kernel.body) if is_mma(op)))


def _operand(type_: ir.Type) -> str:
    return f"{types.dtype_of(type_)} in {'shared memory' if types.is_shared(type_) else 'registers'}"
