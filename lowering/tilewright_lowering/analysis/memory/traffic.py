"""Names the accesses that waste much of what they move: uncoalesced ones, and those with bank conflicts."""

import math

from tilewright_dialect import ops, types
from tilewright_dialect.layouts.fragments import SECTOR_BYTES, VECTOR_BYTES
from tilewright_dialect.layouts.register_layout import Layout
from tilewright_dialect.layouts.shared_layout import BANK_BYTES, BANKS
from tilewright_dialect.structure import Branch
from tilewright_dialect.targets import WARP_SIZE
from tilewright_lowering import remarks
from tilewright_lowering.analysis.memory.shared_access import SharedAccess
from tilewright_lowering.analysis.memory.views import ViewInfo, name_of, root_of

_TOLERABLE = 2  # times the ideal: an accumulator that is stored as it is takes that
_FEW_ELEMENTS = 512  # a tile of scales or partial sums costs little however it is moved


def remark_on_coalescing(op: ops.RegisterAccess, layout: Layout, width: int) -> None:
    """For an access in which a lane moves `width` neighbours at once. What a gather's indices hold is unknown."""
    if not types.is_global(op.tensor.type) or not _matters(op):
        return
    place, itemsize = ViewInfo.of(op.tensor), types.dtype_of(op.data.type).itemsize
    if (inner := place.inner) in place.gathers or place.is_elementwise:
        return
    pieces = {tuple(layout.thread_origin(lane, 0)) for lane in range(WARP_SIZE)}
    sectors = {tuple(n * itemsize // SECTOR_BYTES if a == inner else n for a, n in enumerate(at)) for at in pieces}
    if (waste := len(sectors) / math.ceil(len(pieces) * width * itemsize / SECTOR_BYTES)) <= _TOLERABLE:
        return
    name = name_of(root_of(op.tensor))
    if inner is None or op.access_shape()[inner] * itemsize < SECTOR_BYTES:
        cause = f"the tile has less than {SECTOR_BYTES} contiguous bytes"
        remedy = "make the tile longer along the tensor's contiguous axis, or lay the tensor out along the tile"
    else:
        cause = "the tile's layout suits another of its uses"
        remedy = "give the tensors that meet in this tile the same contiguous axis, with rows aligned to 16 bytes"
    cost = f"{waste:.0f} times the memory traffic"
    remarks.slow_path(op.operation.location, f"uncoalesced access to {name}, because {cause}", cost=cost, remedy=remedy)


def remark_on_bank_conflicts(op: ops.RegisterAccess, plan: SharedAccess) -> None:
    if not _matters(op):
        return
    size = len(plan.groups[0]) * plan.shared.itemsize if plan.instruction == "vector" else VECTOR_BYTES
    passes = plan.offsets.size * max(size, BANK_BYTES) // (BANKS * BANK_BYTES)
    if (ways := 1 + plan.conflicts / passes) > _TOLERABLE:
        remarks.slow_path(
            op.operation.location,
            f"bank conflicts in the shared memory of {name_of(root_of(op.tensor))}",
            cost=f"{ways:.0f} times as long for this access",
            remedy="use tiles whose rows are a multiple of 128 bytes, and read a buffer along the axis it is written",
        )


def _matters(op: ops.RegisterAccess) -> bool:
    return math.prod(op.access_shape()) > _FEW_ELEMENTS and not Branch.is_slow_side(op.operation)
