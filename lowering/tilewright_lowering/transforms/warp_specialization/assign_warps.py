"""Warp assignment and register reallocation (`setmaxnreg`): lays the roles out over the block's warps."""

from tilewright_dialect import ops
from tilewright_dialect.locations import error_at
from tilewright_dialect.resources import ADDRESSABLE_REGISTERS, REGISTERS_BESIDE_ACCUMULATOR, round_up, split_registers
from tilewright_dialect.structure import Kernel, Role
from tilewright_dialect.targets import MAX_ROLES, MAX_WARPS, WARPGROUP_WARPS, Feature, launch_registers
from tilewright_lowering import remarks
from tilewright_lowering.analysis.layouts import assigned_layout
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.analysis.resources.registers import register_groups
from tilewright_lowering.economies import FOR_REGISTERS, Shortage
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass


@kernel_pass("tile-assign-warps")
def assign_warps(kernel: Kernel, options: Options) -> None:
    """Number each role's warps. Where registers are short, pad roles to warpgroups and move registers between them."""
    groups = register_groups(kernel)
    roles = [role for group in groups for role in group.roles]
    registers = split_registers([group.demand for group in groups]) if options.target.has(Feature.SETMAXNREG) else None
    total = 0
    for index, group in enumerate(groups):
        for role in group.roles:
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
    if registers:
        richest, start = max(roles, key=lambda role: role.registers), launch_registers(kernel.warps)
        summary = f"registers moved between roles: {richest.registers} a thread here, in place of {start}"
        remarks.applied(richest.operation.location, summary)
    for role in roles:
        _check_accumulators(role, role.registers or min(launch_registers(kernel.warps), ADDRESSABLE_REGISTERS))


def _check_accumulators(role: Role, registers: int) -> None:
    for mma in (op for op in tile_ops(role.body) if isinstance(op, ops.Wgmma)):
        if (needed := assigned_layout(mma.result).register_count + REGISTERS_BESIDE_ACCUMULATOR) > registers:
            error = mma.error(
                "this dot's result does not fit in the registers",
                cause=f"each thread of its {role.warps} warps needs {needed} and has {registers}",
                remedy="use a smaller tile, such as 128 x 256",
            )
            raise Shortage.of(error, FOR_REGISTERS)
