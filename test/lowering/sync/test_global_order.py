"""Handing a slot over also orders the role's earlier accesses to global memory."""

import numpy as np
import pytest

import tilewright as tw

ROWS, TILE = 16, (16, 64)
TOKEN = {"unused": ((1,), tw.int32)}


def write(how, target, row, tile):
    if how == "plain":
        tw.store(target, (row, 0), tile)
    elif how == "atomic":
        tw.atomic_add(target, (row, 0), tile)
    elif how == "scattered":
        tw.store(target, (row + tw.arange(ROWS), 0), tile)
    else:
        staged = tw.shared(TILE, tile.dtype)
        tw.store(staged, (0, 0), tile)
        tw.store(target, (row, 0), staged)


def read(how, source, row):
    if how == "plain":
        return tw.load(source, (row, 0), TILE)
    staged = tw.shared(TILE, source.dtype)
    tw.copy(source, (row, 0), staged)
    return tw.load(staged, (0, 0), TILE)


def matrices(rows=64):
    x = np.arange(rows * 64, dtype=np.float32).reshape(rows, 64)
    return x, np.zeros_like(x), np.zeros_like(x)


@tw.kernel
def put_then_take(x, scratch, out, WRITE: tw.Const, READ: tw.Const):
    """The store stands inside the put, after the last use of the slot."""
    ring = tw.ring(2, TOKEN)
    with tw.role(warps=4):
        for row in range(0, len(x), ROWS):
            with ring.put():
                write(WRITE, scratch, row, tw.load(x, (row, 0), TILE) + 1)
    with tw.role(warps=4):
        for row in range(0, len(x), ROWS):
            with ring.take():
                pass
            tw.store(out, (row, 0), read(READ, scratch, row) * 2)


@pytest.mark.parametrize("how", [("bulk", "plain"), ("plain", "copy"), ("atomic", "copy"), ("scattered", "plain")])
def test_a_taker_reads_what_was_written_before_the_put(backend, how):
    x, scratch, out = matrices()
    backend.launch(put_then_take[1], x, scratch, out, *how)
    np.testing.assert_array_equal(out, 2 * (x + 1))


@tw.kernel
def take_then_put(x, scratch, out, WRITE: tw.Const, READ: tw.Const):
    """Each role uses the one scratch tile only while it holds the one slot."""
    ring = tw.ring(1, TOKEN)
    with tw.role(warps=2):
        for row in range(0, len(x), ROWS):
            with ring.put():
                write(WRITE, scratch, 0, tw.load(x, (row, 0), TILE))
    with tw.role(warps=4):
        for row in range(0, len(x), ROWS):
            with ring.take():
                tile = read(READ, scratch, 0)
            tw.store(out, (row, 0), tile + 1)


@pytest.mark.parametrize("how", [("bulk", "plain"), ("plain", "copy")])
def test_a_putter_overwrites_what_was_read_before_the_release(backend, how):
    x, scratch, out = matrices()
    backend.launch(take_then_put[1], x, scratch, out, *how)
    np.testing.assert_array_equal(out, x + 1)


@tw.kernel
def chained(x, scratch, out):
    """The middle role touches no tensor, and its put ends after its take."""
    first, second = tw.ring(2, TOKEN), tw.ring(2, TOKEN)
    with tw.role(warps=4):
        for row in range(0, len(x), ROWS):
            write("bulk", scratch, row, tw.load(x, (row, 0), TILE) + 1)
            with first.put():
                pass
    with tw.role(warps=1):
        for _ in range(0, len(x), ROWS):
            with second.put(), first.take():
                pass
    with tw.role(warps=2):
        for row in tw.range(0, len(x), ROWS, stages=3):
            with second.take():
                pass
            tw.store(out, (row, 0), tw.load(scratch, (row, 0), TILE) * 2)


def test_order_passes_along_a_chain_of_rings_and_holds_back_a_prefetch(backend):
    x, scratch, out = matrices()
    backend.launch(chained[1], x, scratch, out)
    np.testing.assert_array_equal(out, 2 * (x + 1))


@tw.kernel
def in_place(source, target, WRITE: tw.Const, EARLY: tw.Const):
    """With `EARLY`, the taker overwrites the rows on a second ring's word, before it takes their copy."""
    ring, word = tw.ring(2, {"rows": (TILE, source.dtype)}), tw.ring(2, TOKEN)
    with tw.role(warps=1):
        for row in range(0, len(source), ROWS):
            with ring.put() as slot:
                tw.copy(source, (row, 0), slot.rows)
            if EARLY:
                with word.put():
                    pass
    with tw.role(warps=4):
        for row in range(0, len(source), ROWS):
            if EARLY:
                with word.take():
                    write(WRITE, target, row, tw.zeros(TILE))
            with ring.take() as slot:
                tile = tw.load(slot.rows, (0, 0), TILE)
            write(WRITE, target, row, tile + 1)


@pytest.mark.parametrize(("target", "early"), [("sm_80", False), ("sm_80", True), ("sm_90a", False), ("sm_90a", True)])
def test_a_copy_has_read_its_source_before_a_taker_overwrites_it(backend, target, early):
    x, _, _ = matrices()
    backend.launch(in_place.options(target=target)[1], y := x.copy(), y, "bulk", early)
    np.testing.assert_array_equal(y, x + 1)


@tw.kernel
def a_tile_late(x, scratch, out):
    ring = tw.ring(2, {"tile": ((1,), tw.int64)})
    with tw.role(warps=4):
        last = -1
        for i in tw.tiles(len(x) // ROWS):
            with ring.put() as slot:
                slot.tile[0] = last
            write("bulk", scratch, i * ROWS, tw.load(x, (i * ROWS, 0), TILE) + 1)
            last = i
        with ring.put() as slot:
            slot.tile[0] = last
    with tw.role(warps=4):
        for _ in tw.tiles(len(x) // ROWS):
            forward(ring, scratch, out)
        forward(ring, scratch, out)


def forward(ring, scratch, out):
    with ring.take() as slot:
        row = slot.tile[0] * ROWS
    tw.store(out, (row, 0), tw.load(scratch, (row, 0), TILE))


def test_a_put_orders_the_writes_of_an_earlier_tile(backend):
    x, scratch, out = matrices()
    backend.launch(a_tile_late[1], x, scratch, out)
    np.testing.assert_array_equal(out, x + 1)


@tw.kernel
def multiplied(a, bias, out):
    """The taker's only use of the slot is a dot, which on sm_100a goes to a warp of its own."""
    ring = tw.ring(3, {"a": ((128, 64), a.dtype)})
    with tw.role(warps=1):
        for k in range(0, a.shape[1], 64):
            with ring.put() as slot:
                tw.copy(a, (0, k), slot.a)
                bias[k // 64] = 1.0 + k
    with tw.role(warps=4):
        total, shift = tw.zeros((128, 128)), 0.0
        for k in range(0, a.shape[1], 64):
            with ring.take() as slot:
                total = tw.dot(slot.a, slot.a.T, total)
            shift += bias[k // 64]
        tw.store(out, (0, 0), total + shift)


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
def test_a_take_orders_global_memory_beside_an_asynchronous_dot(target):
    out = np.zeros((128, 128), np.float32)
    with tw.simulate(target):
        multiplied[1](np.ones((128, 128), np.float16), np.zeros(2, np.float32), out)
    np.testing.assert_array_equal(out, 128 + 1 + 65)


@tw.kernel(cluster=2)
def across_a_cluster(x, scratch, out):
    ring, own = tw.ring(2, {"rows": (TILE, x.dtype)}), tw.cluster_rank()
    with tw.role(warps=1):
        for row in range(0, len(x), ROWS):
            scratch[own, row] = 1.0 + own
            with ring.put() as slot:
                tw.copy(x, (row, 0), slot.rows, multicast=True)
    with tw.role(warps=4):
        for row in range(0, len(x), ROWS):
            with ring.take() as slot:
                tw.store(out[own], (row, 0), tw.load(slot.rows, (0, 0), TILE) + scratch[1 - own, row])


def test_a_multicast_ring_orders_the_blocks_of_its_cluster(backend):
    x, scratch, _ = matrices()
    backend.launch(across_a_cluster[2], x, scratch, out := np.zeros((2, 64, 64), np.float32))
    np.testing.assert_array_equal(out, [x + 2, x + 1])


def test_a_tensor_that_no_other_role_touches_costs_nothing():
    x, _, out = matrices()
    apart = in_place.options(target="sm_90a").compile(x, out, "bulk", False).explain()
    together = in_place.options(target="sm_90a").compile(x, x, "bulk", False).explain()
    assert "before  a copy reads 'source'" in together
    assert "reads 'source'" not in apart


@tw.kernel
def racing(x, scratch, out, FAULT: tw.Const):
    ring = tw.ring(2, TOKEN)
    with tw.role(warps=4):
        for row in range(0, len(x), ROWS):
            if FAULT == "one tile for two slots":
                tw.store(scratch, (0, 0), tw.load(x, (row, 0), TILE))
            with ring.put():
                pass
            if FAULT == "written after the put":
                tw.store(scratch, (row, 0), tw.load(x, (row, 0), TILE))
    with tw.role(warps=4):
        for row in range(0, len(x), ROWS):
            with ring.take():
                place = 0 if FAULT == "one tile for two slots" else row
                tw.store(out, (row, 0), tw.load(scratch, (place, 0), TILE) + 1)  # here


@pytest.mark.parametrize("fault", ["one tile for two slots", "written after the put"])
def test_accesses_that_no_hand_over_orders_are_refused(refusal, fault):
    assert "two roles use 'scratch' at the same time" in refusal(racing, *matrices(), fault)
