"""Checks what the proof of each role takes for granted: that barriers and rings are set up and used right."""

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.definition import Op, as_tile_op, defining_op
from tilewright_dialect.effects import Completion
from tilewright_dialect.errors import CompileError
from tilewright_dialect.locations import line_of
from tilewright_dialect.structure import Kernel, Role
from tilewright_lowering.analysis.dependence import statements, users
from tilewright_lowering.analysis.inflight_mma import continues_an_mma
from tilewright_lowering.analysis.memory.clusters import cluster_buffers
from tilewright_lowering.analysis.memory.views import ViewInfo, same, slot_of, tile_ops
from tilewright_lowering.analysis.resources.footprint import Allocation, size_of
from tilewright_lowering.analysis.uniformity import differs_between_blocks, differs_between_warps
from tilewright_lowering.sync.model.rings import RingUse, Side, completions_by_slot

INFER = "add it, or let --tile-infer-sync do so"

_FOR_THE_BLOCK = ops.InitRing | ops.InitMbarrier | ops.InitTensorPool | ops.FreeTensorPool
_FOR_EVERY_WARP = ops.Rendezvous | ops.Acquire | ops.ArriveKept | ops.SignallingLoad | ops.Wgmma


def check_protocol(kernel: Kernel, rings: list[RingUse]) -> None:
    operations = tile_ops(kernel.body)
    knows_warps = any(isinstance(op, ops.WarpId) for op in operations)
    frame = _Frame(kernel)
    for op in operations:
        _check_reached_by_all(kernel, op, knows_warps)
        _check_op(frame, op)
    for use in rings:
        _check_ring(frame, use)
    _check_slot_order(operations)
    _check_own_bytes([op for op in operations if isinstance(op, Allocation) and op.offset >= 0])


def _missing(op: Op, what: str, cause: str) -> CompileError:
    return op.error(f"refuted: missing {what}", cause=cause, remedy=INFER)


def _only(source: ir.Value, *kinds: type[Op]) -> Op | None:
    found = [user for user in users(source) if isinstance(user, kinds)]
    return found[0] if len(found) == 1 else None


def _has_barrier(operations: list[ir.Operation], scope: str, tensor: bool = False) -> bool:
    barriers = (op for op in map(as_tile_op, operations) if isinstance(op, ops.Barrier))
    return any(op.scope in (scope, "cluster") and op.tensor >= tensor for op in barriers)


def _split(operations: list[ir.Operation], op: Op | None) -> tuple[list[ir.Operation], list[ir.Operation]]:
    """Those before `op` and those after it; none, if it is not among them."""
    if op is None or op.operation not in operations:
        return [], []
    return operations[: (index := operations.index(op.operation))], operations[index + 1 :]


class _Frame:
    """The ops that the whole block runs, before the roles and after them."""

    def __init__(self, kernel: Kernel) -> None:
        top = statements(kernel.body)
        places = [index for index, operation in enumerate(top) if operation.name == Role.OP_NAME] or [len(top)]
        self.kernel, self.prologue, self.epilogue = kernel, top[: places[0]], top[places[-1] + 1 :]
        self.has_one_role = len(places) == 1

    def check_set_up(self, source: Op, kind: type[Op], scope: str) -> Op:
        init = _only(source.operation.result, kind)
        if init is None or not _has_barrier(_split(self.prologue, init)[1], scope):
            what = "tensor memory" if kind is ops.InitTensorPool else "an mbarrier"
            raise source.error(
                f"refuted: {what} may be used before it is set up",
                cause=f"the roles must be preceded by one {kind.name}, then a {scope} barrier",
                remedy=INFER,
            )
        return init

    def check_pool(self, pool: ops.TensorPool) -> None:
        scope = "cluster" if pool.pair else "block"
        init = self.check_set_up(pool, ops.InitTensorPool, "block")
        if pool.pair and not _has_barrier(_split(self.prologue, init)[0], scope):
            raise _missing(init, "a cluster barrier", "the other block of the pair may not have started")
        if not _has_barrier(_split(self.epilogue, _only(pool.result, ops.FreeTensorPool))[0], scope, tensor=True):
            cause = f"the roles must be followed by a {scope} barrier marked tensor, then one {ops.FreeTensorPool.name}"
            raise pool.error("refuted: tensor memory is not freed after its last use", cause=cause, remedy=INFER)


def _check_reached_by_all(kernel: Kernel, op: Op, knows_warps: bool) -> None:
    scope = op.scope if isinstance(op, ops.Barrier) else None
    if scope == "cluster" and Role.around(op.operation) and cluster_buffers(kernel):
        scope = "role"  # the only one, as `check_cluster_buffers` makes sure
    if isinstance(op, ops.Sync):
        is_for_block = isinstance(op, _FOR_THE_BLOCK) or scope in ("block", "cluster")
        if op.operation.block != kernel.body if is_for_block else Role.around(op.operation) is None:
            place = "at the top of the kernel" if is_for_block else "in a role"
            raise op.error(f"refuted: not every thread concerned reaches this {op.name}", remedy=f"put it {place}")
    is_collective = isinstance(op, _FOR_EVERY_WARP) or scope == "role"
    if knows_warps and is_collective and differs_between_warps(kernel, op.operation.parent):
        raise op.error(
            f"undecided: some warps may skip this {op.name}", remedy="take it out of code that tests the warp"
        )


def _check_op(frame: _Frame, op: Op) -> None:
    match op:
        case ops.TensorPool():
            frame.check_pool(op)
        case ops.Mbarrier():
            _check_mbarrier(frame, op)
        case ops.Wgmma() if not op.fence and not continues_an_mma(op):
            raise _missing(op, "a register fence", "the MMA's registers were used otherwise before")
        case ops.SignallingLoad():
            source = defining_op(op.signal)
            fills_its_slot = isinstance(source, ops.Put) and same(slot_of(op.target), op.signal)
            if not (fills_its_slot or isinstance(source, ops.Mbarrier)):
                raise op.error(
                    "refuted: a load can signal only the slot that it fills", remedy="signal a tile.mbarrier"
                )
            if ViewInfo.of(op.target).is_per_warp:
                raise op.error("refuted: one thread cannot fill every warp's buffer", remedy="use tile.async_copy")
        case ops.AnyTensorMma() if op.pair and not all(slot_of(use.view) for use in op.memory_uses()):
            cause = "only rings order the accesses of two blocks"
            raise op.error("undecided: a pair's MMA uses a buffer outside a ring", cause=cause, remedy="put it in one")
        case ops.CopyArrive() | ops.Keep() | ops.Relay():
            side = ops.Put if isinstance(op, ops.CopyArrive) else ops.Take
            if not isinstance(defining_op(op.slot), side):
                raise op.error(f"refuted: {op.name} is for the slot of a {side.name}", remedy="remove it")


def _check_mbarrier(frame: _Frame, mbarrier: ops.Mbarrier) -> None:
    inside = [(user, role) for user in users(mbarrier.result) if user and (role := Role.around(user.operation))]
    if not any(isinstance(user, ops.SignallingLoad | ops.Sync) for user, _ in inside):
        return
    init = _only(mbarrier.result, ops.InitMbarrier)
    if not (frame.has_one_role and init and init.operation in frame.prologue):  # else the role's proof tells
        frame.check_set_up(mbarrier, ops.InitMbarrier, "block")
    purposes = {(role.operation, isinstance(user, ops.Wait | ops.AnyTensorMma)) for user, role in inside}
    if len(purposes) > 1 or any(isinstance(user, ops.TmaLoad) and user.multicast for user, _ in inside):
        summary = "refuted: this mbarrier serves the loads, or else the MMAs, of one role of one block"
        raise mbarrier.error(summary, remedy="use another, or a ring")


def _check_ring(frame: _Frame, use: RingUse) -> None:
    init = frame.check_set_up(use.ring, ops.InitRing, "cluster" if use.spans_cluster else "block")
    if wrong := {name: value for name, value in use.settings.items() if getattr(init, name) != value}:
        raise init.error(
            f"refuted: the mbarriers of {use.name} count the wrong arrivals",
            cause=f"{use.putters} warps put and {use.takers} take, in {use.blocks} block(s)",
            remedy=f"set {', '.join(f'{name} = {value}' for name, value in wrong.items())}",
        )
    for side in use.puts + use.takes:
        completions = completions_by_slot(side.role.body)
        for acquire in side.acquires:
            _check_hold(use, side, acquire, completions.get(acquire.result, set()))
    if use.spans_cluster and not _has_barrier(frame.epilogue, "cluster"):
        raise _missing(use.ring, "a cluster barrier at the end", "a block may exit while others still signal it")
    if use.spans_cluster and differs_between_blocks(
        frame.kernel, [op.operation for op in (*use.multicasts, *use.acquires)]
    ):
        summary = f"undecided: the blocks of a cluster may not all use {use.name} alike"
        raise use.ring.error(summary, remedy="make its puts, its takes and what is multicast the same in each block")
    if use.pair == "puts" and (len(use.puts) > 1 or any(side.is_pair for side in use.takes)):
        raise use.ring.error("undecided: a pair's results share a ring with other work", remedy="give them their own")


def _check_hold(use: RingUse, side: Side, acquire: ops.Acquire, completions: set[Completion | None]) -> None:
    def one(what: str, *kinds: type[Op]) -> Op:
        if not (op := _only(acquire.result, *kinds)) or op.operation.block != acquire.operation.block:
            raise acquire.error(f"refuted: this slot needs exactly one {what}, in the same block", remedy=INFER)
        return op

    wait, arrival = one("wait", ops.MbarrierWait), one("arrival", ops.Arrive, ops.Keep)
    by_commit = isinstance(arrival, ops.Arrive) and arrival.by_commit
    if by_commit and not completions <= {Completion.TENSOR_MMA}:
        raise arrival.error("refuted: a commit hands over only what tcgen05 MMAs did", remedy="drop by_commit")
    if by_commit and side.role.warps == 1 and side.hands_over_global:
        summary = "undecided: a commit does not hand over the role's accesses to global memory"
        raise arrival.error(summary, remedy="drop by_commit")
    for op in (wait,) if by_commit else (wait, arrival):
        if use.has_tensor_memory and not getattr(op, "tensor", False):
            raise _missing(op, "the fence for tensor memory", f"the slots of {use.name} hold some")
    if side.is_pair and not (by_commit and side.role.warps == 1):
        raise arrival.error("refuted: a pair's MMAs are made by one warp, and handed over by commit", remedy=INFER)
    if side.is_pair and isinstance(acquire, ops.Take):
        one("relay", ops.Relay)
    elif any(isinstance(user, ops.Relay) for user in users(acquire.result)):
        raise acquire.error("refuted: only the role that makes a pair's MMAs relays a slot", remedy="remove the relay")


def _check_slot_order(operations: list[Op]) -> None:
    held: set[ir.Value] = set()
    awaiting: dict[ir.Value, ir.Value] = {}  # for each ring, a slot that is acquired and not yet waited for
    for op in operations:
        slots = [slot for use in op.memory_uses() if (slot := slot_of(use.view))]
        slots += [op.slot] if isinstance(op, ops.Arrive | ops.CopyArrive | ops.Keep | ops.Relay) else []
        if any(slot not in held for slot in slots):
            remedy = "move this between its wait and its arrival"
            raise op.error("refuted: the slot is not this side's here", remedy=remedy)
        if isinstance(op, ops.Acquire) and awaiting.setdefault(op.ring, op.result) != op.result:
            cause = "a parity tells only two phases of an mbarrier apart"
            raise op.error(
                "undecided: an earlier slot has not been waited for", cause=cause, remedy="wait for it first"
            )
        if isinstance(op, ops.MbarrierWait) and isinstance(acquire := defining_op(op.signal), ops.Acquire):
            held.add(op.signal)
            del awaiting[acquire.ring]
        elif isinstance(op, ops.Arrive | ops.Keep):
            held.remove(op.slot)


def _check_own_bytes(allocations: list[Allocation]) -> None:
    """Only plain buffers take turns at the same bytes: rings and mbarriers live as long as the block."""
    spans = [(op, op.offset, op.offset + size_of(op)) for op in allocations]
    for op, start, stop in (span for span in spans if not isinstance(span[0], ops.Shared)):
        for other, other_start, other_stop in spans:
            if other is not op and start < other_stop and other_start < stop:
                raise op.error(
                    "refuted: a ring or an mbarrier shares its bytes",
                    cause=f"bytes {start} to {stop} overlap {other.name} ({line_of(other.operation.location)})",
                    remedy="give it other offsets, or let --tile-allocate do so",
                )
