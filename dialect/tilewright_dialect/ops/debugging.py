"""Ops that tell the author what a running kernel holds."""

import re
import string

from mlir import ir

from tilewright_dialect import types
from tilewright_dialect.attribute_codecs import INT, TEXT
from tilewright_dialect.definition import Attribute, Op, Operand, Result, defining_op, operand, variadic
from tilewright_dialect.dtypes import BOOL
from tilewright_dialect.kinds import FIELD, SCALAR, VALUE
from tilewright_dialect.layouts.register_layout import Shape

MAX_FIELDS = 24  # the driver formats 32 arguments, of which a block and an element may take eight

_FLAGS = r"[+ ]?#?0?(?:[1-9]\d?)?"
_INTEGER_STYLE = re.compile(rf"{_FLAGS}[dxX]?")
_FLOAT_STYLE = re.compile(rf"{_FLAGS}(?:\.\d\d?)?[eEfFgG]?")


class Field(Op, name="field"):
    """`source` as part of a message, in a `style` that Python and C share, such as `8.3f` or `#x`.

    It is an op of its own since IRDL gives all of a variadic operand one type.
    """

    unique = True
    source = operand(VALUE)
    style = Attribute(TEXT, "")
    result = Result(FIELD)

    def infer(self) -> ir.Type:
        is_float = types.dtype_of(self.source.type).is_float
        if not (_FLOAT_STYLE if is_float else _INTEGER_STYLE).fullmatch(self.style):
            raise self.error(
                f"the device cannot format a value as '{self.style}'",
                cause=f"the value is {types.describe(self.source.type)}",
                remedy=f"use a style such as {'.3f, 10.2e or g' if is_float else '4d, +d or #010x'}, or none",
            )
        return types.handle_type("field")


class Report(Op):
    """Each `{}` in `message` stands for the next of `fields`, and `{{` and `}}` for braces.

    The fields are made in the op's own block, for it alone. All its tiles have one shape and layout.
    """

    ordered = True
    message = Attribute(TEXT, "")
    fields: Operand[list[ir.Value]]

    @property
    def shown(self) -> list[Field]:
        return [field for value in self.fields if isinstance(field := defining_op(value), Field)]

    @property
    def tile_users(self) -> list[ir.Operation]:
        """This op and its fields, as far as their first operand is a tile."""
        users = [self.operation, *(field.operation for field in self.shown)]
        return [user for user in users if len(user.operands) and types.is_tile(user.operands[0].type)]

    @property
    def tiles(self) -> list[ir.Value]:
        return [user.operands[0] for user in self.tile_users]

    @property
    def shape(self) -> Shape:
        return next((types.shape_of(tile.type) for tile in self.tiles), ())

    @property
    def texts(self) -> list[str]:
        """What stands before, between and after the fields. Raises ValueError for a malformed message."""
        texts = [""]
        for text, name, style, conversion in string.Formatter().parse(self.message):
            if name or style or conversion:
                raise ValueError(self.message)
            texts[-1:] = [texts[-1] + text, *[""] * (name is not None)]
        return texts

    def verify(self) -> None:
        try:
            places = len(self.texts) - 1
        except ValueError:
            raise self.error(
                "the message is malformed",
                cause="it has a lone brace, or something between two",
                remedy="write {} for each field, and {{ or }} for a brace",
            ) from None
        if places != len(self.fields) or places > MAX_FIELDS:
            raise self.error(
                "the message cannot show these values",
                cause=f"it has {places} places for {len(self.fields)} values",
                remedy=f"show at most {MAX_FIELDS} values at once, each in a place of its own",
            )
        own = [f for f in self.shown if f.operation.block == self.operation.block and len(list(f.result.uses)) == 1]
        if len(own) < places:
            raise self.error("a field is not this message's own", remedy="make one tile.field for it, just before")
        if odd := [tile for tile in self.tiles if types.shape_of(tile.type) != self.shape]:
            raise self.error(
                "the tiles of one message differ in shape",
                cause=f"one has shape {self.shape} and another {types.shape_of(odd[0].type)}",
                remedy="broadcast them, or show each alone",
            )


class Print(Report, name="print"):
    """Prints the block and `message` on one line; given tiles, a line for each element, with its coordinates."""

    fields = variadic(FIELD)


class Assert(Report, name="assert"):
    """Ends the kernel unless all of `condition` holds. The driver then names the line, the block and `message`.

    If there are tiles or `fields`, each thread that finds a false element first prints it, as `tile.print` would.
    """

    condition = operand(VALUE)
    fields = variadic(FIELD)

    def verify(self) -> None:
        super().verify()
        if types.dtype_of(self.condition.type) != BOOL:
            raise self.error(
                "an asserted condition must be bool",
                cause=f"it is {types.describe(self.condition.type)}",
                remedy="compare it with zero",
            )


class CheckMultiple(Op, name="check_multiple"):
    """Traps unless `factor` divides the integer `source`."""

    internal = True
    ordered = True
    source = operand(SCALAR)
    factor = Attribute(INT)
