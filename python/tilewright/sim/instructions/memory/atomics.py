"""`atom` and `red`, and the operations that the reducing copies share with them."""

from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np

from tilewright.sim.batch import Array, Diverged
from tilewright.sim.hazards.clocks import WRITE
from tilewright.sim.hazards.footprints import ATOMIC, Access
from tilewright.sim.instructions.alu.compare import choose
from tilewright.sim.instructions.alu.floating import extreme
from tilewright.sim.instructions.decoder import SPACES, Decoder, instruction
from tilewright.sim.instructions.polling import Poll
from tilewright.sim.instructions.sync.semantics import Semantics
from tilewright.sim.machine.addressing import Target, commit, resolve, tally, touch
from tilewright.sim.machine.global_memory import Buffer
from tilewright.sim.machine.state import Step, Warpgroup
from tilewright.sim.ptx.formats import F32, format_of
from tilewright.sim.ptx.scalars import DTYPES, FLOATS

_INTEGER_OPERATIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: choose(new, old, old == expected),
}
REDUCTIONS = tuple(name for name in _INTEGER_OPERATIONS if name not in ("exch", "cas"))
FLOAT_REDUCTIONS = ("add", "min", "max")


def apply(operation: str, kind: str, flushes: bool, old: Array, *operands: Array) -> Array:
    """The new rows of bytes, from the old ones and the operands'."""
    if kind not in FLOATS:
        return _INTEGER_OPERATIONS[operation](*(rows.view(DTYPES[kind]) for rows in (old, *operands))).view(np.uint8)
    form = format_of(kind)
    a, b = form.decode(old), form.decode(operands[0])
    if operation != "add":
        result = extreme(a, b, operation == "max")
    elif form is F32 and flushes:
        result = F32.flush((F32.flush(a) + F32.flush(b)).astype(np.float32))
    else:
        result = a + b if form.dtype.itemsize > 2 else form.round(a + b)
    return form.encode(result).view(np.uint8)


@instruction("atom", "red")
def _atomic(ins: Decoder) -> Step:
    semantics, (kind, count), site = Semantics(ins, "relaxed"), ins.vector_type(), ins.site
    operation, returns = ins.need(*(FLOAT_REDUCTIONS if kind in FLOATS else _INTEGER_OPERATIONS)), ins.name == "atom"
    if kind == "b128" and operation not in ("exch", "cas"):
        raise ins.error("only .exch and .cas take .b128")
    ins.flag("noftz")
    sources = 2 if operation == "cas" else 1
    operands = ins.expect(returns + 1 + sources + ins.skip_cache_hints())
    address, space = ins.address(operands[returns], ins.take(*SPACES), may_vary=True)
    readers = [ins.read_bytes(operand, kind, count) for operand in operands[returns + 1 :][:sources]]
    write = ins.write_bytes(operands[0], kind, count) if returns else None
    size, ins.ends_segment = count * DTYPES[kind].itemsize, returns
    is_counter = operation in ("add", "inc") and space in (None, "global")
    poll = ins.poll = Poll(site, size, is_strong=True, is_counter=is_counter)

    def update(group: Warpgroup, target: Target) -> Array:
        """Applies the lanes' operations one after another at each address, and returns what each lane found."""
        cluster, (lanes, memory, _) = group.cluster, target
        access = Access(site, group, WRITE, cluster.tick(), scope=semantics.scope)
        touch(group, target, size, ATOMIC, access)
        shape = (*cluster.shape, lanes.count)
        values = [np.broadcast_to(lanes.pick_rows(read(group)), (*shape, size)).reshape(-1, size) for read in readers]
        starts, slots = np.unique(np.broadcast_to(target.starts, shape).ravel(), return_inverse=True)
        before = memory.read(starts, size)
        current, found = before.copy(), np.empty((len(slots), size), np.uint8)
        queued, counts = _queued(group, slots), np.bincount(slots)
        if len(counts) < counts.max() and (fold := _fold(operation, kind, before, *values)):
            for slot, queue in enumerate(np.split(queued, np.cumsum(counts)[:-1])):
                states = fold(np.concatenate([before[slot, None], values[0][queue]]))
                found[queue], current[slot] = states[:-1], states[-1]
        else:
            for turn in _turns(queued, counts):
                old = found[turn] = current[slots[turn]]
                operands = (value[turn] for value in values)
                current[slots[turn]] = apply(operation, kind, memory.space == "global", old, *operands)
        commit(group, site, memory, starts, current)
        if not np.array_equal(before, current):
            cluster.made_progress()
        return lanes.spread_rows(found.reshape(*shape, size))

    def step(group: Warpgroup) -> None:
        targets, found = resolve(group, site, space, address(group), group.lanes), []
        if group.cluster.is_batch and not all(isinstance(target.memory, Buffer) for target in targets):
            raise Diverged(group.cluster.numbers)
        for target in targets:
            found.append(update(group, target))
            if returns:
                semantics.after_read(group, target, size)
            semantics.after_write(group, target, size, is_update=True)
            if returns and target.lanes.count > 1 and (target.starts == target.starts[0]).all():
                semantics.after_read(group, target, size)  # the lanes took turns, so they also read from one another
        if write:
            write(group, reduce(np.bitwise_or, found))
            poll.after_read(group, targets)
        tally(group, site, targets, size)

    return step


def _queued(group: Warpgroup, slots: Array) -> Array:
    """The lanes by address, and at each address in the order in which they take effect, which the seed decides."""
    order = list(range(len(slots)))
    if group.cluster.launch.seed and slots.max() + 1 < len(slots):
        group.cluster.random.shuffle(order)
    return np.array(order)[np.argsort(slots[order], kind="stable")]


def _turns(queued: Array, counts: Array) -> Iterator[Array]:
    """The first lane at every address, then the second, and so on."""
    firsts = np.cumsum(counts) - counts
    return (queued[firsts[counts > turn] + turn] for turn in range(counts.max()))


def _fold(operation: str, kind: str, *operands: Array) -> Callable[[Array], Array] | None:
    """Gives all that one address holds as rows of bytes are applied to it in turn, if NumPy has that in one call."""
    function, dtype = _INTEGER_OPERATIONS[operation], DTYPES[kind]
    if kind == "f32" and operation == "add":
        # Sums of numbers that are not near the subnormals are never flushed, and never NaN unless they overflow.
        magnitudes = np.abs(np.concatenate(operands).view(dtype))
        if not ((magnitudes == 0) | (magnitudes > 2.0**-100) & (magnitudes < 2.0**100)).all():
            return None
    elif kind in FLOATS:
        return None
    if not isinstance(function, np.ufunc):
        return None
    return lambda rows: function.accumulate(rows.view(dtype), dtype=dtype).view(np.uint8)
