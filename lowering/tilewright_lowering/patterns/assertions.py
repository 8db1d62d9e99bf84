"""Stops a kernel with a message, through the driver's `__assertfail`."""

from tilewright_dialect.definition import Op
from tilewright_dialect.locations import source_lines
from tilewright_lowering.patterns.context import Context


def fail_assertion(op: Op, message: str, ctx: Context) -> None:
    e, where = ctx.e, source_lines(op.operation.location)[0]
    place = ctx.text(where.file), e.constant(where.line), ctx.text(ctx.kernel.name)
    ctx.call("__assertfail", None, ctx.text(without_nul(message)), *place, e.constant(1, 64))


def without_nul(text: str) -> str:
    return text.replace("\0", r"\x00")
