"""Integer scalars of every type, up to their extremes: what the compiler folds by ranges and factors."""

import numpy as np

from kernelgen import tensors, tiles
from kernelgen.draft import INTEGERS, UNBOUNDED


def _literal(d, dtype, least=None):
    limits = np.iinfo(dtype)
    choices = (0, 1, 2, 3, 7, 8, 16, 100, -1, -8, 255, 1 << 31, limits.min, limits.max, limits.max // 2 + 1)
    return d.pick(*(n for n in choices if (limits.min if least is None else least) <= n <= limits.max))


def _leaf(d, dtype):
    source = d.pick(tensors.scalar(d), tensors.scalar(d), d.hidden(d.pick(-1, 5, (1 << 63) - 1, -1 << 63)))
    return f"tw.full((), {source}, tw.int64).to(tw.{dtype})"


def _expression(d, dtype, depth):
    if not depth:
        return _leaf(d, dtype)
    forms = (
        *("{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} + {n}", "{n} - {a}", "{a} * {n}", "-{a}", "~{a}", "abs({a})"),
        *("{a} // {positive}", "{a} % {positive}", "{a} // ({b} | 1)", "{a} % ({b} | 1)", "{a} % tw.maximum({b}, 1)"),
        *("{a} << {shift}", "{a} >> {shift}", "{a} & {n}", "{a} | {b}", "{a} ^ {n}", "{other}.to(tw.{dtype})"),
        *(
            "tw.minimum({a}, {n})",
            "tw.maximum({a}, {b})",
            "tw.where({a} < {n}, {b}, {n})",
            "({a} >= {b}).to(tw.{dtype})",
        ),
    )
    form = d.pick(*forms)
    operand_types = {"a": dtype, "b": dtype, "other": d.pick(*INTEGERS)}
    operands = {
        name: _expression(d, each, depth - 1 if name != "b" else d.rng.randrange(depth))
        for name, each in operand_types.items()
        if f"{{{name}}}" in form
    }
    shift = d.pick(1, 3, np.iinfo(dtype).bits - 1)
    numbers = {"n": _literal(d, dtype), "positive": _literal(d, dtype, least=1), "shift": shift, "dtype": dtype}
    return f"({form.format(**operands, **numbers)})"


def scalar_arithmetic(d):
    dtype = d.pick("int64", *INTEGERS)
    parts = [f"tw.full((1,), {_expression(d, dtype, d.pick(2, 3, 4))}, tw.{dtype})" for _ in range(4)]
    d.define(f"tw.concat([{', '.join(parts)}], 0)", (4,), dtype, UNBOUNDED)
    d.uses("scalar arithmetic")
    if d.chance(0.5):
        tile = tiles.load_new(d, d.shape(1), dtype)
        d.define(f"{tile} {d.pick('//', '%')} tw.maximum({_expression(d, dtype, 2)}, 1)", tile.shape, dtype, UNBOUNDED)
        d.uses("tile divided by a scalar")
