"""A loop that waits on memory lets every other thread run, and one that nothing can end is a deadlock."""

import numpy as np
import pytest
from sim_kernels import kinds, run

POLLS = {
    "atomic": "atom.add.u32 %r1, [%in], 0;",
    "compare and swap": "atom.cas.b32 %r1, [%in], 1, 1;",
    "volatile": "ld.volatile.global.b32 %r1, [%in];",
    "acquire": "ld.acquire.gpu.b32 %r1, [%in];",
    "plain": "ld.global.b32 %r1, [%in];",
    "broadcast": """@%first ld.relaxed.gpu.b32 %r1, [%in]; @%first st.shared.b32 [%tile], %r1; bar.sync 0;
        ld.shared.b32 %r1, [%tile]; bar.sync 0;""",
    "two flags in turn": "xor.b32 %r3, %r3, 4; mad.wide.u32 %d0, %r3, 1, %in; ld.volatile.global.b32 %r1, [%d0];",
    "counting": "add.u32 %r3, %r3, 1; nanosleep.u32 20; ld.volatile.global.b32 %r1, [%in];",
}


def wait_for_last_block(poll, flag, grid=3):
    body = f"""setp.eq.u32 %p0, %block, {grid - 1}; @%p0 bra LAST; mov.b32 %r3, 0;
        SPIN: {poll} setp.eq.u32 %p0, %r1, 0; @%p0 bra SPIN; st.global.b32 [%my_out], %r1; ret;
        LAST: @%first st.volatile.global.b32 [%in], {flag};"""
    out = np.zeros((grid, 32, 4), np.uint32)
    return run(body, source=np.zeros(2, np.uint32), out=out, grid=grid, block=32, shared=16), out[:-1, :, 0]


@pytest.mark.parametrize("name", POLLS)
def test_yields_to_a_later_block(name):
    report, seen = wait_for_last_block(POLLS[name], 1)
    assert kinds(report.hazards) == ({"race"} if name == "plain" else set())
    assert seen.all()


@pytest.mark.parametrize("name", POLLS)
def test_a_wait_that_nothing_ends(name):
    report, _ = wait_for_last_block(POLLS[name], 0)
    assert "no thread can make progress" in report.hazards[-1].message
    assert "waits for a new value at byte" in report.hazards[-1].message
    assert report.steps < 20_000


def test_as_many_blocks_wait_as_a_gpu_holds():
    report, seen = wait_for_last_block(POLLS["acquire"], 1, grid=200)
    assert not report.hazards and seen.all()


def test_more_blocks_wait_than_a_gpu_holds():
    body = "red.add.u32 [%in], 1; SPIN: ld.acquire.gpu.b32 %r1, [%in]; setp.lt.u32 %p0, %r1, 133; @%p0 bra SPIN;"
    assert kinds(run(body, grid=133, block=1, shared=120_000).hazards) == {"deadlock"}


def test_yields_to_another_warp_of_its_warpgroup():
    body = """st.shared.b32 [%tile], 0; bar.sync 0; @!%warp0 bra SET;
        SPIN: ld.shared.b32 %r1, [%tile]; setp.eq.u32 %p0, %r1, 0; @%p0 bra SPIN; ret; SET: st.shared.b32 [%tile], 1;"""
    assert kinds(run(body).hazards) == {"race"}


@pytest.mark.parametrize("load", ["ld.volatile", "ld"])
def test_a_loop_that_gives_up_is_no_deadlock(load):
    body = f"""mov.b32 %r2, 0; SPIN: {load}.global.b32 %r1, [%in]; add.u32 %r2, %r2, 1; setp.eq.u32 %p0, %r1, 0;
        setp.lt.and.u32 %p0, %r2, 600, %p0; @%p0 bra SPIN; st.global.b32 [%my_out], %r2;"""
    out = np.zeros(4, np.uint32)
    assert not run(body, out=out, block=1).hazards
    assert out[0] == 600


def test_rubbish_is_followed_through_blocks_that_wait():
    report, _ = wait_for_last_block(POLLS["acquire"] + "ld.shared.b32 %r2, [%tile];", 1)
    assert not (report.hazards or report.warnings)
    body = """setp.eq.u32 %p0, %block, 1; @%p0 st.release.gpu.b32 [%in], 1;
        SPIN: ld.acquire.gpu.b32 %r1, [%in]; setp.eq.u32 %p1, %r1, 0; @%p1 bra SPIN;
        ld.shared.b32 %r2, [%tile]; @!%p0 st.global.b32 [%out], %r2;"""
    assert kinds(run(body, grid=2, block=1).hazards) == {"uninitialized"}
