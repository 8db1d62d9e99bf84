"""FlashAttention's calls. Each variant costs a compilation, so the simulator sees a few that combine many features."""

import itertools
import math

import attention_reference as reference
import pytest
import torch
from attention_reference import assert_gradients, assert_near, assert_results, int32, normal

import tilewright as tw
from tilewright import ops
from tilewright.jit import compiler
from tilewright.runtime import assembler


def causal(q, k, v):
    return ops.flash_attn_func(q, k, v, causal=True, return_softmax_lse=True)


def operands(queries, keys, size=32, batch=1, heads=2, kv_heads=1, value_size=None, dtype=torch.bfloat16):
    shapes = (queries, heads, size), (keys, kv_heads, size), (keys, kv_heads, value_size or size)
    return [normal(batch, *shape, dtype=dtype) for shape in shapes]


def test_causal_attention_with_rows_that_see_no_key(device):
    q, k, v = operands(140, 130)
    assert_results(causal(q, k, v), reference.batched(q, k, v, causal=True))


@pytest.mark.gpu
def test_no_keys_give_zeros_and_no_queries_nothing(gpu):
    q, k, v = operands(70, 0)
    out, lse = causal(q, k, v)
    assert (out == 0).all() and lse.isneginf().all()
    assert causal(q[:0], k[:0], v[:0])[0].shape == (0, 70, 2, 32)


def test_scores_of_minus_1e30_stay_finite(device):
    q, k, v = operands(70, 70)
    q[..., 0], k[..., 0] = 2.0**50, -(2.0**52)
    out, lse = causal(q, k, v)
    assert_near(out, reference.batched(q * 0, k, v, causal=True)[0])  # the scores round to one value
    torch.testing.assert_close(lse, torch.full_like(lse, -(2.0**102) / 32**0.5))


def test_a_small_scale_tames_large_products(device):
    q, k, v = operands(70, 70)
    results = ops.flash_attn_func(q * 2**15, k * 2**15, v, 0.0, 2.0**-32, True, return_softmax_lse=True)
    assert_results(results, reference.batched(q, k, v, softmax_scale=0.25, causal=True))


def test_compiled_packed_sequences_with_every_change_to_their_scores(device):
    options = {"window_size": (30, 5), "softcap": 5.0, "alibi_slopes": torch.rand(2), "softmax_scale": 0.4}
    q, k, v = (each[0] for each in operands(103, 172, 40, value_size=24, dtype=torch.float16))
    q[100:], k[170:], v[170:] = math.nan, math.nan, math.nan  # padding, which belongs to no sequence
    bounds = int32([0, 80, 80, 100]), int32([0, 150, 170, 170]), 80, 150

    compiled = torch.compile(ops.flash_attn_varlen_func, fullgraph=True, backend="aot_eager")

    def ours(q, k, v, sink):
        out, lse, _ = compiled(q, k, v, *bounds, return_attn_probs=True, learnable_sink=sink, **options)
        assert (out[100:] == 0).all()
        return out[:100], lse[:, :100]

    def expected(q, k, v, sink):
        return reference.packed(q[:100], k[:170], v[:170], [80, 0, 20], [150, 20, 0], learnable_sink=sink, **options)

    assert_gradients(ours, expected, q, k, v, torch.randn(2))


def test_gradients_with_atomics_of_packed_keys_and_values(device):
    def ours(q, kv):
        return ops.flash_attn_kvpacked_func(q, kv, causal=True, deterministic=False, return_softmax_lse=True)

    q, k, v = operands(140, 130)
    assert_gradients(ours, lambda q, kv: reference.batched(q, *kv.unbind(2), causal=True), q, torch.stack([k, v], 2))
    with pytest.raises(ValueError, match=r"'qkv' has shape \(1, 140, 2, 32\); pass \[tokens, 3, heads"):
        ops.flash_attn_varlen_qkvpacked_func(q, int32([0, 140]), 140)


def check_padding(lengths, tokens, size, **options):
    def ours(*qkv):
        return ops.flash_attn_func(*qkv, key_lengths=int32(lengths), return_softmax_lse=True, **options)

    def expected(*qkv):
        def sequence(length, *rows):
            hidden = torch.arange(tokens) >= length
            return reference.one_sequence(*rows, change=lambda x, *_: x.masked_fill(hidden, -math.inf), **options)

        return [torch.stack(each) for each in zip(*map(sequence, lengths, *qkv), strict=True)]

    assert_gradients(ours, expected, *operands(tokens, tokens, size, batch=len(lengths), heads=1))


def test_a_batch_that_is_padded_on_the_right(device):
    check_padding([0, 45], 130, 32, causal=True)


@pytest.mark.gpu
@pytest.mark.parametrize(("tokens", "size"), [(300, 128), (2100, 64), (4200, 128), (300, 256)])
@pytest.mark.parametrize("options", [{"causal": True}, {"window_size": (100, 0)}])
def test_padding_under_every_tiling(gpu, tokens, size, options):
    check_padding([tokens + 1, 0, 129, tokens // 2], tokens, size, **options)


def check_fp8(size, length):
    q, k, v = operands(length, length + 7, size, kv_heads=2, heads=4, dtype=torch.float8_e4m3fn)
    descales = dict(zip(("q_descale", "k_descale", "v_descale"), torch.rand(3, 1, 2) + 0.5, strict=True))
    out, lse = ops.flash_attn_func(q, k, v, causal=True, return_softmax_lse=True, **descales)
    pairs = zip((q, k, v), descales.values(), strict=True)
    real = [x.double() * scale.repeat_interleave(x.shape[2] // 2, 1)[:, None, :, None] for x, scale in pairs]
    expected = reference.batched(*real, causal=True)
    assert out.dtype == torch.bfloat16
    assert_near(out, expected[0], 1, q.dtype)
    torch.testing.assert_close(lse.double(), expected[1], rtol=0, atol=5e-3)


def test_fp8(device):
    check_fp8(32, 9)


def test_the_widest_heads_fit_the_least_shared_memory():
    qkv = operands(66, 40, 256, heads=1)
    with tw.simulate("sm_86"):
        assert_results(causal(*qkv), reference.batched(*qkv, causal=True))


@pytest.mark.sweep
@pytest.mark.parametrize("size", [64, 128, 256])
@pytest.mark.parametrize("length", [1024, 8192])
def test_the_usual_heads_keep_their_schedule_through_ptxas(size, length):
    def workload(_):
        causal(*[torch.empty(2, length, 4, size, dtype=torch.bfloat16, device="meta")] * 3)

    [kernel] = tw.list_kernels(workload, [0], target="sm_90a", sm_count=132, progress=False)
    program = compiler.program_for(kernel._source)
    assert not assembler.assemble(program.compiled.ptx, "sm_90a", program.where).slowdown


@pytest.mark.gpu
def test_compiled_training_gives_the_bits_of_eager_training(gpu):
    def gradients(function):
        inputs = [each.clone().requires_grad_() for each in qkv]
        out, lse = function(*inputs)
        return out, *torch.autograd.grad((out, lse), inputs, (torch.ones_like(out), torch.ones_like(lse)))

    qkv, compiled = operands(1000, 1000, 64), torch.compile(causal, fullgraph=True, dynamic=True)
    assert all(map(torch.equal, gradients(compiled), gradients(causal)))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"dropout_p": 0.1}, ValueError, "'dropout_p' is 0.1, and dropout is not supported"),
        ({"attention_chunk": 8}, TypeError, "unexpected keyword argument 'attention_chunk'"),
        ({"window_size": 8}, TypeError, "'window_size' is 8; pass the pair"),
        ({"window_size": torch.tensor([8.0, 0.0])}, TypeError, "'window_size' holds a float"),
        ({"softmax_scale": math.nan}, ValueError, "'softmax_scale' is nan"),
        ({"q": torch.zeros(1, 4, 2, 32)}, TypeError, "'q' has dtype float32"),
        ({"k": normal(1, 4, 1, 16)}, ValueError, r"'k' has shape \(1, 4, 1, 16\), but with batch = 1, head_size = 32"),
        ({"v": normal(1, 4, 1, 12)}, ValueError, "'v' has heads of 12; pad them to a multiple of 8"),
        (dict.fromkeys("kv", normal(1, 4, 3, 32)), ValueError, "'q' has 2 heads and 'k' has 3"),
        ({"k_descale": torch.ones(1, 1)}, TypeError, "'k_descale' is for FP8"),
    ],
)
def test_a_bad_argument_is_named(change, error, message):
    with tw.simulate(), pytest.raises(error, match=message):
        ops.flash_attn_func(**dict(zip("qkv", operands(4, 4), strict=True)) | change)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("size", "value_size", "options"),
    [
        (8, 8, {}),
        (64, 64, {"causal": True}),
        (64, 64, {"deterministic": False}),
        (128, 128, {"causal": True, "deterministic": False}),
        (88, 88, {"window_size": (200, 100)}),
        (128, 128, {"causal": True}),
        (128, 128, {"softcap": 30.0, "softmax_scale": 1.0}),
        (192, 128, {"causal": True}),
        (256, 256, {"causal": True}),
    ],
)
def test_sizes_on_a_gpu(gpu, size, value_size, options):
    def ours(*qkv):
        return ops.flash_attn_func(*qkv, return_softmax_lse=True, **options)

    defining = {name: value for name, value in options.items() if name != "deterministic"}
    for queries, keys in (1024, 1024), (777, 1301), (1301, 333), (4100, 4321):
        qkv = operands(queries, keys, size, 1 if keys > 4096 else 2, 6, 2, value_size)
        roundings = 8 if "softcap" in options else 2  # the hardware's tanh has 11 bits
        assert_gradients(ours, lambda *qkv: reference.batched(*qkv, **defining), *qkv, roundings=roundings)


@pytest.mark.gpu
@pytest.mark.parametrize("size", [64, 128, 256])
def test_fp8_on_a_gpu(gpu, size):
    check_fp8(size, 1000)


@pytest.mark.gpu
def test_packed_gradients_on_a_gpu_are_right_and_repeat_bit_for_bit(gpu):
    lengths = [1500, 0, 1, 129, 2047, 64]
    bounds = int32([0, *itertools.accumulate(lengths)])
    qkv = [each[0].requires_grad_() for each in operands(sum(lengths), sum(lengths), 128, heads=8, kv_heads=2)]

    def ours(*qkv):
        return ops.flash_attn_varlen_func(*qkv, bounds, bounds, 2047, 2047, causal=True, return_softmax_lse=True)

    assert_gradients(ours, lambda *qkv: reference.packed(*qkv, lengths, lengths, causal=True), *qkv)
    first, *others = (torch.autograd.grad(ours(*qkv)[0], qkv, qkv[0].detach()) for _ in range(5))
    assert all(all(map(torch.equal, first, other)) for other in others)
