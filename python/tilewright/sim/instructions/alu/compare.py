"""Comparisons and selections."""

from collections.abc import Callable

import numpy as np

from tilewright.sim.batch import Array
from tilewright.sim.instructions.decoder import SINK, Decoder, instruction
from tilewright.sim.machine.state import Reader, Step, Warpgroup
from tilewright.sim.ptx.formats import format_of
from tilewright.sim.ptx.scalars import BITS, DTYPES, FLOATS, INTEGERS

_TYPES = (*BITS, *INTEGERS, *FLOATS)
_Test = Callable[[Array, Array], Array]
_ORDERED: dict[str, _Test] = {
    "eq": np.equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_INTEGER_TESTS: dict[str, _Test] = {
    **_ORDERED,
    "ne": np.not_equal,
    "lo": np.less,
    "ls": np.less_equal,
    "hi": np.greater,
    "hs": np.greater_equal,
}
_FLOAT_TESTS: dict[str, _Test] = {
    **_ORDERED,
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}
_COMBINE = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}


def _comparison(ins: Decoder, kind: str) -> tuple[Reader, Callable[[Warpgroup, Array], Array]]:
    """The test of operands 1 and 2, and how an outcome is combined with the optional predicate operand."""
    tests = _FLOAT_TESTS if kind in FLOATS else _INTEGER_TESTS
    test, logic = tests[ins.need(*tests)], ins.take(*_COMBINE)
    operands, ins.is_pure = ins.expect(4 if logic else 3), True
    a, b = (_values(ins, ins.read_each(operand, kind), kind) for operand in operands[1:3])
    if kind in FLOATS:
        ins.flag("ftz")
    if logic is None:
        return lambda group: test(a(group), b(group)), lambda group, outcome: outcome
    other = ins.read_each(operands[3], "pred")
    return lambda group: test(a(group), b(group)), lambda group, outcome: _COMBINE[logic](outcome, other(group))


def _values(ins: Decoder, read: Reader, kind: str) -> Reader:
    if ".ftz" in ins.parsed.opcode and kind in FLOATS:
        return lambda group: format_of(kind).flush(format_of(kind).decode(read(group)))
    return (lambda group: format_of(kind).decode(read(group))) if "f16" in kind else read


@instruction("setp")
def _set_predicate(ins: Decoder) -> Step:
    kind = ins.need(*_TYPES)
    test, combine = _comparison(ins, kind)
    first, second = ins.pair(ins.operands[0])
    write, write_second = ins.write(first, "pred"), ins.write(second, "pred")
    if second == SINK and not kind.endswith("x2"):
        return lambda group: write(group, combine(group, test(group)))

    def step(group: Warpgroup) -> None:
        outcome = test(group)
        both = (outcome[..., ::2].copy(), outcome[..., 1::2].copy()) if kind.endswith("x2") else (outcome, ~outcome)
        p, q = (combine(group, part) for part in both)
        write(group, p)
        write_second(group, q)

    return step


@instruction("set")
def _set(ins: Decoder) -> Step:
    to, kind = ins.need(*_TYPES), ins.need(*_TYPES)
    test, combine = _comparison(ins, kind)
    parts = 2 if kind.endswith("x2") else 1
    element = np.dtype(f"u{max(DTYPES[to].itemsize // parts, 1)}")
    true = format_of(to).encode(np.ones(1)).astype(element) if to in FLOATS else ~np.zeros(1, element)
    write = ins.write(ins.operands[0], to)

    def step(group: Warpgroup) -> None:
        tested = test(group)
        outcome = np.stack([combine(group, tested[..., half::parts]) for half in range(parts)], axis=-1)
        write(group, np.ascontiguousarray(outcome * true).view(DTYPES[to])[..., 0])

    return step


def choose(a: Array, b: Array, condition: Array) -> Array:
    return np.where(condition, a, b)


@instruction("selp")
def _select(ins: Decoder) -> Step:
    kind = ins.need(*_TYPES)
    return ins.compute(choose, kind, kind, kind, "pred")


@instruction("slct")
def _select_by_sign(ins: Decoder) -> Step:
    kind, by = ins.need(*_TYPES), ins.need("s32", "f32")
    lowest = np.nextafter(np.float32(-(2.0**-126)), np.float32(0)) if ins.flag("ftz") else 0
    return ins.compute(lambda a, b, sign: choose(a, b, sign >= lowest), kind, kind, kind, by)
