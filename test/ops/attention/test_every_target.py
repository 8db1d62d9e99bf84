"""Each kind of call on each target, with heads as wide as models have: tiles and roles depend on both."""

import attention_reference as reference
import pytest
import torch
from attention_reference import assert_gradients, assert_results, int32
from test_decoding import check_appending, check_latent, check_rows
from test_flash import causal, check_fp8, check_padding, operands
from test_flex import problem

import tilewright as tw
from tilewright import ops
from tilewright_dialect.targets import TARGETS, Feature


def dense(size, deterministic=True):
    def ours(*qkv):
        return ops.flash_attn_func(*qkv, causal=True, deterministic=deterministic, return_softmax_lse=True)

    assert_gradients(ours, lambda *qkv: reference.batched(*qkv, causal=True), *operands(130, 140, size, heads=1))


def long_keys():
    qkv = operands(65, 2100, 64, heads=1)
    assert_results(causal(*qkv), reference.batched(*qkv, causal=True))


def packed():
    options = {"window_size": (30, 5), "softcap": 5.0, "alibi_slopes": torch.rand(2)}

    def ours(*qkv):
        bounds = int32([0, 70, 80]), int32([0, 90, 100]), 70, 90
        return ops.flash_attn_varlen_func(*qkv, *bounds, return_softmax_lse=True, **options)

    qkv = [each[0] for each in operands(80, 100, 128)]
    assert_gradients(ours, lambda *qkv: reference.packed(*qkv, [70, 10], [90, 10], **options), *qkv)


def flexible():
    ours, expected, qkv = problem(140, 128, 1, 90)
    assert_gradients(ours, expected, *qkv)


CALLS = {
    "dense": lambda: dense(128),
    "widest": lambda: dense(256),
    "atomics": lambda: dense(128, deterministic=False),
    "long": long_keys,
    "packed": packed,
    "padded": lambda: check_padding([200, 45, 0], 140, 128, window_size=(30, 0)),
    "flex": flexible,
    "fp8": lambda: check_fp8(128, 70),
    "paged": lambda: check_appending([79, 0], 16, 6, 128, False, 2),
    "rows": lambda: check_rows(128, 60, [57, 5, 30], [3, 5, 0]),
    "latent": lambda: check_latent(128, 1, [70]),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "target"),
    [(call, name) for name, each in TARGETS.items() for call in CALLS if call != "fp8" or each.has(Feature.FP8)],
)
def test_it_is_right_and_free_of_hazards(call, target):
    torch.manual_seed(0)
    with tw.simulate(target):
        CALLS[call]()


@pytest.mark.slow
@pytest.mark.parametrize("size", [64, 128, 256])
def test_the_tiles_of_long_sequences(monkeypatch, size):
    monkeypatch.setattr("tilewright.ops.attention.variant._LONG_WALK", 200)
    monkeypatch.setattr("tilewright.ops.attention.variant._SHORT_WALK", 0)
    qkv = operands(200, 370, size, heads=1)
    with tw.simulate("sm_90a"):
        assert_results(causal(*qkv), reference.batched(*qkv, causal=True))
