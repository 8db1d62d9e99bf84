import pytest
import torch
from moe_reference import BF16, E4M3, assert_same_bits, cdiv, padded, routing

import tilewright as tw
from tilewright.ops.moe import combine, permute

TOP_K, EXPERTS, ALIGNMENT = 3, 5, 16


def layout(ids, experts, alignment):
    """The slot of each route, where each expert ends, and how many rows that takes."""
    slots, ends, start = torch.full_like(ids, -1, dtype=torch.int32), [], 0
    for expert in range(experts):
        count = int((ids == expert).sum())
        slots[ids == expert] = start + torch.arange(count, dtype=torch.int32)
        ends.append(start + count)
        start += cdiv(count, alignment) * alignment
    return slots, ends, start


def check_rows(out, source, slots, used, gaps=0.0):
    """`source` has a row for each route. Rows that nothing wrote are still NaN."""
    expected = torch.full(out.shape, torch.nan)
    expected[:used] = gaps
    expected[slots[slots >= 0]] = source.float()[slots >= 0]
    torch.testing.assert_close(out.float(), expected, rtol=0, atol=0, equal_nan=True)


def for_each_route(x, top_k=TOP_K):
    return x[:, None].expand(-1, top_k, -1)


def check_fp8(tokens, kind, top_k=TOP_K, experts=EXPERTS, alignment=ALIGNMENT, width=1024, **options):
    x, scales = padded(torch.randn(tokens, width).to(E4M3)), padded(torch.rand(tokens, width // 128))
    ids, p = routing(kind, tokens, top_k, experts).long(), torch.rand(tokens, top_k)
    (out, out_scales), out_p, handle = permute(
        (x, scales), ids, p, num_experts=experts, expert_alignment=alignment, **options
    )
    slots, ends, used = layout(ids, experts, alignment)
    assert torch.equal(handle.slots, slots)
    assert handle.psum_num_recv_tokens_per_expert.tolist() == ends
    assert handle.num_unaligned_recv_tokens_per_expert.tolist() == [(ids == e).sum() for e in range(experts)]
    assert used <= len(out) <= ids.numel() + experts * (alignment - 1)
    for actual, source in ((out, for_each_route(x, top_k)), (out_scales, for_each_route(scales, top_k)), (out_p, p)):
        check_rows(actual, source, slots, used)
    return out_scales, handle


@pytest.mark.sweep
@pytest.mark.parametrize(("tokens", "kind"), [(0, "uniform"), (1, "uniform"), (20, "holes"), (7, "one expert")])
def test_gaps_are_zeroed_and_later_rows_untouched(device, tokens, kind):
    check_fp8(tokens, kind)


def test_column_major_scales_and_an_exact_number_of_rows(device):
    scales, handle = check_fp8(9, "holes", do_cpu_sync=True, use_tma_aligned_col_major_sf=True)
    assert handle.num_recv_tokens_per_expert_list == [16, 0, 16, 16, 16]
    assert (scales.shape, scales.stride()) == ((64, 8), (1, 64))


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["sm_89", "sm_100a"])
def test_other_targets_zero_the_gaps_their_own_way(allocations, target):
    with tw.simulate(target=target):
        check_fp8(4, "holes")


@pytest.mark.parametrize("width", [4120, 21])
def test_long_or_odd_rows_and_a_handle_used_again(device, width):
    x, ids = torch.randn(2, 4, width).to(BF16), routing("holes", 4, TOP_K, EXPERTS).long()
    first, weights, handle = permute(x[0], ids, num_experts=EXPERTS, expert_alignment=ALIGNMENT, do_zero_padding=False)
    second = permute(x[1], handle=handle, do_zero_padding=False)[0]
    assert weights is None
    for out, source in zip((first, second), x, strict=True):
        check_rows(out, for_each_route(source), layout(ids, EXPERTS, ALIGNMENT)[0], 0)


def combined(y, slots, biases=(), rounds_twice=True):
    total = torch.zeros(len(slots), y.shape[1])
    terms = [torch.where(column[:, None] >= 0, y[column], 0) for column in slots.T] if len(slots) else []
    for term in terms if rounds_twice else [*biases, *terms]:
        total += term
    return sum(biases, total.to(y.dtype).float()).to(y.dtype) if rounds_twice else total.to(y.dtype)


def expert_rows(tokens, width, top_k=TOP_K, experts=EXPERTS):
    """Rows in expert order with NaN in the gaps, their weights, the handle, and the weights by token."""
    ids, p = routing("holes", tokens, top_k, experts).long(), torch.rand(tokens, top_k)
    x = torch.ones(tokens, 8, dtype=BF16)
    ones, weights, handle = permute(x, ids, p, num_experts=experts, expert_alignment=ALIGNMENT, do_zero_padding=False)
    return padded(ones[:, :1] * torch.randn(len(ones), width).to(BF16)), weights, handle, p


@pytest.mark.sweep
@pytest.mark.parametrize(("tokens", "width"), [(9, 1300), (1, 256), (0, 256)])
def test_combine_adds_in_order_and_only_carries_the_weights(device, tokens, width):
    y, weights, handle, p = expert_rows(tokens, width)
    out, out_p = combine(y, handle, weights)
    assert_same_bits(out, combined(y, handle.slots))
    assert torch.equal(out_p, torch.where(handle.slots >= 0, p, 0))


@pytest.mark.sweep
@pytest.mark.parametrize(("count", "rounds_twice"), [(1, True), (2, True), (2, False)])
def test_biases(device, count, rounds_twice):
    (y, _, handle, _), biases = expert_rows(6, 256), tuple(torch.randn(count, 6, 256).to(BF16))
    out, out_p = combine(y, handle, bias=biases if count == 2 else biases[0], allow_multiple_reduction=rounds_twice)
    assert_same_bits(out, combined(y, handle.slots, biases, rounds_twice))
    assert out_p is None


def test_route_weights_with_many_choices(device):
    y, _, handle, p = expert_rows(4, 264, top_k=11, experts=12)
    is_routed = handle.slots >= 0
    out = combine(y, handle, route_weights=torch.where(is_routed, p, torch.nan))[0]
    expected = torch.where(is_routed[..., None], y[handle.slots].double() * p[..., None], 0).sum(1)
    torch.testing.assert_close(out.double(), expected, rtol=2**-8, atol=1e-6)


def test_wrong_arguments_are_named_before_anything_is_launched(simulation):
    y, weights, handle, p = expert_rows(4, 16)
    x, ids, launches = torch.zeros(4, 16), torch.zeros(4, TOP_K).long(), len(simulation.reports)
    for call, error, message in [
        (lambda: permute(x, ids), TypeError, "'num_experts' is a NoneType"),
        (lambda: permute(x, ids[:3], num_experts=5), ValueError, r"'topk_idx' has shape \(3, 3\), but with T = 4"),
        (lambda: permute(x, ids.repeat(1, 11), num_experts=5), ValueError, "'topk_idx' has 33 choices"),
        (lambda: permute(x, ids, p[:, :2], num_experts=5), ValueError, r"'topk_weights'.*T = 4, k = 3"),
        (lambda: permute(x, ids, num_experts=5, expert_alignment=0), ValueError, "'expert_alignment' is 0"),
        (lambda: permute((x, x.half()), ids, num_experts=5), TypeError, "'x_scales' has dtype float16"),
        (lambda: permute((x, x, x), ids, num_experts=5), TypeError, "'x' has 3 items"),
        (lambda: permute(x, ids, handle=handle), ValueError, "'topk_idx' is given with a handle"),
        (lambda: permute(x, handle=handle, expert_alignment=8), ValueError, "the handle's is 16"),
        (lambda: combine(y, None), TypeError, "'handle' is a NoneType"),
        (lambda: combine(y[1:], handle), ValueError, rf"'x' has shape.*\[{len(y)}, H\]"),
        (lambda: combine(y, handle, p), ValueError, r"'topk_weights' has shape \(4, 3\)"),
        (lambda: combine(y, handle, weights, x), TypeError, "'bias' has dtype float32"),
        (lambda: combine(y, handle, bias=[y] * 3), ValueError, "'bias' has 3 items"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert len(simulation.reports) == launches


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [128, 4096])
def test_large_permutations(gpu, allocations, tokens):
    check_fp8(tokens, "holes", top_k=8, experts=256, alignment=128, width=7168)


@pytest.mark.gpu
def test_more_than_two_to_the_31_elements(gpu):
    x, ids = torch.randn(40_000, 7168, dtype=BF16), routing("uniform", 40_000, 8, 64)
    y, _, handle = permute(x, ids, num_experts=64, expert_alignment=128)
    assert handle.slots.max().item() * 7168 > 1 << 31
    assert_same_bits(combine(y, handle)[0], x * 8)
