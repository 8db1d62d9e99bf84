"""A launch by a short cut skips the checks. It must make the same launch as they would, and refuse all that they do."""

import enum
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tilewright as tw
from tilewright.runtime import launchable


class OnGpu(torch.Tensor):
    """Memory on the CPU, which the stand-in driver never reads."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda, ordinal = True, 0

    def get_device(self):
        return self.ordinal


MEMORY = torch.zeros(1 << 14, dtype=torch.float16)


def matrix(start=0, shape=(16, 64), strides=(64, 1), memory=MEMORY, ordinal=0):
    tensor = memory.as_strided(shape, strides, start).as_subclass(OnGpu)
    tensor.ordinal = ordinal
    return tensor


X, OUT = matrix(), matrix(4096)


def relay(x, out, number=1, SETTING: tw.Const = 0):
    tw.store(out, (0, 0), tw.load(x, (0, 0), (16, 64)))


def outcome(fake, launcher, args, kwargs):
    """What the driver is asked for, or the error."""
    fake.launches.clear()
    try:
        launcher(*args, **kwargs)
    except (TypeError, ValueError) as error:
        return repr(error)
    return [(each.ptx, each.grid, each.stream, each.places, significant(each.values)) for each in fake.launches]


def significant(values):
    """A matrix is an address, two extents and two strides. No one reads a stride that is never stepped by."""
    maps = [value for value in values if len(value) == 128]
    words = [int.from_bytes(value, "little") for value in values[len(maps) :]]
    for at in range(0, len(words) - 4, 5):
        for axis in (0, 1):
            words[at + 3 + axis] *= words[at + 1 + axis] > 1 and 0 not in words[at + 1 : at + 3]
    return maps, words


@pytest.fixture
def agreed(fake, monkeypatch):
    """Makes a launch with and without the short cuts. Gives the outcome, and whether one of them made it."""

    def launch(kernel, *args, grid=1, **kwargs):
        checks, check = [], type(kernel)._check
        with monkeypatch.context() as patch:
            patch.setattr(type(kernel), "_check", lambda *given: checks.append(given) or check(*given))
            quick = outcome(fake, kernel[grid], args, kwargs)
        with monkeypatch.context() as patch:
            patch.setattr(kernel, "_history", launchable._History())
            assert quick == outcome(fake, kernel[grid], args, kwargs)
        return quick, not checks

    return launch


@pytest.fixture
def kernel(agreed):
    """It has been launched once."""
    kernel = tw.kernel(relay, warps=1)
    assert not agreed(kernel, X, OUT, 1)[1]
    return kernel


@pytest.mark.parametrize(
    "arguments",
    [
        (X, OUT, 1),
        (X, OUT, -(2**63)),
        (matrix(8), matrix(8192), 1),
        (matrix(shape=(3, 5)), matrix(4096, (40, 70), (72, 1)), 1),
        (matrix(shape=(1, 5), strides=(5, 1)), matrix(4096, (0, 64)), 1),
        (matrix(strides=(128, 1)), matrix(64, strides=(128, 1)), 1),
    ],
    ids=["the same", "a number", "addresses", "sizes", "one row and none", "interleaved"],
)
def test_what_needs_no_second_check(agreed, kernel, arguments):
    launches, is_short = agreed(kernel, *arguments)
    assert is_short and len(launches) == 1


extents = st.sampled_from([0, 1, 2, 16, 64])
matrices = st.builds(
    matrix,
    start=st.sampled_from([0, 1, 8, 64, 1016, 1024, 4096]),
    shape=st.tuples(extents, extents),
    strides=st.sampled_from([(64, 1), (128, 1), (8, 1), (65, 1), (0, 1), (1, 1), (1, 64), (128, 2)]),
)


@pytest.mark.parametrize("role", ["x", "out"])
@pytest.mark.parametrize("is_built", [False, True], ids=["kernel", "built"])
def test_any_matrix(agreed, kernel, is_built, role):
    launcher = kernel.compile(X, OUT) if is_built else kernel

    @settings(max_examples=150, suppress_health_check=list(HealthCheck))
    @given(matrices)
    def check(tensor):
        agreed(launcher, **{"x": X, "out": OUT, role: tensor})

    check()


def freed():
    tensor = matrix(memory=MEMORY.clone())
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    ("x", "out", "number", "message"),
    [
        (X, matrix(1016), 1, "shares elements"),
        (X, matrix(4096, strides=(8, 1)), 1, "repeat elements"),
        (X, matrix(4096, ordinal=1), 1, "use one GPU"),
        (X, MEMORY[4096:5120].view(16, 64), 1, "is on the CPU"),
        (freed(), OUT, 1, "has no memory"),
        (torch._neg_view(X).as_subclass(OnGpu), OUT, 1, "negated view"),
        (X, OUT, 2**63, "int64 cannot hold"),
        (X, OUT, [1], "is a list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_still_refused(agreed, kernel, x, out, number, message):
    assert message in agreed(kernel, x, out, number)[0]


def test_another_dtype_or_rank_gets_other_code(agreed):
    @tw.kernel(warps=1)
    def clear(x):
        tw.clear(x)

    tensors = [X, matrix(memory=MEMORY.view(torch.bfloat16)), matrix(shape=(64,), strides=(1,))]
    assert [agreed(clear, x)[1] for x in 2 * tensors] == [False] * 3 + [True] * 3


def test_grids_and_streams(agreed, kernel):
    for grid in (2, (2, 3), [2], 0, lambda SETTING: SETTING + 5, 2):
        assert agreed(kernel, X, OUT, 1, grid=grid)[1]
    assert "the grid is 2.0" in agreed(kernel, X, OUT, 1, grid=2.0)[0]
    for stream in (0x77, 0, None):
        assert agreed(kernel.options(stream=stream), X, OUT, 1)[1]


def test_each_gpu_has_its_own(agreed, kernel):
    for ordinal, is_known in (1, False), (0, True), (1, True):
        [(*_, places, _)], is_short = agreed(kernel, matrix(ordinal=ordinal), matrix(4096, ordinal=ordinal), 1)
        assert (places, is_short) == ((ordinal, ordinal), is_known)


def test_one_tensor_for_both_and_then_two_again(agreed, kernel):
    pairs = [(X, X), (OUT, OUT), (X, matrix()), (X, OUT)]
    assert [agreed(kernel, x, out, 1)[1] for x, out in pairs] == [False, True, True, True]


def test_numbers_of_every_type(agreed, kernel):
    five = enum.IntEnum("Number", {"FIVE": 5}).FIVE
    for number in (True, False, 0.0, -0.0, 1e300, float("nan"), np.float32(2), np.uint8(3), np.True_, five, None):
        agreed(kernel, X, OUT, number)
        assert agreed(kernel, X, OUT, number)[1] or number == 1e300


def test_the_narrow_scalars_of_tile_ir(agreed):
    tensor = "memref<?x?xf16, strided<[?, 1]>, 1>"
    built = tw.compile_ir(f"func.func @f(%t: {tensor}, %a: i1, %b: ui8, %c: bf16) {{ return }}")
    assert [agreed(built, X, *numbers)[1] for numbers in [(1, 2, 0.5), (0, 255, 1e39)]] == [False, True]
    assert "cannot hold" in agreed(built, X, 2, 2, 0.5)[0] and "cannot hold" in agreed(built, X, 1, 256, 0.5)[0]


@dataclass(frozen=True)
class Setting:
    size: float


def test_constants_and_the_ways_to_pass_them(agreed, kernel):
    def makers():
        yield from (1, True, 1.0, "1", None, Setting(1), Setting(1.0), tw.float16, (1, lambda: 2))

    assert not any(agreed(kernel, X, OUT, SETTING=setting)[1] for setting in makers())
    assert all(agreed(kernel, X, OUT, SETTING=setting)[1] for setting in makers())
    assert not agreed(kernel, out=OUT, x=X)[1] and agreed(kernel, x=OUT, out=X)[1]
    assert "has no parameter 'SETING'" in agreed(kernel, X, OUT, SETING=1)[0]


def test_a_function_that_has_captured_something_else(agreed, kernel):
    def captures():
        return captured

    for captured, is_known in (1, False), (2, False), (1, True):  # noqa: B007
        assert agreed(kernel, X, OUT, 1, captures)[1] == is_known


def test_a_default_tensor_is_read_each_time(agreed):
    table = matrix()

    @tw.kernel(warps=1)
    def fetch(out, x=table):
        tw.store(out, (0, 0), tw.load(x, (0, 0), (4, 4)))

    before, _ = agreed(fetch, OUT)
    table.set_(MEMORY.untyped_storage(), 8192, (8, 64), (64, 1))
    after, is_short = agreed(fetch, OUT)
    assert is_short and after != before


def test_a_simulation_takes_none(agreed, kernel):
    with tw.simulate():
        assert "is on a GPU" in agreed(kernel, X, OUT, 1)[0]
