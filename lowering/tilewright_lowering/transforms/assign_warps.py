"""Lays the roles out over the block's warps, and shares the registers among them."""

from dataclasses import dataclass

from tilewright_dialect import ops, types
from tilewright_dialect.locations import error_at
from tilewright_dialect.structure import Kernel, Role, walk
from tilewright_dialect.targets import (
    MAX_ROLES,
    MAX_WARPS,
    WARPGROUP_WARPS,
    Feature,
    launch_registers,
)
from tilewright_lowering.analysis.footprint import round_up
from tilewright_lowering.analysis.placement import tile_ops
from tilewright_lowering.analysis.pressure import peak_registers
from tilewright_lowering.analysis.registers import assigned_layout
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass

_MOST_REGISTERS = 240
_FOR_SCALARS, _FOR_SMALL_TILES = 40, 72
_SMALL_TILE = 16
_FOR_COMFORT = 32  # more for a role that moves data, if the others' tiles and `_BESIDE_TILES` leave room
_BESIDE_TILES = 56
_BESIDE_ACCUMULATOR = 26  # with fewer, `ptxas` refuses a `wgmma`


@dataclass
class _Crew:
    """Roles that share warpgroups, and so a count of registers. Only those with a modest `need` share."""

    roles: list[Role]
    need: int | None

    @property
    def warps(self) -> int:
        return sum(role.warps for role in self.roles)

    @property
    def padded(self) -> int:
        return round_up(self.warps, WARPGROUP_WARPS)


@kernel_pass("tile-assign-warps")
def assign_warps(kernel: Kernel, options: Options) -> None:
    """Number each role's warps. Where registers are short, pad roles to warpgroups and move registers between them."""
    roles = sorted(kernel.roles, key=lambda role: (role.warps % WARPGROUP_WARPS != 0, -role.warps))
    crews = _crews(roles)
    registers = _split_registers(crews) if options.target.has(Feature.SETMAXNREG) else None
    total = 0
    for index, crew in enumerate(crews):
        for role in crew.roles:
            role.first_warp, role.registers = total, registers[index] if registers else 0
            total += role.warps
            if total > MAX_WARPS or roles.index(role) >= MAX_ROLES:
                raise error_at(
                    role.operation.location,
                    "the roles do not fit in a block",
                    cause=f"{len(roles)} roles ask for {sum(r.warps for r in roles)} warps, "
                    f"and the limits are {MAX_ROLES} and {MAX_WARPS}",
                    remedy="use fewer or narrower roles",
                )
        total = round_up(total, WARPGROUP_WARPS) if registers else total
    kernel.warps = total or 1
    for role in roles:
        _check_accumulators(role, role.registers or launch_registers(kernel.warps))


def _check_accumulators(role: Role, registers: int) -> None:
    for product in (op for op in tile_ops(role.body) if isinstance(op, ops.Wgmma)):
        if (needed := assigned_layout(product.result).register_count + _BESIDE_ACCUMULATOR) > registers:
            raise product.error(
                "this product's result does not fit in the registers",
                cause=f"each thread of its {role.warps} warps needs {needed} and has {registers}",
                remedy="use a smaller tile, such as 128 x 256",
            )


def _modest_need(role: Role) -> int | None:
    """The registers that suffice for a role that only moves data."""
    operations = list(walk(role.body))
    layouts = [layout for op in operations for result in op.results if (layout := types.layout_of(result.type))]
    if any(op.name in (ops.Wgmma.name, ops.MmaSync.name, ops.TensorLoad.name) for op in operations):
        return None
    if not layouts:
        return _FOR_SCALARS
    return _FOR_SMALL_TILES if all(layout.register_count <= _SMALL_TILE for layout in layouts) else None


def _crews(roles: list[Role]) -> list[_Crew]:
    crews: list[_Crew] = []
    for role in roles:
        need = _modest_need(role)
        if need and crews and (last := crews[-1]).need and last.warps + role.warps <= last.padded:
            crews[-1] = _Crew([*last.roles, role], max(last.need, need))
        else:
            crews.append(_Crew([role], need))
    return crews


def _split_registers(crews: list[_Crew]) -> list[int] | None:
    padded = [crew.padded for crew in crews]
    if not 0 < sum(padded) <= MAX_WARPS or (start := launch_registers(sum(padded))) >= _MOST_REGISTERS:
        return None
    needs = [crew.need if crew.need and crew.need < start else None for crew in crews]
    hungry = sum(warps for warps, need in zip(padded, needs, strict=True) if need is None)
    if not hungry:
        return None

    def split(extra: int) -> tuple[list[int], int]:
        modest = [min(need + extra, start) if need else 0 for need in needs]
        left = start * sum(padded) - sum(warps * count for warps, count in zip(padded, modest, strict=True))
        return modest, min(left // hungry // 8 * 8, _MOST_REGISTERS)

    wanted = max(peak_registers(crew.roles[0]) for crew, need in zip(crews, needs, strict=True) if need is None)
    modest, share = split(_FOR_COMFORT)
    if share <= start or wanted + _BESIDE_TILES > share:
        modest, share = split(0)
    return [count or share for count in modest] if share > start else None
