"""The steps that a ring needs whatever it carries: a wait for each slot, and an arrival when it is released."""

from tilewright_dialect import ops
from tilewright_dialect.definition import Op
from tilewright_dialect.effects import Completion
from tilewright_dialect.structure import loops_around
from tilewright_lowering.rewriting import after, before, users
from tilewright_lowering.sync.reasons import Event, Reason
from tilewright_lowering.sync.rings import RingUse, Side, completions_by_slot


def _reason(first: str, at: Op, second: str, then_at: Op) -> str:
    return str(Reason(Event.at(first, at.operation.location), Event.at(second, then_at.operation.location)))


def _release_of(acquire: ops.Acquire) -> ops.Release:
    return next(op for op in users(acquire.result) if isinstance(op, ops.Release))


def hand_over(use: RingUse) -> None:
    """A wait after each put and take, and an arrival for each release."""
    for side in use.puts + use.takes if use.puts and use.takes else ():
        completions = completions_by_slot(side.role.body)
        has_products = side.is_pair or {Completion.TENSOR_MMA} in completions.values()
        for acquire in side.acquires:
            by_commit = has_products and completions.get(acquire.result, set()) <= {Completion.TENSOR_MMA}
            _hand_over_slot(use, side, acquire, by_commit)


def _hand_over_slot(use: RingUse, side: Side, acquire: ops.Acquire, by_commit: bool) -> None:
    is_put, slot, present = isinstance(acquire, ops.Put), acquire.result, users(acquire.result)
    own, theirs = ("filled", "read") if is_put else ("read", "filled")
    other, tensor = (use.takes if is_put else use.puts)[0].acquires[0], use.has_tensor_memory
    if not any(isinstance(op, ops.MbarrierWait) for op in present):
        with after(acquire.operation):
            reason = _reason(f"a slot of {use.name} is {theirs}", other, f"it is {own}", acquire)
            ops.MbarrierWait.create(slot, tensor=tensor, reason=reason)
            if side.is_pair and not is_put:
                reason = _reason(
                    "the second block's slot is filled", other, "the first block's product reads it", acquire
                )
                ops.Relay.create(slot, reason=reason)
    if any(isinstance(op, ops.Arrive | ops.Keep) for op in present):
        return
    reason = _reason(f"a slot of {use.name} is {own}", acquire, f"it is {theirs}", other)
    release = _release_of(acquire)
    with before(release.operation):
        if not release.late:
            ops.Arrive.create(slot, tensor=tensor and not by_commit, by_commit=by_commit, reason=reason)
            return
        ops.ArriveKept.create(acquire.ring, reason=reason)
        ops.Keep.create(slot, reason=reason)
    with after(loops_around(acquire.operation)[0]):
        ops.ArriveKept.create(acquire.ring, reason=reason)
