"""What an author is told about rings that are not used alike, when compiling and when running."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw

X, OUT = tw.spec((64, 64), tw.float32), tw.spec((64,), tw.float32)


def test_unequal_counts_name_both_loops_and_a_size_that_shows_it(refusal):
    @tw.kernel
    def faulty(x, out, K):
        stages = tw.ring(2, {"row": ((1, 64), x.dtype)})
        with tw.role(warps=1):
            for k in range(K // 64):
                with stages.put() as slot:
                    tw.copy(x, (k, 0), slot.row)
        with tw.role(warps=1):
            for _ in range(tw.cdiv(K, 64)):
                with stages.take() as slot:  # here
                    tw.store(out, (0,), tw.load(slot.row, (0, 0), (64,)))

    first = faulty.__wrapped__.__code__.co_firstlineno
    assert refusal(faulty, X, OUT, 5) == (
        "the roles do not use 'stages' equally often | "
        f"with K = 1000, line {first + 5} puts 15 slots (in the loop on line {first + 4}), "
        f"but line {first + 9} takes 16 slots (in the loop on line {first + 8}) | "
        "use the same bounds and conditions on both sides; tw.cdiv also covers a last, partial tile"
    )


def test_roles_that_wait_for_each_other(refusal):
    @tw.kernel
    def faulty(x):
        there, back = tw.ring(2, {"n": ((1,), x.dtype)}), tw.ring(2, {"n": ((1,), x.dtype)})
        with tw.role(warps=1), back.take() as old, there.put() as new:  # here
            tw.store(new.n, (0,), tw.load(old.n, (0,)))
        with tw.role(warps=1), there.take() as old, back.put() as new:
            tw.store(new.n, (0,), tw.load(old.n, (0,)))

    assert "these roles would wait for each other" in (text := refusal(faulty, X))
    assert "waits for a full slot of 'back', while line" in text


@tw.kernel
def counted(a, out, puts, takes):
    ring = tw.ring(3, {"x": ((64, 64), a.dtype)})
    with tw.role(warps=1):
        for _ in range(tw.load(puts, (0,))):
            with ring.put() as slot:
                tw.copy(a, (0, 0), slot.x)
    with tw.role(warps=4):
        acc = tw.zeros((64, 64), tw.float32)
        for _ in range(tw.load(takes, (0,))):
            with ring.take() as slot:
                acc = tw.dot(slot.x, slot.x.T, acc)
        tw.store(out, (0, 0), acc)


TAKE_LINE = counted.__wrapped__.__code__.co_firstlineno + 10


def arguments(puts, takes):
    return np.ones((64, 64), np.float16), np.zeros((64, 64), np.float32), np.array([puts]), np.array([takes])


def test_counts_from_the_same_data_are_proved_equal():
    @tw.kernel
    def alike(x, count):
        ring = tw.ring(2, {"row": ((1, 64), x.dtype)})
        with tw.role(warps=1):
            for _ in range(tw.load(count, (tw.block_id(0),))):
                with ring.put():
                    pass
        with tw.role(warps=1):
            for _ in range(tw.load(count, (tw.block_id(0),))):
                with ring.take():
                    pass

    assert "proved equal" in alike.options(target="sm_90a").compile(X, tw.spec((4,), tw.int64)).explain()


def put_if(condition, ring):
    if condition:
        with ring.put():
            pass


@tw.kernel
def a_tile_late(steps, SLIP: tw.Const):
    """Tile i is put in the first step of the next, or before it if that has none. `SLIP` names a wrong condition."""
    ring, tiles = tw.ring(2, {"row": ((1, 64), tw.float32)}), tw.load(steps, (0,))
    with tw.role(warps=1):
        for i in range(tiles):
            count = tw.load(steps, (i + 1,))
            put_if((i > 0) & (count <= (1 if SLIP == "no steps" else 0)), ring)
            for k in range(count):
                follows = (i - k if SLIP == "varies" else i) > 0
                put_if(follows & (k == (1 if SLIP == "first step" else 0)), ring)
        put_if((1 if SLIP == "last tile" else 0) < tiles, ring)
    with tw.role(warps=1):
        for _ in range(tiles):
            with ring.take():
                pass


@pytest.mark.parametrize("slip", [None, "no steps", "varies", "first step", "last tile"])
def test_puts_that_are_made_an_iteration_late(slip):
    explanation = a_tile_late.options(target="sm_90a").compile(tw.spec((9,), tw.int64), slip).explain()
    assert ("proved equal" in explanation) == (slip is None)


def test_undecided_counts_are_accepted_and_the_simulator_names_the_wait():
    with tw.simulate():
        assert "undecided whether puts and takes are equal" in counted.compile(*arguments(2, 2)).explain()
        with pytest.raises(tw.HazardError, match=rf"(?s)deadlock.*test_rings.py:{TAKE_LINE}\b"):
            counted[1](*arguments(2, 3))


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_slots_that_nobody_takes_are_dropped(backend, target):
    for puts, takes in [(2, 2), (1, 0), (4, 2), (11, 1)]:
        a, out, *counts = arguments(puts, takes)
        backend.launch(counted.options(target=target)[1], a, out, *counts)
        np.testing.assert_array_equal(out, 64 * takes)


@tw.kernel
def first_above(x, out, limit):
    ring = tw.ring(2, {"row": ((64,), x.dtype)})
    with tw.role(warps=1):
        for i in range(len(x)):
            with ring.put() as slot:
                tw.copy(x, (i, 0), slot.row)
    with tw.role(warps=2):
        for i in range(len(x)):
            with ring.take() as slot:
                if slot.row[0] > limit:
                    out[0] = i
                    break


def test_a_taker_may_break_off(backend):
    backend.launch(first_above[1], np.arange(640, dtype=np.int32).reshape(10, 64), out := np.zeros(1, np.int64), 100)
    assert out.item() == 2


@tw.kernel(target="sm_90a")
def own_prefetch(x, out, counts):
    ring = tw.ring(3, {"row": ((64,), x.dtype)})
    for i in range(counts[0]):
        with ring.put() as slot:
            tw.copy(x, (i, 0), slot.row)
    for i in range(counts[1]):
        with ring.take() as slot:
            tw.store(out, (i, 0), tw.load(slot.row, (0,), (64,)))


def test_a_role_that_would_wait_for_itself_traps():
    x, out = np.ones((4, 64), np.float32), np.zeros((4, 64), np.float32)
    built = own_prefetch.compile(x, out, np.array([0, 0]))
    with tw.simulate():
        built[1](x, out, np.array([3, 2]))
        assert out[:, 0].tolist() == [1, 1, 0, 0]
        for counts in ([4, 4], [2, 3]):
            with pytest.raises(tw.HazardError, match="trap"):
                built[1](x, out, np.array(counts))


@tw.kernel(cluster=2)
def two_rings(x, out, puts, takes):
    rows, numbers = tw.ring(2, {"x": ((16, 64), x.dtype)}), tw.ring(1, {"n": ((1,), tw.int64)})
    with tw.role(warps=2):
        for i in range(puts):
            with numbers.put() as first, rows.put() as second:
                first.n[0] = i
                tw.copy(x, (0, 0), second.x, multicast=True)
    with tw.role(warps=1):
        for _ in range(takes):
            with numbers.take() as first, rows.take() as second:
                out[tw.block_id(0)] += first.n[0] + second.x[0, 0]
    out[tw.block_id(0)] *= 2


def test_slots_are_dropped_from_several_rings_of_a_cluster_before_the_roles_meet(backend):
    backend.launch(two_rings[2], np.ones((16, 64), np.int32), out := np.zeros(2, np.int64), 9, 3)
    np.testing.assert_array_equal(out, 2 * (3 + 3))


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_the_code_for_a_gpu_traps_at_a_take_that_no_put_will_serve(target):
    built = counted.options(target=target).compile(*arguments(2, 2))
    assert built.cubin
    with tw.simulate():
        built[1](*arguments(5, 5))
        with pytest.raises(tw.HazardError, match=rf"(?s)trap.*test_rings.py:{TAKE_LINE}\b"):
            built[1](*arguments(2, 3))


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_100a"])
def test_a_debug_build_assembles_and_carries_its_message(target):
    built = counted.options(target=target, debug=True).compile(*arguments(2, 2))
    assert b"this wait never ended: after a slot of 'ring' is filled (test_rings.py:" in built.cubin


HANG = """
import runpy, sys, torch
test = runpy.run_path(sys.argv[1])
test["counted"].options(debug=True)[1](*(torch.from_numpy(each).cuda() for each in test["arguments"](2, 3)))
torch.cuda.synchronize()
"""


@pytest.mark.gpu
def test_a_debug_build_turns_a_hang_into_a_message():
    """In a process of its own, since a failed assertion ends the CUDA context."""
    run = subprocess.run([sys.executable, "-c", HANG, __file__], capture_output=True, text=True, timeout=120)
    assert run.returncode
    assert f"{Path(__file__).name}:{TAKE_LINE}" in run.stderr + run.stdout
    assert "this wait never ended" in run.stderr + run.stdout


@tw.kernel
def staged(a, out):
    total = tw.zeros((64, 64))
    for k in tw.range(0, a.shape[1], 64, stages=3):
        x = tw.load(a, (0, k), (64, 64))
        total = tw.dot(x, x.T, total)
    tw.store(out, (0, 0), total)


def test_a_wait_of_the_compilers_ring_names_the_access_before_it_and_the_one_after():
    explanation = staged.options(target="sm_90a").compile(tw.spec((64, 256), tw.float16), X).explain()
    load = staged.__wrapped__.__code__.co_firstlineno + 4
    copy, dot = rf"a copy writes 'a' +test_rings.py:{load}", rf"an? \w+ reads 'a' +test_rings.py:{load + 1}"
    assert re.search(rf"mbarrier wait +after +{copy}\n +before +{dot}\n", explanation)
    assert re.search(rf"mbarrier wait +after +{dot}\n +before +{copy}\n", explanation)
