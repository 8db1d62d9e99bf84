"""The mainloop as the expert GEMMs use it: with a loader that can gather rows, and a bias."""

import tilewright as tw
from tilewright.ops.core.mainloop import Index, Mainloop, Slot
from tilewright.ops.core.tiling import SCALE_BLOCK, Tiling
from tilewright.ops.moe.tiling import PANEL


class ExpertGemm:
    """Multiplies rows of `a` by panels of one expert's `b`, a panel for each subtile. Plain weights have no scales.

    With `straddles`, a panel may start inside a block of `b_scales`, so each of its columns gets a scale of its own.
    """

    def __init__(
        self,
        a: tw.Tensor,
        a_scales: tw.Tensor | None,
        b: tw.Tensor,
        b_scales: tw.Tensor | None,
        tiling: Tiling,
        straddles: bool = False,
    ) -> None:
        self.a, self.a_scales, self.b, self.b_scales = a, a_scales, b, b_scales
        self.mainloop = Mainloop(tiling, a.dtype, b.dtype, 0 if a_scales is None else 1 if straddles else SCALE_BLOCK)
        self.steps = tw.cdiv(a.shape[1], self.mainloop.k_step)

    def produce(self, rows: Index | tw.Tile, expert: Index, columns: list[Index], steps: Index) -> None:
        """`rows` is the first row of A, or a tile of rows to gather. `columns` has the first of each panel."""
        k_step, span = self.mainloop.k_step, self.mainloop.span

        def load(slot: Slot, step: Index) -> None:
            for panel, column in enumerate(columns):
                tw.copy(self.b[expert], (column, step * k_step), slot.b[panel * PANEL : (panel + 1) * PANEL])
            tw.copy(self.a, (rows, step * k_step), slot.a)
            if self.b_scales is not None:
                tw.copy(self.a_scales, (rows, step), slot.a_scales)
                count = PANEL // span
                for panel, column in enumerate(columns):
                    blocks = (column + tw.arange(PANEL) if count > 1 else column) // SCALE_BLOCK
                    tw.copy(self.b_scales[expert], (blocks, step), slot.b_scales[panel * count : (panel + 1) * count])

        self.mainloop.produce(steps, load)

    def consume(self, bias: tw.Tensor | None, expert: Index, columns: list[Index], steps: Index) -> list[tw.Tile]:
        """Each panel's accumulator, with the bias added."""
        accumulators = self.mainloop.consume(steps)
        if bias is None:
            return accumulators
        lines = [tw.load(bias, (expert, column), (1, PANEL)).to(tw.float32) for column in columns]
        return [acc + line for acc, line in zip(accumulators, lines, strict=True)]
