"""The steps that a ring needs whatever it carries: a wait for each slot, and an arrival when it is released."""

from tilewright_dialect import ops
from tilewright_dialect.definition import MemoryUse, Op
from tilewright_dialect.effects import Completion
from tilewright_dialect.locations import line_of
from tilewright_dialect.structure import loops_around
from tilewright_lowering.analysis.dependence import users
from tilewright_lowering.analysis.memory.views import root_of, same, slot_of, tile_ops
from tilewright_lowering.builders.rewriting import after, before
from tilewright_lowering.sync.model.nodes import event_of
from tilewright_lowering.sync.model.reasons import Event, Reason
from tilewright_lowering.sync.model.rings import RingUse, Side, completions_by_slot


def _reason(use: RingUse, earlier: ops.Acquire, later: ops.Acquire) -> str:
    """The author's puts and takes have lines of their own. The compiler's are named by their accesses."""
    before_it, after_it = _accesses_to(earlier), _accesses_to(later)
    if before_it and after_it and line_of(earlier.operation.location) == line_of(later.operation.location):
        (op, first), root = before_it[-1], root_of(before_it[-1][1].view)
        following, second = next((pair for pair in after_it if root_of(pair[1].view) == root), after_it[0])
        return str(Reason(event_of(op, root, first.effect), event_of(following, root_of(second.view), second.effect)))
    done, next_ = ("filled", "read") if isinstance(earlier, ops.Put) else ("read", "filled")
    first_event = Event.at(f"a slot of {use.name} is {done}", earlier.operation.location)
    return str(Reason(first_event, Event.at(f"it is {next_}", later.operation.location)))


def _accesses_to(acquire: ops.Acquire) -> list[tuple[Op, MemoryUse]]:
    uses = ((op, use) for op in tile_ops(acquire.operation.block) for use in op.memory_uses())
    return [(op, use) for op, use in uses if same(slot_of(use.view), acquire.result)]


def _release_of(acquire: ops.Acquire) -> ops.Release:
    return next(op for op in users(acquire.result) if isinstance(op, ops.Release))


def hand_over(use: RingUse) -> None:
    """A wait after each put and take, and an arrival for each release."""
    for side in use.puts + use.takes if use.puts and use.takes else ():
        completions = completions_by_slot(side.role.body)
        has_mmas = side.is_pair or {Completion.TENSOR_MMA} in completions.values()
        for acquire in side.acquires:
            by_commit = has_mmas and completions.get(acquire.result, set()) <= {Completion.TENSOR_MMA}
            _hand_over_slot(use, side, acquire, by_commit)


def _hand_over_slot(use: RingUse, side: Side, acquire: ops.Acquire, by_commit: bool) -> None:
    is_put, slot, present = isinstance(acquire, ops.Put), acquire.result, users(acquire.result)
    other, tensor = (use.takes if is_put else use.puts)[0].acquires[0], use.has_tensor_memory
    if not any(isinstance(op, ops.MbarrierWait) for op in present):
        with after(acquire.operation):
            reason = _reason(use, other, acquire)
            ops.MbarrierWait.create(slot, tensor=tensor, reason=reason)
            if side.is_pair and not is_put:
                ops.Relay.create(slot, reason=reason)
    if any(isinstance(op, ops.Arrive | ops.Keep) for op in present):
        return
    reason = _reason(use, acquire, other)
    release = _release_of(acquire)
    with before(release.operation):
        if not release.late:
            ops.Arrive.create(slot, tensor=tensor and not by_commit, by_commit=by_commit, reason=reason)
            return
        ops.ArriveKept.create(acquire.ring, reason=reason)
        ops.Keep.create(slot, reason=reason)
    with after(loops_around(acquire.operation)[0]):
        ops.ArriveKept.create(acquire.ring, reason=reason)
