"""A launch by a fast path skips the checks. It must make the same launch as they would, and refuse all that they do."""

import enum
import itertools
import os
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from cuda.bindings import driver as cu
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tilewright as tw
from tilewright.runtime.launch import launchable


class OnGpu(torch.Tensor):
    """Memory on the CPU, which the stand-in driver never reads."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda, ordinal = True, 0

    def get_device(self):
        return self.ordinal

    def __getitem__(self, key):
        return super().__getitem__(key).as_subclass(type(self))


class OnSecondGpu(OnGpu):
    ordinal = 1


MEMORY = torch.zeros(1 << 14, dtype=torch.float16)


def matrix(start=0, shape=(16, 64), strides=(64, 1), memory=MEMORY, ordinal=0):
    return memory.as_strided(shape, strides, start).as_subclass((OnGpu, OnSecondGpu)[ordinal])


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
    if len(values) == 6:  # two vectors
        return values
    maps = [value for value in values if len(value) == 128]
    words = [int.from_bytes(value, "little") for value in values[len(maps) :]]
    for at in range(0, len(words) - 4, 5):
        for axis in (0, 1):
            words[at + 3 + axis] *= words[at + 1 + axis] > 1 and 0 not in words[at + 1 : at + 3]
    return maps, words


@pytest.fixture
def agreed(fake, monkeypatch):
    """Makes a launch with and without the fast paths. Gives the outcome, and whether one of them made it."""

    def launch(kernel, *args, grid=1, **kwargs):
        checks, check = [], type(kernel)._check
        with monkeypatch.context() as patch:
            patch.setattr(type(kernel), "_check", lambda *given: checks.append(1) or check(*given))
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


@pytest.mark.sweep
@pytest.mark.parametrize("role", ["x", "out"])
@pytest.mark.parametrize("is_built", [False, True], ids=["kernel", "built"])
def test_any_matrix(agreed, kernel, is_built, role):
    launcher = kernel.compile(X, OUT) if is_built else kernel

    @settings(max_examples=150, suppress_health_check=list(HealthCheck))
    @given(matrices)
    def check(tensor):
        agreed(launcher, **{"x": X, "out": OUT, role: tensor})

    check()


@pytest.mark.sweep
@pytest.mark.parametrize("role", ["x", "out"])
@pytest.mark.parametrize("first", [(0, 1), (1, 1), (0, 2)], ids=["dense", "unaligned", "strided"])
def test_any_vector(agreed, role, first):
    def vector(start, stride, length=64):
        return matrix(start, (length,), (stride,))

    @tw.kernel(warps=1)
    def kernel(x, out):
        tw.store(out, (0,), tw.load(x, (0,), (32,)))

    others = {"x": vector(512, 1), "out": vector(576, 1)}
    agreed(kernel, **others | {role: vector(*first)})
    assert agreed(kernel, **others | {role: vector(*first, length=9)})[1]
    for start, stride, length in itertools.product([0, 1, 504, 512, 568, 632, 640], [0, 1, 2], [0, 1, 8, 9]):
        agreed(kernel, **others | {role: vector(start, stride, length)})


def test_what_torchs_guard_refuses_and_does_not_matter(agreed, kernel):
    with torch.inference_mode():
        assert agreed(kernel, X, OUT, 1)[1]
    with torch.no_grad():
        assert agreed(kernel, matrix().requires_grad_(), OUT, 1)[1]


def test_no_tensor_is_kept_alive(agreed):
    kernel, x = tw.kernel(relay, warps=1), matrix()
    assert [agreed(kernel, x, OUT)[1] for _ in range(2)] == [False, True]
    reference = weakref.ref(x)
    del x
    assert reference() is None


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
        (matrix(shape=(2**50, 64), strides=(0, 1)), OUT, 1, "run up to 2**48"),
        (X, OUT, 2**64, "int64 cannot hold"),
        (X, OUT, {1}, "is a set"),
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
    for grid in (2, 2, (2, 3), 2, [2], 0, 0, lambda SETTING: SETTING + 5, lambda c: (c.SETTING + 1, 2), 2):
        assert agreed(kernel, X, OUT, 1, grid=grid)[1]
    assert "the grid is None" in agreed(kernel, X, OUT, 1, grid=None)[0]
    assert "the grid is 2.0" in agreed(kernel, X, OUT, 1, grid=2.0)[0]
    for stream in (0x77, 0, None):
        assert agreed(kernel.options(stream=stream), X, OUT, 1)[1]


def test_a_grid_that_changes_in_place_is_read_each_time(fake, kernel):
    fake.launches.clear()
    extents = [1]
    for grid in extents, lambda: extents[0]:
        for extents[0] in 3, 4:
            kernel[grid](X, OUT, 1)
    assert [each.grid[0] for each in fake.launches] == [3, 4, 3, 4]


@pytest.mark.parametrize("context", [0, 1, 2], ids=["none", "its own", "another GPU's"])
def test_in_any_context(fake, agreed, kernel, context):
    fake.contexts = [context]
    [(*_, places, _)], is_short = agreed(kernel, X, OUT, 1)
    assert is_short and places == (0, 0) and fake.contexts == [context]


def test_a_launch_that_fails_is_not_made_again(fake, kernel):
    fake.contexts, fake.launches, fake.launch_status = [1], [], cu.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS
    with pytest.raises(RuntimeError, match="cuLaunchKernelEx failed with CUDA_ERROR_ILLEGAL_ADDRESS"):
        kernel[1](X, OUT, 1)
    assert len(fake.launches) == 1


def test_threads_that_are_in_the_driver_at_once_keep_their_own_arguments(fake, kernel):
    fake.contexts, all_are_in, launch = [1], threading.Barrier(4), fake.cuLaunchKernelEx
    fake.cuLaunchKernelEx = lambda *given: (all_are_in.wait(60), launch(*given))[1]
    fake.launches.clear()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: kernel.options(stream=n)[n](X, OUT, n), range(1, 13)))
    seen = [(each.grid[0], each.stream, int.from_bytes(each.values[-2], "little")) for each in fake.launches]
    assert sorted(seen) == [(n, n, n) for n in range(1, 13)]


@pytest.mark.parametrize("key", [None, lambda x, *, number: (x.shape[0] > 16, number)], ids=["by size", "by key"])
def test_a_tuned_kernel_follows_its_problems(fake, agreed, monkeypatch, key):
    def grid(SETTING):
        return SETTING

    def run(launch):  # as many blocks as there are 16s of rows is the best
        return abs(16 * launch.grid[0] - int.from_bytes(launch.values[3], "little")) + 1

    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0})
    fake.run, tuned = run, tw.autotune([{"SETTING": 1}, {"SETTING": 2}], key=key, progress=False)(tw.kernel(relay))
    small, large = matrix(), matrix(shape=(32, 64))
    for x in small, large:
        tuned[grid](x, OUT)
    for x, blocks in (small, 1), (large, 2), (matrix(shape=(9, 33)), 1), (matrix(shape=(17, 64)), 2):
        [(_, extents, *_)], is_short = agreed(tuned, x, OUT, grid=grid)
        assert is_short and extents == (blocks, 1, 1)
    assert len(tuned.tunings) == 2 and "'SETTING' is tuned" in agreed(tuned, X, OUT, 1, 1)[0]
    tuned[grid](matrix(shape=(8, 64)), OUT, 1)
    assert len(tuned.tunings) == 2 + (key is None)
    tuned[grid](small, OUT, 2)
    assert len(tuned.tunings) == 3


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


def test_a_call_of_another_form_is_passed_on_as_it_was_made(agreed):
    def awkward(site, a0, more=1, launch: tw.Const = 0):
        """Its parameters are named as a fast path's own variables are."""
        tw.store(a0, (0, 0), tw.load(site, (0, 0), (16, 64)))

    kernel = tw.kernel(awkward, warps=1)
    assert [agreed(kernel, X, a0=OUT, more=2, launch=3)[1] for _ in range(2)] == [False, True]
    assert agreed(kernel, X, launch=3, more=5, a0=OUT)[1]
    assert "is not given 'a0'" in agreed(kernel, X, more=2, launch=3)[0]
    assert "is not given 'site'" in agreed(kernel, a0=OUT, more=2, launch=3)[0]
    assert "is given 'a0' twice" in agreed(kernel, X, OUT, a0=OUT, more=2, launch=3)[0]
    assert "has no parameter 'others'" in agreed(kernel, X, a0=OUT, more=2, launch=3, others=4)[0]
    assert not agreed(kernel, X, a0=OUT, more=2)[1]
    assert agreed(kernel, X, a0=OUT, more=2, launch=3)[1]


def test_torch_compile_does_not_trace_a_fast_path(fake):
    def awkward(x, out, launch):
        tw.store(out, (0, 0), tw.load(x, (0, 0), (16, 64)))

    def in_a_loop(kernel):
        for number in range(3):
            kernel[1](X, OUT, launch=number)

    in_a_loop(kernel := tw.kernel(awkward, warps=1))
    with warnings.catch_warnings(action="error", category=UserWarning):  # Dynamo warns of what it cannot trace
        torch.compile(in_a_loop, backend="eager")(kernel)
    assert [each.values for each in fake.launches[3:]] == [each.values for each in fake.launches[:3]]


def test_a_first_fast_path_does_not_outdate_a_graph(fake, on_gpu):
    @tw.kernel
    def clear(x):
        tw.store(x, (0,), tw.zeros((8,)))

    graphs = []
    function = torch.compile(lambda x: clear[1](x), backend=lambda graph, _: graphs.append(graph) or graph)
    for _ in range(2):
        with tw.simulate():
            function(x := torch.ones(8))
        assert not x.any()
        clear[1](on_gpu(torch.ones(8)))
    assert len(graphs) == 1


def test_a_launcher_that_is_kept_outlives_its_fast_path(fake, agreed, kernel):
    kept = kernel[1]
    for arguments in (X, OUT, 0.5), (X, OUT, 1), (X, X, 1):
        assert outcome(fake, kept, arguments, {}) == agreed(kernel, *arguments)[0]
    assert kept(X, OUT, 1) is None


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


@dataclass
class Route:
    tensors: object
    number: object


def test_containers_are_opened_and_their_items_guarded(agreed):
    @tw.kernel(warps=1)
    def kernel(route, scale):
        x, out, *_ = route.tensors
        tw.store(out, (0, 0), tw.load(x, (0, 0), (1, 8)) * scale[()])

    scale = matrix(9000, (), ())
    assert not agreed(kernel, Route([X, OUT, None], 2**63), scale)[1]
    assert agreed(kernel, Route([matrix(8), matrix(2048), None], 2**64 - 1), scale)[1]
    for tensors, number in [
        ([X, OUT], 2**63),
        ([X, OUT, 1], 2**63),
        ([X, matrix(8), None], 2**63),
        ([X, OUT, None], 1),
    ]:
        assert not agreed(kernel, Route(tensors, number), scale)[1]
