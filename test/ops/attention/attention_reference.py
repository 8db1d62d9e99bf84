"""Attention by its definition, in float64, one sequence at a time."""

import math

import torch


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape).to(dtype)


def int32(values):
    return torch.tensor(values, dtype=torch.int32)


def one_sequence(
    q, k, v, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, alibi_slopes=None,
    learnable_sink=None, change=None,
):  # fmt: skip
    """Takes [tokens, heads, size], and gives that and the log-sum-exp. `change` maps scores and their positions."""
    k, v = (each.double().repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scale = q.shape[2] ** -0.5 if softmax_scale is None else softmax_scale
    scores = torch.einsum("qhd,khd->hqk", q.double(), k) * scale
    query, key = torch.arange(len(q))[:, None], torch.arange(len(k))[None]
    ahead = key - query - (len(k) - len(q))
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    if alibi_slopes is not None:
        scores = scores - alibi_slopes[:, None, None] * ahead.abs()
    if change:
        scores = change(scores, torch.arange(q.shape[1])[:, None, None], query, key)
    left, right = (math.inf if side < 0 else side for side in window_size)
    scores = scores.masked_fill((ahead < -left) | (ahead > (0 if causal else right)), -math.inf)
    sink = torch.full((q.shape[1],), -math.inf) if learnable_sink is None else learnable_sink
    scores = torch.cat([scores, sink.double()[:, None, None].expand(-1, len(q), 1)], 2)
    is_empty = scores.isneginf().all(2, keepdim=True)
    scores = scores.masked_fill(is_empty, 0)
    weights = scores.softmax(2).masked_fill(is_empty, 0)[..., :-1]
    return torch.einsum("hqk,khd->qhd", weights, v), scores.logsumexp(2).masked_fill(is_empty[..., 0], -math.inf)


def batched(q, k, v, **options):
    """`k` and `v` may be lists of sequences of different lengths."""
    outs, lses = zip(*[one_sequence(*each, **options) for each in zip(q, k, v, strict=True)], strict=True)
    return torch.stack(outs), torch.stack(lses)


def packed(q, k, v, q_lengths, k_lengths, **options):
    sequences = zip(q.split(q_lengths), k.split(k_lengths), v.split(k_lengths), strict=True)
    outs, lses = zip(*[one_sequence(*each, **options) for each in sequences], strict=True)
    return torch.cat(outs), torch.cat(lses, 1)


def assert_near(actual, expected, roundings=2, dtype=None):
    """Within some roundings of the largest element: the weights are rounded once, and so is the result."""
    assert actual.shape == expected.shape
    limit = roundings * torch.finfo(dtype or actual.dtype).eps / 2 * expected.abs().max().item()
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=limit)


def assert_results(actual, expected, roundings=2):
    assert_near(actual[0], expected[0], roundings)
    torch.testing.assert_close(actual[1].double(), expected[1], rtol=1e-5, atol=2e-3 * roundings)


def assert_gradients(function, definition, *inputs, roundings=2):
    """Of a loss that uses both results. Gradients also suffer the roundings of the result and the scores' gradients."""
    ours, exact = (
        [each.detach().to(dtype or each.dtype).requires_grad_() for each in inputs] for dtype in (None, float)
    )
    results, expected = function(*ours), definition(*exact)
    assert_results(results, expected, roundings)
    grads = [torch.randn_like(each) for each in results]
    wanted = torch.autograd.grad(expected, exact, [each.double() for each in grads])
    for actual, right in zip(torch.autograd.grad(results, ours, grads), wanted, strict=True):
        assert_near(actual, right, 2 * roundings, inputs[0].dtype)
