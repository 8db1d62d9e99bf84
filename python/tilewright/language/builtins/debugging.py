"""Looking into a running kernel."""

from collections.abc import Sequence
from typing import Any

from mlir import ir

from tilewright.language import promotion, values
from tilewright.language.messages import Field, Part, parts_of
from tilewright.language.trace import builtin, describe, error
from tilewright.language.values import Value
from tilewright_dialect import ops
from tilewright_dialect.dtypes import BOOL
from tilewright_dialect.layouts.register_layout import Shape


@builtin
def device_print(*things: Any) -> None:
    """Prints constants, scalars, tiles and f-strings of them when the kernel runs, with spaces between.

    Each line names the block. Tiles are broadcast together, and give a line for each element, with its coordinates.
    """
    parts = [part for thing in things for part in (" ", *_shown(thing))][1:]
    ops.Print.create(_fields(parts, _shape(parts)), message=_template(parts))


@builtin
def device_assert(condition: Any, message: Any = "") -> None:
    """Ends the running kernel unless the scalar `condition`, or every element of that tile, is true.

    The failure names this line, the block and `message`, which may be an f-string of scalars and tiles.
    """
    if values.operand(condition, "an asserted condition") is True:
        return
    holds, parts = values.as_value(condition).to(BOOL), _shown(message)
    shape = _shape(parts, holds)
    ops.Assert.create(_spread(holds, shape), _fields(parts, shape), message=_template(parts))


def _shown(thing: object) -> list[Part]:
    parts = list(parts_of(thing))
    for part in parts:
        if isinstance(part, Field) and not isinstance(part.value, Value):
            raise error(
                "this cannot be shown",
                cause=f"it is {describe(part.value)}",
                remedy="show scalars and tiles, alone or in containers; for a tensor, read it with tw.load first",
            )
    return parts


def _shape(parts: Sequence[Part], *others: Value) -> Shape:
    shown = [part.value for part in parts if isinstance(part, Field)]
    return promotion.broadcast_shapes(value.shape for value in (*others, *shown))


def _spread(value: Value, shape: Shape) -> ir.Value:
    return (value.broadcast_to(shape) if value.shape else value).handle


def _fields(parts: Sequence[Part], shape: Shape) -> list[ir.Value]:
    return [ops.Field.build(_spread(part.value, shape), style=part.style) for part in parts if isinstance(part, Field)]


def _template(parts: Sequence[Part]) -> str:
    return "".join("{}" if isinstance(part, Field) else part.replace("{", "{{").replace("}", "}}") for part in parts)
