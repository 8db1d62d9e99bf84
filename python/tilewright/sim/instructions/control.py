"""Branches, calls, exits, traps, and the hints that have no effect on a single grid's results."""

import numpy as np

from tilewright.sim import clocks
from tilewright.sim.addressing import report_early_exit
from tilewright.sim.decoder import SPACES, Decoder, instruction
from tilewright.sim.instructions.printing import fail_assertion, print_formatted
from tilewright.sim.lanes import WARP, Lanes, lanes_where
from tilewright.sim.machine import Block, Step, Wait, Warpgroup
from tilewright.sim.ordering import awaited_by, describe, is_covered
from tilewright.sim.report import Site, two_sided
from tilewright.sim.syntax import Name, Operand, Vector

_REGISTER_FILE = 65536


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
    for footprint, access in block.shared.log.accesses():
        row = access.row if access.row > clocks.WRITE else clocks.ORDER
        is_remote = access.group.block is not block
        if not (is_remote or access.is_async) or is_covered(block.exit_clock, row, footprint, access):
            continue
        if is_remote:
            report_early_exit(block, access.site, describe(footprint, access))
        else:
            place = block.shared.place(int(footprint.starts[0]))
            headline = f"the block exits while an asynchronous operation may still be using {place}"
            message = two_sided(headline, describe(footprint, access), str(site), awaited_by(row))
            block.cluster.findings.hazard("in-flight", message, access.site, site)


@instruction("trap", "brkpt")
def _trap(ins: Decoder) -> Step:
    ins.expect(0)
    ins.ends_segment, ins.falls_through = True, False
    site, problem = ins.site, "the kernel trapped: a check on that source line failed"
    return lambda group: group.fault("trap", site, problem, "see what it checks, and correct the arguments")


class _RegisterPool:
    def __init__(self, block: Block) -> None:
        launch = block.cluster.launch
        directives = launch.program.kernel.directives
        threads = 128 * launch.groups_per_block * max([1, *directives.get("minnctapersm", ())])
        at_launch = min([256, _REGISTER_FILE // threads // 8 * 8, *directives.get("maxnreg", ())])
        self.held = [at_launch] * (4 * launch.groups_per_block)  # by warp
        self.total = sum(self.held)


@instruction("setmaxnreg")
def _set_register_count(ins: Decoder) -> Step:
    ins.need_target(90)
    grows, site = ins.need("inc", "dec") == "inc", ins.site
    ins.need("u32")
    count = ins.literal(ins.expect(1)[0], range(24, 257, 8))

    def resize(group: Warpgroup, warp: Lanes) -> None:
        pool: _RegisterPool = group.block.state(_RegisterPool)
        number = 4 * group.number + warp.first // WARP

        def take() -> bool:
            if grows and sum(pool.held) - pool.held[number] + count > pool.total:
                return False
            pool.held[number] = count
            return True

        def describe_wait() -> str:
            return f"{count} registers a thread, but the block's warps hold {pool.held} of their {pool.total}"

        if not take():
            group.suspend(warp, Wait(site, take, lambda group: None, describe_wait))

    def step(group: Warpgroup) -> None:
        for warp in group.lanes.warps():
            resize(group, warp)

    ins.ends_segment = True
    return ins.aligned(step)


@instruction("nanosleep", "griddepcontrol", "prefetch", "prefetchu", "pmevent", "applypriority", "discard")
def _hint(ins: Decoder) -> Step:
    """Earlier grids have always ended, and nothing is cached."""
    ins.skip_cache_hints()
    while ins.take("u32", "wait", "launch_dependents", "tensormap", "L1", "L2", "mask", *SPACES):
        pass
    return lambda group: None


@instruction("createpolicy")
def _create_cache_policy(ins: Decoder) -> Step:
    ins.skip_cache_hints()
    while ins.take("fractional", "range", "cvt", "global", "L2", "b64"):
        pass
    write, zero = ins.write(ins.expect(1, 2, 4)[0], "b64"), ins.read(0, "b64")
    return lambda group: write(group, zero(group))
