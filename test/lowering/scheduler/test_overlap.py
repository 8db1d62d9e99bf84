"""Whatever else a GEMM's loops hold, its MMAs stay in flight and its epilogue runs under them."""

import re

import numpy as np
import pytest

import tilewright as tw


@tw.kernel(target="sm_90a")
def gemm(a, b, bias, flags, c, log, EXTRA: tw.Const, BM: tw.Const = 64, BN: tw.Const = 128, STAGES: tw.Const = 3):
    for i in tw.tiles(tw.cdiv(len(c), BM)):
        acc = tw.zeros((BM, BN), tw.float32)
        for k in tw.range(tw.cdiv(a.shape[1], 64), stages=STAGES):
            x, y = tw.load(a, (i * BM, k * 64), (BM, 64)), tw.load(b, (0, k * 64), (BN, 64))
            if "scaled" in EXTRA:
                acc += tw.dot(x, y.T) * 2
            elif "skip" not in EXTRA or flags[k] > 0:
                acc = tw.dot(x, y.T, acc)
            if "log" in EXTRA and k == 1:
                tw.store(log, (i,), k.to(tw.float32))
            if "rescale" in EXTRA and k == 1:
                acc = acc * 2
            if "peek" in EXTRA and k == 1:
                tw.store(log, (i,), tw.sum(acc))
        if "bias" in EXTRA:
            acc += tw.load(bias, (0,), (BN,))
        if "silu" in EXTRA:
            acc = acc * (1 + tw.tanh(acc / 2)) / 2
        tw.store(c, (i * BM, 0), acc.to(c.dtype))


def reference(a, b, bias, flags, extra):
    acc, log = np.zeros((len(a), len(b))), np.zeros(len(a) // 64)
    for k in range(a.shape[1] // 64):
        if "skip" not in extra or flags[k]:
            acc += a[:, 64 * k :][:, :64].astype(float) @ b[:, 64 * k :][:, :64].T * (1 + ("scaled" in extra))
        if k == 1:
            acc *= 1 + ("rescale" in extra)
            log += ("log" in extra) + ("peek" in extra) * acc.reshape(len(log), -1).sum(1)
    acc += bias * ("bias" in extra)
    return acc / (1 + np.exp(-acc)) if "silu" in extra else acc, log


def problem(rng, steps=5):
    a, b = (rng.integers(-1, 2, (rows, 320)).astype(np.float16)[:, : 64 * steps] for rows in (192, 128))
    bias, flags = rng.integers(-4, 5, 128).astype(np.float32), np.int32([1, 0, 0, 1, 1])
    return a, b, bias, flags, np.full((192, 128), np.nan, np.float16), np.zeros(3, np.float32)


def remarks(built, title):
    return built.explain().partition(f"optimisations {title}:")[2].partition("\n\n")[0]


@pytest.mark.parametrize("extra", ["", "bias silu", "log", "skip", "rescale", "peek", "scaled bias silu"])
def test_the_overlap_is_kept(backend, rng, extra):
    for blocks, steps in [(2, 5), (1, 0)]:
        a, b, bias, flags, c, log = arguments = problem(rng, steps)
        backend.launch(gemm[blocks], *arguments, extra)
        expected, logged = reference(a, b, bias, flags, extra)
        np.testing.assert_allclose(c, expected, rtol=1e-3, atol=1e-6)
        np.testing.assert_array_equal(log, logged)
    built = gemm.compile(*problem(rng), extra)
    assert "epilogue overlapped" in remarks(built, "applied")
    assert ("1" in re.findall(r"wgmma\.wait_group\S*\s+(\d)", built.ptx)) == ("scaled" not in extra)
    assert "undecided" not in built.explain()
    assert built.cubin, "ptxas follows the MMAs through the branches, or it would serialise them"


def test_also_where_the_registers_are_full(rng):
    built = gemm.compile(*problem(rng), "scaled bias", 256, 128)
    assert "epilogue overlapped" in remarks(built, "applied")
    assert "spills" not in built.explain()


def test_a_fourth_stage_leaves_no_room_for_the_results(rng):
    missed = remarks(gemm.compile(*problem(rng), "scaled", 256, 128, 4), "missed")
    assert "epilogue not overlapped" in missed and "use fewer stages" in missed


def test_two_stages_leave_no_slot_to_hold_back(rng):
    missed = remarks(gemm.compile(*problem(rng), "", STAGES=2), "missed")
    assert "MMA not overlapped with the next iteration's" in missed and "use 3 or more stages" in missed


def test_a_store_larger_than_a_step_is_not_put_ahead_of_the_loads(rng):
    assert "would hold up the next tile's loads" in remarks(gemm.compile(*problem(rng), "", 128, 256), "missed")


def test_an_epilogue_that_the_next_tile_reads_stays_in_its_place(backend, rng):
    @tw.kernel(target="sm_90a")
    def chained(a, b, c):
        for i in range(1, len(c) // 64):
            acc = tw.load(c, (i * 64 - 64, 0), (64, 128))
            for k in tw.range(0, a.shape[1], 64, stages=3):
                acc = tw.dot(tw.load(a, (i * 64, k), (64, 64)), tw.load(b, (0, k), (128, 64)).T, acc)
            tw.store(c, (i * 64, 0), acc)

    a, b, *_ = problem(rng, 2)
    c = np.zeros((192, 128), np.float32)
    backend.launch(chained[1], a, b, c)
    np.testing.assert_array_equal(c[64:], (a[64:].astype(float) @ b.T).reshape(2, 64, 128).cumsum(0).reshape(128, 128))
    built = chained.compile(a, b, c)
    assert "the next tile may use the same memory" in remarks(built, "missed")
    assert built.cubin, "an accumulator that starts from a load is not serialised"
