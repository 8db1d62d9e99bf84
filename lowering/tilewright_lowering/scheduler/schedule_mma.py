"""The pass that decides what runs while an asynchronous MMA is in flight."""

from collections import Counter

from tilewright_dialect import ops
from tilewright_dialect.structure import Kernel, Loop, Role, loops_around, nested_in, walk
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import terminator
from tilewright_lowering.analysis.memory.global_order import GlobalOrder
from tilewright_lowering.analysis.resources.registers import peak_registers, register_room
from tilewright_lowering.builders.rewriting import remove_dead_code
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.scheduler.epilogues import EpiloguePlanner
from tilewright_lowering.scheduler.graph import Graph, RoleEffects
from tilewright_lowering.scheduler.late_releases import choose_late_releases, drain_where_skipped
from tilewright_lowering.scheduler.list_scheduling import order_block
from tilewright_lowering.scheduler.rotation import rotate
from tilewright_lowering.scheduler.skewing import plan_stages, skew
from tilewright_lowering.sync.model.rings import ring_uses


@kernel_pass("tile-schedule-mma")
def schedule_mma(kernel: Kernel, options: Options) -> None:
    """Overlap each role's other work with its asynchronous MMAs, and release its slots as early as costs no wait.

    A dot that ends an iteration is delayed to run under the next one's arithmetic. A tile's epilogue runs under the
    next tile's first MMA. An MMA that adds to what its loop carries runs on into the next iteration, which releases its
    slot. Independent MMAs and loads start before the role stalls on a result. All of it is decided on one dependence
    graph, within the role's registers; `tile-infer-sync` then places the waits.
    """
    for role in kernel.roles:
        has_mmas = any(operation.name == ops.Wgmma.name for operation in walk(role.body))
        registers = register_room(role, kernel, options.target) if has_mmas else 0
        if has_mmas and options.in_order:
            cause = "ptxas could not keep the MMAs asynchronous in that schedule"
            remarks.missed(role.operation.location, "no iterations overlapped", cause=cause, remedy="use smaller tiles")
        elif has_mmas:
            _skew_loops(kernel, role, registers)
            _overlap_epilogues(kernel, role, registers)
        _order_blocks(kernel, role, registers)


def _skew_loops(kernel: Kernel, role: Role, registers: int) -> None:
    mmas = [operation for operation in nested_in(role.body) if operation.name == ops.Wgmma.name]
    parents = Counter(mma.parent for mma in mmas if mma.parent.name == Loop.OP_NAME)
    is_changed = False
    for loop in [Loop(parent) for parent, count in parents.items() if count > 1]:
        if stages := plan_stages(loop, RoleEffects(kernel, role, GlobalOrder(kernel)), registers):
            Loop(skew(stages)).skewed = is_changed = True
    if is_changed:
        remove_dead_code(role.operation)


def _overlap_epilogues(kernel: Kernel, role: Role, registers: int) -> None:
    """Of each innermost loop around a mainloop. No two are nested, so rotating one leaves the others alone."""
    mmas = [operation for operation in walk(role.body) if operation.name == ops.Wgmma.name]
    nests = [loops[1:] for mma in mmas if len(loops := loops_around(mma)) > 1]
    outer = {loop for nest in nests for loop in nest[1:]}
    is_changed = False
    for loop in [each for each in dict.fromkeys(nest[0] for nest in nests) if each not in outer]:
        effects = RoleEffects(kernel, role, GlobalOrder(kernel))
        if plan := EpiloguePlanner(loop, effects, registers).plan():
            rotate(plan)
            is_changed = True
    if is_changed:
        remove_dead_code(role.operation)


def _order_blocks(kernel: Kernel, role: Role, registers: int) -> None:
    wanted = (ops.Wgmma.name, ops.Release.name)
    holders = dict.fromkeys(terminator(operation.block) for operation in walk(role.body) if operation.name in wanted)
    if not holders:
        return
    effects = RoleEffects(kernel, role, GlobalOrder(kernel))
    rings = {use.ring.result: use for use in ring_uses(kernel)}
    for end in holders:
        graph = Graph(end.block, effects)
        late = choose_late_releases(graph, effects.in_flight, rings)
        spare = registers - peak_registers(role, within=end.parent) if registers else 0
        order_block(graph, late, spare)
        if late:
            drain_where_skipped(graph)
