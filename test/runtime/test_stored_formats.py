"""Files that the first release wrote, in each stored format. Never write them again: every later release opens them."""

import math
import os
import re
import runpy
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from tilewright.runtime.arrays.descriptions import describe_array

STORED = Path(__file__).parent / "Inputs" / "version_1"


def stored_ir(name):
    return tw.compile_ir((STORED / f"{name}.mlir").read_text(encoding="utf-8"))


def test_arithmetic(backend):
    a, i = np.linspace(0.25, 4.125, 32, dtype=np.float32), np.arange(-16, 16, dtype=np.int32)
    floats, integers = np.zeros((20, 32), np.float32), np.zeros((7, 32), np.int32)
    backend.launch(stored_ir("arithmetic")[1], a, i, floats, integers, 3.0)
    functions = np.floor, np.ceil, np.round, np.sqrt, lambda x: x**-0.5, np.exp, np.exp2, np.expm1, np.log, np.log2
    functions += np.log1p, np.sin, np.cos, np.tanh, np.vectorize(math.erf)
    expected = [*(function(a) for function in functions), a * 3 + 1, 1 / a - a, a, a.clip(1, 2), np.where(a > 1, a, i)]
    np.testing.assert_allclose(floats, expected, rtol=2e-6, atol=1e-6)
    flags = (i < 0) + 2 * (i <= 1) + 4 * (i == 2) + 8 * (i != 3) + 16 * (i >= 4)
    np.testing.assert_array_equal(integers, [i // 3, i % 3, (i & 6 | 9) ^ ~i, i << 2, i >> 1, a.view(np.int32), flags])


def test_shapes_views_and_memory(backend, rng):
    x, index = rng.integers(-99, 99, (8, 8), np.int32), np.array([4, 0, -1, 2, 2, 5, 1, 3], np.int32)
    out, totals, extremes = np.ones((6, 8, 8), np.int32), np.ones_like(x), np.zeros((2, 8, 8), np.int32)
    backend.launch(stored_ir("shapes")[1], x, index, out, totals, extremes)
    expected = [
        x,
        np.concatenate([x.T[1::2], x.reshape(4, 16)[:, :8]]) + np.arange(8),
        x.cumsum(1) - x.max(0) + x.min(1, keepdims=True),
        [x.T[2 + row] if 0 <= row < 5 else [-1] * 8 for row in index],
        np.full((8, 8), x.sum() + x[1, 2]),
        [[row >= 5] * 8 for row in range(8)],
    ]
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal([totals, *extremes], [x + 1, x.clip(min=0), x.clip(max=0)])


def test_control_flow_and_clusters(rng):
    x, out, counts = rng.integers(-99, 99, (3, 96), np.int32), np.zeros((3, 2, 32), np.int32), np.zeros(4, np.int64)
    with tw.simulate():
        stored_ir("control")[4](x, out, counts, 3)
    np.testing.assert_array_equal(out, np.stack([x.reshape(3, 3, 32).sum(1)] * 2, 1))
    assert counts[0] == 8 + 400  # from 6 to 1 by Collatz's rule, then 40, 37, 34 and 31


def test_roles_and_products(rng):
    a, b = (rng.integers(-4, 5, shape).astype(np.float16) for shape in ((16, 48), (48, 16)))
    left, right = (rng.integers(-4, 5, (rows, 32)).astype(ml_dtypes.float8_e4m3fn) for rows in (16, 8))
    scales = rng.integers(125, 130, (16, 16), np.uint8)
    out, scaled = np.zeros((16, 16), np.float32), np.zeros((16, 8), np.float32)
    with tw.simulate():
        stored_ir("products")[1](a, b, out, left, right, scales, scaled)
    np.testing.assert_array_equal(out, a @ b)
    factors = 2.0 ** (scales[:, :1] - 127.0)
    np.testing.assert_array_equal(scaled, (left.astype(float) * factors) @ (right.astype(float) * factors[:8]).T)


def test_prints_and_assertions(capfd):
    with tw.simulate(), pytest.raises(tw.HazardError, match=r"kernels\.py:\d+"):
        stored_ir("reports")[1](np.array([31, 200], np.int32))
    printed = capfd.readouterr().err
    assert "[0]: got 0x1f" in printed and "[1]: assertion failed: 200 is too large" in printed


def test_a_tensor_passed_twice():
    x = np.arange(80, dtype=np.int32).reshape(10, 8)
    with tw.simulate():
        stored_ir("in_place")(x, x, 5)
    np.testing.assert_array_equal(x.ravel(), np.arange(80) * 2 + 5)


def test_the_files_hold_every_op_that_the_front_end_could_emit():
    text = "".join(path.read_text(encoding="utf-8") for path in STORED.glob("*.mlir"))
    assert len(set(re.findall(r'"(tile\.\w+)"\(', text))) == 77


def test_a_saved_kernel():
    built, x = tw.Built.load(STORED / "in_place.twk"), np.arange(80, dtype=np.int32).reshape(10, 8)
    with tw.simulate():
        built(x, x, ROWS=(4, "rows"), TYPE=tw.int32, LIMIT=math.inf)
        tw.compile_ir(built.ir("tile"))(x, x, 0)
    np.testing.assert_array_equal(x.ravel(), (np.arange(80) * 2 + 1) * 2)
    assert (built.target, built.threads, built.cubin[:4]) == ("sm_90a", 32, b"\x7fELF")


def test_a_tuned_choice(fake, cache, monkeypatch, tmp_path):
    def tuning_in(file):
        function = runpy.run_path(file)["increment"]
        kernel = tw.autotune([{"BLOCK": 32}, {"BLOCK": 64}, {"BLOCK": 2048}], progress=False)(tw.kernel(function))
        kernel[lambda BLOCK: 1024 // BLOCK](describe_array("x", np.zeros(1000, np.int32))._replace(device=0))
        return kernel.tunings[0]

    cache.mkdir()
    shutil.copy(*STORED.glob("*.tuning"), cache)
    monkeypatch.chdir(STORED)  # the choice was stored under the relative name of its kernel's file
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0})
    for tuning in tuning_in("increment.py"), tuning_in(shutil.copy("increment.py", str(tmp_path))):
        assert (tuning.origin, tuning.best) == ("disk", tw.Config({"BLOCK": 64}))
        assert list(tuning.microseconds.values()) == [26, 10]
        assert "the block is too long" in tuning.dropped[tw.Config({"BLOCK": 2048})]
    assert [launch.grid[0] for launch in fake.launches] == [16, 16]
