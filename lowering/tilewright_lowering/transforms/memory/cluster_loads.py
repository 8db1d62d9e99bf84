"""Load clustering: starts a kernel's loads together, so that a thread waits for memory once and not once for each.

before: a = load(x); s = sqrt(a); b = load(y)
after:  a = load(x); b = load(y); s = sqrt(a)

`ptxas` does the same within straight-line code, but moves no load across a branch or a barrier. A ragged edge, an exact
division and a layout conversion each bring one.
"""

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, as_tile_op
from tilewright_dialect.structure import Kernel, blocks_of, definer, nested_in
from tilewright_dialect.targets import Target, launch_registers
from tilewright_lowering.analysis.dependence import statements
from tilewright_lowering.analysis.layouts import assigned_layout
from tilewright_lowering.analysis.memory.vectors import widest_vector
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges
from tilewright_lowering.interface import Options
from tilewright_lowering.passes import kernel_pass

_REGISTER_BYTES = 4
_MOST_REGISTERS = 64
_MOST_REGISTERS_OVER_A_REDUCTION = 16  # they stay taken for long, which costs occupancy


@kernel_pass("tile-cluster-loads")
def cluster_loads(kernel: Kernel, options: Options) -> None:
    """Move each global load up to the one before it, past arithmetic only, while registers allow.

    A role with MMAs has no registers to spare, and is left to `tile-schedule-mma`.
    """
    ranges = IntegerRanges()
    for role in kernel.roles:
        if not any(isinstance(op, ops.MatrixMultiply | ops.TmemLoad) for op in tile_ops(role.body)):
            most = min(_MOST_REGISTERS, launch_registers(role.warps) // 2)
            for block in [role.body, *(block for each in nested_in(role.body) for block in blocks_of(each))]:
                _cluster(block, most, ranges, options.target)


def _cluster(block: ir.Block, most: int, ranges: IntegerRanges, target: Target) -> None:
    cluster = None
    for operation in statements(block):
        op = as_tile_op(operation)
        if isinstance(op, ops.Load) and types.is_global(op.source.type) and not op.ordered:
            registers = _registers(op, ranges, target)
            if cluster and cluster.take(op, registers):
                continue
            if registers:
                cluster = _Cluster(op, registers, most)
        elif not (op and op.is_pure):
            cluster = None
        if cluster and op:
            cluster.pass_over(op)


def _registers(load: ops.Load, ranges: IntegerRanges, target: Target) -> int:
    """Those that a tile takes while it is in flight. A scalar is not counted."""
    if not types.is_tile(load.result.type):
        return 0
    itemsize = types.dtype_of(load.result.type).itemsize
    each = max(itemsize, _REGISTER_BYTES // widest_vector(load, ranges, target))  # a realigned one is much the same
    return -(-assigned_layout(load.result).register_count * each // _REGISTER_BYTES)


class _Cluster:
    """Neighbouring loads of tiles, and the ops after them that a later load may still pass."""

    def __init__(self, load: ops.Load, registers: int, most: int) -> None:
        self.loads, self.registers, self.most = [load.operation], registers, most
        self.passed: dict[ir.Operation, Op] = {}

    def pass_over(self, op: Op) -> None:
        self.passed[op.operation] = op
        if isinstance(op, ops.AlongAxis):
            self.most = _MOST_REGISTERS_OVER_A_REDUCTION

    def take(self, load: ops.Load, registers: int) -> bool:
        """Moves `load` here, and what it needs ahead of the cluster, if it can."""
        if (registers and self.registers + registers > self.most) or (needed := self._needed_by(load)) is None:
            return False
        for operation in [each for each in self.passed if each in needed]:
            operation.move_before(self.loads[0])
            del self.passed[operation]
        if registers:
            load.operation.move_after(self.loads[-1])
            self.loads.append(load.operation)
            self.registers += registers
        else:
            load.operation.move_before(self.loads[0])
        return True

    def _needed_by(self, load: ops.Load) -> set[ir.Operation] | None:
        """The passed ops that `load` depends on; None if it depends on the cluster itself, or on a reduction."""
        needed, pending = set[ir.Operation](), [load.operation]
        while pending:
            for source in map(definer, pending.pop().operands):
                if source in self.loads or isinstance(self.passed.get(source), ops.AlongAxis):
                    return None
                if source in self.passed and source not in needed:
                    needed.add(source)
                    pending.append(source)
        return needed
