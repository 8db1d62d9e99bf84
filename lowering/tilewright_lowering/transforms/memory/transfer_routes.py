"""The ways in which one copy or bulk store could be made, fastest first, and when each is right."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.dtypes import FLOAT64, INT64
from tilewright_dialect.kinds import INDEX
from tilewright_dialect.layouts.fragments import VECTOR_BYTES
from tilewright_lowering.analysis.memory.tma_boxes import MAX_SIDE, choose_box, starts_aligned
from tilewright_lowering.analysis.memory.views import ViewInfo, name_of, root_of
from tilewright_lowering.analysis.scalars.ranges import IntegerRanges
from tilewright_lowering.builders import scalars
from tilewright_lowering.builders.scalars import Scalar
from tilewright_lowering.builders.subviews import SubviewBuilder, fresh_gathers

_SMALLEST_ASYNC_COPY = 4
EMPTY = "it is empty or beyond TMA's limits"


@dataclass
class Route:
    """`emit` builds the op. Each condition must hold at run time, and is keyed by what it means if it does not."""

    emit: Callable[[], object]
    conditions: dict[str, Scalar] = field(default_factory=dict)


class Router:
    """Its methods build conditions at the insertion point. One that finds no route says why in `obstacle`."""

    def __init__(self, op: ops.Transfer, ranges: IntegerRanges) -> None:
        self.op, self.ranges = op, ranges
        self.shape, self.dtype = op.access_shape(), types.dtype_of(op.buffer.type)
        self.tensor, self.buffer = ViewInfo.of(op.tensor), ViewInfo.of(op.buffer)
        self.name = name_of(root_of(op.tensor))
        self.subview = SubviewBuilder.of(self.tensor.subview.result if self.tensor.subview else self.tensor.base)
        self.is_whole = all(self.buffer.covers(ranges, self.shape))
        self.obstacle = self._obstacle_to_vectors()
        self.multicasts = False  # whether the TMA route shares its fetching among the cluster

    def _obstacle_to_vectors(self) -> str:
        inner = self.tensor.inner
        if not self.is_whole:
            return "the shared view may be out of range"
        if not self.tensor.may_be_aligned:
            return f"the address or a stride of {self.name} is not a multiple of 16 bytes"
        if inner is None or inner != self.buffer.inner or inner in self.tensor.gathers:
            return f"neighbours in the buffer are not neighbours in {self.name}"
        return ""

    def _position(self, axis: int) -> Scalar:
        return self.subview.origin[self.tensor.axes[axis]] + Scalar(self.op.coords[axis])

    def _starts_on(self, boundary: int) -> dict[str, Scalar]:
        assert self.tensor.inner is not None
        elements = boundary // self.dtype.itemsize
        return {
            f"the tile does not start on a multiple of {boundary} bytes": (
                self._position(self.tensor.inner) % elements
            ).equals(0)
        }

    def _inside(self, axis: int) -> tuple[Scalar, Scalar]:
        start = Scalar(self.op.coords[axis])
        return start >= 0, start <= self.subview.sizes[axis] - self.shape[axis]

    def _size_unless_missed(self, axis: int) -> Scalar:
        """An index outside the tensor empties a view. TMA needs no telling: the whole box then lies outside too."""
        size = self.subview.sizes[axis].value
        while isinstance(choice := defining_op(size), ops.Select) and self.ranges.constant(choice.if_false) == 0:
            if not self._fails_only_outside(choice.condition):
                break
            size = choice.if_true
        return Scalar(size)

    def _fails_only_outside(self, condition: ir.Value) -> bool:
        test, form = defining_op(condition), self.ranges.form
        if isinstance(test, ops.And):
            return self._fails_only_outside(test.lhs) and self._fails_only_outside(test.rhs)
        if not isinstance(test, ops.Compare) or not INDEX.accepts(test.lhs.type):
            return False
        for axis, origin in enumerate(self.subview.origin):
            if axis not in self.tensor.axes and form(origin.value) == form(test.lhs):
                is_end, is_start = self._is_extent(test.rhs, axis), self.ranges.constant(test.rhs) == 0
                if (test.predicate == "lt" and is_end) or (test.predicate == "ge" and is_start):
                    return True
        return False

    def _is_extent(self, value: ir.Value, axis: int) -> bool:
        return isinstance(dim := defining_op(value), ops.Dim) and dim.source == self.tensor.base and dim.axis == axis

    def tma(self, signal: Callable[[], ir.Value], shares: int, may_make_a_map: bool) -> Route | None:
        op, has_map = self.op, self.tensor.is_mappable or (may_make_a_map and self.tensor.is_mappable_on_the_device)
        if self.obstacle or not has_map or (self._accumulates and self.dtype in (INT64, FLOAT64)):
            return None
        box = choose_box(op, self.ranges, shares) if shares > 1 else None
        multicast, box = box is not None, box or choose_box(op, self.ranges)
        if box is None:
            return None
        conditions = {EMPTY: Scalar(ops.TmaUsable.build(self.tensor.base))} | self._starts_on(VECTOR_BYTES)
        conditions |= self._has_strides(aligned=True)
        within = Scalar(True)
        for axis, along in enumerate(self.tensor.axes) if self.tensor.subview else ():
            # TMA clips at the tensor's edges, which serves wherever they are also the view's.
            origin, (above, below) = self.subview.origin[along], self._inside(axis)
            size = self._size_unless_missed(axis)
            end = size if self._is_extent(size.value, along) else scalars.extent(self.tensor.base, along)
            reaches_end = (origin + size).equals(end)
            within &= (origin.equals(0) | above) & (reaches_end | below)
        conditions["the tile crosses the view's edge"] = within
        if isinstance(op, ops.Copy):
            form = {"box": box, "multicast": multicast, "evict": op.evict}
            self.multicasts = multicast
            return Route(lambda: ops.TmaLoad.create(op.tensor, op.buffer, signal(), op.coords, **form), conditions)
        positive = Scalar(True)
        for along, origin in enumerate(self.subview.origin):
            positive &= (self._position(self.tensor.axes.index(along)) if along in self.tensor.axes else origin) >= 0
        conditions["a coordinate is negative"] = positive
        conditions["the tile crosses the end of a row that is no multiple of 16 bytes"] = self._spares_the_padding()
        accumulate = self._accumulates
        return Route(
            lambda: ops.TmaStore.create(op.buffer, op.tensor, op.coords, box=box, accumulate=accumulate), conditions
        )

    def _spares_the_padding(self) -> Scalar:
        """A TMA store clips only to whole vectors: measured on an H100, it writes the rest of a row's last one."""
        inner = self.tensor.inner
        assert inner is not None
        row = scalars.extent(self.tensor.base, self.tensor.axes[inner])
        is_whole = (row % (VECTOR_BYTES // self.dtype.itemsize)).equals(0)
        return is_whole | (self._position(inner) <= row - self.shape[inner])

    @property
    def _accumulates(self) -> bool:
        return isinstance(self.op, ops.OutwardTransfer) and self.op.accumulate

    @property
    def is_long_row(self) -> bool:
        return math.prod(self.shape) == max(self.shape) > MAX_SIDE

    def bulk(self, signal: Callable[[], ir.Value]) -> Route | None:
        """Rows need no tensor map, but get no clipping either."""
        op, inner = self.op, self.tensor.inner
        if self.obstacle or inner is None or self.buffer.buffer.panel or self._accumulates or self.buffer.is_per_warp:
            return None
        if self.tensor.is_regrouped:
            return None
        row = tuple(extent if axis == inner else 1 for axis, extent in enumerate(self.shape))
        others = [axis for axis, extent in enumerate(self.shape) if axis != inner and extent > 1]
        scattered = list(self.tensor.gathers)
        if row[inner] * self.dtype.itemsize % VECTOR_BYTES or not starts_aligned(op, self.ranges, row, VECTOR_BYTES):
            return None
        if set(others) - set(scattered) or len(scattered) > isinstance(op, ops.StoreBuffer):
            return None
        within = Scalar(True)
        for axis in range(len(self.shape)) if isinstance(op, ops.Copy) else [inner]:
            above, below = self._inside(axis)
            within &= above & below
        conditions = self._starts_on(VECTOR_BYTES) | {"the row crosses the view's edge": within}
        if isinstance(op, ops.Copy):
            return Route(lambda: ops.BulkLoad.create(op.tensor, op.buffer, signal(), op.coords), conditions)
        return Route(lambda: ops.BulkStore.create(op.buffer, fresh_gathers(op.tensor), op.coords), conditions)

    def async_copies(self) -> list[Route]:
        """Vectors if the rows allow them, and single elements if those are wide enough."""
        itemsize, inner, routes = self.dtype.itemsize, self.tensor.inner, []
        if not self.is_whole:
            return []
        if not self.obstacle and inner is not None:
            layout = self.buffer.buffer.layout
            start = self.buffer.start(self.ranges)[layout.inner]
            vector = math.gcd(VECTOR_BYTES // itemsize, self.shape[inner], start.factor, layout.shape[layout.inner])
            known = math.gcd(vector, self.tensor.start(self.ranges, self.op.coords)[self.tensor.axes[inner]].factor)
            vector = known if known > 1 and known * itemsize >= _SMALLEST_ASYNC_COPY else vector
            if vector > 1 and vector * itemsize >= _SMALLEST_ASYNC_COPY:
                # A copy can stop short of the view's end, but cannot begin part of the way through.
                first = Scalar(self.op.coords[inner])
                begins = {"a vector crosses the view's start": (first >= 0) | (first % vector).equals(0)}
                conditions = self._has_strides(aligned=True) | self._starts_on(vector * itemsize) | begins
                routes.append(Route(lambda: self._async_copy(vector), conditions))
        if itemsize >= _SMALLEST_ASYNC_COPY:
            routes.append(Route(lambda: self._async_copy(1), self._has_strides(aligned=False)))
        return routes

    def _has_strides(self, aligned: bool) -> dict[str, Scalar]:
        if not self.tensor.is_regrouped:
            return {}
        holds = Scalar(ops.HasStrides.build(self.tensor.base, aligned=aligned))
        return {f"no {'aligned ' * aligned}strides describe its reshaped view": holds}

    def _async_copy(self, vector: int) -> None:
        op = self.op
        assert isinstance(op, ops.Copy)
        form = {"vector": vector, "evict": op.evict, "detour": self.obstacle}
        ops.AsyncCopy.create(fresh_gathers(op.tensor), op.buffer, op.coords, **form)
