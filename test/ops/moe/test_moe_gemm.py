import pytest
import torch
from moe_reference import (
    BF16,
    E4M3,
    assert_rows_close,
    assert_same_bits,
    cdiv,
    dequantised,
    is_untouched_around,
    padded,
    routing,
    weights,
)

import tilewright as tw
from tilewright.ops.moe import gemm, moe_align_block_size, moe_gemm
from tilewright.ops.moe.tiling import choose_panels, rows_for_blocks, tiling_of
from tilewright_dialect.targets import TARGETS

TOP_K, EXPERTS = 2, 4
TOLERANCE = 4e-3  # bfloat16 rounds by up to 2^-8


def operands(rows, n, k, dtype=E4M3, experts=EXPERTS):
    a, (b, b_scales) = torch.randn(rows, k).to(dtype), weights(experts, n, k, dtype)
    return (a, None if b_scales is None else torch.rand(rows, cdiv(k, 128)) + 0.5), (b, b_scales)


def aligned_on_the_host(ids, block, experts=EXPERTS):
    routes, order, owners = ids.flatten(), [], []
    for expert in range(experts):
        own = (routes == expert).nonzero().flatten().tolist()
        order += own + [len(routes)] * (-len(own) % block)
        owners += [expert] * cdiv(len(own), block)
    return [torch.tensor(each, dtype=torch.int32) for each in (order, owners, [len(order)])]


def products(a, b, ids):
    routes = ids.flatten()
    out, lhs = torch.zeros(len(routes), b[0].shape[1], dtype=torch.float64), dequantised(*a)
    for expert in routes.unique().tolist():
        rows = (routes == expert).nonzero().flatten()
        rhs = dequantised(b[0][expert], None if b[1] is None else b[1][expert], 128)
        out[rows] = lhs[rows // (len(routes) // len(lhs))] @ rhs.T
    return out


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("tokens", "n", "k", "kind", "block"),
    [
        (150, 520, 400, "uniform", 128),
        (70, 131, 144, "one expert", 128),
        (1, 40, 130, "uniform", 128),
        (0, 16, 256, "uniform", 128),
        (5, 16, 0, "uniform", 128),
        (40, 128, 256, "uniform", 24),
    ],
)
def test_fp8_with_nan_around_every_operand(device, tokens, n, k, kind, block):
    a, b = (tuple(map(padded, pair)) for pair in operands(tokens, n, k))
    ids, out = routing(kind, tokens, TOP_K, EXPERTS), padded(torch.full((tokens * TOP_K, n), torch.nan, dtype=BF16))
    moe_gemm(a, b, out, *aligned_on_the_host(ids, block), top_k=TOP_K, block_size=block)
    assert_rows_close(out, products(a, b, ids), TOLERANCE)
    assert is_untouched_around(out)


def test_operands_that_span_more_than_two_to_the_31_elements(device):
    """Only the pages that hold elements are ever touched."""
    (a, a_scales), (b, b_scales) = operands(3, 16, 256)
    ids, memory = routing("one expert", 3, TOP_K, EXPERTS), torch.empty((1 << 31) + (1 << 20), dtype=E4M3)
    far_a = memory.as_strided(a.shape, (1 << 30, 1)).copy_(a)
    far_b = memory.as_strided(b.shape, (cdiv(1 << 31, 3 * 16) * 16, 256, 1), 1024).copy_(b)
    out, indices = a.new_empty((6, 16), dtype=BF16), aligned_on_the_host(ids, 128)
    moe_gemm((far_a, padded(a_scales)), (far_b, padded(b_scales)), out, *indices, top_k=TOP_K, block_size=128)
    assert_rows_close(out, products((a, a_scales), (b, b_scales), ids), TOLERANCE)


def test_a_second_product_with_bias_weights_a_missing_expert_and_a_dropped_route(device):
    tokens, n, block = 110, 72, 192
    (a, _), (b, _) = operands(tokens * TOP_K, n, 80, BF16)
    ids, p, bias = routing("one expert", tokens, TOP_K, EXPERTS), torch.rand(tokens, TOP_K), torch.randn(EXPERTS, n)
    expected = (products((a, None), (b, None), ids) + bias[-1]) * p.reshape(-1, 1)
    ids[:5, 1], ids[7, 0] = 0, -1
    order, owners, length = aligned_on_the_host(ids, block)
    owners[0], p[:5, 1], a[1:10:2], expected[1:10:2] = -1, torch.nan, torch.nan, 0
    out = a.new_empty((tokens, TOP_K, n))
    moe_gemm(a, b, out, order, owners, length, top_k=1, block_size=block, topk_weights=p, bias=bias)
    assert out[7, 0].isnan().all()
    assert_rows_close(out[ids >= 0], expected[ids.flatten() >= 0], TOLERANCE)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("target", "schedules"), [("sm_89", 1), ("sm_100a", 10), pytest.param("sm_120a", 1, marks=pytest.mark.slow)]
)
def test_every_schedule_gives_the_same_bits_on_other_targets(allocations, target, schedules):
    tokens, n, k = 70, 136, 1040  # more steps than the ring has slots, and more tiles than blocks
    (a, b), ids = operands(tokens, n, k), routing("hot", tokens, TOP_K, EXPERTS)
    outs = [a[0].new_empty((tokens * TOP_K, n), dtype=BF16) for _ in range(schedules)]
    for seed, out in enumerate(outs):
        with tw.simulate(target=target, seed=seed) as simulation:
            moe_gemm(a, b, out, *aligned_on_the_host(ids, 128), top_k=TOP_K, block_size=128)
        assert not simulation.reports[0].warnings
        assert_same_bits(out, outs[0])
    assert_rows_close(outs[0], products(a, b, ids), TOLERANCE)


def large_case(name):
    target, routes = TARGETS[name], 1958 * 8
    rows = rows_for_blocks(128, target)
    tiling = tiling_of(rows, choose_panels(routes // rows, 1536, target, 148), target)
    a = tw.spec((1958, 2048), tw.float8_e4m3fn), tw.spec((1958, 16), tw.float32)
    b = tw.spec((128, 1536, 2048), tw.float8_e4m3fn), tw.spec((128, 12, 16), tw.float32)
    out, indices = tw.spec((routes, 1536), tw.bfloat16), [tw.spec(size, tw.int32) for size in (31920, 250, 1)]
    kernel = gemm.gathering_gemm.options(target=name, pdl=name != "sm_89")
    return kernel.compile(*a, *b, None, None, out, *indices, 8, 128, tiling, gemm.NARROW_GRID)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "product"), [("sm_89", "mma.sync"), ("sm_100a", "tcgen05.mma"), ("sm_120a", "mma.sync")]
)
def test_the_large_case_assembles_without_spills(name, product):
    built = large_case(name)
    assert product in built.ptx
    assert built.spill_bytes == 0


def test_scattered_rows_are_stored_in_whole_vectors_in_the_last_of_shared_memory():
    """The producer's load of its routes needs none of it."""
    assert "st.global.v4.b32" in large_case("sm_90a").ptx


@pytest.mark.parametrize(
    ("name", "change", "error", "message"),
    [
        ("a", lambda a: a[0], TypeError, "'a_scales' is a NoneType"),
        ("a", lambda a: (a[0].half(), a[1]), TypeError, "'a' has dtype float16; convert it to float8_e4m3fn"),
        ("b", lambda b: (b[0][..., :128], b[1]), ValueError, r"'b' has shape \(4, 16, 128\), but with K = 256"),
        ("b", lambda b: (b[0], b[1][..., :1]), ValueError, r"'b_scales' has shape \(4, 1, 1\).*must be \(4, 1, 2\)"),
        ("out", lambda out: out[:4], ValueError, r"'out' has shape \(4, 2, 16\).*T \* k = 16"),
        ("out", lambda out: out.transpose(0, 1), ValueError, "'out' has strides"),
        ("block_size", lambda _: 16, ValueError, "'expert_ids' has shape"),
        ("top_k", lambda _: 2.0, TypeError, "'top_k' is a float"),
    ],
)
def test_wrong_arguments_are_named_before_anything_is_launched(simulation, name, change, error, message):
    (a, b), indices = operands(8, 16, 256), aligned_on_the_host(routing("hot", 8, TOP_K, EXPERTS), 64)
    call = {"a": a, "b": b, "out": torch.zeros(8, TOP_K, 16), "top_k": TOP_K, "block_size": 64}
    call |= dict(zip(("sorted_token_ids", "expert_ids", "num_tokens_post_padded"), indices, strict=True))
    with pytest.raises(error, match=message):
        moe_gemm(**call | {name: change(call[name])})
    assert not simulation.reports


def test_the_result_cannot_be_the_tokens(simulation):
    a, b, indices = (
        torch.ones(8, 16),
        torch.ones(EXPERTS, 16, 16),
        aligned_on_the_host(routing("hot", 8, 1, EXPERTS), 64),
    )
    with pytest.raises(ValueError, match="'out' is also argument 'a'"):
        moe_gemm(a, b, a, *indices, top_k=1, block_size=64)
    assert not simulation.reports


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["hot", "uniform"])
def test_a_hundred_runs_of_the_large_case_give_the_same_bits(gpu, allocations, kind):
    tokens, top_k, experts, n = 1958, 8, 128, 1536
    (a, b), ids = operands(tokens, n, 2048, experts=experts), routing(kind, tokens, top_k, experts)
    first, out = (a[0].new_empty((tokens * top_k, n), dtype=BF16) for _ in range(2))
    for each in [first] + [out] * 99:
        each.fill_(torch.nan)
        moe_gemm(a, b, each, *moe_align_block_size(ids, 128, experts), top_k=top_k, block_size=128)
        assert_same_bits(each, first)
    assert_rows_close(first, products(a, b, ids), TOLERANCE)
