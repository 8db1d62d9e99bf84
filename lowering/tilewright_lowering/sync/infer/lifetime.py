"""Before the roles start, mbarriers and tensor memory are set up; after they end, these are given back."""

from mlir import ir

from tilewright_dialect import ops
from tilewright_dialect.structure import Kernel
from tilewright_lowering.analysis.dependence import terminator, users
from tilewright_lowering.analysis.memory.views import tile_ops
from tilewright_lowering.builders.rewriting import before
from tilewright_lowering.sync.model.reasons import Event, Reason
from tilewright_lowering.sync.model.rings import RingUse

_SET_UP = ops.InitRing | ops.InitMbarrier | ops.InitTensorPool


def _barrier(scope: str, tensor: bool, first: Event, second: Event) -> None:
    ops.Barrier.create(scope=scope, tensor=tensor, reason=str(Reason(first, second)))


def set_up_and_give_back(kernel: Kernel, rings: list[RingUse]) -> None:
    """For all that is not yet set up."""
    used = {use.ring.result: use for use in rings}
    objects = [
        op
        for op in tile_ops(kernel.body)
        if isinstance(op, ops.Mbarrier | ops.TensorPool) or (isinstance(op, ops.Ring) and op.result in used)
        if not any(isinstance(user, _SET_UP) for user in users(op.result))
    ]
    if not kernel.roles or not objects:
        return
    start = kernel.roles[0].operation
    for op in objects:
        if op.operation.block != start.block or start.is_before_in_block(op.operation):
            op.operation.move_before(start)
        with before(start, op.operation.location):
            if isinstance(op, ops.Ring):
                ops.InitRing.create(op.result, **used[op.result].settings)
            elif isinstance(op, ops.Mbarrier):
                ops.InitMbarrier.create(op.result)
    if len(kernel.roles) == 1 and all(isinstance(op, ops.Mbarrier) for op in objects):
        return  # the role will have a barrier of its own before their first use, and may have needed one there anyway
    pool = next((op for op in objects if isinstance(op, ops.TensorPool)), None)
    shared = next((used[op.result] for op in objects if op.result in used and used[op.result].spans_cluster), None)
    scope = "cluster" if shared or (pool and pool.pair) else "block"
    where = (shared.ring if shared else objects[0]).operation.location
    with before(start, where):
        if pool:
            _allocate(pool, kernel)
        what = "tensor memory and mbarriers are set up" if pool else "the mbarriers are initialised"
        after_set_up = "block" if pool and pool.pair else scope  # a pair has just met, to allocate
        _barrier(after_set_up, False, Event.at(what, where), Event.at("they are used", _first_use(kernel, objects)))
    with before(terminator(kernel.body), where):
        if pool:
            _barrier(
                scope, True, Event.at("every role has ended", start.location), Event.at("tensor memory is freed", where)
            )
            ops.FreeTensorPool.create(pool.result)
        elif shared:
            freed = Event.at("other blocks free their last slots", shared.acquires[-1].operation.location)
            _barrier(scope, False, freed, Event.at("this block ends", kernel.operation.location))


def drop_idle_mbarriers(kernel: Kernel) -> None:
    """MMAs name an mbarrier for the waits that they may need, and those that end in rings need none."""
    for op in tile_ops(kernel.body):
        if isinstance(op, ops.InitMbarrier) and all(
            isinstance(user, _SET_UP | ops.AnyTensorMma) for user in users(op.barrier)
        ):
            op.operation.erase()


def _allocate(pool: ops.TensorPool, kernel: Kernel) -> None:
    if pool.pair:
        started = Event.at("both blocks have started", kernel.operation.location)
        _barrier("cluster", False, started, Event.at("they allocate tensor memory", pool.operation.location))
    ops.InitTensorPool.create(pool.result)


def _first_use(kernel: Kernel, objects: list[ops.Ring | ops.Mbarrier | ops.TensorPool]) -> ir.Location:
    handles = {op.result for op in objects}
    inside = (op.operation for role in kernel.roles for op in tile_ops(role.body))
    return next((op for op in inside if any(value in handles for value in op.operands)), kernel.operation).location
