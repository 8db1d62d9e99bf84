"""Arguments, launch limits, and what the simulator refuses to run."""

import mmap
import re

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from sim_kernels import kernel, kinds, run, wait

from tilewright import sim

COPY_WORD = "ld.global.b32 %r1, [%my_in]; st.global.b32 [%my_out], %r1;"


def test_a_view_is_updated_in_place_and_its_gaps_are_out_of_bounds():
    out = np.zeros((128, 4), np.uint32)
    assert not run(COPY_WORD, out=out[:, :1]).hazards
    np.testing.assert_array_equal(out, np.arange(512).reshape(128, 4) * [1, 0, 0, 0])
    assert "in a gap" in run("st.global.b64 [%my_out], 1;", out=out[:, :1]).hazards[0].message


def test_a_reversed_view_points_at_its_first_element():
    out = np.zeros(4, np.uint32)
    assert not run("st.global.b32 [%out+-4], 9;", out=out[::-1]).hazards
    assert out.tolist() == [0, 0, 9, 0]


def test_aliased_arguments_share_their_bytes():
    both = np.arange(1024, dtype=np.uint32)
    assert not run(COPY_WORD, source=both, out=both[1:]).hazards
    np.testing.assert_array_equal(both[1:512:4], both[:512:4])
    assert kinds(run(COPY_WORD, source=both, out=both[4:]).hazards) == {"race"}


def test_alignment_is_the_host_array_s():
    assert kinds(run("ld.global.b64 %d0, [%in];", source=np.zeros(8, np.uint32)[1:]).hazards) == {"alignment"}


def test_read_only_and_empty_arrays():
    frozen = np.frombuffer(bytes(2048), np.uint32)
    assert not run(COPY_WORD, source=frozen).hazards
    assert "read-only" in run(COPY_WORD, out=frozen).hazards[0].message
    assert kinds(run(COPY_WORD, source=np.zeros(0, np.uint32)).hazards) == {"bounds"}


def test_offsets_past_two_to_the_31(tmp_path):
    with (tmp_path / "sparse").open("w+b") as file:
        file.truncate((6 << 30) + 16)
        out = as_strided(np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint32), (3, 4), (3 << 30, 4))
    body = "mad.wide.u32 %d0, %block, 0xC0000000, %out; mad.wide.u32 %d0, %t, 4, %d0; st.global.b32 [%d0], %r0;"
    assert not run(body, out=out, grid=3, block=4).hazards
    np.testing.assert_array_equal(out, np.arange(12).reshape(3, 4))


def test_calls_and_module_variables():
    before = """.const .b32 table[] = {10, 020, 0x30, 1 << 6};
        .func (.param .b32 result) look_up(.param .b32 index) {
            .reg .b32 i; .reg .b64 at; .reg .pred p;
            ld.param.b32 i, [index]; st.param.b32 [result], -1; setp.gt.u32 p, i, 3; @p ret;
            mov.u64 at, table; mad.wide.u32 at, i, 4, at; ld.const.b32 i, [at]; st.param.b32 [result], i; ret; }"""
    body = """{ .param .b32 a; .param .b32 b; st.param.b32 [a], %t; st.param.b32 [b], 5;
        @!%first call (b), look_up, (a); ld.param.b32 %r1, [b]; } st.global.b32 [%my_out], %r1;"""
    out = np.zeros((5, 4), np.int32)
    assert not run(body, before=before, out=out, block=5).hazards
    assert out[:, 0].tolist() == [5, 16, 48, 64, -1]


def test_printf_writes_to_standard_error(capsys):
    text = ", ".join(map(str, b"%3d %s %.1f %llx%%\n\0"))
    before = f".global .b8 template[] = {{{text}}}; .global .b8 word[] = {{111, 107, 0}};"
    body = """{ .local .align 8 .b8 held[32]; .param .b64 a; .param .b64 b; .param .b32 count;
        neg.s32 %r1, %t; mov.u64 %d0, word; mov.u64 %d1, template; mov.u64 %d2, held; cvta.local.u64 %d2, %d2;
        st.local.b32 [held], %r1; st.local.b64 [held+8], %d0; st.local.f64 [held+16], 2.5; st.local.b64 [held+24], -1;
        st.param.b64 [a], %d1; st.param.b64 [b], %d2; @!%first call (count), vprintf, (a, b); }"""
    assert not run(body, before=before, block=3).hazards
    assert capsys.readouterr().err == "".join(f" {n} ok 2.5 {'f' * 16}%\n" for n in (-1, -2))


@pytest.mark.parametrize("seed", [0, 1])
def test_cancelled_blocks_are_done_once_by_those_that_took_them(seed):
    body = f"""mbarrier.init.shared.b64 [%bar], 1; mov.b32 %r1, %block; mov.b32 %r2, 0; {{ .reg .b128 answer;
        WORK: mad.wide.u32 %d0, %r1, 8, %out; red.add.u32 [%d0], 1; st.b32 [%d0+4], %block;
        ld.shared.b32 %r9, [%tile+64]; mbarrier.arrive.expect_tx.shared.b64 _, [%bar], 16;
        clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [%tile], [%bar];
        {wait("%r2")} xor.b32 %r2, %r2, 1; ld.shared.b128 answer, [%tile]; fence.proxy.async.shared::cta;
        clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %r1, answer;
        clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p0, answer; @%p0 bra WORK; }}"""
    out = np.zeros((12, 2), np.uint32)
    assert not run(body, target="sm_100a", out=out, grid=12, block=1, seed=seed).hazards
    assert set(out[:, 0]) == {1}
    assert len(set(out[:, 1])) == 3


@pytest.mark.parametrize(("kind", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_mixed_precision_arithmetic(kind, dtype):
    source, out = np.zeros((128, 4), np.float32), np.zeros((128, 4), np.float32)
    a, b, c = np.random.default_rng(0).standard_normal((3, 128)).astype(dtype).astype(np.float64)
    source.view(dtype)[:, 0], source.view(dtype)[:, 1], source[:, 1] = a, b, c / 1024
    body = f"""ld.global.v2.b16 {{%h0, %h1}}, [%my_in]; ld.global.b32 %r0, [%my_in+4]; add.f32.{kind} %r1, %h0, %r0;
        sub.rn.sat.f32.{kind} %r2, %h0, %r0; fma.rn.f32.{kind} %r3, %h0, %h1, %r0;
        st.global.v4.b32 [%my_out], {{%r1, %r2, %r3, 0}};"""
    run(body, target="sm_100a", source=source, out=out)
    expected = np.float32([a + c / 1024, np.clip(a - c / 1024, 0, 1), a * b + c / 1024])
    np.testing.assert_array_equal(out.T[:3], expected)


def test_three_dimensional_indices():
    body = """mov.u32 %r1, %ctaid.y; mov.u32 %r2, %tid.y; mov.u32 %r3, %cluster_ctarank; mov.u32 %r4, %clusterid.z;
        mad.lo.u32 %r5, %r4, 2, %r1; mad.lo.u32 %r5, %r5, 3, %r2; mad.wide.u32 %d0, %r5, 16, %out;
        st.global.v4.b32 [%d0], {%r4, %r1, %r2, %r3};"""
    out = np.zeros((2, 2, 3, 4), np.uint32)
    assert not run(body, out=out, grid=(1, 2, 2), block=(1, 3), cluster=(1, 2)).hazards
    np.testing.assert_array_equal(out, np.moveaxis(np.indices((2, 2, 3))[[0, 1, 2, 1]], 0, -1))


def test_contended_atomics_give_each_lane_its_own_turn():
    tickets = []
    for seed in (0, 1):
        out = np.zeros((256, 4), np.uint32)
        assert not run("atom.add.u32 %r1, [%in], 1; st.global.b32 [%my_out], %r1;", out=out, grid=2, seed=seed).hazards
        tickets.append(out[:, 0].tolist())
    assert sorted(tickets[0]) == sorted(tickets[1]) == list(range(256))
    assert tickets[0] != tickets[1]


def test_a_replay_for_unwritten_bytes_leaves_one_run_s_results():
    counter = np.zeros(1, np.uint32)
    assert not run("ld.shared.b32 %r1, [%mine]; red.add.u32 [%in], 1;", source=counter, grid=2).hazards
    assert counter[0] == 256


def test_progress_counts_blocks():
    calls = []
    report = run(COPY_WORD, grid=3, progress=lambda *counts: calls.append(counts))
    assert calls == sorted(calls)
    assert calls[-1] == (3, 3, report.steps)


@pytest.mark.parametrize(
    ("body", "launch", "message"),
    [
        ("frobnicate.b32 %r1;", {}, "PTX line 21: frobnicate.b32: the simulator does not know this instruction"),
        ("add.wobbly.s32 %r1, 1, 2;", {}, "the modifier .wobbly is not supported"),
        ("add.s32 %r1, %d1, 2;", {}, "%d1 is a .b64 register"),
        ("add.s32 %r1, %nobody, 2;", {}, "%nobody is not a declared register"),
        ("add.s32 %r1, 1\nadd.s32 %r1, 1, 2;", {}, "look for a missing ';'"),
        ("bra NOWHERE;", {}, "not a label in scope"),
        ("st.bulk.weak.shared::cta [%tile], 8, 0;", {}, "sm_90a does not have this instruction"),
        ("call f;", {"before": ".func f() { call f; }"}, "f is recursive"),
        ("", {"grid": 10**9}, "shrink the problem"),
        ("", {"grid": 0}, "one to three positive integers"),
        ("", {"block": 2048}, "use at most 1024"),
        ("", {"grid": 3, "cluster": 2}, "not a whole number"),
        ("", {"shared": 1 << 20}, "has 232448 in all"),
    ],
)
def test_refusal(body, launch, message):
    with pytest.raises(sim.SimulationError, match=re.escape(message)):
        run(body, **launch)


def test_launch_directives_are_honoured():
    ptx = kernel("mov.u32 %r1, %cluster_nctarank; st.global.b32 [%my_out], %r1;")
    ptx, out = (
        ptx.replace(")\n{", ") .reqntid 32 .explicitcluster .reqnctapercluster 2, 1, 1 {"),
        np.zeros(256, np.uint32),
    )
    sim.run(ptx, grid=2, block=32, args=[None, out, None])
    assert set(out[::4]) == {2}
    with pytest.raises(sim.SimulationError, match="reqntid"):
        sim.run(ptx, grid=2, block=64, args=[None, out, None])


def test_contended_float_atomics_round_after_each_lane(rng):
    source, total = rng.standard_normal((256, 4)).astype(np.float32), np.zeros(1, np.float32)
    assert not run("ld.global.b32 %r1, [%my_in]; red.add.f32 [%out], %r1;", source=source, out=total, grid=2).hazards
    assert total[0] == sum(source[:, 0], np.float32(0))


def test_a_constant_added_to_a_register_operand_counts():
    body = "mov.u32 %r1, %t+-6; cvt.u64.u32 %d0, %tid.x+3; mov.b64 %d1, %d0+0x100000000;"
    run(
        f"{body} st.global.b32 [%my_out], %r1; st.global.b64 [%my_out+8], %d1;",
        out=(out := np.zeros((128, 4), np.int32)),
    )
    np.testing.assert_array_equal(out, [(t - 6, 0, t + 3, 1) for t in range(128)])
