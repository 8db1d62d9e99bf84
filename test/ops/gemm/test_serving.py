"""What servers ask of the GEMMs: packed scales, counters for finished tiles, and compiling without running."""

import numpy as np
import pytest
from gemm_problems import POISON, Operand, Output, Simulated, call, operand, operands

import tilewright as tw
import tilewright.compat.deep_gemm as deep_gemm
from tilewright import ops
from tilewright.jit import compiler
from tilewright.ops.core.tiling import Tiling
from tilewright.ops.gemm import kernel


def with_packed_scales(rng, shape):
    """The exact operand, and the pair that a server passes. The spare exponents are NaN."""
    data, count = operand(rng, shape, 1).data, tw.cdiv(shape[-1], 128)
    exponents = np.full((*shape[:-1], tw.cdiv(count, 4) * 4), 255, np.uint8)
    exponents[..., :count] = rng.integers(120, 131, (*shape[:-1], count))
    scales = np.exp2(exponents[..., :count] - 127.0).astype(np.float32)
    return Operand(data, scales, 1), (data, exponents.view(np.int32))


def test_scales_packed_in_fours(backend, rng):
    (a, packed_a), (b, packed_b) = with_packed_scales(rng, (130, 528)), with_packed_scales(rng, (24, 528))
    call(backend, ops.fp8_gemm_nt, packed_a, packed_b, out := Output((130, 24)))
    out.check(a.exact @ b.exact.T)


def test_packed_scales_of_groups_beside_float_ones_on_blackwell(rng):
    (a, packed), b = with_packed_scales(rng, (2, 20, 256)), operand(rng, (2, 136, 256), 128)
    out, counts = Output((2, 20, 136)), np.array([20, 20], np.int32)
    call(Simulated("sm_100a"), ops.m_grouped_fp8_gemm_nt_masked, packed, b, out, counts, 20)
    out.check(a.exact @ b.exact.mT)


@pytest.mark.sweep
@pytest.mark.parametrize("tiling", [None, Tiling(128, 128, 3, cluster=(2, 1))], ids=["chosen", "cluster"])
def test_a_counter_reaches_the_threshold_where_a_group_has_rows(backend, rng, use_tiling, tiling):
    if tiling:
        use_tiling(tiling)
    (a, b), out = operands(rng, (3, 200, 128), (3, 136, 128), 128), Output((3, 200, 136))
    counts, signal, given = np.array([130, 0, 5], np.int32), np.zeros(3 * 4, np.int32), []

    def overlapped(*args, signal):
        given.extend(deep_gemm.fp8_m_grouped_gemm_nt_masked(*args, enable_overlap=True, max_block_n=128, signal=signal))

    call(backend, overlapped, a, b, out, counts, 8, signal=signal)
    out.check(np.where(np.arange(200)[:, None] < counts[:, None, None], a.exact @ b.exact.mT, POISON))
    block_m, threshold = given
    expected = (np.arange(0, 200, block_m) < counts[:, None]).ravel() * threshold
    assert block_m >= 64 and threshold >= 2
    assert signal.tolist() == [*expected, *[0] * (len(signal) - len(expected))]


@pytest.mark.parametrize(
    ("signal", "message"), [(None, "'signal' is a NoneType"), (np.zeros(3, np.int32), "has 3 counters; pass 4")]
)
def test_wrong_counters_are_named(rng, signal, message):
    (a, b), out = operands(rng, (2, 65, 128), (2, 8, 128), 128), Output((2, 65, 8))
    arguments = a.argument, b.argument, out.d, np.ones(2, np.int32), 1
    with tw.simulate(), pytest.raises((TypeError, ValueError), match=message):
        deep_gemm.fp8_m_grouped_gemm_nt_masked(*arguments, enable_overlap=True, signal=signal)
    out.check(POISON)


def test_compile_mode_writes_nothing_and_leaves_nothing_to_compile(backend, rng, use_tiling, monkeypatch):
    kernel.gemm_kernel.cache_clear()
    use_tiling(Tiling(64, 64, 3, warps=4), 128, True)
    (a, b), out = operands(rng, (8, 256), (8, 256), 0), Output((8, 8))
    deep_gemm.set_compile_mode(1)
    call(backend, ops.bf16_gemm_nt, a, b, out)
    out.check(POISON)
    assert deep_gemm.get_compile_mode() == 1
    deep_gemm.set_compile_mode(0)
    monkeypatch.delattr(compiler, "program_for")
    call(backend, ops.bf16_gemm_nt, a, b, out)
    out.check(a.exact @ b.exact.T)
