"""Tiles change layout in registers where they can, and without bank conflicts where they cannot."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

BFLOAT16 = ml_dtypes.bfloat16


def run(backend, kernel, *args, target="sm_90a", **constants):
    built = kernel.options(target=target).compile(*args, **constants)
    backend.launch(built[1], *args)
    return built


def has_operand_buffer(built):
    return "  operand  " in built.explain()


@tw.kernel(warps=1)
def rearrange(x, out, SIZE: tw.Const, FUNCTIONS: tw.Const):
    values = tw.load(x, (0,), (SIZE,))
    for row, function in enumerate(FUNCTIONS):
        tw.store(out, (row, 0), values + function(values, tw.concat))


@pytest.mark.sweep
@pytest.mark.parametrize(("size", "dtype"), [(32, np.int64), (256, np.float16), (128, np.int8)])
def test_elements_that_stay_in_their_warp_are_shuffled(backend, rng, size, dtype):
    functions = (
        lambda x, join: join((x[:1], x[:-1])),
        lambda x, join: join((x[size // 2 :], x[: size // 2])),
        lambda x, join: x[::-1],
        lambda x, join: x.reshape(-1, 2, 8)[:, ::-1].reshape(size),
    )
    x, out = rng.integers(60, size=size).astype(dtype), np.zeros((len(functions), size), dtype)
    built = run(backend, rearrange, x, out, SIZE=size, FUNCTIONS=functions)
    np.testing.assert_array_equal(out, [x + function(x, np.concatenate) for function in functions])
    assert built.shared_bytes == 0


def hadamard(values, stack):
    for stride in (1 << bit for bit in range(10)):
        pairs = values.reshape(-1, 2, stride)
        values = stack((pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]), 1).reshape(1024)
    return values


def test_stack_undoes_a_split_without_doubling_the_registers(backend, rng):
    @tw.kernel(warps=4)
    def transform(x, out):
        tw.store(out, (0,), hadamard(tw.load(x, (0,), (1024,)), tw.stack))

    x = rng.standard_normal(1024, np.float32)
    built = run(backend, transform, x, out := np.zeros_like(x))
    np.testing.assert_array_equal(out, hadamard(x, np.stack))
    assert built.registers <= 64


@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
def test_a_transpose_has_no_bank_conflicts(rng, dtype):
    @tw.kernel
    def transpose(x, out):
        tw.store(out, (0, 0), tw.load(x, (0, 0), (64, 64)).T)

    x = rng.standard_normal((64, 64)).astype(dtype)
    with tw.simulate(count_traffic=True) as simulation:
        transpose[1](x, out := np.zeros_like(x))
    np.testing.assert_array_equal(out, x.T)
    shared = [each for each in simulation.reports[0].traffic if each.space == "shared"]
    assert shared and all(each.transactions == each.ideal and each.bytes >= 256 * each.requests for each in shared)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_a_tf32_result_is_the_next_operand_in_registers(backend, rng, target):
    @tw.kernel
    def chain(a, b, out):
        x, y = tw.load(a, (0, 0), (64, 32)), tw.load(b, (0, 0), (32, 32))
        weights = tw.dot(x, y.T, precision="tf32")
        tw.store(out, (0, 0), tw.dot(weights - tw.max(weights, 1, keepdims=True), y.T, precision="tf32"))

    a, b = (rng.integers(-2, 3, (rows, 32)).astype(np.float32) for rows in (64, 32))
    built = run(backend, chain, a, b, out := np.zeros_like(a), target=target)
    np.testing.assert_array_equal(out, (a @ b.T - (a @ b.T).max(1, keepdims=True)) @ b.T)
    assert not has_operand_buffer(built)


@tw.kernel(warps=4)
def dequantised(x, w, out, IS_PACKED: tw.Const):
    acc = tw.zeros((16, 64))
    for k in tw.range(0, x.shape[1], 64, stages=2):
        if IS_PACKED:
            packed = tw.load(w, (0, k // 2), (64, 32))
            weights = tw.stack((packed & 15, packed >> 4), -1).reshape(64, 64).to(x.dtype) - 8
        else:
            weights = tw.load(w, (0, k), (64, 64)).to(x.dtype)
        acc = tw.dot(tw.load(x, (0, k), (16, 64)), weights.T, acc)
    tw.store(out, (0, 0), acc)


@pytest.mark.sweep
@pytest.mark.parametrize(("is_packed", "order"), [(True, "C"), (False, "C"), (False, "F")])
def test_dequantised_weights(backend, rng, is_packed, order):
    x, levels = rng.integers(-3, 4, (13, 128)).astype(BFLOAT16), rng.integers(-8, 8, (64, 128))
    w = ((levels[:, ::2] + 8) | (levels[:, 1::2] + 8) << 4).astype(np.uint8) if is_packed else levels.astype(np.int8)
    out = np.zeros((13, 64), np.float32)
    built = run(backend, dequantised, x, np.asarray(w, order=order), out, IS_PACKED=is_packed)
    np.testing.assert_array_equal(out, x.astype(np.float32) @ levels.T)
    assert has_operand_buffer(built) == (order == "F")  # fragments would take those a byte at a time


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_every_small_integer_becomes_its_float(backend, target):
    makers = (lambda x: x, lambda x: x.bitcast(tw.uint8), lambda x: x >> 4, lambda x: x.to(tw.int32) & 127)

    @tw.kernel(warps=1)
    def widen(x, halves, brains, singles):
        for row, make in enumerate(makers):
            for out in (halves, brains, singles):
                tw.store(out, (row, 0), make(tw.load(x, (0,), (256,))).to(out.dtype))

    x, outs = np.arange(-128, 128, dtype=np.int8), [np.zeros((4, 256), t) for t in (np.float16, BFLOAT16, np.float32)]
    run(backend, widen, x, *outs, target=target)
    for out in outs:
        assert out.tobytes() == np.array([x, x.view(np.uint8), x >> 4, x & 127]).astype(out.dtype).tobytes()


def test_rounding_to_a_narrow_integer_saturates(backend):
    @tw.kernel(warps=1)
    def quantise(x, out):
        tw.store(out, (0,), tw.round(tw.load(x, (0,), (8,))).to(tw.int8))

    x = np.array([0.5, 1.5, -2.5, 127.5, -1e9, np.inf, np.nan, -0.7], np.float32)
    run(backend, quantise, x, out := np.ones(8, np.int8))
    assert out.tolist() == [0, 2, -2, 127, -128, 127, 0, -1]


@pytest.mark.parametrize("how", ["joined", "reshaped"])
def test_a_rearranged_operand_needs_no_buffer_of_its_own(backend, rng, how):
    @tw.kernel(warps=4)
    def product(a, b, out):
        acc = tw.zeros((64, 32))
        for k in tw.range(0, b.shape[1], 64, stages=2):
            if how == "joined":
                x = tw.concat([tw.load(a, (i, 0, k), (16, 64)) for i in range(4)])
                y = tw.concat([tw.load(b, (row, k), (16, 64)) for row in (0, 16)])
            else:
                x, y = tw.load(a, (0, 0, k), (4, 16, 64)).reshape(64, 64), tw.load(b, (0, k), (32, 64))
            acc = tw.dot(x, y.T, acc)
        tw.store(out, (0, 0), acc)

    a, b = (rng.integers(-3, 4, shape).astype(np.float16) for shape in ((4, 16, 136), (32, 136)))
    built = run(backend, product, a, b, out := np.zeros((64, 32), np.float32))
    np.testing.assert_array_equal(out, a.reshape(64, 136).astype(np.float32) @ b.T.astype(np.float32))
    assert not has_operand_buffer(built) and "slow paths:\n  none" in built.explain()
