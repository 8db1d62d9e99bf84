"""Branches, calls, exits and traps."""

import numpy as np

from tilewright.sim.hazards import clocks
from tilewright.sim.hazards.ordering import awaited_by, describe, is_covered
from tilewright.sim.instructions.decoder import Decoder, instruction
from tilewright.sim.instructions.printing import fail_assertion, print_formatted
from tilewright.sim.lanes import lanes_where
from tilewright.sim.machine.addressing import report_early_exit
from tilewright.sim.machine.state import Block, Step, Warpgroup
from tilewright.sim.ptx.syntax import Name, Operand, Vector
from tilewright.sim.report import Site, two_sided


def _jump(ins: Decoder, position: int) -> Step:
    ins.ends_segment, ins.falls_through = True, False
    targets = ins.targets
    targets.append(position)
    return lambda group: group.jump(group.lanes.bits, targets[0])


def _label(ins: Decoder, operand: Operand) -> int:
    position = ins.frame.label(operand.text, ins.parsed.scope) if isinstance(operand, Name) else None
    if position is None:
        raise ins.error("its target is not a label in scope", "define the label")
    return position


@instruction("bra")
def _branch(ins: Decoder) -> Step:
    ins.flag("uni")
    return _jump(ins, _label(ins, ins.expect(1)[0]))


@instruction("brx.idx")
def _indexed_branch(ins: Decoder) -> Step:
    ins.flag("uni")
    index, table = ins.expect(2)
    scope, name = ins.parsed.scope, table.text if isinstance(table, Name) else ""
    while name not in scope.branch_tables and scope.parent:
        scope = scope.parent
    if name not in scope.branch_tables:
        raise ins.error("its second operand is not a .branchtargets list")
    ins.ends_segment, ins.falls_through = True, False
    read, targets, site = ins.read(index, "u32"), ins.targets, ins.site
    targets.extend(_label(ins, Name(label)) for label in scope.branch_tables[name])

    def step(group: Warpgroup) -> None:
        for lanes, (choice,) in group.lanes.by_value(read(group)):
            if choice >= len(targets):
                problem = f"it takes target {choice} of {len(targets)}"
                group.fault("bounds", site, problem, "clamp the index, or lengthen the list", lanes.first)
            group.jump(lanes.bits, targets[choice])

    return step


@instruction("call")
def _call(ins: Decoder) -> Step:
    """The callee's body follows the call, so only the lanes that skip it have to jump."""
    ins.flag("uni")
    name = next((operand for operand in ins.operands if not isinstance(operand, Vector)), None)
    guard, frame = ins.read(ins.parsed.guard or 1, "pred"), ins.frame
    if name == Name("__assertfail"):
        return fail_assertion(ins, guard)
    if name == Name("vprintf"):
        return print_formatted(ins, guard)
    if isinstance(name, Name) and ins.lookup(name):
        raise ins.error("calls through a pointer are not supported", "call the function by name")
    if not isinstance(name, Name) or name.text not in frame.names.module.functions:
        what = name.text if isinstance(name, Name) else "the callee"
        raise ins.error(f"{what} is not a function defined in this module", "link it in, or remove the call")
    ins.ends_segment, targets = True, ins.targets
    targets.append(frame.positions[frame.function.body.index(ins.parsed) + 1])

    def step(group: Warpgroup) -> None:
        if skipping := lanes_where(~guard(group) & group.lanes.mask).bits:
            group.jump(skipping, targets[0])

    return step


@instruction("ret", "exit")
def _leave(ins: Decoder) -> Step:
    ins.flag("uni")
    ins.expect(0)
    if ins.name == "ret" and ins.frame.caller:
        return _jump(ins, ins.frame.positions[-1])
    ins.ends_segment, ins.falls_through = True, False
    site = ins.site

    def step(group: Warpgroup) -> None:
        block, cluster, bits = group.block, group.cluster, group.lanes.bits
        group.live &= ~bits
        group.falling_through &= ~bits
        is_watched = cluster.program.uses_async_proxy or len(cluster.blocks) > 1
        if is_watched:
            block.exit_clock = np.maximum(block.exit_clock, group.knowledge.release(group.lanes, cluster.tick()))
        while group.gathering:
            segment, waiting = group.gathering.popitem()
            group.jump(waiting, segment)
        if not any(other.live for other in block.groups):
            block.exit_site = site
            if is_watched:
                _check_shared_memory_is_idle(block, site)
        for hook in (*group.on_exit, *block.on_exit, *cluster.on_exit):
            hook()
        cluster.made_progress()

    return step


def _check_shared_memory_is_idle(block: Block, site: Site) -> None:
    for footprint, access in block.shared.log.latest.items():
        row = access.row if access.row > clocks.WRITE else clocks.ORDER
        is_remote = access.group.rank != block.rank
        if not (is_remote or access.is_async) or is_covered(block.exit_clock, row, footprint, access):
            continue
        user = describe(access, footprint.mode, int(footprint.threads[0]))
        if is_remote:
            report_early_exit(block, access.site, user)
        else:
            place = block.shared.place(int(footprint.starts[0]))
            headline = f"the block exits while an asynchronous operation may still be using {place}"
            message = two_sided(headline, user, str(site), awaited_by(row))
            block.cluster.findings.hazard("in-flight", message, access.site, site)


@instruction("trap", "brkpt")
def _trap(ins: Decoder) -> Step:
    ins.expect(0)
    ins.ends_segment, ins.falls_through = True, False
    site, problem = ins.site, "the kernel trapped: a check on that source line failed"
    return lambda group: group.fault("trap", site, problem, "see what it checks, and correct the arguments")
