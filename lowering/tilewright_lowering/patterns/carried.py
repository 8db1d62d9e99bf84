"""The registers in which loops and branches carry their values."""

from collections.abc import Iterable

from mlir import ir

from tilewright_dialect import ops, types
from tilewright_dialect.definition import defining_op
from tilewright_dialect.structure import Loop
from tilewright_lowering.analysis.dependence import users
from tilewright_lowering.patterns.context import Context
from tilewright_lowering.patterns.emit import inline_ptx
from tilewright_lowering.patterns.emit.words import from_words, to_words, word_shape

_WORD_BYTES = 4


class Carried:
    """For one `scf` op or terminator. Each tile becomes its registers.

    A narrow element would take a whole register across a back edge, so a tile that a loop only moves on goes in words.
    """

    def __init__(self, operation: ir.Operation, ctx: Context) -> None:
        loop = operation.parent if operation.name == "scf.yield" else operation
        arguments = list(Loop(loop).body.arguments)[1:] if loop.name == Loop.OP_NAME else []
        self._ctx, self._seeds = ctx, ctx.in_flight.seeds.get(operation, set())
        # Counted from the end, which lines up a loop's operands, arguments, yields and results.
        self._packed = {index for index, each in enumerate(reversed(arguments), 1) if self._is_worth_packing(each)}

    def registers(self, values: Iterable[ir.Value]) -> list[ir.Value]:
        flat: list[ir.Value] = []
        for value, is_packed in self._marked(values):
            own = self._ctx.registers(value)
            if value in self._seeds and not isinstance(defining_op(value), ops.Splat):
                # `ptxas` serialises a loop's MMAs if their accumulator comes straight from loads or from a join.
                own = [inline_ptx.redefined(self._ctx.e, register) for register in own]
            flat += to_words(self._ctx.e, own, types.dtype_of(value.type)) if is_packed else own
        return flat

    def types(self, values: Iterable[ir.Value]) -> list[ir.Type]:
        return [type_ for each in self._marked(values) for type_ in self._types_of(*each)]

    def bind(self, values: Iterable[ir.Value], registers: Iterable[ir.Value]) -> None:
        remaining = iter(registers)
        for value, is_packed in self._marked(values):
            own = [next(remaining) for _ in self._types_of(value, is_packed)]
            self._ctx.lowered[value] = from_words(self._ctx.e, own, types.dtype_of(value.type)) if is_packed else own

    def _is_worth_packing(self, argument: ir.Value) -> bool:
        dtype, count = types.dtype_of(argument.type), self._ctx.layout(argument).register_count
        if dtype.kind == "bool" or dtype.itemsize >= _WORD_BYTES or count * dtype.itemsize % _WORD_BYTES:
            return False
        return all(isinstance(user, ops.Store | ops.WarpPart | ops.MatrixMultiply) for user in users(argument))

    def _marked(self, values: Iterable[ir.Value]) -> list[tuple[ir.Value, bool]]:
        values = list(values)
        return [(value, len(values) - index in self._packed) for index, value in enumerate(values)]

    def _types_of(self, value: ir.Value, is_packed: bool) -> list[ir.Type]:
        e, dtype, count = self._ctx.e, types.dtype_of(value.type), self._ctx.layout(value).register_count
        return [e.i32] * word_shape(dtype, count)[1] if is_packed else [e.register_type(dtype)] * count
