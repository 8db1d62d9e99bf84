"""A racing load is only a warning if what its racing lanes read reaches no store."""

import numpy as np
import pytest
from sim_kernels import kinds, run

# A tile of 32 words in a block of four warps: all of them load it, and the first updates it in place.
LOAD = "and.b32 %r2, %t, 31; mad.lo.u32 %r2, %block, 32, %r2; mad.wide.u32 %d0, %r2, 4, %in; ld.global.b32 %r1, [%d0];"
UPDATE = "\nadd.u32 %r3, %r1, 1; @%warp0 st.global.b32 [%d0], %r3;\n"


@pytest.mark.parametrize("grid", [1, 3])
def test_spare_warps_load_copies(grid):
    words = np.arange(32 * grid, dtype=np.uint32)
    report = run(LOAD + UPDATE, source=words, grid=grid)
    assert not report.hazards
    assert [warning.kind for warning in report.warnings] == ["race"]
    assert "reaches no store" in report.warnings[0].message
    np.testing.assert_array_equal(words, np.arange(32 * grid) + 1)


@pytest.mark.parametrize(
    "use",
    [
        "st.global.b32 [%my_out], %r1;",
        "setp.eq.u32 %p0, %block, 2; @%p0 st.global.b32 [%my_out], %r1;",
        "st.shared.b32 [%mine], %r1; bar.sync 0; ld.shared.b32 %r4, [%tile+1024]; st.global.b32 [%my_out], %r4;",
        "setp.lt.u32 %p0, %r1, 1000; @%p0 st.global.b32 [%my_out], 1;",
        "setp.gt.u32 %p0, %r1, 1000; @%p0 trap;",
        "COUNT: sub.s32 %r1, %r1, 1; setp.gt.s32 %p0, %r1, 0; @%p0 bra COUNT;",
    ],
)
def test_a_copy_that_is_used(use):
    assert kinds(run(LOAD + UPDATE + use, grid=3).hazards) == {"race"}


def test_lanes_whose_other_loads_matter():
    body = f"""mov.b32 %r5, 0; and.b32 %r2, %t, 31; mad.wide.u32 %d0, %t, 4, %in; add.u64 %d0, %d0, 128;
        AGAIN: ld.global.b32 %r1, [%d0]; setp.eq.u32 %p0, %r5, 0; @%p0 st.global.b32 [%my_out], %r1;
        mov.b32 %r5, 1; mad.wide.u32 %d0, %r2, 4, %in; @%p0 bra AGAIN; {UPDATE}"""
    report = run(body)
    assert not report.hazards and kinds(report.warnings) == {"race"}
