"""Moves whole tiles to and from shared memory by plan: `ldmatrix`, `stmatrix` or vectors, with few addresses."""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import nvvm

from tilewright_dialect.dtypes import DType
from tilewright_dialect.layouts.shared_layout import CHUNK_BYTES, MAX_PANEL_BYTES
from tilewright_lowering.analysis.memory.shared_access import SharedAccess
from tilewright_lowering.patterns.addressing import Address, SharedMemory, SubviewMemory, shared_address
from tilewright_lowering.patterns.context import Threads
from tilewright_lowering.patterns.emit.emitter import Emitter
from tilewright_lowering.patterns.emit.integers import Number, narrow
from tilewright_lowering.patterns.emit.words import from_words, to_words


def planned_addresses(
    plan: SharedAccess, view: SubviewMemory, coords: Sequence[Number], team: Threads
) -> list[Address]:
    """Most instructions differ from an earlier one by an XOR of the swizzled bits and a constant."""
    assert isinstance(view.base, SharedMemory)
    periods = [narrow(position) - phase for position, phase in zip(view.in_base(coords), plan.phase, strict=True)]
    start = view.base.offset + plan.shared.unswizzled(periods)
    flips = range(0, plan.shared.swizzle or 1, CHUNK_BYTES)
    computed: list[tuple[int, Number]] = []
    offsets: list[Number] = []
    for index, group in enumerate(plan.groups):
        matches = (
            (offset ^ flip) + int(distances[0])
            for earlier, offset in computed
            for flip in flips
            if ((distances := plan.offsets[index] - (plan.offsets[earlier] ^ flip)) == distances[0]).all()
            and (distances[0] % MAX_PANEL_BYTES == 0 or not plan.shared.swizzle or not flip)
        )
        if (offset := next(matches, None)) is None:
            computed.append((index, offset := plan.offset(group, team.lane, team.warp)))
        offsets.append(offset)
    return [shared_address(view.e, start + offset) for offset in offsets]


def _form(e: Emitter, plan: SharedAccess) -> dict[str, ir.Attribute]:
    return {
        "layout": e.attribute(f"#nvvm.mma_layout<{'row' if plan.instruction == 'matrix' else 'col'}>"),
        "shape": e.attribute("#nvvm.ld_st_matrix_shape<m = 8, n = 8>"),
        "elt_type": e.attribute("#nvvm.ld_st_matrix_elt_type<b16>"),
    }


def load_matrices(e: Emitter, plan: SharedAccess, at: Address, dtype: DType) -> list[ir.Value]:
    count = len(plan.groups[0]) // plan.per_word
    loaded = nvvm.ldmatrix(e.struct_type(e.i32, count) if count > 1 else e.i32, at.pointer(e), count, **_form(e, plan))
    return from_words(e, e.unpack(loaded, e.i32, count) if count > 1 else [loaded], dtype)


def store_matrices(e: Emitter, plan: SharedAccess, at: Address, values: Sequence[ir.Value], dtype: DType) -> None:
    nvvm.stmatrix(at.pointer(e), to_words(e, values, dtype), **_form(e, plan))
