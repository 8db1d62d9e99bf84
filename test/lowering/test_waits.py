"""A loop that waits stays, sees what other blocks write, and orders what follows it."""

import functools

import numpy as np
import pytest

import tilewright as tw
from tilewright import sim

TILE = (16, 64)


@tw.kernel
def message(x, flag, scratch, out, HOW: tw.Const):
    if tw.block_id(0) == 1:
        staged = tw.shared(TILE, x.dtype)
        tw.store(staged, (0, 0), tw.load(x, (0, 0), TILE) + 1)
        tw.store(scratch, (0, 0), staged)
        if HOW == "atomic":
            tw.atomic_add(flag, (0,), 1)
        else:
            flag[0] = 1
    else:
        if HOW == "atomic":
            while tw.atomic_add(flag, (0,), 0) == 0:
                pass
        elif HOW == "tile":
            while tw.sum(tw.load(flag, (0,), (4,))) == 0:
                pass
        else:
            while True:
                if flag[0]:
                    break
        tw.store(out, (0, 0), tw.load(scratch, (0, 0), TILE))


@pytest.mark.parametrize("how", ["scalar", "tile", "atomic"])
def test_a_block_that_has_seen_a_flag_sees_what_was_written_before_it(backend, how):
    x = np.arange(1024, dtype=np.float32).reshape(TILE)
    backend.launch(message[2], x, np.zeros(4, np.int32), np.zeros_like(x), out := np.zeros_like(x), how)
    np.testing.assert_array_equal(out, x + 1)


@tw.kernel
def relayed(flag, scratch, out):
    """The wait stands before the roles, of which the narrower reads."""
    if tw.block_id(0) == 1:
        tw.store(scratch, (0,), tw.arange(128).to(tw.int32))
        flag[0] = 1
    while flag[0] == 0:
        pass
    with tw.role(warps=4):
        out[tw.block_id(0), 128] = 7
    with tw.role(warps=1):
        tw.store(out[tw.block_id(0)], (0,), tw.load(scratch, (0,), (128,)))


def test_a_wait_before_the_roles_holds_them_all_back(backend):
    backend.launch(relayed[2], np.zeros(1, np.int32), np.zeros(128, np.int32), out := np.zeros((2, 129), np.int32))
    np.testing.assert_array_equal(out, [[*range(128), 7]] * 2)


@tw.kernel
def row_by_row(x, ready, scratch, out):
    for row in tw.range(len(x), stages=3):
        if tw.block_id(0) == 1:
            tw.store(scratch, (row, 0), tw.load(x, (row, 0), (1, 64)) + 1)
            ready[row] = 1
        else:
            while ready[row] == 0:
                pass
            tw.store(out, (row, 0), tw.load(scratch, (row, 0), (1, 64)))


def test_no_load_is_prefetched_across_a_wait(backend):
    x = np.arange(256, dtype=np.float32).reshape(4, 64)
    backend.launch(row_by_row[2], x, np.zeros(4, np.int32), np.zeros_like(x), out := np.zeros_like(x))
    np.testing.assert_array_equal(out, x + 1)


@tw.kernel
def endless(flag, out, n, HOW: tw.Const):
    if HOW == "polls":
        while flag[0] == 0:
            pass
    else:
        while n != 1:
            n = n * n
    out[0] = 1


@pytest.mark.parametrize("how", ["polls", "computes"])
def test_a_loop_that_never_ends_is_not_deleted(monkeypatch, how):
    monkeypatch.setattr(sim, "run", functools.partial(sim.run, max_steps=5_000))
    out = np.zeros(1, np.int32)
    with tw.simulate(), pytest.raises(tw.HazardError, match=r"test_waits\.py:\d+"):
        endless[1](np.zeros(1, np.int32), out, 0, how)
    assert out.item() == 0


@tw.kernel
def no_waits(table, counter, out):
    i = 0
    while table[i] > 0:
        i += 1
    while (turn := tw.atomic_add(counter, (0,), 1)) < i:
        out[turn] = 1


def test_a_search_and_a_queue_of_work_pay_for_no_fence():
    ptx = no_waits.options(target="sm_90a").compile(*(tw.spec((8,), tw.int32) for _ in range(3))).ptx
    assert "fence" not in ptx
    assert "atom" in ptx


@tw.kernel
def under_a_lock(lock, total):
    while tw.atomic_max(lock, (0,), 1) == 1:
        pass
    tw.store(total, (0,), tw.load(total, (0,), (256,)) + 1)
    lock[0] = 0


def test_a_lock_orders_the_blocks_that_take_it(backend):
    backend.launch(under_a_lock[4], np.zeros(1, np.int32), total := np.zeros(256, np.int32))
    np.testing.assert_array_equal(total, 4)


@tw.kernel
def between_roles(flag, scratch, out):
    with tw.role(warps=2):
        while flag[0] == 0:
            pass
        tw.store(out, (0,), tw.load(scratch, (0,), (128,)) + 1)
    with tw.role(warps=4):
        tw.store(scratch, (0,), tw.arange(128))
        flag[0] = 1


def test_a_flag_orders_two_roles(backend):
    backend.launch(between_roles[1], np.zeros(1, np.int8), np.zeros(128, np.int64), out := np.zeros(128, np.int64))
    np.testing.assert_array_equal(out, np.arange(128) + 1)
