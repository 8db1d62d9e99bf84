"""Clusters that run in lockstep give the results and the verdicts that they give one at a time."""

import numpy as np
import pytest
from sim_families import CASES
from sim_kernels import SHARED, kernel, kinds, run, wait
from sim_pipelines import PIPELINES
from sim_snippets import HOLE, ON_BARRIER, init, intact, write_map

from tilewright import sim
from tilewright.sim.machine import configuration
from tilewright.sim.machine.state import Wave

COPIES = 2


@pytest.fixture
def both_ways(monkeypatch):
    """Calls a function as the simulator would run it, and then with every cluster on its own."""

    def call(function):
        together = function()
        monkeypatch.setattr(configuration, "LARGEST_BATCH", 1)
        return together, function()

    return call


def run_copies(body, sources, outs, target="sm_90a", grid=1, **launch):
    """Runs a program once for each row of `sources` and `outs`, in blocks that lie along y."""
    start = "ld.param.u64 %out, [out_ptr];"
    offsets = f"""mov.u32 %r0, %ctaid.y; mad.wide.u32 %in, %r0, {sources[0].nbytes}, %in;
        mad.wide.u32 %out, %r0, {outs[0].nbytes}, %out;"""
    ptx = kernel(body, target).replace(start, start + offsets)
    return sim.run(
        ptx, grid=(grid, len(sources)), args=[sources, outs, None], **{"block": 128, "shared": SHARED} | launch
    )


@pytest.mark.sweep
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.make_map])
def test_instruction_family(name, both_ways):
    case = CASES[name]

    def results():
        sources = np.stack([np.roll(case.source, 64 * copy) for copy in range(COPIES)])
        outs = np.zeros((COPIES, len(case.rows), case.row_bytes), np.uint8)
        report = run_copies(case.body, sources, outs, **case.launch)
        assert not report.hazards, report
        return [case.canonical(out) for out in outs]

    np.testing.assert_array_equal(*both_ways(results))


@pytest.mark.sweep
@pytest.mark.parametrize("name", PIPELINES)
def test_verdict_on_a_weakened_pipeline(name, both_ways):
    body, launch = PIPELINES[name]
    hole = HOLE.search(body)
    weakened = intact(body[: hole.start()] + (hole[2] or "") + body[hole.end() :])

    def findings():
        sources = np.tile(np.arange(8192, dtype=np.uint32), (COPIES, 1))
        report = run_copies(weakened, sources, np.zeros_like(sources), **launch)
        return kinds(report.hazards), kinds(report.warnings)

    together, singly = both_ways(findings)
    assert together == singly
    assert hole[3] in together[bool(hole[4])]


@pytest.mark.sweep
@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_survives_a_fork_at_any_turn(name, monkeypatch):
    body, launch = PIPELINES[name]

    def results(fork_after):
        monkeypatch.setattr(sim.launch, "Wave", lambda *args, **rest: Wave(*args[:-1], fork_after, **rest))
        sources = np.arange(3 * 8192, dtype=np.uint32).reshape(3, -1) % 8191
        outs = np.zeros_like(sources)
        report = run_copies(intact(body), sources, outs, seed=3, **launch)
        assert not report.hazards, report
        return outs, report.steps // 3 // launch.get("grid", 1)

    expected, steps = results(10**6)
    for share in (0.3, 0.6):
        np.testing.assert_array_equal(results(int(share * steps))[0], expected)


def test_blocks_part_ways_with_copies_in_flight():
    """Block b goes round b + 1 times. Each time it leaves a copy pending across the branch at which others leave."""
    body = f"""{init(1)} bar.sync 0; mov.b32 %r2, 0; mov.b32 %r3, 0; mov.b32 %r4, 0;
        mad.wide.u32 %d0, %block, 2048, %in;
        AGAIN: @%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 2048;
        @%first cp.async.bulk.shared::cluster.global.{ON_BARRIER} [%tile], [%d0], 2048, [%bar];
        cp.async.cg.shared.global [%mine+2048], [%my_in], 16;
        setp.eq.u32 %p0, %r2, %block; @%p0 bra LAST; add.u32 %r3, %r3, 1000;
        LAST: {wait("%r4")} cp.async.wait_all; ld.shared.b32 %r1, [%mine]; ld.shared.b32 %r5, [%mine+2052];
        add.u32 %r3, %r3, %r1; add.u32 %r3, %r3, %r5; fence.proxy.async; bar.sync 0;
        xor.b32 %r4, %r4, 1; add.u32 %r2, %r2, 1; @!%p0 bra AGAIN; st.global.b32 [%my_out], %r3;"""
    out = np.zeros((5, 128, 4), np.uint32)
    assert not run(body, out=out, grid=5).hazards
    block, word = np.arange(5)[:, None], 4 * np.arange(5 * 128).reshape(5, 128)
    np.testing.assert_array_equal(out[..., 0], 1000 * block + (block + 1) * (2 * word + 1))


def test_each_block_makes_its_own_tensor_map():
    """Block b's map lies in its part of the output, and covers 64 bytes from byte 256 * b of the input."""
    body = f"""{init(1)} mad.wide.u32 %d1, %block, 256, %out; mad.wide.u32 %in, %block, 256, %in; {write_map("[%d1]")}
        fence.proxy.tensormap::generic.release.gpu; <<fence.proxy.tensormap::generic.acquire.gpu [%d1], 128;|proxy>>
        mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 64;
        cp.async.bulk.tensor.1d.shared::cta.global.{ON_BARRIER} [%tile], [%d1, {{16}}], [%bar]; {wait(0)}
        ld.shared.b32 %r1, [%tile]; ld.shared.b32 %r2, [%tile+48]; st.global.v2.b32 [%d1+128], {{%r1, %r2}};"""
    out = np.zeros((3, 64), np.uint32)
    assert not run(intact(body), out=out, grid=3, block=1).hazards
    assert out[:, 32:34].tolist() == [[4, 0], [68, 0], [132, 0]]
    assert kinds(run(HOLE.sub("", body), out=out, grid=3, block=1).hazards) == {"proxy"}


def test_a_finding_names_the_block_that_made_it():
    (overrun,) = run("st.global.b32 [%my_out], 1;", out=np.zeros(512 * 3 + 8, np.uint32), grid=4).hazards
    assert "warp 0 lane 2 of block (3, 0, 0)" in overrun.message
    (race,) = run("setp.eq.u32 %p0, %block, 2; selp.b32 %r1, %t, 0, %p0; st.shared.b32 [%tile], %r1;", grid=4).hazards
    assert "block (2, 0, 0)" in race.message.splitlines()[1]


def test_rubbish_that_only_one_block_stores():
    body = """ld.shared.b32 %r1, [%mine]; setp.eq.u32 %p0, %block, {}; selp.b32 %r1, %r1, 0, %p0;
        st.global.b32 [%my_out], %r1;"""
    assert kinds(run(body.format(2), grid=4).hazards) == {"uninitialized"}
    assert not run(body.format(4), grid=4).hazards


def test_steps_count_every_block(both_ways):
    body = "mov.b32 %r1, %block; AGAIN: sub.s32 %r1, %r1, 1; setp.gt.s32 %p0, %r1, 0; @%p0 bra AGAIN;"
    together, singly = both_ways(lambda: run(body, grid=7).steps)
    assert together == singly


def test_an_endless_loop_is_followed_in_one_block_only():
    report = run("AGAIN: add.u32 %r1, %r1, %block; bra AGAIN;", grid=64, max_steps=40_000)
    assert kinds(report.hazards) == {"deadlock"}
    assert report.steps < 64 * 40_000 // 4
