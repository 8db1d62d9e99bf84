"""An estimate of the registers that a role's tiles take, and of those that it will have."""

from dataclasses import dataclass
from itertools import accumulate

from mlir import ir

from tilewright_dialect import ops, resources, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.resources import RegisterDemand, round_up
from tilewright_dialect.structure import Branch, Kernel, Role, ancestors, blocks_of, nested_in
from tilewright_dialect.targets import WARPGROUP_WARPS, Feature, Target, launch_registers

_FOR_SCALARS, _FOR_SMALL_TILES = 40, 72
_SMALL_TILE = 16


@dataclass
class RegisterGroup:
    """Roles that share warpgroups, and so a count of registers. Only those with a modest `need` share."""

    roles: list[Role]
    need: int | None

    @property
    def warps(self) -> int:
        return sum(role.warps for role in self.roles)

    @property
    def padded(self) -> int:
        return round_up(self.warps, WARPGROUP_WARPS)

    @property
    def demand(self) -> RegisterDemand:
        return RegisterDemand(self.padded, self.need or peak_registers(self.roles[0]), modest=self.need is not None)


def registers_of(value: ir.Value) -> int:
    """What a tile takes in each thread. Repeated elements are free, and so is all that is not a tile."""
    layout = types.layout_of(value.type)
    if not layout or isinstance(defining_op(value), ops.Splat | ops.Broadcast):
        return 0
    return resources.tile_registers(layout, types.dtype_of(value.type))


def peak_registers(role: Role, within: ir.Operation | None = None) -> int:
    """The most that are in use between two ops of the role, or of the loop or branch `within` it."""
    operations = nested_in(role.body)
    positions = {operation: position for position, operation in enumerate(operations)}
    ends = dict(positions)
    for operation, position in positions.items():
        ends |= dict.fromkeys(ancestors(operation), position)
    changes = [0] * len(operations)
    for operation in operations:
        defined = [(result, ends[operation]) for result in operation.results]
        defined += [(each, positions[operation]) for block in blocks_of(operation) for each in block.arguments]
        for value, first in defined:
            if count := registers_of(value):
                last = first
                for user in (use.owner.operation for use in value.uses):
                    loops = [p for p in ancestors(user) if p.name != Branch.OP_NAME and positions.get(p, -1) > first]
                    last = max(last, ends[loops[-1]] if loops else positions[user])
                changes[first] += count
                changes[last] -= count
    span = slice(positions[within], ends[within]) if within in positions else slice(None)
    return max(list(accumulate(changes))[span], default=0)


def register_room(role: Role, kernel: Kernel, target: Target) -> int:
    """The most that `peak_registers` may be, if the kernel's other roles give up all that they can."""
    groups = register_groups(kernel)
    greedy = [
        RegisterDemand(group.padded, group.need or launch_registers(1), group.need is not None) for group in groups
    ]
    own = next(n for n, group in enumerate(groups) if any(each.operation == role.operation for each in group.roles))
    split = resources.split_registers(greedy) if target.has(Feature.SETMAXNREG) else None
    return resources.room_for_tiles(split[own] if split else launch_registers(sum(group.warps for group in groups)))


def _modest_need(role: Role) -> int | None:
    """The registers that suffice for a role that only moves data."""
    operations = nested_in(role.body)
    layouts = [layout for op in operations for result in op.results if (layout := types.layout_of(result.type))]
    if any(op.name in (ops.Wgmma.name, ops.MmaSync.name, ops.TmemLoad.name) for op in operations):
        return None
    copies = [ops.Copy(op) for op in operations if op.name == ops.Copy.name and not Branch.is_slow_side(op)]
    if not layouts and not any(copy.detour for copy in copies):  # such a copy passes through registers
        return _FOR_SCALARS
    return _FOR_SMALL_TILES if all(layout.register_count <= _SMALL_TILE for layout in layouts) else None


def register_groups(kernel: Kernel) -> list[RegisterGroup]:
    """In the order of their warps."""
    groups: list[RegisterGroup] = []
    for role in sorted(kernel.roles, key=lambda role: (role.warps % WARPGROUP_WARPS != 0, -role.warps)):
        need = _modest_need(role)
        if need and groups and (last := groups[-1]).need and last.warps + role.warps <= last.padded:
            groups[-1] = RegisterGroup([*last.roles, role], max(last.need, need))
        else:
            groups.append(RegisterGroup([role], need))
    return groups
