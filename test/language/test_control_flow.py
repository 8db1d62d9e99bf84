"""Each function here is run by Python on integers and inlined into a kernel on scalars, and the two must agree."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
import pytest

import tilewright as tw

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def chained_branches(a, b):
    if a < b:
        result = 1
    elif a == b:
        result = a * 2
    else:
        result = a - b
        if 0 < b <= 2:
            result += 100
    return result + (10 if a in (1, 7) else 20) + (a not in range(3))


@program
def short_circuits(a, b):
    quotient = b != 0 and a // b
    return quotient + (a or b) * 10 + (a and b) * 100 + (not a or not b) * 1000 + ((a > 0 and b > 0) or a < -2)


@program
def early_returns(a, b):
    if a < 0:
        return -1
    if b < 0:
        if a == 2:
            return -2
        scale = 3
    else:
        scale = 5
    return a * scale


@program
def break_and_continue(a, b):
    total = 0
    for i in range(a + 3):
        if i % 2 == 0:
            if i == b:
                continue
            step = 1
        else:
            step = 10
        total += step
        if total > 12 + b:
            break
        total += 1
    return total


@program
def return_from_nested_loops(a, b):
    for i in range(a):
        for j in range(i, 6):
            if j == 4:
                break
            if i * j == b:
                return 10 * i + j
    return -1


@program
def steps_of_either_sign(a, b):
    total = 0
    for i in range(a, -2, -2):
        total = total * 3 + i
    for i in reversed(range(1, a, 2)):
        total = total * 2 + i
    if b != 0:
        for i in range(a, 1, b):
            total = total * 2 + i
        for i in reversed(range(1, a, b)):
            total = total * 2 + i
    return total


@program
def collatz(a, b):
    n, steps = abs(a * b) + 1, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@program
def endless_loops(a, b):
    n = 0
    while True:
        square = n * n
        n += 1
        if square > a:
            break
    while True:
        n += 2
        if n > b:
            return 100 * square + n


@program
def constant_while_loops(a, b):
    width = 1
    while width < 5:
        width *= 2
    table = [a] * width
    count = 0
    while count < 100:
        count += 1
        b += count
    return len(table) + b


@program
def assignment_in_a_condition(a, b):
    total = 0
    while (a := a - 1) > 0:
        if a == b:
            break
        total += a
    return 10 * total + a


@program
def swaps(a, b):
    x, y, z = 0, 1, 1
    for _ in range(a):
        x, y, z = y, x + y, z
    return x + z * b


@program
def variables_that_part_later(a, b):
    x = y = late = 0
    for _ in range(a):
        if y > 1:
            late = 7
        x, y = x + 1, 2 * x + 1
    return x + 10 * y + 100 * late


@program
def a_divisor_that_starts_at_zero(a, b):
    count = total = 0
    for i in range(a):
        if i > 0:
            total += 60 // count
        count += 1
    return total


@program
def the_loop_variable_survives(a, b):
    i = -1
    for i in range(a):
        if i == b:
            break
    for j in range(3):
        last = j * a
    return i + 10 * j + 100 * last


@program
def jumps_in_unrolled_loops(a, b):
    total = 0
    for weight in (1, 2, 3, 5):
        if weight == a:
            continue
        if weight == b:
            break
        total += weight
        if total == 4:
            return -4
    return total


def bump(items, position, amount):
    if amount > 1:
        items[position] += amount


@program
def aliased_containers(a, b):
    items = [0, b]
    same, table = items, {"even": 0, "pair": (a, 1)}
    for i in range(a):
        bump(same, 0, i)
        if i % 2 == 0:
            table["even"] += items[0]
        table["pair"] = table["pair"][::-1]
    return items[0] + items[1] + 10 * table["even"] + 1000 * table["pair"][0]


@program
def double_buffering(a, b):
    current, following = [1, 2], [0, 0]
    for _ in range(a):
        following[0] = current[0] + current[1]
        following[1] = b
        current, following = following, current
    return current[0] + 100 * following[0]


@program
def closures(a, b):
    total = 0

    def add(amount, factor=2):
        nonlocal total
        if amount == b:
            return
        total += amount * factor

    for i in range(a):
        add(i)
    add(1, factor=a)
    return total + sum((lambda x: x * b)(k) for k in (1, 2) if k != 1)


class Span(NamedTuple):
    low: int
    high: int

    def width(self):
        if self.high < self.low:
            return 0
        return self.high - self.low


@dataclasses.dataclass
class Tally:
    count: int = 0

    def note(self, value):
        if value > 1:
            self.count += value


@program
def records(a, b):
    span, tally = Span(b, 0), Tally()
    for i in range(a):
        span = Span(span.low, span.high + 1)
        tally.note(i)
    return span.width() + 10 * tally.count


class Extent:
    def __init__(self, size):
        self.size = size if size > 0 else 0

    @property
    def half(self):
        return self.size // 2 if self.size > 1 else self.size


class Padded(Extent):
    def __init__(self, size, margin=1):
        super().__init__(size + margin)
        self.rest = divmod(7, max(margin, 1))[1]


@program
def initialisers_and_properties(a, b):
    padded = Padded(a, margin=b)
    return padded.half + 10 * padded.rest + 100 * Extent(b).size + 1000 * Padded(2).half


@program
def python_builtins(a, b):
    first, *rest = a, b, 4
    quotient, remainder = divmod(a, 3)
    flags = any(x > 4 for x in rest) + 2 * all([a, b]) + 4 * bool(a)
    return min(a, b, 2) + max(rest) + abs(first) + quotient * remainder + int(float(a) / 2) + pow(a, 3) + 1000 * flags


@tw.kernel(warps=1)
def apply(pairs, out, FUNCTION: tw.Const):
    for row in range(len(out)):
        tw.store(out, (row,), FUNCTION(tw.load(pairs, (row, 0)), tw.load(pairs, (row, 1))))


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_a_kernel_computes_what_python_does(backend, function):
    pairs = np.array(list(itertools.product((-3, 0, 1, 2, 5, 7), (-2, 0, 1, 2, 3, 6))))
    out = np.zeros(len(pairs), np.int64)
    backend.launch(apply[1], pairs, out, function)
    assert out.tolist() == [function(a, b) for a, b in pairs.tolist()]


def test_a_step_of_zero_at_run_time_gives_no_iterations(backend):
    @tw.kernel
    def count(out, step):
        total = 0
        for _ in range(0, 10, step):
            total += 1
        tw.store(out, (0,), total)

    out = np.ones(1, np.int64)
    backend.launch(count[1], out, 0)
    assert out[0] == 0


def test_literals_grow_into_the_tiles_that_a_loop_makes_of_them(backend, rng):
    @tw.kernel
    def softmax_statistics(x, out):
        largest, total = -float("inf"), 0.0
        for col in range(0, x.shape[1], 32):
            part = tw.load(x, (0, col), (8, 32), fill=-float("inf"))
            new = tw.maximum(largest, tw.max(part, 1))
            total = total * tw.exp(largest - new) + tw.sum(tw.exp(part - new[:, None]), 1)
            largest = new
        tw.store(out, (0,), largest + tw.log(total))

    x, out = rng.normal(size=(8, 75)).astype(np.float32), np.zeros(8, np.float32)
    backend.launch(softmax_statistics[1], x, out)
    np.testing.assert_allclose(out, np.log(np.exp(x).sum(1)), rtol=1e-5)


def test_a_list_of_tiles_is_carried_through_loops_and_branches(backend, rng):
    @tw.kernel
    def sums(x, out, skip):
        acc = [tw.zeros((16,), tw.int32) for _ in range(2)]
        for row in range(len(x)):
            if row == skip:
                continue
            for half in tw.static_range(2):
                acc[half] += tw.load(x, (row, 16 * half), (16,))
        tw.store(out, (0,), tw.concat(acc))

    x, out = rng.integers(-99, 99, (5, 32), np.int32), np.zeros(32, np.int32)
    backend.launch(sums[1], x, out, 3)
    np.testing.assert_array_equal(out, x.sum(0) - x[3])


def test_a_kernel_returns_early_in_some_blocks(backend):
    @tw.kernel
    def mark(out):
        if tw.block_id(0) == 1:
            return
        tw.store(out, (tw.block_id(2), tw.block_id(1), tw.block_id(0)), tw.num_blocks(0) * 10 + tw.num_blocks(2))

    out = np.zeros((2, 1, 3), np.int64)
    backend.launch(mark[3, 1, 2], out)
    assert out.tolist() == [[[32, 0, 32]]] * 2


def test_constant_conditions_leave_the_other_branch_uncompiled(backend):
    @tw.kernel
    def fill(out, bias, MODE: tw.Const):
        value = 1.0
        if bias is not None:
            value += tw.load(bias, (0,))
        if MODE == "double":
            value *= 2
        else:
            tw.static_assert(False)
        tw.store(out, (0,), value)

    out = np.zeros(1, np.float32)
    backend.launch(fill[1], out, None, "double")
    assert out[0] == 2
    backend.launch(fill[1], out, np.float32([3]), "double")
    assert out[0] == 8


def test_a_while_loop_over_constants_may_change_shapes(backend, rng):
    @tw.kernel
    def tree_sum(x, out):
        tile = tw.load(x, (0,), (16,))
        while len(tile) > 1:
            tile = tile[::2] + tile[1::2]
        tw.store(out, (0,), tile)

    x, out = rng.integers(0, 99, 16, np.int32), np.zeros(1, np.int32)
    backend.launch(tree_sum[1], x, out)
    assert out[0] == x.sum()


@pytest.mark.parametrize(("counts", "group"), [((7,), 8), ((3, 7), 3), ((2, 3), 1), ((2, 3, 5), 2), ((-2, -3), 8)])
@pytest.mark.parametrize("grid", [None, (2, 1, 2)])
def test_tiles_visits_every_index_once(backend, counts, group, grid):
    """Given a grid, it is also balanced, and its group is known only at run time."""

    @tw.kernel(warps=1)
    def visit(sizes, seen, RANK: tw.Const, GROUP: tw.Const):
        options = {"group": GROUP + tw.block_id(1), "balanced": True} if grid else {"group": GROUP}
        for index in tw.tiles(*[tw.load(sizes, (axis,)) for axis in range(RANK)], **options):
            tw.atomic_add(seen, index, 1)

    seen = np.zeros([abs(count) + 1 for count in counts], np.int32)
    backend.launch(visit[grid] if grid else visit, np.array(counts), seen, len(counts), group)
    expected = np.zeros_like(seen)
    expected[tuple(slice(max(count, 0)) for count in counts)] = 1
    np.testing.assert_array_equal(seen, expected)


def test_a_balanced_grid_too_large_to_pair_is_dealt_row_by_row(backend, monkeypatch):
    @tw.kernel(warps=1)
    def deal(owners):
        for index in tw.tiles(*owners.shape, balanced=True):
            owners[index] = tw.block_id(0)

    monkeypatch.setattr("tilewright.language.builtins.tile_grids.NARROW_GRID", 4)
    backend.launch(deal[4], owners := np.full((2, 3, 5), -1))
    assert owners.swapaxes(0, 1).ravel().tolist() == [number % 4 for number in range(30)]


def test_tiles_walks_bands_of_columns(backend):
    @tw.kernel(warps=1)
    def number(out):
        count = 0
        for i, j in tw.tiles(2, 5, group=2):
            tw.store(out, (i, j), count)
            count += 1

    out = np.zeros((2, 5), np.int64)
    backend.launch(number[1], out)
    assert out.tolist() == [[0, 1, 4, 5, 8], [2, 3, 6, 7, 9]]


def test_balanced_tiles_share_a_triangle_evenly_or_start_with_its_longest_row(backend):
    @tw.kernel(warps=1)
    def deal(owners, group):
        for row, column in tw.tiles(*owners.shape, group=group, balanced=True):
            owners[row, column] = tw.block_id(0)

    owners, costs = np.zeros((8, 6), np.int64), np.arange(8, 0, -1).repeat(6)
    backend.launch(deal[8], owners, 2)
    assert np.ptp(np.bincount(owners.ravel(), costs)) <= 3  # dealt in order, the shares would differ by 18
    backend.launch(deal[48], owners, 6)
    assert owners.ravel().tolist() == list(range(48))


@pytest.mark.parametrize("step", [3, -2])
def test_an_unrolled_loop_runs_the_same_iterations(backend, step):
    @tw.kernel(warps=1)
    def digits(bounds, out):
        total = tw.zeros((), tw.int64)
        for i in tw.range(bounds[tw.block_id(0), 0], bounds[tw.block_id(0), 1], step, unroll=4):
            total = total * 5 + i % 5
        out[tw.block_id(0)] = total

    bounds = np.array([(start, start + step * trips - trips % 2) for trips in range(-1, 11) for start in (-7, 2**62)])
    backend.launch(digits[len(bounds)], bounds, out := np.zeros(len(bounds), np.int64))
    assert out.tolist() == [int("0" + "".join(str(i % 5) for i in range(*each, step)), 5) for each in bounds.tolist()]


def test_every_block_of_a_cluster_runs_its_clusters_tiles(backend):
    @tw.kernel(warps=1, cluster=2)
    def visit(seen):
        for i in tw.tiles(len(seen), per_cluster=True):
            tw.atomic_add(seen, (i, tw.cluster_rank()), 1)

    seen = np.zeros((5, 2), np.int32)
    backend.launch(visit, seen)
    assert (seen == 1).all()
