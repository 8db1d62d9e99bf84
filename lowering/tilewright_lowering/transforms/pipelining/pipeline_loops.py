"""Software pipelining: starts a loop's loads some iterations ahead of their use.

`prefetchable` finds the loads. `producer_warp` gives them to other warps, or `multi_buffering` keeps them in the loop.
"""

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.structure import Kernel, Loop, ancestors, loops_around, walk
from tilewright_dialect.targets import MAX_WARPS, WARPGROUP_WARPS, Feature, Target
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import backward_slice
from tilewright_lowering.analysis.memory.clusters import cluster_buffers
from tilewright_lowering.analysis.memory.global_order import may_change_before_the_end_of, may_change_during
from tilewright_lowering.analysis.memory.views import name_of, root_of
from tilewright_lowering.builders.rewriting import remove_dead_code
from tilewright_lowering.economies import Economy
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.remarks import Obstacle
from tilewright_lowering.transforms.pipelining.depth import (
    by_phase,
    mainloops_without_a_hint,
    obstacle_to_a_gain,
    operand_loads,
    stages_for,
)
from tilewright_lowering.transforms.pipelining.multi_buffering import multi_buffer
from tilewright_lowering.transforms.pipelining.prefetchable import Prefetchable, prefetchable
from tilewright_lowering.transforms.pipelining.producer_warp import PipelinedLoop, add_producers
from tilewright_lowering.transforms.pipelining.tile_inputs import epilogue_inputs, held_operands


@kernel_pass("tile-pipeline-loops")
def pipeline_loops(kernel: Kernel, options: Options) -> None:
    """Prefetch the global loads of each loop with `stages`, unless their tensor may change while it runs.

    A loop with no hint is pipelined if it multiplies what it loads. A load that could only get slower is left alone.
    With TMA, and no roles of the author's, a new producer role fills a ring. Otherwise the loop itself copies
    ahead into a buffer of several stages. Either way the loaded tiles keep their layouts, so results do not change.
    """
    written = may_change_during(kernel.operation)
    chosen = set() if Economy.ONLY_HINTED_PIPELINING.is_made_in(kernel) else _choose_stages(kernel, options.target)
    loops = [Loop(op) for op in walk(kernel.body) if op.name == Loop.OP_NAME and Loop(op).stages > 1]
    if Economy.INNERMOST_PIPELINING.is_made_in(kernel):
        for outer in {around for loop in loops for around in loops_around(loop.operation)}:
            if outer.name == Loop.OP_NAME:
                Loop(outer).stages = 0
        loops = [loop for loop in loops if loop.stages > 1]
    produced: list[PipelinedLoop] = []
    wants_producer = options.target.has(Feature.TMA) and not kernel.roles and not Economy.NO_PRODUCER.is_made_in(kernel)
    for loop in reversed(loops):  # inner loops first
        inner = [load.operation for s in produced if loop.operation in ancestors(s.loop.operation) for load in s.loads]
        found = _gaining(prefetchable(loop, loop.operation, may_change_during(loop.operation)), loop)
        if wants_producer and not inner:
            early = _gaining(prefetchable(loop, kernel.operation, may_change_before_the_end_of(loop.operation)), loop)
            if obstacle := _obstacle_to_a_producer(kernel, found, early):
                obstacle.remark(loop.operation.location, "loads not given to a producer warp")
            elif early.loads:
                _report(loop, early, "a producer warp")
                is_apart = options.target.has(Feature.WGMMA) and not Economy.SHARED_RINGS.is_made_in(kernel)
                groups = by_phase(loop, early.loads) if is_apart else [early.loads]
                produced += [PipelinedLoop(loop, loads, loop.stages, bool(phase)) for phase, loads in enumerate(groups)]
                continue
        found = _bufferable(found, backward_slice(inner, kernel.operation).values)
        _report(loop, found, "multi-buffering")
        if found.loads:
            multi_buffer(loop, found.loads)
        elif loop.operation in chosen:
            loop.stages = 0
    if produced:
        held = [] if Economy.SHARED_RINGS.is_made_in(kernel) else held_operands(kernel, produced, written)
        inputs = epilogue_inputs(kernel, produced, held, written, options.target)
        add_producers(kernel, held + produced + inputs, options.target)
    remove_dead_code(kernel.operation)


def _choose_stages(kernel: Kernel, target: Target) -> set[ir.Operation]:
    """Gives the loops whose `stages` are now the compiler's."""
    chosen = set()
    for loop in mainloops_without_a_hint(kernel):
        loads, operands = (
            prefetchable(loop, loop.operation, may_change_during(loop.operation)).loads,
            operand_loads(loop),
        )
        if any(load.operation in operands for load in loads) and (stages := stages_for(loop, loads, target)) > 1:
            loop.stages = stages
            chosen.add(loop.operation)
    return chosen


def _gaining(found: Prefetchable, loop: Loop) -> Prefetchable:
    """The operands of dots pass through shared memory in any case."""
    kept, operands = Prefetchable(refused=list(found.refused)), operand_loads(loop)
    for load in found.loads:
        if load.operation not in operands and (obstacle := obstacle_to_a_gain(load)):
            kept.refused.append((load, obstacle))
        else:
            kept.loads.append(load)
    return kept


def _obstacle_to_a_producer(kernel: Kernel, in_loop: Prefetchable, early: Prefetchable) -> Obstacle | None:
    """`early` is what a producer could load, and `in_loop` what the loop itself could prefetch."""
    if kernel.warps > (most := MAX_WARPS - WARPGROUP_WARPS) and early.loads:
        return Obstacle(f"the kernel's {kernel.warps} warps leave no room for one", f"use at most {most} warps")
    if cluster_buffers(kernel) and early.loads:
        return Obstacle("every warp must take part in the cluster's barriers", "combine the blocks with tw.arrive")
    if len(early.loads) < len(in_loop.loads):
        prefetched = {load.operation for load in in_loop.loads}
        lost = (obstacle for load, obstacle in early.refused if load.operation in prefetched)
        return next(lost, Obstacle("it could prefetch fewer of the loads", "give each load a loop of its own"))
    return None


def _bufferable(found: Prefetchable, producer_needs: set[ir.Value]) -> Prefetchable:
    """Leaves out what the producer of an inner loop must load for itself, and tiles with no axis left for the stage."""
    kept = Prefetchable(refused=list(found.refused))
    for load in (load for load in found.loads if load.result not in producer_needs):
        if len(load.coords) < types.MAX_RANK:
            kept.loads.append(load)
        else:
            cause = f"its tile has {types.MAX_RANK} axes, and the stages need one more"
            kept.refused.append((load, Obstacle(cause, "index an axis away")))
    return kept


def _report(loop: Loop, found: Prefetchable, means: str) -> None:
    if names := ", ".join(dict.fromkeys(name_of(root_of(load.source)) for load in found.loads)):
        remarks.applied(loop.operation.location, f"loads of {names} pipelined over {loop.stages} stages, by {means}")
    for load, obstacle in found.refused:
        obstacle.remark(load.operation.location, f"load of {name_of(root_of(load.source))} not prefetched")
