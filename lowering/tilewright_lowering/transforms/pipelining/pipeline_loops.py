"""Software pipelining: starts a loop's loads some iterations ahead of their use.

`prefetchable` finds the loads. `producer_warp` gives them to other warps, or `multi_buffering` keeps them in the loop.
"""

from tilewright_dialect import types
from tilewright_dialect.structure import Kernel, Loop, ancestors, loops_around, walk
from tilewright_dialect.targets import MAX_WARPS, WARPGROUP_WARPS, Feature
from tilewright_lowering.analysis.dependence import backward_slice
from tilewright_lowering.analysis.memory.global_order import may_change_during
from tilewright_lowering.builders.rewriting import (
    remove_dead_code,
)
from tilewright_lowering.economies import Economy
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.transforms.pipelining.multi_buffering import multi_buffer
from tilewright_lowering.transforms.pipelining.prefetchable import prefetchable
from tilewright_lowering.transforms.pipelining.producer_warp import PipelinedLoop, add_producer


@kernel_pass("tile-pipeline-loops")
def pipeline_loops(kernel: Kernel, options: Options) -> None:
    """Prefetch the global loads of each loop with `stages`, unless their tensor may change while it runs.

    With TMA, and no roles of the author's, a new producer role fills a ring. Otherwise the loop itself copies
    ahead into a buffer of several stages. Either way the loaded tiles keep their layouts, so results do not change.
    """
    loops = [Loop(op) for op in walk(kernel.body) if op.name == Loop.OP_NAME and Loop(op).stages > 1]
    if Economy.INNERMOST_PIPELINING.is_made_in(kernel):
        for outer in {around for loop in loops for around in loops_around(loop.operation)}:
            if outer.name == Loop.OP_NAME:
                Loop(outer).stages = 1
        loops = [loop for loop in loops if loop.stages > 1]
    produced: list[PipelinedLoop] = []
    has_room = not kernel.roles and kernel.warps <= MAX_WARPS - WARPGROUP_WARPS
    can_add_producer = has_room and options.target.has(Feature.TMA) and not Economy.NO_PRODUCER.is_made_in(kernel)
    written = may_change_during(kernel.operation)
    for loop in reversed(loops):  # inner loops first
        inner = [load.operation for s in produced if loop.operation in ancestors(s.loop.operation) for load in s.loads]
        loads = prefetchable(loop, loop.operation, may_change_during(loop.operation))
        early = prefetchable(loop, kernel.operation, written) if can_add_producer and not inner else []
        if early and len(early) >= len(loads):
            produced.append(PipelinedLoop(loop, early))
            continue
        producers = backward_slice(inner, kernel.operation).values
        if loads := [load for load in loads if load.result not in producers and len(load.coords) < types.MAX_RANK]:
            multi_buffer(loop, loads)
    if produced:
        add_producer(kernel, produced)
    remove_dead_code(kernel.operation)
