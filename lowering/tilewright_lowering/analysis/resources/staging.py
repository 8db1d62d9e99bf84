"""Which global writes gain from a trip through shared memory, and how much of it is left for them."""

from tilewright_dialect import ops, types
from tilewright_dialect.layouts.fragments import has_fragment_rows
from tilewright_dialect.structure import Kernel
from tilewright_dialect.targets import Target
from tilewright_lowering.analysis.memory.views import ViewInfo
from tilewright_lowering.analysis.resources.budget import spare_bytes

Write = ops.Store | ops.AtomicAdd


def writes_an_accumulator(op: Write) -> bool:
    """Whether it sends MMA fragments to global memory, and wants nothing back."""
    layout = types.layout_of(op.value.type)
    if op.ordered or not layout or layout.has_copies or not has_fragment_rows(layout, op.access_shape()):
        return False
    return types.is_global(op.target.type) and not (isinstance(op, ops.AtomicAdd) and list(op.result.uses))


def suits_tma_stores(place: ViewInfo) -> bool:
    return place.is_mappable and place.inner is not None


def is_worth_staging(op: Write) -> bool:
    return writes_an_accumulator(op) and suits_tma_stores(ViewInfo.of(op.target))


def spare_for_stores(kernel: Kernel, target: Target) -> int:
    """Stores are staged when the layouts are settled, so the scratch buffers that remain are known."""
    return spare_bytes(kernel, target, with_scratch=True)
