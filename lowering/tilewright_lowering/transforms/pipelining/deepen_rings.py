"""Gives the shared memory that a block holds in any case to the pipelines that feed its MMAs."""

from tilewright_dialect import ops, resources
from tilewright_dialect.structure import Kernel
from tilewright_dialect.targets import Feature, Target
from tilewright_lowering import remarks
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.analysis.resources.budget import Usage
from tilewright_lowering.analysis.resources.registers import register_groups
from tilewright_lowering.economies import Economy
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass


@kernel_pass("tile-deepen-rings")
def deepen_rings(kernel: Kernel, options: Options) -> None:
    """Add stages to each ring, up to its `elastic`, for as long as no fewer blocks then fit on an SM.

    An MMA holds a slot until the next has started, so three stages leave one step of K to cover a load's whole latency.
    """
    rings = [op for op in tile_ops(kernel.body) if isinstance(op, ops.Ring) and op.elastic]
    if not rings or Economy.NO_OPTIONAL_BUFFERS.is_made_in(kernel):
        return
    usage, target = Usage(kernel), options.target
    used = usage.shared_memory(target).used
    blocks = 1 if _takes_all_registers(kernel, target) else resources.blocks_that_fit(target, used)
    asked, growing = [ring.stages for ring in rings], sorted(rings, key=lambda ring: ring.stages)
    while growing := [ring for ring in growing if ring.stages < ring.elastic]:
        for ring in list(growing):
            ring.stages += 1
            used = usage.shared_memory(target).used + resources.HEADROOM_BYTES
            if resources.blocks_that_fit(target, used) < max(blocks, 1):
                ring.stages -= 1
                growing.remove(ring)
    for ring, least in zip(rings, asked, strict=True):
        if ring.stages > least:
            remarks.applied(ring.operation.location, f"pipeline deepened to {ring.stages} stages, in idle memory")


def _takes_all_registers(kernel: Kernel, target: Target) -> bool:
    demands = [group.demand for group in register_groups(kernel)]
    return target.has(Feature.SETMAXNREG) and resources.split_registers(demands) is not None
