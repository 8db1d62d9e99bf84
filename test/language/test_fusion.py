"""Which multiplies and adds fuse: none that a softmax needs to cancel, and any that the author asks for."""

import math

import numpy as np
import pytest

import tilewright as tw


def twice(read, s):
    return read() * s - tw.max(read() * s)


def scaled_maximum(read, s):
    return read() * s - tw.max(read()) * s


def negated(read, s):
    return -tw.max(read() * s) + s * read()


def chosen(read, s):
    x, is_kept = read(), tw.arange(64) >= 0
    return tw.where(is_kept, x * s + 1e29, -math.inf) - tw.max(tw.where(is_kept, read() * s, -math.inf) + 1e29)


def in_two_passes(read, s):
    top = -math.inf
    for _ in range(tw.num_blocks(0)):
        top = tw.maximum(top, tw.max(read() * s))
    shifted = tw.zeros(64)
    for _ in range(tw.num_blocks(0)):
        shifted = read() * s - top
    return shifted


def through_memory(read, s):
    top = tw.shared(1, tw.float32)
    top[0] = tw.max(read()) * s
    return read() * s - top[0]


def test_a_softmax_of_huge_scores_in_every_spelling(backend):
    spellings = twice, scaled_maximum, negated, chosen, in_two_passes, through_memory

    @tw.kernel(warps=1)
    def softmax(scores, given_top, out, scale):
        def read():
            return tw.load(scores, (0,), (64,))

        for row, shifted in enumerate([*(each(read, scale) for each in spellings), read() * scale - given_top[0]]):
            weights = tw.exp(shifted)
            tw.store(out, (row, 0), weights / tw.sum(weights))
            if row < len(spellings):  # with the exponential left to another kernel
                tw.store(out, (-1 - row + len(out), 0), spellings[row](read, scale * 3))

    scores, scale = np.full(64, -1e30, np.float32), np.float32(128**-0.5)
    backend.launch(softmax[1], scores, scores[:1] * scale, out := np.ones((13, 64), np.float32), scale)
    assert out.tolist() == [[1 / 64] * 64] * 7 + [[0] * 64] * 6


def test_an_author_can_ask_for_one_rounding(backend, rng):
    @tw.kernel(warps=1)
    def errors(x, out, counts):
        a = tw.load(x, (0,), (8,))
        tw.store(out, (0, 0), tw.fma(a, a, -(a * a)))
        tw.store(out, (1, 0), a * a - a * a)
        tw.store(out, (2, 0), tw.fma(a.to(tw.float16), 0, 70000 - 69999.5).to(tw.float32))
        counts[0] = tw.fma(counts[0], 2**30, 1)

    x, out, counts = rng.uniform(1, 2, 8).astype(np.float32), np.ones((3, 8), np.float32), np.array([3])
    backend.launch(errors[1], x, out, counts)
    assert out.tolist() == [(x.astype(np.float64) ** 2 - x * x).tolist(), [0] * 8, [0.5] * 8]
    assert counts[0] == 3 * 2**30 + 1


@pytest.mark.parametrize("target", ["sm_80", "sm_100a"])
def test_what_stays_apart_is_marked_so_for_the_assembler(target):
    """`ptxas` may contract a `mul` and an `add` only where they name no rounding."""

    @tw.kernel
    def shifted(a, out, scale):
        x = tw.load(a, (0, 0), (64, 64))
        scores = tw.dot(x, x) * scale
        tw.store(out, (0, 0), scores - tw.max(scores, 1, keepdims=True))

    ptx = shifted.options(target=target).compile(tw.spec((64, 64), tw.float16), tw.spec((64, 64), tw.float32), 0.5).ptx
    found = {
        word.removesuffix("x2") for word in ptx.split() if word.startswith(("mul.", "sub.", "fma.")) and "f32" in word
    }
    assert found == {"mul.rn.f32", "sub.rn.f32"}
