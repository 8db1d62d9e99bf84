"""Scheduled ops under the names of the hardware's instructions."""

from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op
from tilewright_dialect.structure import Branch, ancestors

_NAMES: dict[type[Op], str] = {
    ops.MmaSync: "mma.sync",
    ops.Wgmma: "wgmma",
    ops.TensorMma: "tcgen05.mma",
    ops.ScaledTensorMma: "tcgen05.mma with block scales",
    ops.TmemLoad: "tcgen05.ld",
    ops.TmemStore: "tcgen05.st",
    ops.AsyncCopy: "cp.async",
    ops.TmaLoad: "TMA load",
    ops.TmaStore: "TMA store",
    ops.BulkLoad: "bulk load",
    ops.BulkStore: "bulk store",
    ops.Copy: "copy by plain loads and stores",
    ops.StoreBuffer: "copy by plain loads and stores",
}


def instruction_of(op: Op) -> str:
    """Such as "TMA load", or "shared atomic add"."""
    plain = op.name.removeprefix("tile.").replace("_", " ")
    if isinstance(op, ops.RegisterAccess):
        return f"{'shared' if types.is_shared(op.tensor.type) else 'global'} {plain}"
    return _NAMES.get(type(op), plain)


def is_mma(op: Op | None) -> bool:
    return isinstance(op, ops.MatrixMultiply | ops.AnyTensorMma)


def is_fallback(op: Op) -> bool:
    """Whether it runs only where a guard has found that the fast path cannot."""
    return any(Branch.is_slow_side(each) for each in (op.operation, *ancestors(op.operation)) if each.parent)
