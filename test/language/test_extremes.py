"""Numbers at the edges of their types, against Python's integers and floats."""

import itertools
import math
import operator

import numpy as np
import pytest

import tilewright as tw

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
LEAST, MOST = -(2**63), 2**63 - 1


def edges(name):
    info = np.iinfo(name)
    numbers = [info.min, info.min + 1, -7, -1, 0, 1, 3, info.bits - 1, info.bits, 2**31 + 5, 2**32, 2**32 + 1]
    return sorted({n for n in (*numbers, info.max // 2 + 1, info.max - 1, info.max) if info.min <= n <= info.max})


def wrapped(number, name):
    info = np.iinfo(name)
    return (number - info.min) % 2**info.bits + info.min


def saturated(number, name):
    return max(np.iinfo(name).min, min(number, np.iinfo(name).max))


def ceiling(a, b):
    return -(-a // b)


def shifted_left(a, count):
    return a << (count if 0 <= count < 64 else 64)


def shifted_right(a, count):
    return a >> (count if 0 <= count < 64 else 64)


DIVISIONS = {
    operator.floordiv: lambda a, b: b and a // b,
    operator.mod: lambda a, b: b and a % b,
    (lambda a, b: tw.cdiv(a, b)): lambda a, b: b and ceiling(a, b),
}
SHIFTS = {operator.lshift: shifted_left, operator.rshift: shifted_right}


@tw.kernel(warps=1)
def tile_with_scalar(x, y, out, FUNCTIONS: tw.Const):
    tile = tw.load(x, (0,), (32,))
    for j in range(len(y)):
        for row, function in enumerate(FUNCTIONS):
            tw.store(out, (row, j, 0), function(tile, y[j]).to(out.dtype))


def check(backend, references, xs, ys, narrowed, x_name, y_name, out_name=None):
    """Each function on a tile of `xs` and each scalar of `ys` gives its reference's value, narrowed."""
    out = np.zeros((len(references), len(ys), len(xs)), out_name or x_name)
    backend.launch(tile_with_scalar[1], np.array(xs, x_name), np.array(ys, y_name), out, tuple(references))
    for number, (found, reference) in enumerate(zip(out.tolist(), references.values(), strict=True)):
        assert found == [[narrowed(int(reference(x, y)), out.dtype) for x in xs] for y in ys], f"function {number}"


@pytest.mark.sweep
@pytest.mark.parametrize("name", INTEGERS)
def test_operators_on_the_edges_of_one_type(backend, name):
    of_one = (lambda a, b: -a, lambda a, b: abs(a), lambda a, b: a // 7, lambda a, b: a % 7)
    references = DIVISIONS | SHIFTS | {function: function for function in of_one}
    for n in (7, 16):
        references[lambda a, b, n=n: tw.cdiv(a, n)] = lambda a, b, n=n: ceiling(a, n)
    for count in (-1, np.iinfo(name).bits, 2**32):
        references |= {(lambda a, b, f=f, n=count: f(a, n)): lambda a, b, f=f, n=count: SHIFTS[f](a, n) for f in SHIFTS}
    check(backend, references, edges(name), edges(name), wrapped, name, name)


@pytest.mark.parametrize(
    ("tile", "scalar"),
    [("int32", "int64"), ("uint32", "int64"), ("uint8", "int32"), ("int8", "uint8")],
)
def test_a_narrow_tile_divides_and_shifts_by_a_scalar_s_value(backend, tile, scalar):
    check(backend, DIVISIONS | SHIFTS, edges(tile), edges(scalar), wrapped, tile, scalar)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("tile", "scalar"), [("int16", "uint64"), ("int64", "uint64"), ("uint64", "int8"), ("uint64", "int64")]
)
def test_uint64_and_a_signed_integer_divide_and_shift_by_value(backend, tile, scalar):
    mirrored = {(lambda a, b, f=f: f(b, a)): (lambda a, b, g=g: g(b, a)) for f, g in (DIVISIONS | SHIFTS).items()}
    check(backend, DIVISIONS | SHIFTS | mirrored, edges(tile), edges(scalar), wrapped, tile, scalar)


def test_a_shift_that_the_author_guards(backend):
    references = {
        (lambda a, b: tw.where(b < 32, a << b.to(tw.uint32), 0)): lambda a, b: a << b if b < 32 else 0,
        (lambda a, b: tw.where(b < 32, a >> tw.minimum(b, 31), 0)): lambda a, b: a >> b if b < 32 else 0,
    }
    check(backend, references, edges("uint32"), edges("uint64"), wrapped, "uint32", "uint64")


def test_a_wide_scalar_is_divided_and_shifted_whole(backend):
    references = {(lambda a, b, f=f: f(b, a)): (lambda a, b, g=g: g(b, a)) for f, g in (DIVISIONS | SHIFTS).items()}
    check(backend, references, edges("int32"), edges("int64"), wrapped, "int32", "int64", "int64")


CHOICES = {
    tw.minimum: min,
    (lambda a, b: tw.maximum(b, a)): max,
    (lambda a, b: tw.clamp(a, b, 100)): lambda a, b: min(max(a, b), 100),
    (lambda a, b: tw.where(a > 0, a, b)): lambda a, b: a if a > 0 else b,
}


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("tile", "scalar", "out"),
    [
        ("int32", "int64", "int32"),
        ("int32", "int64", "int64"),
        ("uint8", "int16", "uint8"),
        ("uint64", "int64", "uint64"),
        ("int64", "uint64", "int64"),
        ("int8", "uint64", "int64"),
    ],
)
def test_choices_and_comparisons_of_mixed_types(backend, tile, scalar, out):
    references = CHOICES | {function: function for function in COMPARISONS}
    check(backend, references, edges(tile), edges(scalar), saturated, tile, scalar, out)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["uint8", "int64"])
def test_literals_that_the_type_lacks(backend, name):
    literals = (-1, 300, 2**63, -(2**70), 2.5, 2.0**32, 2.0**63, math.inf, math.nan)
    functions = [lambda a, b, f=f, n=n: f(n, a) for f in COMPARISONS[:4] for n in literals]
    references = {function: function for function in functions} | {
        (lambda a, b: tw.minimum(a, 2**63)): lambda a, b: a,
        (lambda a, b: tw.maximum(a, -(2**70))): lambda a, b: a,
        (lambda a, b: tw.cdiv(a, 256)): lambda a, b: ceiling(a, 256),
    }
    check(backend, references, edges(name), [0], saturated, name, name)


def test_a_literal_that_would_be_the_result_must_fit(refusal):
    @tw.kernel
    def raised(x):
        tw.store(x, (0,), tw.maximum(tw.load(x, (0,), (4,)), 300))  # here

    assert "300 is not a value of uint8" in refusal(raised, np.zeros(4, np.uint8))


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["int8", "uint64"])
def test_folding_agrees_with_the_instructions(backend, name):
    info = np.iinfo(name)
    pairs = list(itertools.product((info.min, 5, info.max), (info.min or 2, wrapped(-1, name), info.bits, 3)))
    references = DIVISIONS | SHIFTS | {tw.minimum: min, operator.mul: operator.mul, operator.lt: operator.lt}

    @tw.kernel(warps=1)
    def folded(out):
        for row, function in enumerate(references):
            for column, (a, b) in enumerate(pairs):
                out[row, column] = function(tw.full((), a, out.dtype), tw.full((), b, out.dtype)).to(out.dtype)

    backend.launch(folded[1], out := np.zeros((len(references), len(pairs)), name))
    assert out.tolist() == [[wrapped(int(f(a, b)), name) for a, b in pairs] for f in references.values()]


def test_cdiv_on_the_host():
    for name in INTEGERS:
        pairs = [(a, b) for a in edges(name) for b in edges(name) if b not in (0, -1)]
        expected = [ceiling(a, b) for a, b in pairs]
        assert tw.cdiv(*np.array(pairs, name).T).tolist() == [tw.cdiv(a, b) for a, b in pairs] == expected
    assert tw.cdiv(2.5, 1) == 3


@tw.kernel(warps=1)
def of_each(numbers, out, FUNCTIONS: tw.Const):
    for column in range(len(numbers)):
        for row, function in enumerate(FUNCTIONS):
            out[row, column] = int(function(numbers[column]))


def halvings(n):
    size, count = float(n), 0
    while size > 1:
        size, count = size / 2, count + 1
    return count


def test_sizes_worked_out_in_floats_are_python_s(backend):
    functions = (
        lambda n: math.ceil(n / 7),
        lambda n: math.floor(-(n / 128.0)),
        lambda n: round(n / 2),
        lambda n: math.ceil(n * 1.1 / 8),
        lambda n: float(n) + 0.5,
        lambda n: max(n / 3, 1.0),
        lambda n: n // 2.5 + n % 1.5,
        lambda n: math.sqrt(n),
        lambda n: n**0.5,
        lambda n: math.ceil(math.log2(n)),
        lambda n: math.floor(math.log2(n)),
        lambda n: n**0.75 + math.log(n),
        lambda n: 2.0 ** (n % 50),
        lambda n: math.ceil(n / 7 if n % 2 else n / 8),
        halvings,
        lambda n: n > 2.0**24,
        lambda n: n / 3 < n // 3 + 1,
        lambda n: (n > 1) + (n > 8) - -(n > 9),
    )
    numbers = [1, 8, 80, 2**24, 2**24 + 1, 7 * 2**22 + 1, 2**29, 2**32 - 1, 10**12 - 1, 2**40 + 1]
    backend.launch(of_each[1], np.array(numbers), out := np.zeros((len(functions), len(numbers)), np.int64), functions)
    assert out.tolist() == [[int(function(n)) for n in numbers] for function in functions]


def test_special_floats(backend):
    @tw.kernel(warps=1)
    def tabulate(x, out):
        a, b = tw.load(x, (0,), (16,))[:, None], tw.load(x, (0,), (16,))
        for row, result in enumerate((a**b, a // b, a % b, a**0.5, a**-0.5, a**1.5, a**-3, (-2.0) ** a)):
            tw.store(out, (row, 0, 0), result.broadcast_to(16, 16))

    x = np.float32([-np.inf, -4, -3, -1, -0.5, -0.0, 0, 0.5, 1, 2, 3, 1e30, np.inf, np.nan])
    backend.launch(tabulate[1], x, out := np.zeros((8, len(x), len(x)), np.float32))
    a, b = np.broadcast_arrays(x[:, None].astype(np.float64), x.astype(np.float64))
    with np.errstate(all="ignore"):
        powers = [np.float_power(a, np.full_like(a, n)) for n in (0.5, -0.5, 1.5, -3)]
        expected = np.float32([np.float_power(a, b), a // b, a % b, *powers, np.float_power(-2.0, a)])
    np.testing.assert_allclose(out, expected, rtol=5e-7)
    np.testing.assert_array_equal(np.signbit(out) | np.isnan(out), np.signbit(expected) | np.isnan(expected))


def test_atomic_extremes_keep_a_nan_of_either_sign(backend):
    @tw.kernel(warps=1)
    def update(highest, lowest, x):
        tw.atomic_max(highest, (0,), tw.load(x, (0,), (6,)))
        tw.atomic_min(lowest, (0,), tw.load(x, (0,), (6,)))

    old, new = np.float32([np.nan, np.nan, -np.nan, -np.nan, 2, 2]), np.float32([1, -1, 1, -1, np.nan, 1])
    backend.launch(update[1], highest := old.copy(), lowest := old.copy(), new)
    np.testing.assert_array_equal([highest, lowest], [np.maximum(old, new), np.minimum(old, new)])


RANGES = [
    (MOST - 3, MOST, 2),
    (MOST - 1, MOST, MOST),
    (LEAST, MOST, 2**62),
    (LEAST + 5, LEAST, -2),
    (MOST, LEAST, -(2**62)),
    (MOST, LEAST, LEAST),
    (MOST, -5, 2),
    (LEAST + 5, MOST, -2),
    (2**31 - 2, 2**31 + 3, 2),
    (3, 9, 0),
]
SLOTS = 6


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("step", "name"), [(None, "int64"), (2, "int64"), (-2, "int64"), (2**62, "int64"), (2, "uint64")]
)
def test_loops_at_the_ends_of_their_type(launch, step, name):
    @tw.kernel(warps=1)
    def walk(bounds, x, out, STEP: tw.Const):
        case = tw.block_id(0)
        start, stop = bounds[case, 0], bounds[case, 1]
        stride = bounds[case, 2] if STEP is None else STEP
        loops = (
            range(start, stop, stride),
            reversed(range(start, stop, stride)),
            tw.range(start, stop, stride, stages=2),
        )
        for form, loop in enumerate((*loops, loops[0])):
            count = 0
            for i in loop:
                out[case, form, count] = (i + tw.sum(tw.load(x, (count, 0), (4,)))).to(out.dtype)
                count += 1
                if form == 3 and count == SLOTS:
                    break

    cases = [each for each in RANGES if step in (None, each[2])]
    if name == "uint64":
        cases = [(2**64 - 4, 2**64 - 1, 2), (2**63 - 2, 2**63 + 3, 2), (2**63, 5, 2)]
    out = np.full((len(cases), 4, SLOTS), 77, name)
    launch("sm_80", walk, len(cases), np.array(cases, name), np.zeros((SLOTS, 4), np.int32), out, STEP=step)
    for found, case in zip(out.tolist(), cases, strict=True):
        items = list(range(*case)) if case[2] else []
        assert found == [each + [77] * (SLOTS - len(items)) for each in (items, items[::-1], items, items)], case


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
def test_pipelined_products_in_a_loop_that_ends_at_the_top(launch, rng, target):
    @tw.kernel
    def product(a, out, start, stop):
        total = tw.zeros((64, 64))
        for k in tw.range(start, stop, 32, stages=2):
            part = tw.load(a, (0, k - start), (64, 32))
            total = tw.dot(part, tw.load(a, (0, k - start), (64, 32)).T, total)
        tw.store(out, (0, 0), total)

    a, out = rng.integers(-3, 4, (64, 128)).astype(np.float16), np.zeros((64, 64), np.float32)
    launch(target, product, 1, a, out, MOST - 70, MOST)
    np.testing.assert_array_equal(out, a[:, :96].astype(np.float32) @ a[:, :96].T)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_tiles_far_outside_a_tensor(launch, target):
    @tw.kernel
    def far(places, x, stored, added, loaded):
        case = tw.block_id(0)
        coords = places[case, 0], places[case, 1]
        staged = tw.shared((8, 512), tw.float32)
        tw.copy(x[1:], coords, staged)
        tw.store(loaded, (case, 0, 0), tile := tw.load(staged, (0, 0), (8, 512)))
        tw.store(staged, (0, 0), tile + 1)
        tw.store(stored, coords, staged)
        tw.atomic_add(added[1:], coords, staged)

    distant = (MOST, MOST - 7, 2**32, 2**31 - 8, -(2**31), -(2**32), LEAST)
    places = np.array([coords for place in distant for coords in ((0, place), (place, 0))])
    stored, added = np.zeros((2, 8, 512), np.float32)
    loaded = np.ones((len(places), 8, 512), np.float32)
    launch(target, far, len(places), places, np.ones((8, 512), np.float32), stored, added, loaded)
    assert not stored.any() and not added.any() and not loaded.any()


def test_a_view_whose_extents_multiply_past_int64(backend):
    @tw.kernel(warps=1)
    def rows(x, out, side):
        for place, row in enumerate((0, side - 1, 2**24)):
            tw.store(out, (place, 0), tw.load(x.reshape(side, side), (row, 0), (8,), fill=-1))

    backend.launch(rows[1], np.arange(4, dtype=np.int32), out := np.zeros((3, 8), np.int32), 2**40)
    assert out.tolist() == [[0, 1, 2, 3] + [-1] * 4, [-1] * 8, [-1] * 8]
