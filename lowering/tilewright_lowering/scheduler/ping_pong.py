"""Ping-pong: a role's warpgroups take turns at the tensor cores, so that one's arithmetic runs under another's MMAs.

Left alone, they wait for the same slots, start their MMAs together, and then all leave the tensor cores idle together.
"""

from collections import Counter

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import Op, as_tile_op
from tilewright_dialect.structure import Kernel, Loop, Role, walk, with_nested
from tilewright_dialect.targets import MAX_ROLES, MAX_TURNS, WARPGROUP_WARPS
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import statements
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.scheduler.costs import Unit, cost_of

_MMAS_FOR_EACH_FUNCTION = 3  # in cycles. At 4 turns were measured to gain 2%, and at 2 to lose 4% or more.


@kernel_pass("tile-ping-pong")
def ping_pong(kernel: Kernel, options: Options) -> None:
    """Let the warpgroups take turns with each run of MMAs, in a loop that is `skewed` or has little else to do.

    It follows `tile-infer-sync`, since a warpgroup that met a barrier during its turn would wait there for ever.
    """
    for role in kernel.roles if len(kernel.roles) <= MAX_ROLES - MAX_TURNS else ():
        if 1 < (groups := role.warps // WARPGROUP_WARPS) <= MAX_TURNS:
            for loop in (Loop(each) for each in walk(role.body) if each.name == Loop.OP_NAME):
                if loop.skewed or _is_bound_by_mmas(loop, role):
                    _take_turns(loop, groups)


def _is_bound_by_mmas(loop: Loop, role: Role) -> bool:
    """Whether special functions stand between its MMAs, and are short enough for another's turn to cover them."""
    busy = Counter[Unit]()
    for cost in (cost_of(each, role.warps) for each in statements(loop.body) if not len(each.regions)):
        busy[cost.unit] += cost.busy
    return 0 < _MMAS_FOR_EACH_FUNCTION * busy[Unit.SFU] <= busy[Unit.MATRIX]


def _take_turns(loop: Loop, groups: int) -> None:
    body = statements(loop.body)
    runs = _runs_of_mmas(body)
    if sum(map(len, runs)) < 2:
        return
    turns = [each for run in runs for each in body[run[0] : run[-1]]]
    inside = filter(None, (as_tile_op(nested) for each in turns for nested in with_nested(each)))
    if meeting := next(filter(_waits_for_other_warpgroups, inside), None):
        remarks.missed(
            meeting.operation.location,
            "no ping-pong between the warpgroups",
            cause="they must all meet here, between the dots that one would start in its turn",
            remedy="do this before the loop's first dot",
        )
        return
    for run in runs:
        ops.Wgmma(body[run[0]]).takes_turn = ops.Wgmma(body[run[-1]]).passes_turn = True
    remarks.applied(loop.operation.location, f"ping-pong: {groups} warpgroups take turns at the tensor cores")


def _runs_of_mmas(body: list[ir.Operation]) -> list[list[int]]:
    """The places of the MMAs between one wait for an MMA and the next."""
    runs: list[list[int]] = [[]]
    for index, statement in enumerate(body):
        if statement.name == ops.Wgmma.name:
            runs[-1].append(index)
        elif any(isinstance(op, ops.Wait) and op.until == "mma" for op in map(as_tile_op, with_nested(statement))):
            runs.append([])
    return [run for run in runs if run]


def _waits_for_other_warpgroups(op: Op) -> bool:
    if isinstance(op, ops.Barrier):
        return op.scope != "warp"
    return isinstance(op, ops.Rendezvous | ops.GridBarrier | ops.Put)
