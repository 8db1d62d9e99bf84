"""Builds LLVM-dialect ops. Pure ones are built once per scope, so that patterns can work element by element."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from mlir import ir

from tilewright_dialect.dtypes import DType

Flag: TypeAlias = bool | ir.Value

_INT_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
_FLOAT_PREDICATES = {"eq": 1, "gt": 2, "ge": 3, "lt": 4, "le": 5, "ne": 13}


class Emitter:
    def __init__(self, entry: ir.Block) -> None:
        self.entry = entry
        self._parsed: dict[str, Any] = {}
        self._constants: dict[Hashable, ir.Value] = {}
        self._known: dict[Hashable, Any] = {}
        self.upper_halves: dict[ir.Value, ir.Value] = {}  # for a bfloat16 that is the top of a word, that word
        self.i1, self.i8, self.i16, self.i32, self.i64 = (self.integer_type(bits) for bits in (1, 8, 16, 32, 64))
        self.f32 = self.type("f32")

    def type(self, text: str) -> ir.Type:
        if text not in self._parsed:
            self._parsed[text] = ir.Type.parse(text)
        return self._parsed[text]

    def attribute(self, text: str) -> ir.Attribute:
        if (key := f"attribute {text}") not in self._parsed:
            self._parsed[key] = ir.Attribute.parse(text)
        return self._parsed[key]

    def integer_type(self, bits: int) -> ir.Type:
        return self.type(f"i{bits}")

    def register_type(self, dtype: DType) -> ir.Type:
        """LLVM has neither signedness nor FP8."""
        return self.type(dtype.mlir) if dtype.is_float and not dtype.is_fp8 else self.integer_type(dtype.bits)

    def struct_type(self, element: ir.Type, count: int) -> ir.Type:
        return self.type(f"!llvm.struct<({', '.join([str(element)] * count)})>")

    def op(self, name: str, type_: ir.Type, *operands: ir.Value, **attributes: ir.Attribute) -> ir.Value:
        return ir.Operation.create(name, [type_], operands, attributes).result

    def statement(self, name: str, *operands: ir.Value, **attributes: ir.Attribute) -> None:
        ir.Operation.create(name, [], operands, attributes)

    def pure(self, name: str, type_: ir.Type, *operands: ir.Value, **attributes: ir.Attribute) -> ir.Value:
        key = (name, type_, *operands, *attributes.values())
        if (value := self._known.get(key)) is None:
            value = self._known[key] = self.op(name, type_, *operands, **attributes)
        return value

    def at_entry(self, key: Hashable, build: Callable[[], ir.Value]) -> ir.Value:
        """For ops whose operands, if any, are the function's arguments."""
        if key not in self._constants:
            with ir.InsertionPoint.at_block_begin(self.entry), self.entry.owner.location:
                self._constants[key] = build()
        return self._constants[key]

    def constant(self, number: int, bits: int = 32) -> ir.Value:
        if (found := self._constants.get((number, bits))) is not None:
            return found
        type_, half = self.integer_type(bits), 1 << bits - 1
        value = ir.IntegerAttr.get(type_, (number + half) % (2 * half) - half)
        return self.at_entry((number, bits), lambda: self.op("llvm.mlir.constant", type_, value=value))

    def number(self, number: float, dtype: DType) -> ir.Value:
        if not dtype.is_float:
            return self.constant(int(number), dtype.bits)
        value = ir.FloatAttr.get(self.type(dtype.mlir), float(number))
        return self.at_entry(value, lambda: self.op("llvm.mlir.constant", self.register_type(dtype), value=value))

    def undefined(self, type_: ir.Type) -> ir.Value:
        return self.at_entry(("undef", type_), lambda: self.op("llvm.mlir.undef", type_))

    def binary(self, name: str, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
        return self.pure(f"llvm.{name}", lhs.type, lhs, rhs)

    def convert(self, name: str, value: ir.Value, type_: ir.Type) -> ir.Value:
        if name == "fpext" and type_ == self.f32 and value in self.upper_halves:  # `cvt` would take two steps
            return self.convert(
                "bitcast", self.binary("and", self.upper_halves[value], self.constant(0xFFFF0000)), type_
            )
        return value if value.type == type_ else self.pure(f"llvm.{name}", type_, value)

    def compare(self, predicate: str, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
        if isinstance(lhs.type, ir.IntegerType):
            return self.pure(
                "llvm.icmp", self.i1, lhs, rhs, predicate=self.attribute(str(_INT_PREDICATES.index(predicate)))
            )
        return self.pure("llvm.fcmp", self.i1, lhs, rhs, predicate=self.attribute(str(_FLOAT_PREDICATES[predicate])))

    def select(self, condition: Flag, if_true: ir.Value, if_false: ir.Value) -> ir.Value:
        if isinstance(condition, bool):
            return if_true if condition else if_false
        return self.pure("llvm.select", if_true.type, condition, if_true, if_false)

    def flag(self, condition: Flag) -> ir.Value:
        return self.constant(condition, 1) if isinstance(condition, bool) else condition

    def all(self, *conditions: Flag) -> Flag:
        return self._combine("and", conditions, absorbing=False)

    def any(self, *conditions: Flag) -> Flag:
        return self._combine("or", conditions, absorbing=True)

    def _combine(self, name: str, conditions: Sequence[Flag], absorbing: bool) -> Flag:
        total: Flag = not absorbing
        for condition in conditions:
            if condition is absorbing:
                return absorbing
            if not isinstance(condition, bool):
                total = condition if isinstance(total, bool) else self.binary(name, total, condition)
        return total

    def pack(self, values: Sequence[ir.Value], type_: ir.Type | None = None) -> ir.Value:
        """A struct of `values`."""
        packed = self.undefined(type_ := type_ or self.struct_type(values[0].type, len(values)))
        for index, value in enumerate(values):
            packed = self.op("llvm.insertvalue", type_, packed, value, position=self.attribute(f"array<i64: {index}>"))
        return packed

    def unpack(self, struct: ir.Value, element: ir.Type, count: int) -> list[ir.Value]:
        return [
            self.op("llvm.extractvalue", element, struct, position=self.attribute(f"array<i64: {i}>"))
            for i in range(count)
        ]

    def vector(self, values: Sequence[ir.Value]) -> ir.Value:
        packed = self.undefined(type_ := self.type(f"vector<{len(values)}x{values[0].type}>"))
        for index, value in enumerate(values):
            packed = self.pure("llvm.insertelement", type_, packed, value, self.constant(index))
        return packed

    def elements(self, vector: ir.Value) -> list[ir.Value]:
        type_ = ir.VectorType(vector.type)
        return [
            self.pure("llvm.extractelement", type_.element_type, vector, self.constant(i))
            for i in range(type_.shape[0])
        ]

    def intrinsic(self, name: str, type_: ir.Type | None, *operands: ir.Value) -> Any:
        attributes = {"intrin": ir.StringAttr.get(name), **self.call_form(operands)}
        call = ir.Operation.create("llvm.call_intrinsic", [type_] if type_ else [], operands, attributes)
        return call.result if type_ else None

    def call_form(self, operands: Sequence[ir.Value]) -> dict[str, ir.Attribute]:
        segments = self.attribute(f"array<i32: {len(operands)}, 0>")
        return {"operandSegmentSizes": segments, "op_bundle_sizes": self.attribute("array<i32>")}

    def variable(self, key: Hashable, initial: ir.Value) -> ir.Value:
        """A mutable register. `initial` must be a constant; LLVM turns the loads and stores into SSA values."""
        if key not in self._constants:
            one = self.constant(1)
            later = max((one, initial), key=lambda value: list(self.entry).index(value.owner))
            with ir.InsertionPoint.after(later.owner.operation), self.entry.owner.location:
                cell = self.op("llvm.alloca", self.type("!llvm.ptr"), one, elem_type=ir.TypeAttr.get(initial.type))
                self.statement("llvm.store", initial, cell)
            self._constants[key] = cell
        return self._constants[key]

    def local_bytes(self, purpose: Hashable, size: int, alignment: int) -> ir.Value:
        """A pointer to memory of the thread's own, which all uses with the same purpose and size share."""

        def allocate() -> ir.Value:
            count = self.op("llvm.mlir.constant", self.i32, value=ir.IntegerAttr.get(self.i32, size))
            form = {"elem_type": ir.TypeAttr.get(self.i8), "alignment": self.attribute(str(alignment))}
            return self.op("llvm.alloca", self.type("!llvm.ptr"), count, **form)

        return self.at_entry(("local", purpose, size), allocate)

    @contextmanager
    def inside(self, block: ir.Block) -> Iterator[None]:
        known = len(self._known)
        with ir.InsertionPoint(block):
            yield
        while len(self._known) > known:
            self._known.popitem()

    def when(self, condition: Flag, body: Callable[[], object]) -> None:
        if condition is True:
            body()
        elif condition is not False:
            branch = ir.Operation.create("scf.if", [], [condition], regions=2)
            with self.inside(branch.regions[0].blocks.append()):
                body()
                self.statement("scf.yield")

    def either(
        self, condition: Flag, *sides: Callable[[], Sequence[ir.Value] | None], types: Sequence[ir.Type] = ()
    ) -> list[ir.Value]:
        """The values of the first side if `condition` holds, else of the second."""
        if isinstance(condition, bool):
            return list(sides[not condition]() or ())
        branch = ir.Operation.create("scf.if", list(types), [condition], regions=2)
        for region, side in zip(branch.regions, sides, strict=True):
            with self.inside(region.blocks.append()):
                self.statement("scf.yield", *(side() or ()))
        return list(branch.results)

    def repeat(self, start: ir.Value, stop: ir.Value, step: ir.Value, body: Callable[[ir.Value], object]) -> None:
        """A loop that stays one: unrolling a slow path would only cost compile time."""
        rolled = self.attribute("#llvm.loop_annotation<unroll = <disable = true>>")
        loop = ir.Operation.create("scf.for", [], [start, stop, step], {"loop_annotation": rolled}, regions=1)
        with self.inside(block := loop.regions[0].blocks.append(start.type)):
            body(block.arguments[0])
            self.statement("scf.yield")

    def until(self, is_done: Callable[[], ir.Value]) -> None:
        loop = ir.Operation.create("scf.while", [], [], regions=2)
        with self.inside(loop.regions[0].blocks.append()):
            self.statement("scf.condition", self.binary("xor", is_done(), self.constant(1, 1)))
        with self.inside(loop.regions[1].blocks.append()):
            self.statement("scf.yield")
