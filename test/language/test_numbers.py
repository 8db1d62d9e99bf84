"""Element types, promotion, operators and mathematical functions."""

import math
import operator

import ml_dtypes
import numpy as np
import pytest
import torch

import tilewright as tw

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32"]
FP8 = ["float8_e4m3fn", "float8_e5m2"]
ALL = ["bool", *INTEGERS, *FLOATS, *FP8]


def numpy_dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name))


@tw.kernel
def tabulate(x, y, out, FUNCTIONS: tw.Const):
    a, b = tw.load(x, (0,), (64,)), tw.load(y, (0,), (64,))
    for row, function in enumerate(FUNCTIONS):
        tw.store(out, (row, 0), function(a, b).to(out.dtype))


def table(backend, functions, x, y, dtype=None):
    out = np.zeros((len(functions), len(x)), dtype or x.dtype)
    backend.launch(tabulate[1], x, y, out, tuple(functions))
    return out


COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, lambda a, b: abs(-a))
BITWISE = (operator.and_, operator.or_, operator.xor, lambda a, b: ~a, lambda a, b: a << (b & 7), lambda a, b: a >> 3)


@pytest.mark.sweep
@pytest.mark.parametrize("name", INTEGERS)
def test_integer_operators(backend, rng, name):
    info = np.iinfo(name)
    x = rng.integers(info.min, info.max, 61, name, endpoint=True)
    y = np.concatenate(
        [x[:5], rng.integers(max(info.min, -9), 9, 28, name), rng.integers(info.min, info.max, 28, name)]
    )
    y[y == 0] = 3
    shared = (*ARITHMETIC, *BITWISE, *COMPARISONS, lambda a, b: a**3, lambda a, b: a // 4 + a % 4 + a % 7)
    out = table(backend, (*shared, tw.minimum, tw.maximum), x, y)
    np.testing.assert_array_equal(out, np.array([f(x, y) for f in (*shared, np.minimum, np.maximum)], name))


@pytest.mark.sweep
@pytest.mark.parametrize("name", FLOATS)
def test_float_operators(backend, rng, name):
    dtype = numpy_dtype(name)
    x, y = (rng.normal(scale=scale, size=61).astype(dtype) for scale in (9, 3))
    y[:3], x[3], y[4] = x[:3], np.nan, np.nan
    shared = (*ARITHMETIC, operator.truediv, *COMPARISONS)
    ours = (tw.minimum, tw.maximum, lambda a, b: tw.floor(a), lambda a, b: tw.ceil(a), lambda a, b: tw.clamp(a, -1, 2))
    theirs = (np.minimum, np.maximum, lambda a, b: np.floor(a), lambda a, b: np.ceil(a), lambda a, b: np.clip(a, -1, 2))
    with np.errstate(invalid="ignore"):
        expected = np.array([f(x.astype(np.float32), y.astype(np.float32)) for f in (*shared, *theirs)]).astype(dtype)
    np.testing.assert_array_equal(
        table(backend, (*shared, *ours), x, y).astype(np.float32), expected.astype(np.float32)
    )


def test_bool_operators(backend):
    x, y = np.array([False, False, True, True]), np.array([False, True, False, True])
    functions = (*BITWISE[:4], operator.add, operator.mul, *COMPARISONS)
    np.testing.assert_array_equal(table(backend, functions, x, y), [f(x, y) for f in functions])


@pytest.mark.parametrize(("name", "tolerance"), [("float32", 2**-21), ("float16", 2**-10), ("bfloat16", 2**-7)])
def test_mathematical_functions(backend, rng, name, tolerance):
    x = rng.uniform(0.05, 5, 64).astype(numpy_dtype(name))
    references = {
        tw.sqrt: np.sqrt,
        tw.rsqrt: lambda v: v**-0.5,
        tw.exp: np.exp,
        tw.exp2: np.exp2,
        tw.log: np.log,
        tw.log2: np.log2,
        tw.expm1: np.expm1,
        tw.log1p: np.log1p,
        tw.sin: np.sin,
        tw.cos: np.cos,
        tw.sigmoid: lambda v: 1 / (1 + np.exp(-v)),
        tw.tanh: np.tanh,
        tw.erf: np.vectorize(math.erf),
    }
    out = table(backend, [lambda a, b, function=function: function(a) for function in references], x, x)
    expected = [reference(x.astype(np.float64)) for reference in references.values()]
    np.testing.assert_allclose(out.astype(np.float64), expected, rtol=tolerance)


def test_functions_where_their_formulas_lose_precision(backend):
    x = np.float32([1e-10, -3e-7, 710, 131071, -1.5e7, 3e30, -80, 0])
    functions = {tw.sin: np.sin, tw.cos: np.cos, tw.expm1: np.expm1, tw.log1p: np.log1p}
    functions[tw.sigmoid] = lambda v: 1 / (1 + np.exp(-v))
    out = table(backend, [lambda a, b, function=function: function(a) for function in functions], x, x)
    with np.errstate(all="ignore"):
        expected = np.float32([reference(x.astype(np.float64)) for reference in functions.values()])
    np.testing.assert_allclose(out, expected, rtol=2**-21)


def test_halves_round_to_even(backend):
    x = np.float32([0.5, 1.5, 2.5, -0.5, -3.5, 0.49999997, 8388609, -2.6])
    out = table(backend, (lambda a, b: tw.round(a), lambda a, b: round(a) >> 0), x, x)
    assert out.tolist() == [[0, 2, 2, 0, -4, 0, 8388609, -3]] * 2


def test_python_s_mathematics_takes_scalars_and_the_libraries_take_dtypes(backend):
    @tw.kernel
    def facts(out):
        size = out.shape[0]
        found = (math.sqrt(size), math.log2(size), math.ceil(size / 3) // 2, math.floor(-size / 3) // 2)
        for position, fact in enumerate((*found, torch.finfo(tw.float8_e4m3fn).max, np.finfo(out.dtype).eps)):
            out[position] = float(fact)

    out = np.zeros(16, np.float32)
    backend.launch(facts[1], out)
    assert out[:6].tolist() == [4, 4, 3, -3, 448, 2**-23]


def test_powers(backend):
    x = np.float32([-2, -2, -2, 0, 0, 1, 0.5, 3, 7.5])
    y = np.float32([3, 2, 0.5, 0, 2, 9, -1.5, 2.5, 0])
    functions = (operator.pow, lambda a, b: 10**b, *(lambda a, b, n=n: a**n for n in (0, 1, 5, -2, 0.5, -0.5, 1.5)))
    with np.errstate(all="ignore"):
        expected = [f(x.astype(np.float64), y.astype(np.float64)) for f in functions]
    np.testing.assert_allclose(table(backend, functions, x, y), expected, rtol=4e-6)
    m, n = np.int8([3, -2, 5, 1, -1, 0]), np.int8([4, 5, -1, -3, -3, 0])
    assert table(backend, (operator.pow, lambda a, b: 2**b), m, n).tolist() == [
        [81, -32, 0, 1, -1, 1],
        [16, 32, 0, 0, 0, 1],
    ]


def converted(x, name):
    """What `.to` promises."""
    dtype, is_float = numpy_dtype(name), x.dtype.name not in ("bool", *INTEGERS)
    if name in FP8:
        largest = float(ml_dtypes.finfo(dtype).max)
        return np.clip(x.astype(np.float64), -largest, largest).astype(dtype)
    if name in INTEGERS and is_float:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([0 if math.isnan(v) else int(max(low, min(v, high))) for v in x.astype(float).tolist()], dtype)
    with np.errstate(over="ignore"):
        return (x.astype(np.float64) if is_float else x).astype(dtype)


@pytest.mark.sweep
@pytest.mark.parametrize("source", ALL)
def test_every_conversion(backend, source):
    @tw.kernel(warps=1)
    def convert(x, t0, t1, t2, t3, t4, t5, t6, t7, t8, t9, t10, t11, t12, t13):
        tile = tw.load(x, (0,), (32,))
        for out in (t0, t1, t2, t3, t4, t5, t6, t7, t8, t9, t10, t11, t12, t13):
            tw.store(out, (0,), tile.to(out.dtype))

    if source in ("bool", *INTEGERS):
        x = np.array([0, 1, -1, 2, 17, 19, 127, -128, 200, 300, 2049, 65535, -70000, 2**31, 2**40 + 1]).astype(source)
    else:
        numbers = [0, -0.0, 0.3, 1.0625, 1.1875, -2.5, 127.9, 200, -300, 460, 7e4, -3e9, 1e19, 1e-3, np.inf, np.nan]
        x = converted(np.array(numbers), source)
    outs = [np.zeros(len(x), numpy_dtype(name)) for name in ALL]
    backend.launch(convert[1], x, *outs)
    for name, out in zip(ALL, outs, strict=True):
        widest = np.float64 if name in FLOATS + FP8 else name
        np.testing.assert_array_equal(out.astype(widest), converted(x, name).astype(widest), err_msg=name)


def test_bitcast_keeps_the_bits(backend, rng):
    x = rng.normal(size=9).astype(np.float32)
    functions = (lambda a, b: a.bitcast(tw.int32), lambda a, b: a.to(tw.float8_e4m3fn).bitcast(np.uint8))
    expected = [x.view(np.int32), x.astype(ml_dtypes.float8_e4m3fn).view(np.uint8)]
    np.testing.assert_array_equal(table(backend, functions, x, x, np.int32), expected)


def test_literals_are_compared_by_value_and_masked_by_bits(backend):
    x = np.int8([-56, 44, 127])
    functions = (
        lambda a, b: a == 200,
        lambda a, b: a < 300,
        lambda a, b: a & 0xF0,
        lambda a, b: a < tw.num_blocks(0) * 256,
    )
    assert table(backend, functions, x, x).tolist() == [[0, 0, 0], [1, 1, 1], [-64, 32, 112], [1, 1, 1]]


def test_scalar_arguments(backend):
    @tw.kernel
    def keep(integers, floats, flags, n, x, flag):
        tw.store(integers, (0,), n)
        tw.store(floats, (0,), x)
        tw.store(flags, (0,), flag)

    outs = np.zeros(1, np.int64), np.zeros(1, np.float32), np.zeros(1, bool)
    for given, expected in [((-(2**40), 0.1, True), None), ((np.int8(3), -1e39, np.False_), (3, -np.inf, False))]:
        backend.launch(keep[1], *outs, *given)
        assert [out[0] for out in outs] == [out.dtype.type(v) for out, v in zip(outs, expected or given, strict=True)]


def test_promotion_is_that_of_torch():
    names = ["bool", "uint8", "int8", "int32", "int64", *FLOATS]
    operands = [(name, shape) for name in names for shape in ((2,), ())] + [True, 3, 2.5]
    cases = []
    for left in operands[:-3]:
        for right in operands:
            x, y = (torch.ones(o[1], dtype=getattr(torch, o[0])) if isinstance(o, tuple) else o for o in (left, right))
            cases.append((left, right, (x * y).dtype, (y / x).dtype))

    @tw.kernel
    def check(CASES: tw.Const):
        for left, right, product, quotient in CASES:
            x, y = [tw.full(o[1], 1, getattr(tw, o[0])) if isinstance(o, tuple) else o for o in (left, right)]
            tw.static_assert(((x * y).dtype, (y / x).dtype) == (product, quotient), f"{left} with {right}")

    check.options(target="sm_90a").compile(tuple(cases))
    with pytest.raises(tw.CompileError, match="static assertion failed"):
        check.options(target="sm_90a").compile(((("int8", ()), 2.5, tw.int8, tw.float32),))


def test_a_multiply_and_an_add_give_the_same_bits_on_tiles_and_scalars(backend, rng):
    @tw.kernel
    def both(x, out):
        tile = tw.load(x, (0,), (8,))
        tw.store(out, (0, 0), tile * tile - 1)
        for i in range(8):
            scalar = tw.load(x, (i,))
            tw.store(out, (1, i), scalar * scalar - 1)

    x, out = (1 + rng.uniform(0, 1e-3, 8)).astype(np.float32), np.zeros((2, 8), np.float32)
    backend.launch(both[1], x, out)
    np.testing.assert_array_equal(out, [(x.astype(np.float64) ** 2 - 1).astype(np.float32)] * 2)


@pytest.mark.parametrize("name", ["uint32", "uint64"])
def test_division_by_a_divisor_that_is_used_again_and_again(backend, name):
    @tw.kernel
    def divide(x, out, counted):
        divisor = tw.load(x, (tw.block_id(0),))
        for i in range(len(x)):
            tw.store(counted, (tw.block_id(0), i), i.to(x.dtype) % (divisor | 1))
        for which, result in enumerate(divmod(tw.load(x, (0,), (8,)), divisor)):
            tw.store(out, (which, tw.block_id(0), 0), result)

    most = np.iinfo(name).max
    x = np.array([1, 2, 3, 641, most // 2, most // 2 + 1, most - 1, most], name)
    backend.launch(divide[8], x, out := np.zeros((2, 8, 8), name), counted := np.zeros((8, 8), name))
    np.testing.assert_array_equal(out, np.divmod(x, x[:, None]))
    np.testing.assert_array_equal(counted, np.arange(8, dtype=name) % (x[:, None] | 1))


def test_the_remainder_of_an_inner_loop_counter(backend):
    @tw.kernel
    def cycle(periods, done, out, n):
        period = tw.load(periods, (0, 0)).to(tw.int64)
        for row in tw.tiles(len(done)):
            for i in range(n):
                tw.store(done, (row, 0), 1)
                tw.store(out, (row * 7 + i,), tw.full((1,), i % max(period, 1)))

    out = np.zeros(21, np.int64)
    backend.launch(cycle, np.full((8, 8), 3, np.float16), np.zeros((3, 4), np.int32), out, 7)
    np.testing.assert_array_equal(out, np.tile(np.arange(7) % 3, 3))


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_a_scalar_is_not_rounded_to_the_16_bits_of_a_tile(backend, name):
    @tw.kernel
    def scaled(x, out, count, scale):
        v = tw.load(x, (0,), (4,))
        for row, result in enumerate((v / 100000, v / count, v * 1e-8, 1.003 * v, v * scale, v * 1e5 * 0.0625)):
            tw.store(out, (row, 0), result)

    x, out = np.array([0, 0.001, 250, 3000], numpy_dtype(name)), np.zeros((6, 4), numpy_dtype(name))
    backend.launch(scaled[1], x, out, 70000, 1.003)
    v = x.astype(np.float32)
    with np.errstate(over="ignore"):
        large = (v * 1e5).astype(x.dtype).astype(np.float32)
        expected = np.array([v / 100000, v / 70000, v * 1e-8, 1.003 * v, v * 1.003, large * 0.0625]).astype(x.dtype)
    assert out.tobytes() == expected.tobytes()
