"""Which accesses to flags release, which acquire, and whom they do it for."""

from tilewright_dialect import ops
from tilewright_dialect.definition import Op
from tilewright_lowering.analysis.dependence import users
from tilewright_lowering.analysis.memory.views import root_of


def releases(op: Op) -> bool:
    return isinstance(op, ops.Store | ops.Atomic) and op.ordered


def acquires(op: Op) -> bool:
    """An update whose old value nothing uses learns nothing."""
    if isinstance(op, ops.Waiting):
        return True
    return isinstance(op, ops.Load | ops.Atomic) and op.ordered and bool(users(op.result))


def talks_to_other_kernels(operations: list[Op]) -> bool:
    """Whether some flag is only set here, or only read. What this kernel never writes may then change too."""
    accesses = [op for op in operations if isinstance(op, ops.RegisterAccess)]
    released, acquired = ({root_of(op.tensor) for op in accesses if side(op)} for side in (releases, acquires))
    return released != acquired
