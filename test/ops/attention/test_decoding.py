"""Attention over a cache, in which all that is not in use holds NaN."""

import math

import attention_reference as reference
import pytest
import torch
from attention_reference import assert_near, assert_results, int32, normal

import tilewright as tw
from tilewright import ops


def paged(sequences, page, spare=0):
    """A cache of these, as [pages, page, ...] in random order, and its table."""
    count = tw.cdiv(max(map(len, sequences)) + spare, page)
    table = torch.randperm(len(sequences) * count).view(-1, count).int()
    rows = torch.full((len(sequences), count * page, *sequences[0].shape[1:]), math.nan, dtype=sequences[0].dtype)
    for row, sequence in zip(rows, sequences, strict=True):
        row[: len(sequence)] = sequence
    return rows.view(-1, page, *rows.shape[2:])[table.flatten().argsort()], table


def rotated(x, angles, interleaved):
    """`x` is [tokens, heads, size] and `angles` [tokens, pairs]."""
    pairs, out = angles.shape[1], x.double()
    halves = (
        (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)) if interleaved else (slice(pairs), slice(pairs, 2 * pairs))
    )
    turned = torch.complex(*[out[..., half] for half in halves]) * torch.exp(1j * angles.double())[:, None]
    out[..., halves[0]], out[..., halves[1]] = turned.real, turned.imag
    return out.to(x.dtype)


def check_appending(lengths, page, heads, size, interleaved, splits, run=ops.flash_attn_with_kvcache):
    old = [normal(length, 2, 2, size) for length in lengths]
    both, table = paged(old, page, spare=2)
    k_cache, v_cache = both.transpose(1, 2).contiguous().unbind(1)  # keys and values alternate, page by page
    q, k, v = (normal(len(lengths), 2, count, size) for count in (heads, 2, 2))
    angles, sink = torch.rand(table.shape[1] * page, 8) * 6, torch.randn(heads)
    results = run(
        q, k_cache, v_cache, k, v, angles.cos(), angles.sin(), int32(lengths), block_table=table, causal=True,
        rotary_interleaved=interleaved, num_splits=splits, return_softmax_lse=True, learnable_sink=sink,
    )  # fmt: skip
    queries, keys, values = [], [], []
    for i, length in enumerate(lengths):
        queries.append(rotated(q[i], angles[length : length + 2], interleaved))
        keys.append(k_cache[table[i]].flatten(0, 1)[: length + 2])
        values.append(v_cache[table[i]].flatten(0, 1)[: length + 2])
        assert torch.equal(keys[i][:length], old[i][:, 0]) and torch.equal(values[i], torch.cat([old[i][:, 1], v[i]]))
        assert_near(keys[i][length:], rotated(k[i], angles[length : length + 2], interleaved))
    assert_results(results, reference.batched(queries, keys, values, causal=True, learnable_sink=sink))


def test_a_step_rotates_appends_and_splits_a_paged_cache(device):
    check_appending([79, 0], 16, 6, 32, False, 2)


@pytest.mark.gpu
def test_a_compiled_step_writes_the_cache(gpu):
    check_appending([79, 0], 16, 6, 32, False, 2, torch.compile(ops.flash_attn_with_kvcache, fullgraph=True))


def check_rows(size, capacity, lengths, padding):
    rows, caches = [3, 0, 2], torch.full((2, 4, capacity, 1, size), math.nan, dtype=torch.bfloat16)
    used = [caches[:, row, start:stop].normal_() for row, start, stop in zip(rows, padding, lengths, strict=True)]
    q, options = normal(3, 1, 4, size), {"window_size": (capacity // 2, -1), "alibi_slopes": torch.rand(4) / 16}
    results = ops.flash_attn_with_kvcache(
        q, *caches, cache_seqlens=int32(lengths), cache_batch_idx=int32(rows), cache_leftpad=int32(padding),
        return_softmax_lse=True, **options,
    )  # fmt: skip
    assert_results(results, reference.batched(q, *zip(*used, strict=True), **options))


def test_chosen_rows_of_a_cache_with_left_padding(device):
    check_rows(32, 60, [57, 5, 30], [3, 5, 0])


def check_latent(heads, tokens, lengths, latent=512):
    keys = [normal(length, 1, latent + 64) for length in lengths]
    (cache, table), q = paged(keys, 64), normal(len(lengths), tokens, heads, latent + 64)
    results = ops.flash_mla_with_kvcache(q, cache, table, int32(lengths), latent, causal=True)
    assert_results(results, reference.batched(q, keys, [each[..., :latent] for each in keys], causal=True))


def test_latent_attention(device):
    check_latent(4, 1, [70], latent=64)


def test_a_refused_call_leaves_the_cache_alone():
    cache, new = torch.zeros(1, 8, 1, 32, dtype=torch.bfloat16), normal(1, 1, 1, 32)
    for change, message in ({"cache_seqlens": 8}, "'cache_seqlens' is 8"), ({"num_splits": -1}, "'num_splits' is -1"):
        with tw.simulate(), pytest.raises(ValueError, match=message):
            ops.flash_attn_with_kvcache(new, cache, cache, new, new, **{"cache_seqlens": 0} | change)
    assert not cache.any()


@pytest.mark.gpu
@pytest.mark.parametrize(("page", "heads", "size"), [(16, 8, 128), (1, 2, 64), (24, 14, 96), (256, 64, 256)])
def test_paged_decoding_on_a_gpu(gpu, page, heads, size):
    check_appending([5000, 0, 255, 1023, 17], page, heads, size, page > 16, 0)


@pytest.mark.gpu
def test_rows_on_a_gpu(gpu):
    check_rows(128, 9000, [9000, 77, 4001], [13, 77, 0])


@pytest.mark.gpu
@pytest.mark.parametrize(("heads", "tokens"), [(16, 1), (128, 2)])
def test_latent_attention_on_a_gpu(gpu, heads, tokens):
    check_latent(heads, tokens, [4000, 1, 64, 999])


@pytest.mark.gpu
def test_prefill_from_a_paged_cache_on_a_gpu(gpu):
    q_lengths, k_lengths = [300, 1, 129], [1000, 77, 129]
    q, both = normal(430, 8, 128), normal(1206, 2, 2, 128)
    cache, table = paged(both.split(k_lengths), 16)
    results = ops.flash_attn_varlen_func(
        q, *cache.unbind(2), int32([0, 300, 301, 430]), None, 300, 1000, causal=True, block_table=table,
        seqused_k=int32(k_lengths), return_softmax_lse=True,
    )  # fmt: skip
    assert_results(results, reference.packed(q, *both.unbind(1), q_lengths, k_lengths, causal=True))
