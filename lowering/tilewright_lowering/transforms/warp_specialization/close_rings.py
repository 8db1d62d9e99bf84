"""Finds the rings whose puts and takes may turn out to differ in number."""

from collections import defaultdict

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import as_tile_op
from tilewright_dialect.structure import Kernel, Role, loops_around
from tilewright_lowering.analysis.dependence import Slice, backward_slice
from tilewright_lowering.analysis.memory.views import root_of, slot_of, tile_ops, written_roots
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass
from tilewright_lowering.sync.model.naming import Names
from tilewright_lowering.sync.verify.ring_counts import run_equally_often


@kernel_pass("tile-close-rings")
def close_rings(kernel: Kernel, options: Options) -> None:
    """Mark as `closable` each of the author's rings whose puts and takes are not proved equal in number.

    A ring is let off if its takers go on until a putter passes them the value on which it stops itself.
    """
    sides = defaultdict[tuple[ir.Value, bool], dict[ir.Operation | None, list[ir.Operation]]](dict)
    for acquire in (op for op in tile_ops(kernel.body) if isinstance(op, ops.Acquire)):
        role = Role.around(acquire.operation)
        by_role = sides[acquire.ring, isinstance(acquire, ops.Put)]
        by_role.setdefault(role.operation if role else None, []).append(acquire.operation)
    if not sides:
        return
    names, signals = Names(written_roots(kernel.body)), _stop_signals(kernel)
    for ring in [ring for ring, is_put in sides if is_put]:
        (puts, *other_puts), takes = sides[ring, True].values(), sides[ring, False].values()
        are_settled = (
            run_equally_often(names, puts, own) or all(_is_told_to_stop(take, signals) for take in own) for own in takes
        )
        if not all(are_settled) and all(run_equally_often(names, puts, own) for own in other_puts):
            ops.Ring(ring.owner.operation).closable = True


def _stop_signals(kernel: Kernel) -> set[ir.Value]:
    """The buffers in which a `while` loop puts a value that decides its own end."""
    stores = (op for op in tile_ops(kernel.body) if isinstance(op, ops.Store) and slot_of(op.target))
    return {root_of(store.target) for store in stores if store.value in _deciding(store.operation).values}


def _is_told_to_stop(acquire: ir.Operation, signals: set[ir.Value]) -> bool:
    deciding = filter(None, map(as_tile_op, _deciding(acquire).operations))
    return any(root_of(use.view) in signals for op in deciding for use in op.memory_uses())


def _deciding(operation: ir.Operation) -> Slice:
    """What ends the `while` loops around `operation`."""
    loops = [loop for loop in loops_around(operation) if loop.name == "scf.while"]
    return backward_slice(loops, loops[-1].parent) if loops else Slice()
