"""Roles and rings, and the examples."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["matmul", "gather_rows", "matmul_roles"])
def test_an_example_checks_itself(name, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert f"{name} agrees with torch" in capsys.readouterr().out


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["matmul", "matmul_roles"])
@pytest.mark.parametrize("depth", [0, 72, 131])
def test_matmul_at_both_levels(backend, rng, name, depth):
    kernel = runpy.run_path(str(EXAMPLES / f"{name}.py"))[name]
    a, b, c = rng.integers(-3, 4, (130, depth)), rng.integers(-3, 4, (72, depth)), np.ones((130, 72), np.float32)
    backend.launch(kernel, a.astype(np.float16), b.astype(np.float16), c, BN=32, BK=32)
    np.testing.assert_array_equal(c, a @ b.T)


def test_every_taker_sees_every_slot_whatever_jumps_it_takes(backend, rng):
    @tw.kernel
    def fan_out(x, out, skip):
        ring = tw.ring(2, {"row": ((64,), tw.int32), "number": ((1,), tw.int64)})
        count = len(x)
        with tw.role(warps=1):
            for i in range(count + 1):
                with ring.put() as slot:
                    tw.copy(x, (i, 0), slot.row)
                    tw.store(slot["number"], (0,), i if i < count else -1)
        for which in tw.static_range(2):
            with tw.role(warps=2):
                total = 0
                while True:
                    with ring.take() as slot:
                        number = tw.load(slot.number, (0,))
                        if number < 0:
                            break
                        if number == skip + which:
                            continue
                        total += tw.load(slot.row, (0,), (64,))
                tw.store(out, (which, 0), total)

    x, out = rng.integers(0, 99, (7, 64), np.int32), np.zeros((2, 64), np.int32)
    backend.launch(fan_out[1], x, out, 3)
    np.testing.assert_array_equal(out, x.sum(0) - x[3:5])


def test_a_ring_works_without_roles(backend, rng):
    @tw.kernel
    def prefetch(x, out):
        ring = tw.ring(2, {"row": ((32,), x.dtype)})
        for i in range(len(x) + 1):
            if i < len(x):
                with ring.put() as slot:
                    tw.copy(x, (i, 0), slot.row)
            if i > 0:
                with ring.take() as slot:
                    tw.store(out, (i - 1, 0), -tw.load(slot.row, (0,), (32,)))

    x = rng.normal(size=(5, 32)).astype(np.float32)
    out = np.zeros_like(x)
    backend.launch(prefetch[1], x, out)
    np.testing.assert_array_equal(out, -x)


def test_a_return_ends_only_its_own_role(backend):
    @tw.kernel
    def pair(out, n):
        with tw.role(warps=1):
            if n > 0:
                return
            tw.store(out, (0,), 1)
        with tw.role(warps=1):
            tw.store(out, (1,), 2)

    out = np.zeros(2, np.int32)
    backend.launch(pair[1], out, 1)
    assert out.tolist() == [0, 2]


def test_a_multicast_copy_reaches_every_block_of_the_cluster(backend, rng):
    @tw.kernel(cluster=2)
    def share(x, out):
        ring = tw.ring(2, {"tile": ((16, 64), x.dtype)})
        for i in tw.tiles(tw.cdiv(len(x), 16), per_cluster=True):
            with tw.role(warps=1), ring.put() as slot:
                tw.copy(x, (i * 16, 0), slot.tile, multicast=True)
            with tw.role(warps=4), ring.take() as slot:
                tw.store(out, (tw.cluster_rank(), i * 16, 0), tw.load(slot.tile, (0, 0), (16, 64)))

    x, out = rng.normal(size=(100, 64)).astype(np.float16), np.zeros((2, 100, 64), np.float16)
    backend.launch(share, x, out)
    np.testing.assert_array_equal(out, [x, x])


def test_code_before_inside_and_after_a_loop_around_the_roles(backend, rng):
    @tw.kernel
    def rounds(x, out):
        first, buffer = tw.load(x, (0, 0), (64,)), tw.shared((64,), x.dtype)
        for i in range(len(x)):
            tw.store(buffer, (0,), row := tw.load(x, (i, 0), (64,)))
            top = tw.max(row)
            with tw.role(warps=1):
                tw.store(out, (0, i, 0), tw.load(buffer, (0,), (64,)) + top)
            with tw.role(warps=2):
                tw.store(out, (1, i, 0), tw.load(buffer, (0,), (64,)) - top)
        tw.store(out, (2, 0, 0), first + tw.load(out, (0, 0, 0), (3, 64)))

    x, out = rng.integers(0, 99, (3, 64), np.int32), np.zeros((3, 3, 64), np.int32)
    backend.launch(rounds[1], x, out)
    top = x.max(1, keepdims=True)
    np.testing.assert_array_equal(out, [x + top, x - top, x[0] + x + top])


def test_multicast_in_clusters_with_two_axes(backend, rng):
    @tw.kernel(cluster=(2, 2))
    def share(x, out):
        ring, column, row = tw.ring(2, {"tile": ((32, 64), x.dtype)}), tw.block_id(0), tw.block_id(1)
        with tw.role(warps=1):
            for i in range(3):
                with ring.put() as slot:
                    tw.copy(x, (row // 2, i * 32, 0), slot.tile, multicast=True)
        with tw.role(warps=1):
            for i in range(3):
                with ring.take() as slot:
                    tw.store(out, (row, column, i * 32, 0), tw.load(slot.tile, (0, 0), (32, 64)) + tw.cluster_rank())

    x, out = rng.integers(0, 99, (2, 96, 64), np.int16), np.zeros((4, 2, 96, 64), np.int16)
    backend.launch(share[2, 4], x, out)
    np.testing.assert_array_equal(out, x.repeat(2, 0)[:, None] + np.tile([[0, 1], [2, 3]], (2, 1))[..., None, None])


def test_a_role_makes_its_own_copy_of_a_tile_that_earlier_code_also_makes(backend):
    @tw.kernel
    def twice(out):
        tw.store(out, (0, 0), tw.arange(64))
        for row in tw.static_range(1, 3):
            with tw.role(warps=row):
                tw.store(out, (row, 0), tw.arange(64) + row)

    backend.launch(twice[1], out := np.zeros((3, 64), np.int64))
    np.testing.assert_array_equal(out, np.arange(64) + np.arange(3)[:, None])
