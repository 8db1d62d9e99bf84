"""`setmaxnreg`: the warps of a block share out its registers."""

from tilewright.sim.instructions.decoder import Decoder, instruction
from tilewright.sim.lanes import WARP, Lanes
from tilewright.sim.machine.state import Block, Step, Wait, Warpgroup

_REGISTER_FILE = 65536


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
        pool = group.block.state(_RegisterPool)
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
