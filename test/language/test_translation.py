"""The form of the IR that the front end gives, where later passes rely on it."""

import functools
import re
from dataclasses import dataclass

import numpy as np
import pytest

import tilewright as tw

VECTOR = tw.spec((64,), tw.float32)


def tile_ir(function, *args):
    return tw.kernel(function, target="sm_90a").compile(*args).ir("tile")


def test_a_loop_stays_counted_unless_it_can_really_break():
    def loop(x, BREAKS: tw.Const):
        for i in tw.range(len(x), stages=3):
            if BREAKS and i == 5:
                break
            if i == 2:
                continue
            tw.store(x, (i,), 1)

    counted, open_ended = tile_ir(loop, VECTOR, False), tile_ir(loop, VECTOR, True)
    assert "scf.for" in counted and "tile.stages = 3" in counted and "scf.while" not in counted
    assert "scf.while" in open_ended and "scf.for" not in open_ended


def test_a_loop_carries_only_what_it_changes_and_something_reads():
    def loop(x, NEVER: tw.Const):
        scratch = total = scale = tw.load(x, (0,), (8,))
        size = 8
        for i in range(len(x)):
            if NEVER:
                scale, size = scale * 2, 16
            scratch = tw.load(x, (i,), (size,))
            total += scratch * scale
        tw.store(x, (0,), total)

    (carried,) = re.findall(r"iter_args\((.*?)\)", tile_ir(loop, VECTOR, False))
    assert carried.count("=") == 1


def test_a_variable_may_be_reused_with_another_type():
    def reuse(x):
        scratch = x[1:]
        for i in range(len(x)):
            scratch = tw.load(x, (i,), (4,))
            tw.store(x, (i,), scratch)

    assert "iter_args" not in tile_ir(reuse, VECTOR)


def test_buffers_are_labelled_with_their_variables():
    def named(x):
        staging = tw.shared((64,), x.dtype)
        queue = tw.ring(2, {"part": ((64,), x.dtype)})
        with queue.put() as slot:
            tw.copy(x, (0,), slot.part)
        with queue.take() as slot:
            tw.store(staging, (0,), tw.load(slot.part, (0,), (64,)))
        tw.store(x, (0,), staging)

    assert re.findall(r'label = "(.*?)"', tile_ir(named, VECTOR)) == ["staging", "queue", "queue.part"]


def doubled(x):
    return x + x


def test_lines_reach_the_ir_and_the_ptx_through_helpers():
    def caller(x):
        tw.store(x, (0,), doubled(tw.load(x, (0,), (64,))))

    built = tw.kernel(caller, target="sm_90a").compile(VECTOR)
    inner, outer = doubled.__code__.co_firstlineno + 1, caller.__code__.co_firstlineno + 1
    assert f'"{__file__}":{inner}:12' in built.ir("tile") and "callsite" in built.ir("tile")
    assert __file__.rpartition("/")[2] in built.ptx
    assert {str(inner), str(outer)} <= set(re.findall(r"\.loc\s+\d+ (\d+)", built.ptx))


def next_power_of_two(n):
    """Plain Python, with syntax that a kernel may not have."""
    import itertools

    for exponent in itertools.count():
        if 2**exponent >= n:
            return 2**exponent


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@logged
def clipped(x, *, limit):
    if x > limit:
        return limit
    return x


@dataclass(frozen=True)
class Shift:
    amount: int

    @functools.cached_property
    def threshold(self):
        return self.amount // 2

    def __call__(self, x):
        return x + self.amount if x > 0 and x > self.threshold else x


@tw.kernel
def put(out, position, value):
    tw.store(out, (position,), value)


def test_helpers_of_every_kind(backend):
    twice, negated = (lambda x: 2 * x), (lambda x: -x)

    @tw.kernel
    def uses_helpers(out, n, SHIFT: tw.Const):
        put(out, 0, len(tw.arange(next_power_of_two(5))))
        put(out, 1, functools.partial(clipped, limit=3)(n))
        put(out, 2, SHIFT(n))
        put(out, 3, twice(n) * 10 + negated(n))
        put(out, 4, functools.reduce(lambda a, b: a if a > b else b, [1, n, 4]))

    out = np.zeros(5, np.int64)
    backend.launch(uses_helpers[1], out, 7, shift := Shift(10))
    assert out.tolist() == [8, 3, 17, 133, 7]
    assert shift.threshold == 5


def test_stored_ir_keeps_an_array_that_is_passed_twice():
    @tw.kernel
    def shift(x, n, out, extra):
        tw.store(out, (1,), tw.load(x, (0,), (4,)) + n)
        tw.store(extra, (0,), tw.load(x, (0,), (4,)))

    x, extra = np.arange(8, dtype=np.int64), np.zeros(4, np.int64)
    again = tw.compile_ir(shift.compile(x, 10, x, extra).ir("tile"))
    with tw.simulate():
        again[1](x, 10, x, extra)
        with pytest.raises(ValueError, match="one array as both 'x' and 'out'"):
            again[1](x, 10, out=x.copy(), extra=extra)
    assert (x.tolist(), extra.tolist()) == ([0, 10, 11, 12, 13, 5, 6, 7], [0, 10, 11, 12])


@pytest.mark.parametrize("annotation", [tw.Const[int], tw.Const | None, "tw.Const[int]", "tw.Const[int] | None"])
def test_a_constant_may_name_its_type(annotation):
    def fill(out, SIZE):
        tw.store(out, (0,), tw.zeros((SIZE,)))

    fill.__annotations__["SIZE"] = annotation
    assert "tensor<24xf32>" in tw.kernel(fill, target="sm_80").compile(tw.spec((8,), tw.float32), 24).ir()


def test_pythons_sum_of_a_tile_is_one_reduction(backend):
    @tw.kernel
    def total(x, out):
        tw.store(out, (0,), sum(tw.load(x, (0, 0), (64, 2)), 5))

    x, out = np.arange(128, dtype=np.int32).reshape(64, 2), np.zeros(2, np.int32)
    backend.launch(total[1], x, out)
    assert out.tolist() == sum(x, 5).tolist()
    assert "tile.extract" not in total.options(target="sm_90a").compile(x, out).ir("tile")
