import re

import numpy as np
import pytest

import tilewright as tw


@tw.kernel(cluster=2)
def relay(x, out, EVICT: tw.Const, MULTICAST: tw.Const):
    ring = tw.ring(1, {"rows": ((16, 32), x.dtype)})
    with tw.role(warps=1), ring.put() as slot:
        tw.copy(x, (0, 0), slot.rows, multicast=MULTICAST, evict=EVICT)  # here
    with tw.role(warps=1), ring.take() as slot:
        tw.store(out, (16 * tw.cluster_rank(), 0), slot.rows)


@pytest.mark.parametrize(("evict", "multicast"), [("first", False), ("last", True)])
def test_the_hint_reaches_the_load_and_changes_no_result(backend, rng, evict, multicast):
    x, out = rng.random((16, 32), np.float32), np.zeros((32, 32), np.float32)
    backend.launch(relay[2], x, out, evict, multicast)
    np.testing.assert_array_equal(out, np.tile(x, (2, 1)))
    ptx = relay.options(target="sm_90a").compile(x, out, evict, multicast).ptx
    assert f"L2::evict_{evict}" in ptx
    assert ("multicast::cluster.L2::cache_hint" if multicast else "bytes.L2::cache_hint") in ptx


@tw.kernel(warps=1)
def gather(x, index, out):
    buffer = tw.shared((16, 32), x.dtype)
    tw.copy(x, (tw.load(index, (0,), (16,)), 0), buffer, evict="first")
    tw.store(out, (0, 0), tw.load(buffer, (0, 0), (16, 32)) + 1)


@pytest.mark.parametrize("width", [32, 27])
def test_the_hint_reaches_cp_async(backend, rng, width):
    x, index, out = rng.random((16, 32), np.float32), np.arange(16, 0, -1), np.zeros((16, 32), np.float32)
    backend.launch(gather[1], x[:, :width], index, out)
    np.testing.assert_array_equal(out, np.pad(x[:, :width], ((0, 1), (0, 32 - width)))[index] + 1)
    copies = re.findall(r"cp\.async\.cg\S+", gather.options(target="sm_90a").compile(x[:, :width], index, out).ptx)
    assert set(copies) == {"cp.async.cg.shared.global.L2::cache_hint"}


def test_an_unknown_hint_is_refused(refusal):
    x = tw.spec((16, 32), tw.float32)
    assert 'pass "first", "last" or none' in refusal(relay, x, x, "soon", False)
