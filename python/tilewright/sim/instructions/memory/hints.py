"""Instructions that have no effect on a single grid's results."""

from tilewright.sim.instructions.decoder import SPACES, Decoder, instruction
from tilewright.sim.machine.state import Step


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
