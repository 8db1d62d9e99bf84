"""Ping-pong: a role's warpgroups take turns at the tensor cores, so that one's arithmetic runs under another's MMAs.

Left alone, they wait for the same slots, start their MMAs together, and then all leave the tensor cores idle together.
"""

from tilewright_dialect import ops
from tilewright_dialect.definition import Op, as_tile_op
from tilewright_dialect.structure import Kernel, Loop, walk, with_nested
from tilewright_dialect.targets import MAX_ROLES, MAX_TURNS, WARPGROUP_WARPS
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import statements
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass


@kernel_pass("tile-ping-pong")
def ping_pong(kernel: Kernel, options: Options) -> None:
    """Let the warpgroups take turns in each `skewed` loop that starts all its MMAs in one run, and then computes.

    It follows `tile-infer-sync`, since a warpgroup that met a barrier during its turn would wait there for ever.
    """
    for role in kernel.roles if len(kernel.roles) <= MAX_ROLES - MAX_TURNS else ():
        if 1 < (groups := role.warps // WARPGROUP_WARPS) <= MAX_TURNS:
            for loop in (Loop(each) for each in walk(role.body) if each.name == Loop.OP_NAME):
                if loop.skewed:
                    _take_turns(loop, groups)


def _take_turns(loop: Loop, groups: int) -> None:
    body = statements(loop.body)
    if len(mmas := [index for index, each in enumerate(body) if each.name == ops.Wgmma.name]) < 2:
        return
    turn = [op for each in body[mmas[0] : mmas[-1]] for op in map(as_tile_op, with_nested(each)) if op]
    if any(isinstance(op, ops.Wait) and op.until == "mma" for op in turn):
        return
    if meeting := next(filter(_waits_for_other_warpgroups, turn), None):
        remarks.missed(
            meeting.operation.location,
            "no ping-pong between the warpgroups",
            cause="they must all meet here, between the dots that one would start in its turn",
            remedy="do this before the loop's first dot",
        )
        return
    ops.Wgmma(body[mmas[0]]).takes_turn = ops.Wgmma(body[mmas[-1]]).passes_turn = True
    remarks.applied(loop.operation.location, f"ping-pong: {groups} warpgroups take turns at the tensor cores")


def _waits_for_other_warpgroups(op: Op) -> bool:
    if isinstance(op, ops.Barrier):
        return op.scope != "warp"
    return isinstance(op, ops.Rendezvous | ops.GridBarrier | ops.Put)
