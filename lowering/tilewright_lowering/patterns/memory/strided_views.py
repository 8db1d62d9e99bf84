"""Views that change their source's strides: by a step, or by the width of another type."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright_dialect import ops, types
from tilewright_lowering.patterns.addressing import Address, GlobalMemory, Memory
from tilewright_lowering.patterns.context import Context, pattern
from tilewright_lowering.patterns.emit.emitter import Flag
from tilewright_lowering.patterns.emit.integers import Number, wide
from tilewright_lowering.patterns.memory.device_maps import retire_maps


@dataclass(frozen=True)
class Stepped(Memory):
    source: Memory
    axis: int
    step: int

    def _in_source(self, coords: Sequence[Number]) -> list[Number]:
        placed = list(coords)
        first = 0 if self.step > 0 else self.source.sizes[self.axis] - 1
        placed[self.axis] = wide(coords[self.axis]) * self.step + first
        return placed

    def address(self, coords: Sequence[Number]) -> Address:
        return self.source.address(self._in_source(coords))

    def resolve(self, coords: Sequence[Number]) -> tuple[Address, Flag]:
        return self.source.locate(self._in_source(coords))

    def strided(self) -> tuple[Flag, Memory]:
        condition, source = self.source.strided()
        plain = replace(self, source=source).as_pointer()
        return (True, self) if plain is None else (condition, plain)

    def as_pointer(self) -> GlobalMemory | None:
        if (source := self.source.as_pointer()) is None:
            return None
        start = source.address(self._in_source([0] * len(self.sizes))).pointer(self.e)
        strides = list(source.strides)
        strides[self.axis] *= self.step
        return GlobalMemory.computed(self.e, self.sizes, start, strides, source.itemsize)


@pattern(ops.Step)
def lower_step(op: ops.Step, ctx: Context) -> Memory:
    retire_maps(op.result, ctx)
    source, distance = ctx.lowered[op.source], abs(op.step)
    sizes = list(source.sizes)
    sizes[op.axis] = (wide(sizes[op.axis]) + (distance - 1)) // distance
    stepped = Stepped(ctx.e, tuple(sizes), source, op.axis, op.step)
    return stepped.as_pointer() or stepped


@pattern(ops.Reinterpret)
def lower_reinterpret(op: ops.Reinterpret, ctx: Context) -> Memory:
    retire_maps(op.result, ctx)
    source, itemsize = ctx.lowered[op.source].as_pointer(), types.dtype_of(op.result.type).itemsize
    sizes, strides = list(source.sizes), list(source.strides)
    if itemsize != source.itemsize:
        sizes[-1], strides[-1] = wide(sizes[-1]) * source.itemsize // itemsize, itemsize
    return GlobalMemory.computed(ctx.e, sizes, source.pointer, strides, itemsize)
