"""Blocks that count, signal and wait for one another, and the atomics on bits.

A launch that waits is cooperative, and every wait here is for a block of the same launch, so none can hang a GPU.
"""

import re

import numpy as np
import pytest

import tilewright as tw

COUNTER, ROWS = tw.spec((1,), tw.int32), tw.spec((4, 128), tw.float32)


def test_the_last_to_arrive_sees_every_part_and_clears_the_counter(backend, rng):
    @tw.kernel
    def split_sum(x, parts, arrived, out):
        part, group = tw.block_id(0), tw.block_id(1)
        tw.store(parts, (group, part, 0), 2 * tw.load(x, (group, part, 0), (128,)))
        if tw.arrive(arrived, (group,), tw.num_blocks(0)):
            tw.atomic_add(out, (group, 0), tw.sum(tw.load(parts, (group, 0, 0), (8, 128)), 0))

    x, arrived = rng.integers(-9, 9, (2, 5, 128)).astype(np.float32), np.zeros(2, np.int32)
    out = np.zeros((2, 128), np.float32)
    for _ in range(2):
        backend.launch(split_sum[5, 2], x, np.zeros_like(x), arrived, out)
    np.testing.assert_array_equal(out, 4 * x.sum(1))
    assert not arrived.any() and not split_sum.compile(x, x.copy(), arrived, out)._program.compiled.cooperative


@pytest.mark.parametrize("returns_early", [False, True])
def test_a_plain_count_that_picks_the_last_block_is_an_arrival(backend, rng, returns_early):
    @tw.kernel
    def split_sum(x, parts, arrived, out):
        tw.store(parts, (tw.block_id(0), 0), 2 * tw.load(x, (tw.block_id(0), 0), (128,)))
        ticket = tw.atomic_add(arrived, (0,), 1)
        if returns_early and ticket != tw.num_blocks(0) - 1:
            return
        if returns_early or ticket == tw.num_blocks(0) - 1:
            tw.store(out, (0,), tw.sum(tw.load(parts, (0, 0), (4, 128)), 0))

    x, out = rng.integers(-9, 9, (4, 128)).astype(np.float32), np.zeros(128, np.float32)
    backend.launch(split_sum[4], x, np.zeros_like(x), np.zeros(1, np.int32), out)
    np.testing.assert_array_equal(out, 2 * x.sum(0))


def test_a_ticket_for_work_orders_nothing():
    @tw.kernel(target="sm_90a")
    def take_one(counter, x):
        if (ticket := tw.atomic_add(counter, (0,), 1)) != len(x):
            tw.store(x, (ticket, 0), 2 * tw.load(x, (ticket, 0), (128,)))

    assert "fence" not in take_one.compile(COUNTER, ROWS).ptx


def test_what_another_kernel_has_published_is_fenced_before_tma_reads_it():
    @tw.kernel(target="sm_90a")
    def consume(flags, x, out):
        tw.wait(flags, (0,))
        tw.store(out, (0, 0), tw.load(x, (0, 0), (4, 128)))

    ptx = consume.compile(COUNTER, ROWS, ROWS).ptx
    assert re.search(r"ld.relaxed.gpu.*fence.acq_rel.gpu.*fence.proxy.async.global.*bar.sync.*cp.async.bulk", ptx, re.S)


@tw.kernel
def smooth(rows, counter, steps):
    """Each step reads what other blocks wrote in the one before."""
    count = rows.shape[1]
    for step in range(steps):
        old, new = rows[step % 2], rows[1 - step % 2]
        for i in tw.tiles(count):
            tw.store(new, (i, 0), tw.load(old, (i, 0), (128,)) + tw.load(old, ((i + 1) % count, 0), (128,)))
        tw.grid_barrier(counter)


def test_a_grid_barrier_orders_the_steps_of_a_persistent_kernel_launch_after_launch(backend, rng):
    rows, counter = rng.integers(-9, 9, (2, 5, 128)).astype(np.int32), np.zeros(1, np.int32)
    expected = rows[0].copy()
    for steps, launch in (3, smooth), (2, smooth[3]):
        rows[0] = expected
        backend.launch(launch, rows, counter, steps)
        for _ in range(steps):
            expected = expected + np.roll(expected, -1, 0)
        np.testing.assert_array_equal(rows[steps % 2], expected)


def test_a_grid_barrier_orders_the_roles_before_it_against_the_code_after_it(backend):
    @tw.kernel
    def halves(middle, counter, out):
        block = tw.block_id(0)
        for half in tw.static_range(2):
            with tw.role(warps=1 + half):
                tw.store(middle, (block, 64 * half), tw.full((64,), block + half, tw.int64))
        tw.grid_barrier(counter)
        tw.store(out, (block, 0), tw.load(middle, (1 - block, 0), (128,)))

    middle, out = np.zeros((2, 2, 128), np.int64)
    backend.launch(halves[2], middle, np.zeros(1, np.int32), out)
    np.testing.assert_array_equal(out, np.repeat([[1, 2], [0, 1]], 64, 1))


def test_a_wait_gives_the_flags_and_passes_over_those_outside(backend):
    @tw.kernel
    def gather(flags, out):
        flags[tw.block_id(0)] = (1 << 40) + tw.block_id(0)  # any write to a tensor that is waited on is a signal
        tw.store(out, (tw.block_id(0), 0), tw.wait(flags, (-1,), (8,), at_least=1 << 40) - (1 << 40))

    out = np.full((3, 8), -1)
    backend.launch(gather[3], np.zeros(3, np.int64), out)
    np.testing.assert_array_equal(out, [[0, 0, 1, 2, 0, 0, 0, 0]] * 3)


def test_a_wait_that_nothing_ends_is_a_deadlock_in_the_simulator():
    @tw.kernel(debug=True)
    def stuck(flags):
        tw.signal(flags, (0,), 1)
        tw.wait(flags, (0,), at_least=2)

    assert "for other blocks never ended" in str(stuck.compile(COUNTER).ir("nvgpu"))
    with tw.simulate(), pytest.raises(tw.HazardError, match="no thread can make progress"):
        stuck.options(debug=False)[1](np.zeros(1, np.int32))


def test_a_saved_kernel_stays_cooperative_and_never_starts_early(tmp_path):
    built = smooth.options(target="sm_90a", pdl=True).compile(tw.spec((2, 4, 128), tw.int32), COUNTER, 1)
    built.save(tmp_path / "smooth.twk")
    loaded = tw.Built.load(tmp_path / "smooth.twk")._program.compiled
    assert loaded.cooperative and not loaded.pdl and "griddepcontrol" not in loaded.ptx
    assert "release" in built.explain() and "a grid barrier uses the flag 'counter'" in built.explain()


@pytest.mark.parametrize("dtype", [np.int32, np.uint64])
def test_bitwise_atomics(backend, rng, dtype):
    @tw.kernel
    def combine(x, words):
        bits = tw.load(x, (tw.block_id(0), 0), (48,))
        for row, update in enumerate((tw.atomic_and, tw.atomic_or, tw.atomic_xor)):
            update(words, (row, 0), bits)

    x, words = (rng.integers(0, np.iinfo(dtype).max, (3, 40), dtype) for _ in range(2))
    functions = np.bitwise_and, np.bitwise_or, np.bitwise_xor
    expected = [function.reduce([word, *x]) for function, word in zip(functions, words, strict=True)]
    backend.launch(combine[3], x, words)
    np.testing.assert_array_equal(words, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_exchange_and_compare_and_swap_in_global_and_shared_memory(backend, rng, dtype):
    @tw.kernel
    def swap(x, guesses, out):
        buffer, expected = tw.shared((64,), x.dtype), tw.load(guesses, (0,), (64,))
        tw.store(buffer, (0,), tw.load(x, (0,), (64,)))
        for row, cells in enumerate((x, buffer)):
            tw.store(out, (row, 0, 0), tw.atomic_cas(cells, (0,), expected, 9))
            tw.store(out, (row, 1, 0), tw.atomic_exchange(cells, (0,), expected))

    x, guesses = rng.integers(0, 3, (2, 50)).astype(dtype)
    expected, out = [x.copy(), np.where(x == guesses, 9, x)], np.zeros((2, 2, 50), dtype)
    backend.launch(swap[1], x, guesses.copy(), out)
    np.testing.assert_array_equal(out, [expected] * 2)
    np.testing.assert_array_equal(x, guesses)


def test_a_lock_made_of_compare_and_swap_orders_what_it_guards(backend):
    @tw.kernel
    def add_under_lock(lock, total):
        while tw.atomic_cas(lock, (0,), 0, 1) != 0:
            pass
        tw.store(total, (0,), tw.load(total, (0,), (256,)) + tw.block_id(0))
        tw.atomic_exchange(lock, (0,), 0)

    total = np.zeros(256, np.int64)
    backend.launch(add_under_lock[4], np.zeros(1, np.int32), total)
    np.testing.assert_array_equal(total, 6)


def barrier_in_a_tiles_loop(counter, x):
    for _ in tw.tiles(len(x)):
        tw.grid_barrier(counter)  # here


def barrier_after_an_early_return(counter, x):
    if tw.block_id(0) >= len(x):
        return
    tw.grid_barrier(counter)  # here


def barrier_in_a_role(counter, x):
    with tw.role(warps=4):
        tw.grid_barrier(counter)  # here


def wait_for_a_counter_that_is_cleared(counter, x):
    tw.arrive(counter, (0,), 4)
    tw.wait(counter, (0,), at_least=4)  # here


def flag_of_floats(counter, x):
    tw.signal(x, (0, 0))  # here


def flag_in_shared_memory(counter, x):
    tw.wait(tw.shared((1,), tw.int32), (0,))  # here


def several_counters_with_a_count(counter, x):
    tw.arrive(counter, (tw.arange(4),), 4)  # here


def bits_of_floats(counter, x):
    tw.atomic_or(x, (0, 0), 1.0)  # here


def narrow_swap(counter, x):
    tw.atomic_cas(tw.shared((1,), tw.int16), (0,), 0, 1)  # here


def swap_of_two_shapes(counter, x):
    tw.atomic_cas(x, (0, 0), tw.zeros((8,), x.dtype), tw.zeros((4,), x.dtype))  # here


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (barrier_in_a_tiles_loop, "end the loop before the barrier"),
        (barrier_after_an_early_return, "some blocks may not reach this grid barrier"),
        (barrier_in_a_role, "cannot stand in a role"),
        (wait_for_a_counter_that_is_cleared, "may wait for ever on 'counter'"),
        (flag_of_floats, "tw.signal needs integers"),
        (flag_in_shared_memory, "in global memory"),
        (several_counters_with_a_count, "an arrival uses one counter"),
        (bits_of_floats, "an atomic or needs integers"),
        (narrow_swap, "cannot update int16"),
        (swap_of_two_shapes, "differ in type"),
    ],
)
def test_misuse(refusal, function, message):
    assert message in refusal(tw.kernel(function), COUNTER, ROWS)
