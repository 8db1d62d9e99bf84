"""What a role is doing while it runs an op, and how much work that is."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op, defining_op
from tilewright_dialect.ops.reduction import AlongAxis
from tilewright_dialect.structure import Role
from tilewright_lowering.analysis.dependence import users
from tilewright_lowering.analysis.instructions import instruction_of, is_mma
from tilewright_lowering.analysis.memory.views import ViewInfo, tile_ops
from tilewright_lowering.profiling.records import MIXED, Activity, Mma, Traffic

_MINOR = 16  # work on a tile so many times smaller than the role's largest is not worth a probe
_AWAITED = {"copy": "cp.async", "bulk": "a bulk store", "bulk_read": "a bulk store"}


class Kind(NamedTuple):
    activity: Activity
    name: str

    def continues(self, earlier: "Kind") -> bool:
        """Whether one phase serves both. Waits are kept apart, since what is awaited is the point."""
        return self == earlier or self.activity == earlier.activity != "wait"


_COMPUTE, _MIXED = Kind("compute", "compute"), Kind("mma", MIXED)


class Classifier:
    def __init__(self, role: Role, is_coarse: bool) -> None:
        """With `is_coarse`, MMAs and all that `ptxas` would weave between them are of one kind."""
        own = tile_ops(role.body)
        self._least = max(map(_elements, own), default=0) // _MINOR + 1
        self._mixes = is_coarse and any(map(is_mma, own))

    def kind_of(self, op: Op) -> Kind | None:
        """None for an op that is too brief to start a phase."""
        kind = self._exact_kind_of(op)
        is_woven_in = isinstance(op, ops.AsyncCopy) or (kind and kind.activity in ("mma", "compute"))
        return _MIXED if self._mixes and is_woven_in else kind

    def _exact_kind_of(self, op: Op) -> Kind | None:
        if awaited := _awaited_by(op):
            return Kind("wait", f"wait {awaited}")
        if isinstance(op, ops.Wait) and op.until in ("mma", "tensor_mma"):
            return Kind("mma", "wait for MMAs")
        if is_mma(op):
            return Kind("mma", instruction_of(op))
        if isinstance(op, ops.Load) and types.is_shared(op.source.type) and any(map(is_mma, users(op.result))):
            # A probe after these loads would keep `ptxas` from weaving them between the MMAs.
            return Kind("mma", instruction_of(next(user for user in users(op.result) if user and is_mma(user))))
        if isinstance(op, ops.Transfer | ops.Clear):
            return Kind("copy", instruction_of(op))
        if _elements(op) < self._least:
            return None
        if isinstance(op, ops.RegisterAccess) and types.is_global(op.tensor.type):
            return Kind("copy", instruction_of(op))
        is_work = isinstance(op, ops.Elementwise | AlongAxis) or any(op.memory_uses())
        return _COMPUTE if is_work else None


def _elements(op: Op) -> int:
    values = (*op.operation.operands, *op.operation.results)
    return max((math.prod(types.shape_of(each.type)) for each in values if types.is_tile(each.type)), default=0)


def _awaited_by(op: Op) -> str | None:
    match op:
        case ops.MbarrierWait() if isinstance(acquire := defining_op(op.signal), ops.Acquire):
            label = ops.Ring(acquire.ring.owner.operation).label
            return f"for {'an empty' if isinstance(acquire, ops.Put) else 'a full'} slot" + f" of '{label}'" * bool(
                label
            )
        case ops.MbarrierWait():
            return "for a TMA load"
        case ops.Wait() if op.until in _AWAITED:
            return f"for {_AWAITED[op.until]}"
        case ops.Rendezvous():
            return "for the other roles"
        case ops.Barrier() if op.scope != "warp":
            return "at a barrier"
        case ops.Load() if op.ordered:
            return "for a flag"
    return None


def mmas_of(op: Op) -> Iterator[Mma]:
    if is_mma(op):
        lhs, rhs = (op.operation.operands[index].type for index in (0, 1))
        blocks = 2 if isinstance(op, ops.TensorMma) and op.pair else 1  # each holds half of `rhs`
        yield Mma(2 * math.prod(types.shape_of(lhs)) * types.shape_of(rhs)[1] * blocks, types.dtype_of(lhs).itemsize)


def traffic_of(op: Op, role: Role) -> Iterator[Traffic]:
    if isinstance(op, ops.Transfer | ops.RegisterAccess) and types.is_global(op.tensor.type) and not op.ordered:
        copies = role.warps if isinstance(op, ops.Transfer) and ViewInfo.of(op.buffer).is_per_warp else 1
        size = copies * types.dtype_of(op.tensor.type).bytes_of(op.access_shape())
        [effect] = [use.effect for use in op.memory_uses() if types.is_global(use.view.type)]
        for writes in [False] * effect.reads + [True] * effect.writes:
            yield Traffic(ViewInfo.of(op.tensor).argument, writes, size)
