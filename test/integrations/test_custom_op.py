"""`@custom_op` on kernels as users write them."""

import copy
import dataclasses
import enum
import functools
import pickle
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch_checks import Recorder, check_compiles_once, check_replays, compiled, made, opcheck

import tilewright as tw
from tilewright.integrations.torch import custom_op
from tilewright.integrations.torch.casting import cast_blocks


@custom_op
@tw.kernel
def axpy(x, y, out, total, alpha, shift=0, negate=False, BLOCK: tw.Const = 64):
    at = (tw.block_id(0) * BLOCK,)
    result = tw.load(x, at, (BLOCK,)) * (-alpha if negate else alpha)
    if y is not None:
        result += tw.load(y, at, (BLOCK,))
    tw.store(out, at, result + shift)
    if total is not None:
        tw.atomic_add(total, (0,), tw.sum(result))


@custom_op
@tw.autotune([{"BLOCK": 16}, tw.Config({"BLOCK": 32}, warps=1), {"BLOCK": 48}], progress=False)
@tw.kernel
def increment(x, BLOCK: tw.Const):
    tw.static_assert(BLOCK != 16, "too small")
    at = (tw.block_id(0) * BLOCK,)
    tw.store(x, at, tw.load(x, at, (BLOCK,)) + 1)


@custom_op
@tw.kernel
def move(left, right, forwards: tw.Const, change: tw.Const = None):
    source, target = (left, right) if forwards else (right, left)
    for i in tw.tiles(tw.cdiv(len(source), 64)):
        tile = tw.load(source, (i * 64,), (64,))
        tw.store(target, (i * 64,), tile if change is None else change(tile))


def vectors(size):
    return tuple(torch.randint(-9, 9, (size,)).float() for _ in range(2))


def with_scalars(x, y):
    n, out, total = x.shape[0], torch.empty_like(x), x.new_zeros(1)
    axpy[tw.cdiv(n, 64)](x * 2, y, out, total, n / 4, shift=n, negate=n > 1)
    return out + 1, total


def with_grid_functions(x, y):
    n, out = x.shape[0], torch.empty_like(x)
    axpy[lambda BLOCK: tw.cdiv(n, BLOCK)](x, None, out, None, 0.5)
    axpy.options(warps=2)[lambda c: (tw.cdiv(n, c["BLOCK"]), 1)](out, None, y, None, 2.0, BLOCK=32)
    return out


def in_place(x, y):
    axpy[lambda c: tw.cdiv(x.shape[0], c.BLOCK)](x, None, x, None, 3.0)
    move(y[:4], y[4:8], False, lambda tile: -tile)
    return x + y


def tuned(x, y):
    increment[lambda BLOCK: tw.cdiv(x.shape[0], BLOCK)](x)
    return x * y


USES = [with_scalars, with_grid_functions, in_place, tuned]


@pytest.mark.sweep
@pytest.mark.parametrize("function", USES)
def test_passes_opcheck_and_compiles_once_for_every_size(function, device):
    assert opcheck(function, *made(vectors, 100, device))[0].startswith("launch_")
    check_compiles_once(function, vectors, (100, 37, 200), device)


@pytest.mark.gpu
@pytest.mark.parametrize("function", USES)
def test_cuda_graphs(function):
    check_replays(function, vectors, 100)


def written(launch, *args):
    with Recorder() as recorder:
        launch(*args)
    [(_, (_, tensors, *_), _)] = recorder.calls
    return [position for position, arg in enumerate(args) if any(arg is tensor for tensor in tensors)]


def test_the_ir_says_what_is_written(simulated):
    (x, y), (out, total) = vectors(8), vectors(8)
    assert written(axpy[1], x, y, out, total, 1.0) == [2, 3]
    assert written(axpy[1], x, None, x, None, 1.0) == [0, 2]
    assert written(move, x, y, True) == [1]
    assert written(move, x, y, False) == [0]
    assert written(custom_op(move.compile(x, y, False)), x, y) == [0]


def test_each_configuration_gets_its_own_grid():
    fast = compiled(tuned, "cpu")
    for seed in 1, 2:
        with tw.simulate(seed=seed):
            assert fast(torch.zeros(100), torch.ones(100)).tolist() == [1] * 100
    assert {tuning.best for tuning in increment.tunings} >= set(increment.configs[1:])


@dataclasses.dataclass(frozen=True)
class Scale:
    factor: float
    dtype: object = tw.float16


class Shift(NamedTuple):
    amount: int


@custom_op
@tw.kernel
def transform(x, out, scale: tw.Const, shifts: tw.Const, function: tw.Const):
    tile = tw.load(x, (0,), (8,)).to(scale.dtype) * scale.factor + shifts[0].amount
    tw.store(out, (0,), function(tile).to(out.dtype))


def times(factor):
    return lambda tile: tile * factor


def test_a_change_to_any_part_of_a_constant_is_seen(simulated):
    def run(x, *constants):
        transform[1](x, out := torch.empty_like(x), *constants)
        return out

    fast = compiled(run, "cpu")
    x, twice = torch.full((8,), 1.5), times(2)
    for constants, expected in [
        ((Scale(2.0), (Shift(1),), twice), 8),
        ((Scale(4.0), (Shift(1),), twice), 14),
        ((Scale(4.0), (Shift(1),), times(3)), 21),
        ((Scale(4.0, torch.int32), (Shift(2),), functools.partial(tw.minimum, 100)), 6),
    ]:
        assert fast(x, *constants).tolist() == [expected] * 8


def test_kernels_of_one_name_stay_apart(simulated):
    def filling(value):
        @custom_op
        @tw.kernel
        def fill(out):
            tw.store(out, (0,), value)

        return fill

    one, two = filling(1), filling(2)
    fast = compiled(lambda a, b: (one[1](a), two[1](b)), "cpu")
    fast(a := torch.zeros(2), b := torch.zeros(2))
    assert (a[0], b[0]) == (1, 2)


def test_export(simulated):
    class Module(torch.nn.Module):
        forward = staticmethod(with_scalars)

    size = torch.export.Dim("size", min=2, max=4096)
    program = torch.export.export(Module(), vectors(100), dynamic_shapes=({0: size}, {0: size}))
    arguments = vectors(70)
    torch.testing.assert_close(program.module()(*arguments), with_scalars(*arguments))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (lambda x: axpy[1](x, None, x), "is not given 'total', 'alpha'"),
        (lambda x: axpy[1](x, None, x, None, "1"), "argument 'alpha' is a str"),
        (lambda x: axpy[1](x.cfloat(), None, x, None, 1.0), "argument 'x' has dtype complex64"),
        (lambda x: axpy[1](x[None], None, x, None, 1.0), r"test_custom_op.py:\d+:\d+: error"),
        (lambda x: axpy.options(stream=0)[1](x, None, x, None, 1.0), "stream= cannot be traced"),
        (lambda x: axpy(x, None, x, None, 1.0), "axpy needs a grid"),
        (lambda x: increment[1](x, BLOCK=32), "'BLOCK' is tuned"),
    ],
)
def test_faults_keep_their_messages(launch, message, simulated):
    with pytest.raises(Exception, match=message):
        compiled(launch, "cpu")(torch.zeros(8))


def test_only_kernels_are_taken():
    with pytest.raises(TypeError, match=r"custom_op is given a function; put it above @tw\.kernel"):
        custom_op(vectors)


plain_axpy, plain_move, plain_increment = (each.__wrapped__ for each in (axpy, move, increment))
narrow_axpy = plain_axpy.options(warps=2)


def with_plain_kernels(x, y):
    grid, out = tw.cdiv(x.shape[0], 64), torch.empty_like(x)
    plain_axpy[grid](x * 2, None, out, None, 3.0)
    plain_move(out + 1, out, True)
    narrow_axpy[grid](out, None, out, None, 2.0)
    plain_axpy.options(warps=2)[grid](out, None, out, None, 2.0)
    plain_increment[lambda BLOCK: tw.cdiv(x.shape[0], BLOCK)](out)
    return out * y


def counting(graphs):
    return lambda graph, inputs: graphs.append(graph) or graph


def test_plain_kernels_are_captured_whole_and_once(device):
    graphs = []
    function = torch.compile(with_plain_kernels, backend=counting(graphs), fullgraph=True, dynamic=True)
    for size in 50, 200:
        x, y = made(vectors, size, device)
        assert torch.equal(function(x, y), (24 * x + 5) * y)
    assert len(graphs) == 1


def test_plain_kernels_are_exported(simulated):
    class Module(torch.nn.Module):
        forward = staticmethod(with_plain_kernels)

    size = torch.export.Dim("size", min=2, max=4096)
    program = torch.export.export(Module(), vectors(100), dynamic_shapes=({0: size}, {0: size}))
    x, y = vectors(70)
    assert torch.equal(program.module()(x, y), (24 * x + 5) * y)


def test_a_plain_launch_that_no_graph_can_hold_runs_between_two(simulated, capsys):
    @tw.kernel
    def report(x):
        tw.device_print("first", tw.load(x, (0,)))

    def function(x):
        out = x.clone()
        for _ in range(2):  # Dynamo gives up this frame, and tries each that it calls
            plain_axpy.options(stream=0)[1](out, None, out, None, 2.0)
            plain_axpy[1](out, None, out, None, 2.0)
        report[1](out)
        return out

    assert torch.equal(torch.compile(function, backend="aot_eager")(torch.ones(8)), torch.full((8,), 16.0))
    assert "first 16" in capsys.readouterr().err
    with pytest.raises(Exception, match="no graph can hold this Tilewright launch"):
        torch.compile(lambda x: report[1](x), backend="eager", fullgraph=True)(torch.ones(8))


def test_a_launch_runs_between_graphs_also_once_dynamo_stops_compiling(simulated):
    def function(x):
        plain_axpy.options(stream=0)[1](x, None, x, None, 2.0)
        own_stream[1](x, None, x, None, 2.0)
        plain_axpy[1](x, None, x, None, np.float32(2))

    own_stream, x = plain_axpy.options(stream=0), torch.ones(8)
    with torch._dynamo.config.patch(recompile_limit=1):
        torch.compile(function, backend="eager")(x)
    assert x.tolist() == [8] * 8


def test_a_plain_kernel_that_does_not_compile_raises_its_own_error(simulated):
    for whole, kind in (True, torch._dynamo.exc.Unsupported), (False, tw.CompileError):
        with pytest.raises(kind, match="does not match the tensor's rank"):
            torch.compile(lambda x: plain_move(x[None], x, True), backend="eager", fullgraph=whole)(torch.ones(8))


def test_an_enum_and_a_callable_object_are_captured(simulated):
    class Adder:
        def __call__(self, tile):
            return tile + 2

    direction, adder, out = enum.Enum("Direction", "FORWARDS").FORWARDS, Adder(), torch.zeros(8)
    torch.compile(lambda x: plain_move(x, out, direction, adder), backend="eager", fullgraph=True)(torch.ones(8))
    assert out.tolist() == [3] * 8


TERM = 0


def test_torch_compile_follows_what_a_kernel_reads_whoever_changes_it(simulated, monkeypatch):
    @dataclasses.dataclass
    class Options:
        term: int = 0
        calls: int = 0

    options, table, term, graphs = Options(), {"term": 0}, 0, []
    monkeypatch.setitem(globals(), "TERM", 0)

    @tw.kernel(warps=1)
    def fill(out):
        tw.store(out, (0,), TERM + options.term + table["term"] + term)

    def assign_then_fill(out, which):
        global TERM
        nonlocal term
        options.calls = 1  # which the kernel does not read
        if which == "global":
            TERM = 1
        elif which == "attribute":
            options.term = 10
        elif which == "item":
            table["term"] = 100
        elif which == "closure":
            term = 1000
        fill[1](out)

    whole, out = torch.compile(assign_then_fill, backend=counting(graphs), fullgraph=True), torch.zeros(1)
    for term in 2, 2, 0:
        whole(out, None)
        assert out.item() == term
    assert len(graphs) == 2  # or a CUDA graph would replay the old kernel
    for which, expected in {"global": 1, "attribute": 11, "item": 111, "closure": 1111}.items():
        torch.compile(assign_then_fill, backend="eager")(out, which)
        assert out.item() == expected


def test_it_is_copied_and_pickled_as_a_function_is():
    assert pickle.loads(pickle.dumps(cast_blocks)) is cast_blocks is copy.deepcopy(cast_blocks)
    again = pickle.loads(pickle.dumps(cast_blocks.options(warps=2).options(pdl=True)))
    assert again._operator is cast_blocks._operator and again._options == {"warps": 2, "pdl": True}


def test_a_graph_follows_what_its_kernel_reads_until_that_changes_what_it_writes(simulated):
    settings = {"value": 2, "target": 0}

    @custom_op
    @tw.kernel(warps=1)
    def fill(a, b):
        tw.store((a, b)[settings["target"]], (0,), tw.full((4,), settings["value"], tw.float32))

    a, b = torch.zeros(4), torch.zeros(4)
    graph = make_fx(lambda a, b: fill[1](a, b))(a, b)
    for settings["value"] in 2, 3:
        graph(a, b)
        assert a.tolist() == [settings["value"]] * 4
    settings["target"] = 1
    with pytest.raises(RuntimeError, match="now writes argument 'b', which it only read when the graph was traced"):
        graph(a, b)
    assert not b.any()
