"""Python values as MLIR attributes, and back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from mlir import ir

from tilewright_dialect.locations import as_utf8

T = TypeVar("T")


@dataclass(frozen=True)
class Codec(Generic[T]):
    """How a Python value is kept in an attribute. `decode` raises ValueError for an attribute of another kind."""

    description: str
    encode: Callable[[T], ir.Attribute]
    decode: Callable[[ir.Attribute], T]


def _decode_int(attribute: ir.Attribute) -> int:
    integer = ir.IntegerAttr(attribute)
    if ir.IntegerType(integer.type).width > 64:  # reading a wider one would end the process
        raise ValueError(integer)
    return integer.value


def _decode_text(attribute: ir.Attribute) -> str:
    return ir.StringAttr(attribute).value_bytes.decode()


def _decode_choice(attribute: ir.Attribute, choices: Sequence[str]) -> str:
    if (word := _decode_text(attribute)) not in choices:
        raise ValueError(word)
    return word


def one_of(*choices: str) -> Codec[str]:
    return Codec(" or ".join(f'"{c}"' for c in choices), ir.StringAttr.get, lambda a: _decode_choice(a, choices))


INT: Codec[int] = Codec("an integer", lambda n: ir.IntegerAttr.get(ir.IntegerType.get_signless(64), n), _decode_int)
INTS: Codec[tuple[int, ...]] = Codec(
    "an array<i64>", lambda ns: ir.DenseI64ArrayAttr.get(list(ns)), lambda a: tuple(ir.DenseI64ArrayAttr(a))
)
TEXT: Codec[str] = Codec("a string", lambda text: ir.StringAttr.get(as_utf8(text)), _decode_text)
SYMBOL: Codec[str] = Codec(
    "a symbol", lambda name: ir.FlatSymbolRefAttr.get(name), lambda a: ir.FlatSymbolRefAttr(a).value
)
MARK: Codec[bool] = Codec("a unit attribute", lambda _: ir.UnitAttr.get(), lambda a: ir.UnitAttr(a) is not None)
RAW: Codec[ir.Attribute] = Codec("an attribute", lambda a: a, lambda a: a)
