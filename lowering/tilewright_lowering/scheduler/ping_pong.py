"""Ping-pong: a role's warpgroups take turns at the tensor cores, so that one's arithmetic runs under another's MMAs.

Left alone, they wait for the same slots, start their MMAs together, and then all leave the tensor cores idle together.
"""

from tilewright_dialect import ops
from tilewright_dialect.structure import Loop
from tilewright_dialect.targets import MAX_TURNS, WARPGROUP_WARPS
from tilewright_lowering import remarks
from tilewright_lowering.scheduler.graph import Graph, RoleEffects
from tilewright_lowering.scheduler.skewing import runs_of_mmas


def take_turns(loop: Loop, effects: RoleEffects) -> None:
    """For a loop that starts all its MMAs in one run, and then computes."""
    groups, runs = effects.role.warps // WARPGROUP_WARPS, runs_of_mmas(Graph(loop.body, effects))
    if not 1 < groups <= MAX_TURNS or len(runs) != 1:
        return
    ops.Wgmma(runs[0][0].operation).takes_turn = ops.Wgmma(runs[0][-1].operation).passes_turn = True
    remarks.applied(loop.operation.location, f"ping-pong: {groups} warpgroups take turns at the tensor cores")
