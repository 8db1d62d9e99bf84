"""The mainloop as the expert GEMMs use it: with a loader that can gather rows, and a bias."""

from typing import Any

import tilewright as tw
from tilewright.ops.core.mainloop import Index, Mainloop, Slot
from tilewright.ops.core.tiling import PANEL, SCALE_BLOCK, Tiling
from tilewright.ops.formats.packings import K_STEP, Packing


class ExpertGemm:
    """Multiplies rows of `a` by panels of one expert's `b`, a panel for each subtile. Plain weights have no scales.

    With `straddles`, a panel may start inside a block of `b_scales`, so each of its columns gets a scale of its own.
    Scales of a channel or of an expert are applied to the result. With a `packing`, the producer unpacks `b`.
    """

    def __init__(
        self,
        a: tw.Tensor,
        a_scales: tw.Tensor | None,
        b: tw.Tensor,
        b_scales: tw.Tensor | None,
        tiling: Tiling,
        straddles: bool = False,
        packing: Packing | None = None,
        b_zeros: tw.Tensor | None = None,
    ) -> None:
        self.a, self.a_scales, self.b, self.b_scales = a, a_scales, b, b_scales
        self.packing, self.b_zeros = packing, b_zeros
        span = 0 if a_scales is None else 1 if straddles else SCALE_BLOCK
        self.mainloop = Mainloop(tiling, a.dtype, b.dtype if packing is None else a.dtype, span)
        self.steps = tw.cdiv(a.shape[1], self.mainloop.k_step)

    def produce(self, rows: Index | tw.Tile, expert: Index, columns: list[Index], steps: Index) -> None:
        """`rows` is the first row of A, or a tile of rows to gather. `columns` has the first of each panel."""
        if self.packing is not None:
            return self._produce_unpacking(self.packing, rows, expert, columns, steps)
        k_step, span = self.mainloop.k_step, self.mainloop.span

        def load(slot: Slot, step: Index) -> None:
            for panel, column in enumerate(columns):
                tw.copy(self.b[expert], (column, step * k_step), slot.b[panel * PANEL : (panel + 1) * PANEL])
            tw.copy(self.a, (rows, step * k_step), slot.a)
            if self.b_scales is None:
                return
            tw.copy(self.a_scales, (rows, step), slot.a_scales)
            if self.b_scales.ndim < 3:
                tw.store(slot.b_scales, (0, 0), tw.full(slot.b_scales.shape, 1.0))
            else:
                count = PANEL // span
                for panel, column in enumerate(columns):
                    blocks = (column + tw.arange(PANEL) if count > 1 else column) // SCALE_BLOCK
                    tw.copy(self.b_scales[expert], (blocks, step), slot.b_scales[panel * count : (panel + 1) * count])

        self.mainloop.produce(steps, load)

    def _produce_unpacking(
        self, packing: Packing, rows: Index | tw.Tile, expert: Index, columns: list[Index], steps: Index
    ) -> None:
        """Each step's words are asked for before those of the step before are unpacked."""
        b = self.b[expert]
        tables: list[Any] = [each if each is None else each[expert] for each in (self.b_scales, self.b_zeros)]
        scales, zeros = tables
        ahead = [packing.words(b, column, 0) for column in columns]
        for step in range(steps):
            k = step * K_STEP
            words, ahead = ahead, [packing.words(b, column, k + K_STEP) for column in columns]
            with self.mainloop.ring.put() as slot:
                tw.copy(self.a, (rows, k), slot.a)
                for panel, column in enumerate(columns):
                    weights = packing.unpack(words[panel], scales, zeros, column, k, self.a.dtype)
                    tw.store(slot.b, (panel * PANEL, 0), weights)

    def consume(self, bias: tw.Tensor | None, expert: Index, columns: list[Index], steps: Index) -> list[tw.Tile]:
        """Each panel's accumulator, with the bias added."""
        accumulators = self.mainloop.consume(steps)
        if self.b_scales is not None and self.b_scales.ndim < 3:
            for panel, column in enumerate(columns):
                place, shape = ((expert, column), (1, PANEL)) if self.b_scales.ndim == 2 else ((expert,), None)
                accumulators[panel] *= tw.load(self.b_scales, place, shape)
        if bias is None:
            return accumulators
        lines = [tw.load(bias, (expert, column), (1, PANEL)).to(tw.float32) for column in columns]
        return [acc + line for acc, line in zip(accumulators, lines, strict=True)]
