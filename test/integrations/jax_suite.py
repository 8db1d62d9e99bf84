"""Run by test_jax.py in a process of its own, since JAX starts threads and other tests fork."""

import contextlib
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tilewright as tw
from tilewright import ops
from tilewright.integrations.jax import function, launches
from tilewright.runtime.launch.launchable import Recent


@pytest.fixture(autouse=True)
def on_the_default_backend():
    with tw.simulate() if jax.default_backend() == "cpu" else contextlib.nullcontext():
        yield
    assert "torch" not in sys.modules


class Terms(NamedTuple):
    x: tw.Tensor
    factor: tw.Tensor


@tw.kernel(warps=1)
def accumulate(terms, total, BLOCK: tw.Const = 8):
    tw.atomic_add(total, (0,), tw.load(terms.x, (tw.block_id(0), 0), (BLOCK,)) * terms.factor[()])


def test_the_page(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "jax.md").read_text()
    (script := tmp_path / "page.py").write_text("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    exec(compile(script.read_text(), script, "exec"), names := {"__name__": "page"})
    np.testing.assert_array_equal(names["squares"], np.arange(200) ** 2)
    np.testing.assert_array_equal(names["slopes"], 2 * np.arange(200).reshape(2, 100))
    assert (names["sixteens"] == 16).all()
    served = """
import sys, jax, tilewright.integrations.jax
exported = jax.export.deserialize(bytearray(sys.stdin.buffer.read()))
print(exported.call(jax.numpy.full(200, 3.0)).sum(), "mlir" in sys.modules)
"""
    finished = subprocess.run([sys.executable, "-c", served], input=names["exported"], capture_output=True, check=False)
    assert finished.stdout.split() == [b"1800.0", b"False"], finished.stderr.decode()


def test_a_failed_launch_is_an_error_of_the_call():
    @tw.kernel(warps=1)
    def race(out):
        out[0] = tw.block_id(0).to(out.dtype)

    if jax.default_backend() != "cpu":
        pytest.skip("only the simulator finds the race")
    with pytest.raises(jax.errors.JaxRuntimeError, match="race is not safe to run"):
        function(lambda x: (race[2](x), x)[1])(jnp.ones(1)).block_until_ready()


def test_views_containers_zeros_and_a_written_argument():
    traces = []

    @function
    def sums(x, factor, total, rows):
        traces.append(rows)
        fresh = x.new_zeros((2, 8))
        accumulate[rows](Terms(x[1:], factor), fresh[1])
        accumulate[rows](Terms(x[1:], factor), total=total)
        return {"columns": fresh.T, "last": fresh[1, 7], "total": total}

    x, total = jnp.arange(32.0).reshape(4, 8), jnp.ones(8)
    for factor in 2.0, 3.0:
        found, expected = sums(x, jnp.float32(factor), total, rows=2), factor * x[1:3].sum(0)
        np.testing.assert_array_equal(found["columns"], jnp.stack([0 * expected, expected], 1))
        np.testing.assert_array_equal(found["total"], expected + 1)
        assert found["last"] == expected[7] and (total == 1).all()
    assert traces == [2]


def test_the_moe_layer_takes_its_scratch_memory_from_xla():
    rng = np.random.default_rng(0)
    x, w1, w2 = (jnp.array(rng.normal(size=each) / 4, jnp.bfloat16) for each in ((5, 64), (3, 128, 64), (3, 64, 64)))
    weights, ids = jnp.array(rng.random((5, 2)), jnp.float32), jnp.array(rng.integers(3, size=(5, 2)))
    found = jax.jit(function(ops.fused_experts))(x, w1, w2, weights, ids)
    x, w1, w2, found = (np.asarray(each, np.float64) for each in (x, w1, w2, found))
    gate, up = np.split(np.einsum("th,tknh->tkn", x, w1[ids]), 2, -1)
    expected = np.einsum("tk,tki,tkhi->th", weights, gate / (1 + np.exp(-gate)) * up, w2[ids])
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)


def launch(x, total):
    accumulate[1](Terms(x, x[0, 0]), total)
    return total


def test_old_traces_are_dropped_and_still_run(monkeypatch):
    monkeypatch.setattr(launches, "_loaded", Recent(1))
    squared = jax.jit(function(lambda x: launch(x, x.new_zeros(8))))
    for rows in 1, 2, 3, 1, 2:
        assert (squared(jnp.full((rows, 8), rows, jnp.float32)) == rows * rows).all()
    assert len(launches._loaded) == 1


@pytest.mark.parametrize(
    ("host", "message"),
    [
        (lambda x: launch(x + 1, x.new_zeros(8)), "has no values on the host"),
        (lambda x: x if x[0, 0] else x.T, "has no values on the host"),
        (lambda x: launch(x.copy(), x.new_zeros(8)), "argument 'terms.x' of accumulate is a copy"),
        (lambda x: launch(x, np.zeros(8, np.float32)), "argument 'total' of accumulate is a ndarray"),
        (lambda x: (launch(x[:1], x[1]), x.new_zeros(8))[1], "argument 'total' of accumulate is written.*return it"),
        (lambda x: None, "returns no array"),
        (lambda x: x.new_zeros(8, np.int64), "returns int64.*jax_enable_x64"),
    ],
)
def test_what_cannot_be_recorded_is_refused(host, message):
    with pytest.raises((TypeError, ValueError), match=message):
        function(host)(jnp.ones((2, 8)))
