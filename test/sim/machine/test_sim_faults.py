"""Hazards of a single instruction, and how a hazard is reported."""

import re

import numpy as np
import pytest
from sim_kernels import run, wait
from sim_snippets import FILL, GET, PROXY, PUT, WGMMA, init, neighbour

from tilewright.sim import TensorMap

MAP = TensorMap(np.zeros((16, 64), np.float16)[:, :35], (8, 64))
TENSOR_STORE = f"{FILL} {PROXY} bar.sync 0; @%first cp.async.bulk.tensor.2d.global.shared::cta.bulk_group"


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ("ld.global.b32 %r1, [%my_in+32768];", "bounds", "byte 32768 of argument 0, which ends at byte 32768"),
        ("ld.global.b32 %r1, [%my_in+-4];", "bounds", "byte -4 of argument 0"),
        ("mov.u64 %d0, 0; ld.b32 %r1, [%d0];", "bounds", "null pointer"),
        ("st.shared.b32 [%tile+32768], 0;", "bounds", "the 32768 dynamic bytes"),
        ("st.shared.b32 [%bar+32], 0;", "bounds", "bars+32"),
        ("ld.global.v2.b32 {%r1, %r2}, [%my_in+4];", "alignment", "not aligned to 8 bytes"),
        ("cp.async.bulk.global.shared::cta.bulk_group [%out], [%tile], 24;", "alignment", "not a multiple of 16"),
        (f"{TENSOR_STORE} [%map, {{4, 0}}], [%tile];", "alignment", "innermost coordinate is 4"),
        (f"{TENSOR_STORE} [%map, {{0, 0}}], [%tile];", "bounds", "rows have 70 bytes"),
        (f"{TENSOR_STORE} [%map, {{64, -1}}], [%tile];", "bounds", "negative coordinates"),
        ("@!%first ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r1}, [%tile];", "invalid", "all 32 lanes"),
        (f"cvt.u64.u32 %d0, %mine; wgmma.fence.sync.aligned; {WGMMA}", "invalid", "all 128 must agree"),
        (f"{init(2)} bar.sync 0; {wait(0)}", "deadlock", "phase 0 still needs 2 of 2 arrivals and 0 bytes"),
        ("@%warp0 bar.sync 1; bar.sync 0;", "deadlock", "warp 0 of block (0, 0, 0), at bar.sync at PTX line 21: waits"),
        (
            f"{init(1)} @!%first ret; " + 3 * "mbarrier.arrive.expect_tx.shared.b64 %d0, [%bar], 16;",
            "race",
            "too many arrivals",
        ),
        (f"@%warp0 {PUT} {GET} st.global.b32 [%my_out], %r1;", "uninitialized", "line 21, warp 1 of block (0, 0, 0)"),
        ("LOOP: bra LOOP;", "deadlock", "still running after 5000 steps"),
    ],
)
def test_fault(body, kind, message):
    (hazard,) = run(body, tensor_map=MAP, max_steps=5000).hazards
    assert hazard.kind == kind
    assert message in hazard.message
    assert kind == "deadlock" or re.search("; |missing: ", hazard.message), "it gives a remedy"


def test_a_map_passed_as_none_may_only_be_prefetched():
    assert not run("prefetch.tensormap [%map];").hazards
    assert "passed as None" in run(f"{TENSOR_STORE} [%map, {{0, 0}}], [%tile];").hazards[0].message


def test_trap_names_the_source_line_through_inlining():
    body = ".loc 1 40 2\n.loc 2 7 1, function_name $L__info0, inlined_at 1 40 2\n@!%warp0 trap;"
    (hazard,) = run(body, before='.file 1 "mod\\303\\250le\\".py"\n.file 2 "lib" "util.py"').hazards
    assert hazard.kind == "trap"
    assert '(lib/util.py:7, called from mod\u00e8le".py:40), warp 1 lane 0' in hazard.message


def test_a_hazard_in_a_loop_is_reported_once():
    body = f"mov.b32 %r5, 0; LOOP: {PUT}\n{neighbour(1)}\nadd.u32 %r5, %r5, 1; setp.lt.u32 %p0, %r5, 9; @%p0 bra LOOP;"
    assert len(run(body, grid=2).hazards) == 1
