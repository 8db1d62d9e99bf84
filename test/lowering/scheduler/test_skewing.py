"""A dot of another dot's result is delayed by an iteration, whatever the loop computes in between."""

import re

import numpy as np
import pytest

import tilewright as tw


@tw.kernel(target="sm_90a", warps=8)
def two_layers(x, up, down, steps, out, DECAYS: tw.Const):
    """An MLP that never stores its hidden layer. With `DECAYS`, each step also halves the sum so far."""
    for i in tw.tiles(len(steps)):
        rows, acc = tw.load(x, (i * 128, 0), (128, 32)), tw.full((128, 32), 1.0)
        for j in tw.range(0, steps[i] * 32, 32, stages=2):
            hidden = tw.maximum(tw.dot(rows, tw.load(up, (j, 0), (32, 32)).T), 0)
            acc = tw.dot(hidden.to(x.dtype), tw.load(down, (j, 0), (32, 32)), acc * 0.5 if DECAYS else acc)
        tw.store(out, (i * 128, 0), acc)


@pytest.mark.sweep
@pytest.mark.parametrize("decays", [False, True])
def test_any_number_of_iterations(backend, rng, decays):
    steps = np.int32([3, 0, 1, 9])
    x, up, down = (rng.integers(-1, 2, (rows, 32)).astype(np.float16) for rows in (4 * 128, 288, 288))
    out, expected = np.zeros((4 * 128, 32), np.float32), np.ones((4, 128, 32))
    for i, count in enumerate(steps):
        for part in (slice(32 * j, 32 * j + 32) for j in range(count)):
            hidden = np.maximum(x[128 * i :][:128].astype(float) @ up[part].T, 0)
            expected[i] = expected[i] * (0.5 if decays else 1) + hidden @ down[part]
    backend.launch(two_layers[2], x, up, down, steps, out, decays)
    np.testing.assert_array_equal(out, expected.reshape(-1, 32))
    built = two_layers.compile(x, up, down, steps, out, decays)
    assert "dot delayed by an iteration" in built.explain() and "ping-pong: 2 warpgroups" in built.explain()
    assert "undecided" not in built.explain() and "loads of 'x' prefetched during the previous tile" in built.explain()
    chart = re.findall(r"(?m)^  (tensor cores|arithmetic)\b.* ([#+.]{64})$", built.explain())
    first, delayed, relu = ([n for n, cell in enumerate(bar) if cell != "."] for _, bar in chart)
    assert first[0] < delayed[0] < relu[0], "the chart has both dots start before the ReLU"
    assert re.search(r"(?s)wait_group\S*\s+1;.*?max\..*?wait_group\S*\s+0;", built.ptx), "the ReLU runs under an MMA"
    assert built.cubin


@pytest.mark.parametrize("of_the_result", [False, True])
def test_a_dot_is_delayed_only_if_the_exponentials_wait_for_the_first(of_the_result):
    @tw.kernel(target="sm_90a", warps=8)
    def decayed(x, keys, out):
        rows, acc = tw.load(x, (0, 0), (128, 32)), tw.zeros((128, 32))
        for j in range(0, len(keys), 32):
            key, distance = tw.load(keys, (j, 0), (32, 32)), tw.arange(128, dtype=tw.int32)[:, None] * tw.arange(32)
            scores = tw.dot(rows, key.T)
            scores *= tw.exp2(scores if of_the_result else (distance - j).to(tw.float32))
            acc = tw.dot(scores.to(x.dtype), tw.load(x, (j, 0), (32, 32)), acc)
        tw.store(out, (0, 0), acc)

    x = tw.spec((128, 32), tw.float16)
    assert ("dot delayed" in decayed.compile(x, x, tw.spec((128, 32), tw.float32)).explain()) == of_the_result


@tw.kernel(target="sm_90a", warps=4)
def with_a_state(x, states, w, out):
    for i in tw.tiles(len(states)):
        rows = tw.load(x, (i * 64, 0), (64, 32))
        acc = tw.dot(rows, tw.load(states, (i, 0, 0), (32, 32)))
        for j in range(0, len(w), 32):
            acc = tw.dot(rows, tw.load(w, (j, 0), (32, 32)), acc)
        tw.store(out, (i * 64, 0), acc)


def test_the_operand_of_a_dot_beside_the_mainloop_is_prefetched_too(backend, rng):
    x, states, w = (rng.integers(-1, 2, shape).astype(np.float16) for shape in ((192, 32), (3, 32, 32), (64, 32)))
    backend.launch(with_a_state[1], x, states, w, out := np.zeros((192, 32), np.float32))
    np.testing.assert_array_equal(out.reshape(3, 64, 32), x.reshape(3, 64, 32) @ (states + w[:32] + w[32:]))
    assert "'x', 'states' prefetched during the previous tile" in with_a_state.compile(x, states, w, out).explain()


@tw.kernel(target="sm_90a", warps=8)
def chained(x, up, down, stop, out, FORM: tw.Const):
    rows, acc = tw.load(x, (0, 0), (128, 32)), tw.full((128, 32), 1.0)
    for j in range(0, stop, 32):
        hidden = tw.dot(rows, tw.load(up, (j, 0), (32, 32)).T)
        if FORM == "barrier":  # the doubled operand goes through shared memory
            hidden += tw.dot(rows, (tw.load(x, (j, 0), (32, 32)) * 2).T)
        if FORM == "read":
            tw.store(out, (128 + j // 32, 0), tw.sum(acc, 0, keepdims=True))
        operands = hidden.to(x.dtype), tw.load(down, (j, 0), (32, 32))
        acc = tw.dot(*operands) if FORM == "last" else tw.dot(*operands, acc)
    tw.store(out, (0, 0), acc)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("form", "remark"),
    [("last", "dot delayed by"), ("barrier", "no ping-pong between"), ("read", "dot not delayed")],
)
def test_turns_cannot_deadlock_and_a_scalar_may_bound_the_loop(backend, rng, form, remark):
    x, up, down = rng.integers(-1, 2, (3, 128, 32)).astype(np.float16)
    out, expected = np.zeros((2, 131, 32), np.float32)
    expected[:128] = 1
    for step, part in enumerate(slice(j, j + 32) for j in (0, 32, 64)):
        hidden = x.astype(float) @ (up[part] + 2 * x[part] * (form == "barrier")).T
        expected[128 + step] = expected[:128].sum(0) * (form == "read")
        expected[:128] = expected[:128] * (form != "last") + hidden @ down[part]
    backend.launch(chained[1], x, up, down, 96, out, form)
    np.testing.assert_array_equal(out, expected)
    built = chained.compile(x, up, down, 96, out, form)
    assert built.cubin
    assert remark in built.explain()


@pytest.mark.parametrize("why", ["(C7511) insufficient register resources", "(C7515) non wgmma instructions"])
def test_a_schedule_that_ptxas_cannot_follow_is_given_up(monkeypatch, tmp_path, why):
    ptxas, note = tmp_path / "ptxas", f"ptxas info    : wgmma.mma_async instructions are serialized due to {why}"
    ptxas.write_text(f"#!/bin/sh\ngrep -q bar.arrive kernel.ptx && echo '{note}'\ncp kernel.ptx kernel.cubin\n")
    ptxas.chmod(0o755)
    monkeypatch.setattr("tilewright.runtime.storage.toolchain.ptxas_path", lambda: str(ptxas))
    monkeypatch.setenv("TILEWRIGHT_CACHE_MIB", "0")
    x, steps, out = np.ones((128, 32), np.float16), np.int32([3]), np.zeros((128, 32), np.float32)
    built = tw.kernel(two_layers.__wrapped__, target="sm_90a", warps=8).compile(x, x, x, steps, out, False)
    assert "bar.arrive" in built.ptx, "the warpgroups take turns"
    assert b"wgmma" in built.cubin and b"bar.arrive" not in built.cubin
    assert "no iterations overlapped" in built.explain() and "dot delayed" not in built.explain()
    with tw.simulate():
        built[1](x, x, x, steps, out)
    assert (out == 1 + 96 * 32).all()
