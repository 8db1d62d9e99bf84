"""Maps of shared and tensor memory, and how each buffer's rows fall into the banks."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tilewright.show.places import At, Places, Span
from tilewright_dialect import ops, types
from tilewright_dialect.definition import Op
from tilewright_dialect.layouts.shared_layout import (
    BANK_BYTES,
    BANKS,
    CHUNK_BYTES,
    PATTERN_ROWS,
    SharedLayout,
    bank_conflicts,
)
from tilewright_dialect.locations import source_lines
from tilewright_dialect.structure import Kernel
from tilewright_dialect.targets import Target
from tilewright_lowering.analysis.instructions import instruction_of, is_fallback
from tilewright_lowering.analysis.layouts import assigned_layout
from tilewright_lowering.analysis.memory.clusters import spans_cluster
from tilewright_lowering.analysis.memory.shared_access import SharedAccess, plan_access, plan_of
from tilewright_lowering.analysis.memory.tensor_memory import columns_of, copy_columns
from tilewright_lowering.analysis.memory.views import ViewInfo, tile_ops
from tilewright_lowering.analysis.resources.footprint import Allocation, copy_stride, size_of
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges
from tilewright_lowering.explain import allocation_row, columns_row

LINE_BYTES = BANKS * BANK_BYTES


@dataclass
class Region:
    name: str
    what: str
    where: list[Span]
    at: At
    extent: range
    copies: int  # for stages or warps
    track: int = 0  # regions that share bytes are drawn one below another


class Chunk(NamedTuple):
    row: int
    column: int
    offset: int

    @property
    def bank(self) -> int:
        return self.offset % LINE_BYTES // BANK_BYTES


class Access(NamedTuple):
    """A load, store, atomic, copy or MMA that touches a buffer."""

    where: Span
    at: At
    how: str
    conflicts: int | None  # extra passes, over all the role's warps; None if the compiler has no plan to count on


@dataclass
class Arrangement:
    """The buffers that have one layout."""

    layout: SharedLayout
    names: list[str] = field(default_factory=list)
    at: At = ()
    accesses: list[Access] = field(default_factory=list)

    @property
    def rows(self) -> list[list[Chunk]]:
        """The first rows, as far as one pass through the banks reaches. Empty unless they are whole chunks."""
        layout = self.layout
        if layout.row_axis is None or layout.pitch % CHUNK_BYTES:
            return []

        def chunk(row: int, column: int) -> Chunk:
            at = {layout.row_axis: row, layout.inner: column * CHUNK_BYTES // layout.itemsize}
            return Chunk(row, column, layout.offset([at.get(axis, 0) for axis in range(len(layout.shape))]))

        columns = range(min(layout.pitch, LINE_BYTES) // CHUNK_BYTES)
        return [[chunk(row, column) for column in columns] for row in range(min(layout.rows, PATTERN_ROWS))]

    @property
    def lines(self) -> dict[int, list[Chunk | None]]:
        """The same chunks as they lie in memory, by the offset of each pass through the banks."""
        lines: dict[int, list[Chunk | None]] = defaultdict(lambda: [None] * (LINE_BYTES // CHUNK_BYTES))
        for chunk in sorted((chunk for row in self.rows for chunk in row), key=lambda chunk: chunk.offset):
            lines[chunk.offset - chunk.offset % LINE_BYTES][chunk.offset % LINE_BYTES // CHUNK_BYTES] = chunk
        return dict(lines)

    @property
    def column_passes(self) -> int:
        """Through the banks, to read the first chunk of each of those rows."""
        return 1 + bank_conflicts(np.resize([row[0].offset for row in self.rows], PATTERN_ROWS), CHUNK_BYTES)


def shared_regions(kernel: Kernel, places: Places) -> list[Region]:
    def region(op: Allocation) -> Region:
        _, name, what, line = allocation_row(op, 1)
        copies = max(size_of(op) // copy_stride(op), 1) if isinstance(op, ops.Buffer) else 1
        extent = range(op.offset, op.offset + size_of(op))
        return Region(name, what, places.spans(line), places.at(op.operation.location), extent, copies)

    return _in_tracks(region(op) for op in tile_ops(kernel.body) if isinstance(op, Allocation))


def tensor_regions(kernel: Kernel, places: Places) -> list[Region]:
    def region(op: ops.TensorBuffer) -> Region:
        (_, name, what, line), columns = columns_row(op), columns_of(op)
        copies = len(columns) // copy_columns(op)
        return Region(name, what, places.spans(line), places.at(op.operation.location), columns, copies)

    return _in_tracks(region(op) for op in tile_ops(kernel.body) if isinstance(op, ops.TensorBuffer))


def _in_tracks(regions: Iterable[Region]) -> list[Region]:
    ordered = sorted(regions, key=lambda region: region.extent.start)
    ends: dict[int, int] = {}
    for region in ordered:
        region.track = next((track for track, end in ends.items() if end <= region.extent.start), len(ends))
        ends[region.track] = region.extent.stop
    return ordered


def arrangements_of(kernel: Kernel, target: Target, places: Places) -> list[Arrangement]:
    """The largest first."""
    found: dict[SharedLayout, Arrangement] = {}
    ranges = IntegerRanges()
    for op in tile_ops(kernel.body):
        at = places.at(op.operation.location)
        if isinstance(op, ops.Buffer):
            each = found.setdefault(op.layout, Arrangement(op.layout))
            each.names = list(dict.fromkeys([*each.names, op.label or "buffer"]))
            each.at = tuple(dict.fromkeys(each.at + at))
        for use in op.memory_uses():
            if types.is_shared(use.view.type):
                how, conflicts = _cost(op, ranges, target)
                where = places.link(source_lines(op.operation.location)[0])
                access = Access(where, at, how + ", as a fallback" * is_fallback(op), conflicts)
                each = found[ViewInfo.of(use.view).buffer.layout]
                each.accesses = list(dict.fromkeys([*each.accesses, access]))
    return sorted(found.values(), key=lambda each: -each.layout.size)


def _cost(op: Op, ranges: IntegerRanges, target: Target) -> tuple[str, int | None]:
    """The instructions of an access to shared memory, and their bank conflicts."""
    if not isinstance(op, ops.RegisterAccess):
        return instruction_of(op), None
    if not types.is_tile(op.data.type):
        return f"{instruction_of(op)} of one element", None
    plan = _atomic_plan(op, ranges) if isinstance(op, ops.Atomic) else plan_of(op, ranges, target)
    if plan is None:
        return f"{instruction_of(op)}, at addresses that are worked out or checked at run time", None
    prefix = "ld" if isinstance(op, ops.Load) else "st"
    scalar = instruction_of(op) if isinstance(op, ops.Atomic) else f"{prefix}.shared"
    instruction = {
        "vector": f"{scalar} of {len(plan.groups[0]) * plan.shared.itemsize} bytes",
        "matrix": f"{prefix}matrix",
        "transposed matrix": f"{prefix}matrix.trans",
    }[plan.instruction]
    return f"{len(plan.groups)} x {instruction}", plan.conflicts


def _atomic_plan(op: ops.Atomic, ranges: IntegerRanges) -> SharedAccess | None:
    """An atomic takes one element at a time."""
    view, shape = ViewInfo.of(op.tensor), op.access_shape()
    if view.gathers or spans_cluster(op.tensor) or not all(view.covers(ranges, shape, op.coords)):
        return None
    shared, start = view.buffer.layout, view.start(ranges, op.coords)
    return plan_access(assigned_layout(op.data), shape, shared, False, view.axes, start, widest=shared.itemsize)
