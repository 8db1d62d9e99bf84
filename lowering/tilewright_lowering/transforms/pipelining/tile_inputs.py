"""Which loads before and after a mainloop the producer can make too, in a loop over tiles."""

from mlir import ir

from tilewright_dialect import ops, resources, types
from tilewright_dialect.definition import as_tile_op
from tilewright_dialect.layouts.fragments import VECTOR_BYTES, has_fragment_rows
from tilewright_dialect.structure import Kernel, Loop, loops_around
from tilewright_dialect.targets import Feature, Target
from tilewright_lowering import remarks
from tilewright_lowering.analysis.dependence import backward_slice, statements
from tilewright_lowering.analysis.layouts import assigned_layout
from tilewright_lowering.analysis.memory.views import ViewInfo, name_of, root_of
from tilewright_lowering.analysis.resources.budget import spare_bytes
from tilewright_lowering.transforms.pipelining.depth import FOR_STORES, bytes_of, is_only_multiplied, operand_loads
from tilewright_lowering.transforms.pipelining.prefetchable import obstacle_to_prefetching
from tilewright_lowering.transforms.pipelining.producer_warp import PipelinedLoop


def held_operands(kernel: Kernel, produced: list[PipelinedLoop], written: set[ir.Value]) -> list[PipelinedLoop]:
    """Those that are loaded once for a tile and multiplied in its mainloop, or beside it.

    They lie in shared memory in any case. In a slot, the next tile's arrive during this one's epilogue.
    """
    taken = {load.operation for each in produced for load in each.loads}
    found: dict[ir.Operation, list[ops.Load]] = {}
    for mainloop in (each.loop for each in produced):
        for outer in (each for each in loops_around(mainloop.operation) if each.name == Loop.OP_NAME):
            operands = operand_loads(Loop(outer)) - taken
            loads = [ops.Load(each) for each in statements(Loop(outer).body) if each in operands]
            for load in (each for each in loads if is_only_multiplied(each.result) and _suits(each, kernel, written)):
                found.setdefault(outer, []).append(load)
                taken.add(load.operation)
    for loads in found.values():
        remarks.applied(loads[0].operation.location, f"loads of {_names(loads)} prefetched during the previous tile")
    return [PipelinedLoop(Loop(outer), loads, stages=1, is_late=True) for outer, loads in found.items()]


def epilogue_inputs(
    kernel: Kernel, produced: list[PipelinedLoop], held: list[PipelinedLoop], written: set[ir.Value], target: Target
) -> list[PipelinedLoop]:
    """For each loop over tiles whose epilogue reads a whole tile, such as a residual, if there is room for a slot.

    A block that computes one tile is left alone, as more shared memory could keep a second block off its SM.
    """
    if not target.has(Feature.WGMMA):
        return []
    spare = spare_bytes(kernel, target) - resources.HEADROOM_BYTES - FOR_STORES
    spare -= sum(each.stages * bytes_of(each.loads) for each in produced + held)
    needed = backward_slice([load.operation for each in produced for load in each.loads], kernel.operation).values
    found: dict[ir.Operation, PipelinedLoop] = {}
    for mainloop in (each.loop.operation for each in produced):
        outer = mainloop.parent
        if outer in found or outer not in loops_around(mainloop) or outer.name != Loop.OP_NAME:
            continue
        block = statements(mainloop.block)
        loads = [op for op in map(as_tile_op, block[block.index(mainloop) :]) if isinstance(op, ops.Load)]
        loads = [load for load in loads if load.result not in needed and _suits(load, kernel, written)]
        tiles = [load for load in loads if has_fragment_rows(assigned_layout(load.result), load.access_shape())]
        if not tiles:
            continue
        where, names = tiles[0].operation.location, _names(loads)
        if (size := bytes_of(loads)) <= spare:
            spare -= size
            found[outer] = PipelinedLoop(Loop(outer), loads, stages=1)
            remarks.applied(where, f"epilogue's loads of {names} prefetched during the mainloop")
        else:
            cause = f"they need {size} bytes of shared memory, and {max(spare, 0)} are free"
            remedy = "use fewer stages or a smaller tile"
            remarks.missed(where, f"epilogue's loads of {names} not prefetched", cause=cause, remedy=remedy)
    return list(found.values())


def _names(loads: list[ops.Load]) -> str:
    return ", ".join(name_of(root_of(load.source)) for load in loads)


def _suits(load: ops.Load, kernel: Kernel, written: set[ir.Value]) -> bool:
    """Whether TMA can make it early."""
    if not types.is_tile(load.result.type) or not types.is_global(load.source.type):
        return False
    place, itemsize = ViewInfo.of(load.source), types.dtype_of(load.result.type).itemsize
    if not place.is_mappable or place.inner is None:
        return False
    needs = backward_slice([load.operation], kernel.operation)
    return not (
        load.access_shape()[place.inner] * itemsize % VECTOR_BYTES or obstacle_to_prefetching(load, needs, written)
    )
