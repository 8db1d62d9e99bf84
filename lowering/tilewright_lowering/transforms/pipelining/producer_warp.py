"""Warp specialisation of loads: a new producer role makes the loads of pipelined loops, and fills a ring.

before: for t: use(load(t))
after:  producer: for t: copy(t, put(ring))
        consumer: for t: use(take(ring))
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import as_tile_op
from tilewright_dialect.structure import USEFUL_STAGES, Kernel, Loop, Role, walk, with_nested
from tilewright_dialect.targets import WARPGROUP_WARPS, Feature, Target
from tilewright_lowering.analysis.dependence import statements, terminator
from tilewright_lowering.analysis.memory.views import ViewInfo, label_for, tile_ops
from tilewright_lowering.builders.rewriting import before, keep_only
from tilewright_lowering.builders.tiles import tiles_defined_by
from tilewright_lowering.economies import Economy
from tilewright_lowering.transforms.layouts.layout_rules import may_lie_either_way
from tilewright_lowering.transforms.pipelining.prefetchable import buffer_type, copy_instead, read_from
from tilewright_lowering.transforms.warp_specialization.roles import clone_role, wrap_in_role


@dataclass
class PipelinedLoop:
    loop: Loop
    loads: list[ops.Load]  # those that share a ring
    stages: int
    is_late: bool = False  # taken later in an iteration than the loop's other ring, or once for all its iterations

    @property
    def ring_shape(self) -> Hashable:
        """Equal for loops that could take turns at one ring."""
        return self.stages, *((buffer_type(load), ViewInfo.of(load.source).inner) for load in self.loads)


def _needs_threads(load: ops.Load, target: Target) -> bool:
    """Whether TMA is sure not to make its copy."""
    place = ViewInfo.of(load.source)
    if not place.is_mappable:
        return True
    return any(axis != place.inner for axis in _axes_to_be_contiguous(load.result, target))


def _axes_to_be_contiguous(tile: ir.Value, target: Target) -> Iterator[int]:
    """Those that are K of a dot which takes it no other way."""
    for use in tile.uses:
        if isinstance(user := as_tile_op(use.owner), ops.Transpose):
            yield from (user.order[axis] for axis in _axes_to_be_contiguous(user.result, target))
        elif isinstance(user, ops.AnyDot) and use.operand_number < 2 and not may_lie_either_way(user, target):
            yield 1 - use.operand_number


def add_producers(kernel: Kernel, produced: list[PipelinedLoop], target: Target) -> None:
    """With TMA, the rings that are taken late get a warp of their own: waiting for one would hold up the others."""
    needs_threads = any(_needs_threads(load, target) for pipelined in produced for load in pipelined.loads)
    is_split = target.has(Feature.WGMMA) and not needs_threads
    shares = [[each for each in produced if (is_split and each.is_late) == late] for late in (False, True)]
    consumer, warps = wrap_in_role(kernel, kernel.warps), WARPGROUP_WARPS if needs_threads else 1
    for pipelined in produced:  # before the copies are made, as an op's hash changes with its attributes
        pipelined.loop.stages = 0
    producers = [(share, *clone_role(consumer, warps, consumer.operation.location)) for share in shares if share]
    for share, producer, copies in producers:
        keep_only(producer.operation, _fill_rings(kernel, share, producers[0][1], copies))
        for operation in walk(producer.body):  # these layouts were for the consumer's warps
            for value in tiles_defined_by(operation):
                value.set_type(types.with_layout(value.type, None))


def _fill_rings(
    kernel: Kernel, share: list[PipelinedLoop], first_role: Role, copies: dict[ir.Operation, ir.Operation]
) -> list[ir.Operation]:
    """Gives what the producer is to keep of its `copies` of the consumer's ops."""
    kept: list[ir.Operation] = []
    rings: dict[Hashable, tuple[ir.Value, list[ir.Value]]] = {}
    for pipelined in share:
        key = pipelined.ring_shape if Economy.SHARED_RINGS.is_made_in(kernel) else id(pipelined)
        if key not in rings:
            with before(first_role.operation, pipelined.loop.operation.location):
                rings[key] = _new_ring(pipelined)
        ring, buffers = rings[key]
        first = next(op for op in statements(pipelined.loop.body) if pipelined.loads[0].operation in with_nested(op))
        taken, _ = _hold_slot(ops.Take, ring, first)
        put, release = _hold_slot(ops.Put, ring, copies[first])
        kept.append(release)
        for load, buffer in zip(pipelined.loads, buffers, strict=True):
            with before(load.operation):
                read_from(load, ops.SlotBuffer.build(taken, buffer))
            with before(copies[load.operation]):
                kept.append(copy_instead(ops.Load(copies[load.operation]), ops.SlotBuffer.build(put, buffer)))
    return kept


def _new_ring(pipelined: PipelinedLoop) -> tuple[ir.Value, list[ir.Value]]:
    feeds_mmas = (pipelined.stages > 1 or pipelined.is_late) and any(
        isinstance(op, ops.AnyDot) for op in tile_ops(pipelined.loop.body)
    )
    # A slot of inputs lasts for a whole tile, so a second one hides any latency.
    label, deepest = ("stages", USEFUL_STAGES) if pipelined.stages > 1 else ("inputs", 2)
    ring = ops.Ring.build(stages=pipelined.stages, label=label, elastic=deepest if feeds_mmas else 0)
    return ring, [
        ops.RingBuffer.build(ring, type=buffer_type(load), label=label_for(load.source)) for load in pipelined.loads
    ]


def _hold_slot(acquire: type[ops.Acquire], ring: ir.Value, first: ir.Operation) -> tuple[ir.Value, ir.Operation]:
    with before(first):
        slot = acquire.build(ring)
    with before(terminator(first.block), first.location):
        return slot, ops.Release.create(slot).operation
