"""The loop along K that the expert GEMMs share: one role feeds a ring, and another multiplies what it holds."""

from typing import Any

import tilewright as tw
from tilewright.ops.moe.tiling import PANEL, SHORTEST_UPRIGHT, STEP_BYTES, Tiling


class MainLoop:
    """Multiplies rows of `a` by `tiling.panels` panels of one expert's `b`. The scales are None for plain weights.

    With `straddles`, a panel may start inside a block of `b_scales`, so each of its columns gets a scale of its own.
    """

    def __init__(self, a: Any, a_scales: Any, b: Any, b_scales: Any, tiling: Tiling, straddles: bool = False) -> None:
        self.a, self.a_scales, self.b, self.b_scales, self.tiling = a, a_scales, b, b_scales, tiling
        self.depth, self.scale_rows = STEP_BYTES // a.dtype.itemsize, PANEL if straddles else 1
        self.steps = tw.cdiv(a.shape[1], self.depth)
        fields = {"a": ((tiling.rows, self.depth), a.dtype), "b": ((tiling.panels, PANEL, self.depth), b.dtype)}
        if a_scales is not None:
            fields["a_scales"] = (tiling.rows, 1), tw.float32
            fields["b_scales"] = (tiling.panels, self.scale_rows, 1), tw.float32
        self.ring = tw.ring(tiling.stages, fields)

    def feed(self, rows: Any, expert: Any, columns: list[Any], steps: Any) -> None:
        """`rows` is the first row of A, or a tile of rows to gather. `columns` has the first of each panel."""
        for k in range(steps):
            with self.ring.put() as slot:
                for panel, column in enumerate(columns):
                    tw.copy(self.b[expert], (column, k * self.depth), slot.b[panel])
                tw.copy(self.a, (rows, k * self.depth), slot.a)
                if self.a_scales is not None:
                    tw.copy(self.a_scales, (rows, k), slot.a_scales)
                    for panel, column in enumerate(columns):
                        each = column + tw.arange(PANEL) if self.scale_rows > 1 else column
                        tw.copy(self.b_scales[expert], (each // PANEL, k), slot.b_scales[panel])

    def multiply(self, steps: Any) -> list[Any]:
        """The float32 product for each panel. A short tile is computed transposed, as matrix units want many rows."""
        height = self.tiling.rows
        is_short = height < SHORTEST_UPRIGHT
        totals = [
            tw.zeros((PANEL, height) if is_short else (height, PANEL)) for _ in tw.static_range(self.tiling.panels)
        ]
        precision = "tf32" if self.a.dtype == tw.float32 else None
        for _ in range(steps):
            with self.ring.take() as slot:
                a_scales = None if self.a_scales is None else tw.load(slot.a_scales, (0, 0), (height, 1))
                for p in tw.static_range(self.tiling.panels):
                    lhs, rhs = (slot.b[p], slot.a.T) if is_short else (slot.a, slot.b[p].T)
                    if a_scales is None:
                        totals[p] = tw.dot(lhs, rhs, totals[p], precision=precision)
                    else:
                        scales = a_scales * tw.load(slot.b_scales[p].T, (0, 0), (1, self.scale_rows))
                        totals[p] += tw.dot(lhs, rhs) * (scales.T if is_short else scales)
        return [total.T if is_short else total for total in totals]


def with_bias(totals: list[Any], bias: Any, expert: Any, columns: list[Any]) -> list[Any]:
    if bias is None:
        return totals
    lines = [tw.load(bias, (expert, column), (1, PANEL)).to(tw.float32) for column in columns]
    return [total + line for total, line in zip(totals, lines, strict=True)]
