"""How an op is declared, once. Its IRDL, its builder, its checks and its reference entry derive from the class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, Self, TypeAlias, TypeVar

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.attribute_codecs import Codec
from tilewright_dialect.effects import NO_ACCESS, Effect
from tilewright_dialect.errors import CompileError
from tilewright_dialect.kinds import Kind
from tilewright_dialect.locations import error_at
from tilewright_dialect.targets import Feature

T = TypeVar("T")
DIALECT = "tile"
_OPERAND_SEGMENTS, _RESULT_SEGMENTS = "operandSegmentSizes", "resultSegmentSizes"


class Operand(Generic[T]):
    """An operand field. Only an op's last may stand for other than one operand."""

    name: str
    position: int
    slots = 0  # for `several`

    def __init__(
        self, kind: Kind, effect: Effect | None, count: Literal["single", "optional", "variadic"], at: str | None = None
    ) -> None:
        if kind.is_memory and effect is None:
            raise TypeError("a memory operand must declare its effect, if only NO_ACCESS")
        self.kind, self.effect, self.count, self.at = kind, effect or NO_ACCESS, count, at

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def values(self, op: "Op") -> list[ir.Value]:
        operands = op.operation.operands
        stop = len(operands) if self.count != "single" else self.position + 1
        return [operands[index] for index in range(self.position, stop)]

    def __get__(self, op: "Op", owner: type | None = None) -> T:
        found: Any = op.operation.operands[self.position] if self.count == "single" else self.values(op)
        if self.count == "optional":
            found = found[0] if found else None
        return found

    def __set__(self, op: "Op", value: ir.Value) -> None:
        op.operation.operands[self.position] = value


def operand(kind: Kind, effect: Effect | None = None, *, at: str | None = None) -> Operand[ir.Value]:
    """`at` names the field that gives the coordinates of the access; without it the whole view is accessed."""
    return Operand(kind, effect, "single", at)


def optional(kind: Kind) -> Operand[ir.Value | None]:
    return Operand(kind, None, "optional")


def variadic(kind: Kind) -> Operand[list[ir.Value]]:
    return Operand(kind, None, "variadic")


def several(kind: Kind, most: int) -> Operand[list[ir.Value]]:
    """As `variadic`, but of mixed types. IRDL gives a variadic group one type, so each has an optional slot there."""
    field = variadic(kind)
    field.slots = most
    return field


class Result:
    def __init__(self, kind: Kind) -> None:
        self.kind = kind

    def __get__(self, op: "Op", owner: type | None = None) -> ir.Value:
        return op.operation.result


class Results:
    """From one to `slots` results, of mixed types."""

    def __init__(self, kind: Kind, most: int) -> None:
        self.kind, self.slots = kind, most

    def __get__(self, op: "Op", owner: type | None = None) -> list[ir.Value]:
        results = op.operation.results
        return [results[index] for index in range(len(results))]


def _segments(used: int, slots: int) -> ir.Attribute:
    return ir.DenseI32ArrayAttr.get([int(slot < used) for slot in range(slots)])


_REQUIRED: Any = object()


class Attribute(Generic[T]):
    """An attribute field. One with a default is left out of the IR while it has that value."""

    name: str

    def __init__(self, codec: Codec[T], default: T = _REQUIRED) -> None:
        self.codec, self.default, self.required = codec, default, default is _REQUIRED

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, op: "Op", owner: type | None = None) -> T:
        attributes = op.operation.attributes
        return self.codec.decode(attributes[self.name]) if self.name in attributes else self.default

    def __set__(self, op: "Op", value: T) -> None:
        attributes = op.operation.attributes
        if self.required or value != self.default:
            attributes[self.name] = self.codec.encode(value)
        elif self.name in attributes:
            del attributes[self.name]


@dataclass(frozen=True)
class MemoryUse:
    """One operand through which an op touches memory."""

    view: ir.Value
    effect: Effect
    coords: list[ir.Value] | None  # None: the whole view


Given: TypeAlias = "ir.Value | Sequence[ir.Value] | None"  # for a single, a variadic or an absent operand
OPS: dict[str, type["Op"]] = {}


class Op:
    """A typed view of a `tile` op. A subclass that gives `name=` declares one; its docstring is the reference."""

    name: ClassVar[str]
    needs: ClassVar[Feature] = Feature.NONE
    internal: ClassVar[bool] = False  # made by passes, and so no part of the stored format
    ordered: ClassVar[bool] = False  # matters though it writes no memory: never removed, merged or moved
    unique: ClassVar[bool] = False  # each one is a new object: removed when unused, but never merged
    noun: ClassVar[str]  # what a kernel's author would call it; needed if it accesses memory
    operand_fields: ClassVar[list[Operand[Any]]]
    attribute_fields: ClassVar[list[Attribute[Any]]]
    result_kind: ClassVar[Kind | None]  # of its one `Result`
    results_fields: ClassVar[list[Results]]  # none or one; in a list, or the descriptor would answer

    def __init_subclass__(cls, name: str | None = None) -> None:
        members = {key: field for base in reversed(cls.__mro__) for key, field in vars(base).items()}
        cls.operand_fields = [field for field in members.values() if isinstance(field, Operand)]
        cls.attribute_fields = [field for field in members.values() if isinstance(field, Attribute)]
        cls.result_kind = next((field.kind for field in members.values() if isinstance(field, Result)), None)
        cls.results_fields = [field for field in members.values() if isinstance(field, Results)]
        for position, field in enumerate(cls.operand_fields):
            field.position = position
        if any(field.count != "single" for field in cls.operand_fields[:-1]):
            raise TypeError(f"only the last operand of {cls.__name__} may be optional or variadic")
        if name and not hasattr(cls, "noun") and any(field.effect is not NO_ACCESS for field in cls.operand_fields):
            raise TypeError(f"{cls.__name__} accesses memory, and so needs a noun for explanations")
        if name:
            cls.name = f"{DIALECT}.{name}"
            OPS[cls.name] = cls

    def __init__(self, operation: ir.Operation) -> None:
        self.operation = operation

    @classmethod
    def create(cls, *operands: Given, type: ir.Type | None = None, **attributes: object) -> Self:
        """Builds and checks the op at the current insertion point and location.

        Operands come in declaration order, a variadic one as a sequence. `type` is the result's, where the op
        cannot infer it.
        """
        op = cls._unchecked(operands, [type or ir.NoneType.get()] if cls.result_kind else [], attributes)
        op._check_fields()
        if cls.result_kind and type is None:
            op.operation.result.set_type(op._inferred_type())
        op._check_meaning()
        return op

    @classmethod
    def build_all(cls, *operands: Given, types: Sequence[ir.Type], **attributes: object) -> list[ir.Value]:
        """As `build`, for an op with `Results`."""
        op = cls._unchecked(operands, list(types), attributes)
        op.check()
        return list(op.operation.results)

    @classmethod
    def _unchecked(cls, operands: Sequence[Given], results: list[ir.Type], attributes: dict[str, object]) -> Self:
        flat: list[ir.Value] = []
        for field, given in zip(cls.operand_fields, operands, strict=False):
            if given is not None:
                flat += given if field.count == "variadic" else [given]
        encoded = {
            field.name: field.codec.encode(value)
            for field in cls.attribute_fields
            if (value := attributes.pop(field.name, field.default)) is not field.default and value != field.default
        }
        if attributes:
            raise TypeError(f"{cls.name} has no attribute {', '.join(attributes)}")
        if cls.operand_fields and (last := cls.operand_fields[-1]).slots:
            encoded[_OPERAND_SEGMENTS] = _segments(len(flat), last.position + last.slots)
        for group in cls.results_fields:
            encoded[_RESULT_SEGMENTS] = _segments(len(results), group.slots)
        return cls(ir.Operation.create(cls.name, results, flat, encoded).operation)

    @classmethod
    def build(cls, *operands: Given, type: ir.Type | None = None, **attributes: object) -> ir.Value:
        """As `create`, but gives the result."""
        return cls.create(*operands, type=type, **attributes).operation.result

    def infer(self) -> ir.Type | None:
        """The result's type, where operands and attributes settle it. May refuse them, as `verify` does."""
        return None

    def verify(self) -> None:
        """Raises `self.error(...)` unless operands, attributes and result agree."""

    def check(self) -> None:
        """Everything that IRDL cannot say about this op."""
        self._check_fields()
        self._check_meaning()

    def error(self, summary: str, *, cause: str = "", remedy: str = "") -> CompileError:
        return error_at(self.operation.location, summary, cause=cause, remedy=remedy)

    def check_axis(self, axis: int, rank: int) -> None:
        if not 0 <= axis < rank:
            raise self.error(
                f"there is no axis {axis}", cause=f"the rank is {rank}", remedy=f"name an axis from 0 to {rank - 1}"
            )

    def memory_uses(self) -> Iterator[MemoryUse]:
        for field in self.operand_fields:
            if field.effect is not NO_ACCESS and types.is_memory((view := field.__get__(self)).type):
                yield MemoryUse(view, field.effect, getattr(self, field.at) if field.at else None)

    def access_shape(self) -> tuple[int, ...]:
        """The extents of the tile that an operand declared with `at=` is accessed in."""
        raise NotImplementedError(self.name)

    @property
    def is_pure(self) -> bool:
        """Whether the result depends on the operands alone, and nothing else happens."""
        return not (self.ordered or self.unique or any(self.memory_uses()))

    @property
    def is_removable(self) -> bool:
        """Whether the op can go if nothing uses its result."""
        return not (self.ordered or any(use.effect.writes for use in self.memory_uses()))

    def _inferred_type(self) -> ir.Type:
        if (inferred := self.infer()) is None:
            raise TypeError(f"{self.name} needs type=")
        return inferred

    def _check_kind(self, what: str, kind: Kind, type_: ir.Type) -> None:
        if flaw := types.flaw_of(type_):
            raise self.error(f"{what} has an unsupported type", cause=flaw, remedy=f"make it {kind.description}")
        if not kind.accepts(type_):
            raise self.error(
                f"{what} has the wrong type", cause=f"it is {types.describe(type_)}", remedy=f"pass {kind.description}"
            )

    def _check_fields(self) -> None:
        for operand_field in self.operand_fields:
            for value in operand_field.values(self):
                self._check_kind(f"'{operand_field.name}' of {self.name}", operand_field.kind, value.type)
        attributes = self.operation.attributes
        declared = {field.name: field for field in self.attribute_fields}
        for index in range(len(attributes)):
            named = attributes[index]
            if named.name in (_OPERAND_SEGMENTS, _RESULT_SEGMENTS):  # IRDL checks these
                continue
            if named.name not in declared:
                raise self.error(
                    f"{self.name} has no attribute '{named.name}'",
                    cause=f"its attributes are: {', '.join(declared) or 'none'}",
                    remedy="correct the name or remove it",
                )
            try:
                declared[named.name].codec.decode(named.attr)
            except ValueError:
                raise self.error(
                    f"attribute '{named.name}' of {self.name} has the wrong form",
                    cause=f"it is {named.attr}",
                    remedy=f"make it {declared[named.name].codec.description}",
                ) from None

    def _check_meaning(self) -> None:
        if self.result_kind:
            actual = self.operation.result.type
            inferred = self.infer()
            self._check_kind(f"the result of {self.name}", self.result_kind, actual)
            if inferred is not None and _without_layout(inferred) != _without_layout(actual):
                raise self.error(
                    f"the result of {self.name} has the wrong type",
                    cause=f"it is {actual}, but the operands give {inferred}",
                    remedy=f"declare it as {inferred}",
                )
        for field in self.results_fields:
            if not len(self.operation.results):
                raise self.error(f"{self.name} has no result", remedy=f"give it from 1 to {field.slots}")
            for result in field.__get__(self):
                self._check_kind(f"a result of {self.name}", field.kind, result.type)
        self.verify()


def _without_layout(type_: ir.Type) -> ir.Type:
    return types.with_layout(type_, None) if types.is_tile(type_) else type_


def as_tile_op(operation: ir.Operation | ir.OpView) -> Op | None:
    operation = operation.operation
    declared = OPS.get(operation.name)
    return declared(operation) if declared else None


def defining_op(value: ir.Value) -> Op | None:
    """The `tile` op that defines `value`, if one does."""
    owner = value.owner
    return None if isinstance(owner, ir.Block) else as_tile_op(owner)
